//! Fills an empty database with one of everything that this build can store, and prints its answers.
//!
//! `write-fixture <DATABASE URL> with-outbox|answers`

use std::{
    env,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{
    BoxError,
    event::Channel,
    ledger::{ConsentEvent, ConsentStatus},
    testing::Sample,
};
use sent_webhook_emulator::{Emulator, Fault};
use sent_webhook_sqlx::{
    Handlers, Inbox, Job, JobError, Ledger, LoggedEvent, Outgoing, Sent, Tracking,
};
use sent_webhook_tests::answers::{self, answers, attempt, contact};
use serde_json::json;
use tokio::sync::mpsc;

const NORTH: &str = "app/north";
const SOUTH: &str = "app/south";
/// Longer than anyone will run the tests.
const AGES: Duration = Duration::from_secs(80 * 365 * 24 * 3600);

fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(1_790_000_000 + minute * 60).unwrap()
}

fn sample(name: &str, namespace: &str, who: usize, at: i64) -> Sample {
    let sample = Sample::new(name).unwrap().namespace(namespace);
    sample.contact(&contact(who)).at(minute(at))
}

fn text(namespace: &str, who: usize, text: &str, at: i64) -> Sample {
    sample("message.received", namespace, who, at).text(text)
}

fn status(name: &str, namespace: &str, who: usize, id: &str, at: i64) -> Sample {
    sample(&format!("message.{name}"), namespace, who, at).message_id(id)
}

fn opt_out_of_contact(who: usize, id: &str, at: i64) -> Sample {
    sample("contact.opt_out", NORTH, who, at).with("contact_id", id)
}

async fn push(inbox: &Inbox, samples: impl IntoIterator<Item = Sample>) {
    for sample in samples {
        inbox.push(&sample.delivery()).await.unwrap();
    }
}

async fn work_off(inbox: &Inbox) {
    let worker = inbox.worker(async |_: Job| Ok::<_, BoxError>(()));
    worker.ordered_by_contact().drain().await.unwrap();
}

/// Only the ledger will remember these.
async fn pruned_events(inbox: &Inbox, ledger: &Ledger) {
    ledger.set_retention(AGES).await.unwrap();
    let north = ledger.in_namespace(NORTH);
    let keyword = north.set_keyword("Arrêt", ConsentStatus::OptedOut);
    keyword.await.unwrap();
    let keyword = ledger.set_keyword("oui", ConsentStatus::OptedIn);
    keyword.await.unwrap();
    let refused = status("filtered", SOUTH, 4, "m-4", 5).with("reason_code", "BUSINESS_004");
    let samples = [
        text(NORTH, 1, "STOP", 1),
        text(NORTH, 2, "STOP", 1),
        text(NORTH, 2, "STOP", 2),
        text(NORTH, 2, "START", 3),
        text(NORTH, 3, "arrêt", 1),
        refused,
        status("sent", NORTH, 5, "m-1", 1),
        status("delivered", NORTH, 5, "m-1", 2),
        status("failed", NORTH, 5, "m-2", 3),
        text(SOUTH, 1, "STOP", 1).contact("+5215555550142"),
    ];
    push(inbox, samples).await;
    work_off(inbox).await;
    inbox.prune(Duration::ZERO).await.unwrap();
}

async fn consent(inbox: &Inbox) {
    let samples = [
        sample("contact.opt_in", NORTH, 6, 1).with("contact_id", "c-6"),
        opt_out_of_contact(6, "c-6", 2).with("from", json!(null)),
        text(NORTH, 7, "START", 20),
        text(SOUTH, 8, "STOP", 1).account_id("second"),
        text(SOUTH, 8, "START", 2),
        text(NORTH, 9, "STOP", 1),
        status("delivered", NORTH, 9, "m-9", 0),
        text(NORTH, 10, &format!("call {} for me", contact(9)), 1),
    ];
    push(inbox, samples).await;
    inbox.erase(&contact(9).parse().unwrap()).await.unwrap();
}

async fn messages(inbox: &Inbox, ledger: &Ledger) {
    let imported = ConsentEvent::opt_out(contact(7).parse().unwrap(), "import");
    ledger.record([imported.at(minute(10))]).await.unwrap();

    let north = ledger.in_namespace(NORTH);
    for (id, reference) in [("m-5", "visit-5"), ("m-6", "visit-6"), ("m-7", "visit-7")] {
        let tracking = Tracking::new(id, contact(11).parse().unwrap());
        let tracking = tracking.reference(reference).timeout(AGES).settle(AGES);
        north.track(tracking).await.unwrap();
    }
    let samples = [
        status("delivered", NORTH, 5, "m-3", 4).with("parent_message_id", "m-2"),
        status("delivered", NORTH, 11, "m-5", 1),
        status("blocked", NORTH, 11, "m-6", 2),
        status("failed", NORTH, 11, "m-7", 3),
        status("sent", NORTH, 12, "m-8", 1),
        status("read", SOUTH, 12, "m-8", 2),
        status("scheduled", SOUTH, 12, "m-10", 3),
    ];
    push(inbox, samples).await;
}

