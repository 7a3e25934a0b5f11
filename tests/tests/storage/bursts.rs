//! Every text is in exactly one burst.

use std::{
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{
    BoxError,
    event::{Inbound, Message},
    testing::Sample,
};
use sent_webhook_sqlx::{Handlers, Inbox, Job, JobError, ListFilter, Pool, ReplayFilter, Worker};
use sent_webhook_tests::{database::Database, log::Log, signal::until};
use tokio::sync::watch;

use crate::{HOUR, connect, counts};

sent_webhook_tests::on_both_databases!(
    texts_come_together_and_a_status_between_them_runs_after,
    waiting_costs_nothing_and_survives_a_restart,
    a_contact_who_never_pauses_is_answered,
    a_retry_gets_the_same_texts_and_key,
    the_texts_end_together,
    a_crashed_burst_runs_again_whole_or_dies_whole,
    replays_never_join_live_texts,
    a_finished_burst_runs_again_whole,
    a_handler_for_the_name_or_a_later_one_gets_single_texts,
);

const PHONE: &str = "+15555550142";

/// Each is a second after the one before, by Sent's clock.
fn next(name: &str) -> Sample {
    static SECOND: AtomicI64 = AtomicI64::new(1_700_000_000);
    let at = Timestamp::from_second(SECOND.fetch_add(1, Ordering::Relaxed)).unwrap();
    Sample::new(name).unwrap().contact(PHONE).at(at)
}

async fn write(inbox: &Inbox, texts: &str) {
    for text in texts.split(' ') {
        let sample = match text {
            "status" => next("message.sent"),
            _ => next("message.received").text(text),
        };
        inbox.push(&sample.delivery()).await.unwrap();
    }
}

#[derive(Clone, Default)]
struct Seen {
    calls: watch::Sender<Vec<String>>,
    keys: Arc<Mutex<Vec<String>>>,
}

impl Seen {
    fn note(&self, texts: &[Inbound], job: &Job) {
        let texts: Vec<_> = texts
            .iter()
            .filter_map(|text| text.text.as_deref())
            .collect();
        self.keys.lock().unwrap().push(job.idempotency_key());
        self.calls.send_modify(|calls| calls.push(texts.join(" ")));
    }

    fn calls(&self) -> String {
        self.calls.borrow().join(", ")
    }

    fn worker(
        &self,
        inbox: &Inbox,
        quiet: Duration,
        result: fn() -> Result<(), BoxError>,
    ) -> Worker {
        let handlers = Handlers::with_state(self.clone())
            .on_message(async |_, _, seen: Self| {
                seen.calls
                    .send_modify(|calls| calls.push("status".to_owned()));
                Ok(())
            })
            .on_burst(quiet, move |texts, job, seen| async move {
                seen.note(&texts, &job);
                result()
            });
        inbox.worker_with(handlers).backoff(HOUR, HOUR)
    }

    async fn drain(&self, inbox: &Inbox, quiet: Duration) -> u64 {
        self.worker(inbox, quiet, || Ok(())).drain().await.unwrap()
    }
}

async fn texts_come_together_and_a_status_between_them_runs_after(database: Database) {
    let inbox = connect(&database.url).await;
    for prefetch in [0, 200] {
        let early = next("message.received").text("early");
        write(&inbox, "status status a status b").await;
        inbox
            .push(
                &early
                    .at(Timestamp::UNIX_EPOCH)
                    .namespace("other")
                    .delivery(),
            )
            .await
            .unwrap();
        let long = next("message.received")
            .text("c")
            .with("padding", "x".repeat(20_000));
        inbox.push(&long.delivery()).await.unwrap();
        let seen = Seen::default();
        let worker = seen.worker(&inbox, Duration::ZERO, || Ok(()));
        worker
            .namespace("")
            .prefetch(prefetch)
            .drain()
            .await
            .unwrap();
        assert_eq!(seen.calls(), "status, status, a b c, status");
    }
    assert_eq!(counts(&inbox).await, [2, 0, 12, 0]);
}

async fn waiting_costs_nothing_and_survives_a_restart(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    write(&inbox, "a status b").await;
    inbox
        .push(&next("message.sent").contact("+15555550199").delivery())
        .await
        .unwrap();
    let worker = seen.worker(&inbox, HOUR, || Ok(())).concurrency(1);
    assert_eq!(worker.drain().await.unwrap(), 1);
    assert_eq!(
        database
            .count("sent_webhook_jobs WHERE attempts = 0 AND last_error IS NULL")
            .await,
        3
    );
    inbox.close().await.unwrap();

    let inbox = connect(&database.url).await;
    write(&inbox, "c").await;
    pass_time(&database, 2 * HOUR).await;
    seen.drain(&inbox, HOUR).await;
    assert_eq!(seen.calls(), "status, a b c, status");
}

async fn pass_time(database: &Database, time: Duration) {
    let millis = time.as_millis();
    database.execute(&format!(
        "UPDATE sent_webhook_jobs SET received_at = received_at - {millis}, state_at = state_at - {millis};
         UPDATE sent_webhook_lanes SET ready_at = ready_at - {millis}"
    )).await;
}

async fn a_contact_who_never_pauses_is_answered(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    for _ in 0..12 {
        write(&inbox, "a").await;
        assert_eq!(seen.drain(&inbox, HOUR).await, 0);
        pass_time(&database, HOUR * 9 / 10).await;
    }
    assert_eq!(seen.drain(&inbox, HOUR).await, 1);
    write(&inbox, ["b"; 51].join(" ").as_str()).await;
    seen.drain(&inbox, HOUR).await;
    assert_eq!(
        seen.calls(),
        format!("{}, {}", ["a"; 12].join(" "), ["b"; 50].join(" "))
    );

    // The end of the quiet period wakes the worker, which would not poll for an hour.
    let inbox = inbox.in_namespace("other");
    inbox
        .push(
            &next("message.received")
                .text("z")
                .namespace("other")
                .delivery(),
        )
        .await
        .unwrap();
    let worker = seen
        .worker(&inbox, Duration::from_millis(500), || Ok(()))
        .poll_interval(HOUR);
    worker
        .run(until("it is answered", &seen.calls, |calls| {
            calls.concat().ends_with('z')
        }))
        .await;
}

async fn a_retry_gets_the_same_texts_and_key(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    let earliest = next("message.received").text("earliest");
    write(&inbox, "a").await;
    let between = next("message.received").text("between");
    write(&inbox, "b").await;
    let log = Log::start();
    let fail = || Err(r#"cannot answer "b""#.into());
    seen.worker(&inbox, Duration::ZERO, fail)
        .drain()
        .await
        .unwrap();
    assert_eq!(log.count("cannot answer [text]"), 1);

    for late in [earliest, between] {
        inbox.push(&late.delivery()).await.unwrap();
    }
    write(&inbox, "c").await;
    for id in [1, 2] {
        inbox.retry(id.into()).await.unwrap();
    }
    seen.drain(&inbox, Duration::ZERO).await;
    assert_eq!(seen.calls(), "a b, earliest between c, a b");
    let keys = seen.keys.lock().unwrap();
    assert!(keys[0] == keys[2] && keys[0] != keys[1]);
    assert!(
        keys[0]
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    );
}

async fn the_texts_end_together(database: Database) {
    let inbox = connect(&database.url).await;
    write(&inbox, "a b c").await;
    let after_commit = Arc::new(Mutex::new([0; 4]));
    let state = (inbox.clone(), Arc::clone(&after_commit));
    let handlers = Handlers::with_state(state).on_burst(
        Duration::ZERO,
        async |_, job, (inbox, after_commit)| {
            match inbox.pool() {
                Pool::Sqlite(pool) => {
                    job.commit(pool.begin_with("BEGIN IMMEDIATE").await?)
                        .await?;
                }
                pool => {
                    job.commit(pool.as_postgres().unwrap().begin().await?)
                        .await?;
                }
            }
            *after_commit.lock().unwrap() = counts(&inbox).await;
            Ok(())
        },
    );
    inbox.worker_with(handlers).drain().await.unwrap();
    assert_eq!(*after_commit.lock().unwrap(), [0, 0, 3, 0]);

    write(&inbox, "d e").await;
    let refuse = || Err(JobError::permanent("no").into());
    Seen::default()
        .worker(&inbox, Duration::ZERO, refuse)
        .drain()
        .await
        .unwrap();
    assert_eq!(counts(&inbox).await, [0, 0, 3, 2]);
    assert_eq!(
        inbox.list(&ListFilter::default()).await.unwrap()[0].last_error(),
        Some("no")
    );
}

async fn a_crashed_burst_runs_again_whole_or_dies_whole(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    let crash = async |attempts: usize| {
        let handlers = Handlers::with_state(seen.clone()).on_burst(
            Duration::ZERO,
            async |texts, job, seen| {
                seen.note(&texts, &job);
                pending().await
            },
        );
        tokio::select! {
            _ = inbox.worker_with(handlers).drain() => {}
            () = until("it starts", &seen.calls, |calls| calls.len() == attempts) => {}
        }
        pass_time(&database, HOUR).await;
    };
    write(&inbox, "a b").await;
    crash(1).await;
    write(&inbox, "c d").await;
    seen.drain(&inbox, Duration::ZERO).await;
    assert_eq!(seen.calls(), "a b, a b, c d");

    write(&inbox, "e f").await;
    crash(4).await;
    let worker = seen.worker(&inbox, Duration::ZERO, || Ok(()));
    worker.max_attempts(1).drain().await.unwrap();
    assert_eq!(counts(&inbox).await, [0, 0, 4, 2]);
}

async fn replays_never_join_live_texts(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    for texts in ["a b", "c"] {
        write(&inbox, texts).await;
        pass_time(&database, 2 * HOUR).await;
        seen.drain(&inbox, HOUR).await;
    }
    write(&inbox, "live").await;
    pass_time(&database, 2 * HOUR).await;
    inbox.replay(&ReplayFilter::default()).await.unwrap();
    seen.drain(&inbox, HOUR).await;
    assert_eq!(seen.calls(), "a b, c, live, a b, c");
}

async fn a_handler_for_the_name_or_a_later_one_gets_single_texts(database: Database) {
    let inbox = connect(&database.url).await;
    let bursts = || Handlers::new().on_burst(HOUR, async |_, _| Err("a burst".into()));
    for handlers in [
        bursts().on_inbound(async |_, _| Ok(())),
        bursts().on("message.received", async |_: Inbound, _| Ok(())),
    ] {
        write(&inbox, "a b").await;
        assert_eq!(inbox.worker_with(handlers).drain().await.unwrap(), 2);
    }
    assert_eq!(counts(&inbox).await, [0, 0, 4, 0]);
}

#[test]
fn a_handler_that_would_never_run_is_warned_of() {
    let log = Log::start();
    let handlers = Handlers::new()
        .on("message.faild", async |_: Message, _| Ok(()))
        .on(
            "template.approved",
            async |_: sent_webhook::Event, _| Ok(()),
        )
        .on("link", async |_: Message, _| Ok(()))
        .on("Message.Failed", async |_: Message, _| Ok(()))
        .on("agent.anything", async |_: sent_webhook::Event, _| Ok(()));
    assert_eq!(log.count("WARN"), 3);
    for advice in [
        r#"mean "message.failed""#,
        r#"mean "templates.approved""#,
        r#"such as "message""#,
    ] {
        assert_eq!(log.count(advice), 1, "{advice}");
    }
    assert_eq!(
        handlers.handles_with_ledger(),
        "agent.anything,contact,link,message,template.approved"
    );
}

async fn a_finished_burst_runs_again_whole(database: Database) {
    let inbox = connect(&database.url).await;
    let seen = Seen::default();
    // They are far apart, and only a backlog makes them one burst.
    for text in ["a", "b"] {
        write(&inbox, text).await;
        pass_time(&database, 2 * HOUR).await;
    }
    seen.drain(&inbox, HOUR).await;
    // This one is close behind, and had a burst of its own.
    write(&inbox, "c").await;
    seen.drain(&inbox, Duration::ZERO).await;
    pass_time(&database, 2 * HOUR).await;

    assert_eq!(inbox.replay(&ReplayFilter::default()).await.unwrap(), 3);
    seen.drain(&inbox, HOUR).await;
    inbox.retry(2.into()).await.unwrap();
    seen.drain(&inbox, HOUR).await;
    assert_eq!(seen.calls(), "a b, c, a b, c, a b");
    let keys = seen.keys.lock().unwrap();
    assert!(keys[0] == keys[2] && keys[0] == keys[4] && keys[1] == keys[3]);
}
