use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use sent_webhook::{
    BoxError, Event,
    event::{Inbound, Link, Message},
    testing::Sample,
};
use sent_webhook_sqlx::{Handlers, Job, JobError, JobState};
use sent_webhook_tests::database::Database;
use serde_json::Value;

use crate::{HOUR, counts, inbox_of, newest};

sent_webhook_tests::on_both_databases! {
    a_permanent_error_ends_the_job_however_it_is_wrapped,
    retry_after_costs_no_attempt_until_its_limit,
}

type Log = Arc<Mutex<Vec<&'static str>>>;

fn note(log: &Log, handler: &'static str) -> Result<(), BoxError> {
    log.lock().unwrap().push(handler);
    Ok(())
}

fn sample(name: &str) -> Sample {
    Sample::new(name).unwrap()
}

#[tokio::test]
async fn each_event_goes_to_its_most_particular_handler() {
    let log = Log::default();
    let handlers = Handlers::with_state(Arc::clone(&log))
        .fallback(async |_, _, log| note(&log, "fallback"))
        .on_incomplete(async |_, _, log| note(&log, "incomplete"))
        .on("LINK", async |_: Link, _, log| note(&log, "link"))
        .on_message(async |_, _, log| note(&log, "replaced"))
        .on_message(async |_, _, log| note(&log, "status"))
        .on("message.failed", async |_: Message, _, log| {
            note(&log, "failed")
        })
        .on("contact.help", async |_: Event, _, log| note(&log, "help"))
        .on_inbound(async |_, _, log| note(&log, "inbound"));
    for (sample, expected) in [
        (sample("message.sent"), "status"),
        (sample("message.sent").status("FAILED"), "failed"),
        (sample("message.received"), "inbound"),
        (
            sample("message.received").with("inbound_number", Value::Null),
            "incomplete",
        ),
        (
            sample("message.failed").with("message_id", Value::Null),
            "incomplete",
        ),
        (sample("link.expired"), "link"),
        (sample("contact.help"), "help"),
        (sample("contact.opt_out"), "fallback"),
    ] {
        handlers.handle(sample).await.unwrap();
        assert_eq!(std::mem::take(&mut *log.lock().unwrap()), [expected]);
    }
    assert_eq!(handlers.handles(), "contact.help,link,message");
}

#[tokio::test]
async fn no_handler_is_success_and_a_mistyped_one_is_not() {
    let handlers = Handlers::new().on("message.failed", async |_: Inbound, _| Ok(()));
    handlers.handle(sample("message.sent")).await.unwrap();
    let error = handlers.handle(sample("message.failed")).await.unwrap_err();
    assert!(error.downcast_ref::<JobError>().unwrap().is_permanent());

    let statuses = Handlers::new().on_message(async |_, _| Ok(())).handles();
    let mut known: Vec<_> = Sample::names()
        .filter(|name| name.starts_with("message.") && *name != "message.received")
        .collect();
    known.sort_unstable();
    assert_eq!(statuses, known.join(","));
}

async fn a_permanent_error_ends_the_job_however_it_is_wrapped(database: Database) {
    let inbox = inbox_of(3, &database).await;
    let worker = inbox.worker(async |job: Job| {
        let error = JobError::permanent("no such contact");
        Err::<(), BoxError>(match i64::from(job.id()) {
            1 => Box::new(error),
            2 => anyhow::Error::new(error).into(),
            _ => anyhow::Error::new(error).context("syncing").into(),
        })
    });
    assert_eq!(
        worker
            .backoff(Duration::ZERO, Duration::ZERO)
            .drain()
            .await
            .unwrap(),
        3
    );
    assert_eq!(counts(&inbox).await, [0, 0, 0, 3]);
    assert_eq!(
        newest(&inbox).await.last_error(),
        Some("syncing: no such contact")
    );
}

async fn retry_after_costs_no_attempt_until_its_limit(database: Database) {
    let inbox = inbox_of(1, &database).await;
    let busy = || {
        inbox
            .worker(async |_| Err(JobError::retry_after(2 * HOUR, "busy")))
            .max_attempts(2)
    };
    for (age, state, attempts) in [
        (0, JobState::Pending, 0),
        (23, JobState::Pending, 0),
        (25, JobState::Pending, 1),
        (25, JobState::Dead, 2),
    ] {
        let received_at = (jiff::Timestamp::now() - age * HOUR).as_millisecond();
        database
            .set_jobs(&format!("state_at = 0, received_at = {received_at}"))
            .await;
        assert_eq!(busy().drain().await.unwrap(), 1);
        let entry = newest(&inbox).await;
        assert_eq!(
            (entry.state(), entry.attempts(), entry.last_error()),
            (state, attempts, Some("busy"))
        );
        assert!(
            entry
                .due_at()
                .is_none_or(|due| due > jiff::Timestamp::now() + HOUR)
        );
    }
}