/// Leaves a send in each state.
async fn sends(inbox: &Inbox) -> Result<(), BoxError> {
    let outbox = inbox.outbox().await?.in_namespace(NORTH);
    let sent = Emulator::start()?;
    let send = async |who, reference: &str| {
        let message = Outgoing::template(contact(who).parse()?, "reminder", [("time", "15:00")]);
        let mut message = message
            .reference(reference)
            .expires(Timestamp::MAX)
            .timeout(AGES);
        if reference == "sent" {
            message = message.via(Channel::WHATSAPP).or_else(Channel::SMS, AGES);
        }
        Ok::<_, BoxError>(outbox.send(message).await?)
    };
    let drain = async || {
        let worker = inbox
            .in_namespace(NORTH)
            .worker(async |_: Job| Ok::<_, BoxError>(()));
        worker
            .send_with(Sent::new("any").base_url(sent.url()))
            .drain()
            .await
    };
    send(19, "sent").await?;
    send(3, "opted out").await?;
    drain().await?;
    for (reference, fault) in [
        ("refused", Fault::refusal(404, "RESOURCE_002")),
        ("in doubt", Fault::lost_answer()),
    ] {
        sent.fail_next_send(fault);
        send(19, reference).await?;
        drain().await?;
    }
    send(19, "withdrawn").await?;
    // Whenever the fixture is opened, the one in doubt is then not repeated.
    outbox.withdraw_all(["withdrawn", "in doubt"]).await?;
    send(18, "queued").await?;
    Ok(())
}

/// Leaves a job in each state, and returns the attempts that will be made again.
async fn jobs(inbox: &Inbox) -> Vec<String> {
    work_off(inbox).await;
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let handlers = Handlers::with_state(Arc::clone(&attempts))
        .on_burst(Duration::ZERO, async |texts, job, attempts| {
            attempts.lock().unwrap().push(attempt(&job, texts.len()));
            Err("the CRM is down".into())
        })
        .fallback(async |_, _, _| Err(JobError::permanent("bad\0luck").into()));
    let samples = [
        text(NORTH, 13, "second", 2),
        text(NORTH, 13, "first", 1),
        status("sent", NORTH, 13, "m-11", 3),
        text(NORTH, 13, "third", 4),
        status("failed", SOUTH, 14, "m-12", 1),
        sample("contact.help", SOUTH, 14, 2),
    ];
    push(inbox, samples).await;
    let worker = inbox.worker_with(handlers).backoff(AGES, AGES);
    worker.drain().await.unwrap();
    // It came after the burst was fixed.
    push(inbox, [text(NORTH, 13, "fourth", 5)]).await;

    push(inbox, [text(SOUTH, 15, "running", 1)]).await;
    crash(inbox, 0, AGES).await;
    let held = [text(SOUTH, 16, "held", 1), text(SOUTH, 16, "held too", 2)];
    push(inbox, held).await;
    crash(inbox, 200, Duration::from_secs(3)).await;

    let dead = Default::default();
    let dead = inbox.list(&dead).await.unwrap();
    let dead = dead.iter().find(|entry| entry.state().as_str() == "dead");
    inbox.retry(dead.unwrap().id()).await.unwrap();
    let missed = text(SOUTH, 17, "STOP", 1).event();
    let missed = LoggedEvent::new("log-1", minute(1), missed);
    let south = inbox.in_namespace(SOUTH);
    south.recover(vec![missed]).await.unwrap();
    attempts.lock().unwrap().clone()
}

/// Leaves the jobs that a worker has claimed running, as a process that is killed does.
async fn crash(inbox: &Inbox, prefetch: usize, lease: Duration) {
    let (sender, mut started) = mpsc::unbounded_channel();
    let worker = inbox.worker(move |_: Job| {
        sender.send(()).unwrap();
        pending::<Result<(), BoxError>>()
    });
    let worker = worker.ordered_by_contact().prefetch(prefetch).lease(lease);
    let running = tokio::spawn(worker.run(pending::<()>()));
    started.recv().await;
    running.abort();
    running.await.unwrap_err();
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [url, what] = &arguments[..] else {
        return Err("usage: write-fixture <URL> with-outbox|answers".into());
    };
    let inbox = Inbox::connect(url).await?;
    let mut printed;
    match what.as_str() {
        "with-outbox" => {
            let ledger = inbox.ledger().await?;
            pruned_events(&inbox, &ledger).await;
            consent(&inbox).await;
            messages(&inbox, &ledger).await;
            sends(&inbox).await?;
            printed = json!(jobs(&inbox).await);
            ledger.catch_up().await?;
        }
        _ => {
            printed = answers(&inbox).await;
            printed["sends"] = answers::sends(&inbox).await;
        }
    }
    inbox.close().await?;
    println!("{printed}");
    Ok(())
}
