//! Erasing a person, and exporting what is held about them.

use std::{fs, sync::Arc, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    BoxError, Delivery, Secret, Signer, Verifier,
    ledger::{ConsentEvent, ConsentStatus, PhoneNumber},
    testing::Sample,
};
use sent_webhook_sqlx::{
    ErrorKind, Inbox, Job, JobError, JobState, LoggedEvent, Pool, Pushed, ReplayFilter,
};
use sent_webhook_tests::{
    behind_poolers,
    database::{Database, Engine},
    on_both_databases,
};
use tokio::sync::Notify;

use crate::{HOUR, connect, counts, delivery_in, succeed};

on_both_databases!(
    nothing_of_the_person_is_left_or_comes_back,
    only_an_opt_out_that_stands_is_kept,
    a_ledger_that_is_opened_later_has_the_opt_out,
    a_running_job_cannot_write_afterwards,
    it_keeps_to_its_namespace,
    an_event_that_arrives_meanwhile_is_left_whole,
);
behind_poolers!(nothing_of_the_person_is_left_or_comes_back);

const THEM: &str = "+15555550142";
const OTHER: &str = "+15555550199";

fn them() -> PhoneNumber {
    THEM.parse().unwrap()
}

fn event(name: &str, contact: &str) -> Sample {
    Sample::new(name).unwrap().contact(contact)
}

fn raw(body: &str) -> Delivery {
    let secret = Secret::generate().unwrap();
    let headers =
        Signer::new(secret.clone()).sign(&format!("e{}", fastrand::u32(..)), body.as_bytes());
    Verifier::new(secret)
        .verify(&headers.unwrap(), body.to_owned())
        .unwrap()
}

/// Every column that could hold personal data, as text.
async fn dump(database: &Database) -> String {
    let mut all = String::new();
    for (table, column) in [
        ("inbox", "body"),
        ("inbox", "last_error"),
        ("ledger", "fact"),
        ("erased_opt_outs", "fact"),
    ] {
        let text = database.either(
            format!("CAST({column} AS TEXT)"),
            format!("encode({column}, 'escape')"),
        );
        all += &database
            .texts(&format!(
                "SELECT coalesce({text}, '') FROM sent_webhook_{table}"
            ))
            .await
            .join("\n");
    }
    all
}

async fn nothing_of_the_person_is_left_or_comes_back(database: Database) {
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    // Only the ledger remembers this one.
    inbox
        .push(
            &event("message.delivered", THEM)
                .message_id("pruned")
                .delivery(),
        )
        .await
        .unwrap();
    inbox
        .worker(succeed)
        .retention(Duration::ZERO)
        .drain()
        .await
        .unwrap();
    assert_eq!(counts(&inbox).await, [0; 4]);

    let theirs = [
        event("message.failed", THEM)
            .message_id("m-1")
            .text("private words")
            .delivery(),
        event("message.received", "1 (555) 555-0142")
            .text("private words")
            .delivery(),
        event("contact.opt_out", THEM)
            .with("contact_id", "c-1")
            .delivery(),
        raw(
            r#"{"event":"contact.help","payload":{"contact_id":"c-1","opt_out":true,"text":"private words"}}"#,
        ),
        raw(
            r#"{"event":"link.clicked","payload":{"record_id":"r","message_id":"pruned","device":"private words"}}"#,
        ),
        raw(
            r#"{"event":"message.received","value":{"from":"\u002B\u00315555550142","text":"private words"}}"#,
        ),
        raw(
            r#"{"event":"fax.sent","payload":{"deep":[{"to":15555550142}],"note":"private words"}}"#,
        ),
        Sample::agent("agent.step").contact(THEM).delivery(),
    ];
    let others = [
        event("message.received", OTHER)
            .text("ring my friend on +1 555 555 0142, please")
            .delivery(),
        event("message.delivered", OTHER)
            .message_id("m-2")
            .delivery(),
        event("message.received", "+155555501420").delivery(),
    ];
    for delivery in theirs.iter().chain(&others) {
        inbox.push(delivery).await.unwrap();
    }
    let worker = inbox.worker(async |job: Job| match job.event().unwrap().name() {
        "message.failed" | "message.delivered" => {
            Err(JobError::permanent(format!("cannot tell {THEM}")))
        }
        _ => Ok(()),
    });
    worker.drain().await.unwrap();

    let export = inbox.export(&them()).await.unwrap();
    assert!(
        export
            .entries
            .iter()
            .map(|entry| entry.body())
            .eq(theirs.iter().map(Delivery::body))
    );
    assert_eq!(
        Vec::from_iter(export.messages.iter().map(|state| state.message_id())),
        ["m-1", "pruned"]
    );
    assert_eq!(
        (export.consent.len(), export.mentions, export.erased_at),
        (2, 2, None)
    );

    let before = Timestamp::now() - Duration::from_secs(1);
    let erased = inbox.erase(&them()).await.unwrap();
    assert_eq!(
        (erased.rows, erased.mentions, erased.opt_out_kept),
        (8, 2, true)
    );
    assert_eq!(counts(&inbox).await, [0, 0, 10, 1]);

    for delivery in &theirs {
        assert_eq!(inbox.push(delivery).await.unwrap(), Pushed::Duplicate);
    }
    let logged = |at| {
        let events = theirs.iter().chain(&others[..1]).enumerate();
        Vec::from_iter(events.map(|(n, delivery)| {
            LoggedEvent::new(format!("row-{n}"), at, delivery.event().unwrap().clone())
        }))
    };
    assert_eq!(
        inbox.recover(logged(before)[..8].to_vec()).await.unwrap(),
        0
    );
    let kept = inbox.without_erased(logged(before)).await.unwrap();
    assert_eq!(
        Vec::from_iter(kept.iter().map(|other| &other.id)),
        ["row-8"]
    );
    let json = kept[0].event.json();
    assert!(json.contains("ring my friend on +0, please"), "{json}");
    assert_eq!(
        inbox
            .without_erased(logged(before + HOUR))
            .await
            .unwrap()
            .len(),
        9
    );
    assert_eq!(
        inbox
            .replay_dry_run(&ReplayFilter::default())
            .await
            .unwrap()
            .len(),
        3
    );
    ledger.rebuild().await.unwrap();

    let left = dump(&database).await.replace("+155555501420", "");
    for trace in [
        "5550142",
        "555 0142",
        "555-0142",
        "private words",
        "m-1",
        "c-1\"",
        "pruned",
    ] {
        assert!(!left.contains(trace), "{trace} in {left}");
    }
    assert!(left.contains("ring my friend on +0, please") && left.contains("cannot tell +0"));
    assert!(ledger.consent(THEM).await.unwrap().is_opted_out());
    assert!(ledger.message("m-2").await.unwrap().is_some());
    let export = inbox.export(&them()).await.unwrap();
    assert!(export.entries.is_empty() && export.messages.is_empty() && export.erased_at.is_some());

    if database.engine == Engine::Sqlite {
        database.pool.close().await;
        inbox.close().await.unwrap();
        let file = fs::read(database.url.trim_start_matches("sqlite:")).unwrap();
        assert!(!String::from_utf8_lossy(&file).contains("private words"));
    }
}

async fn only_an_opt_out_that_stands_is_kept(database: Database) {
    let (inbox, now) = (connect(&database.url).await, Timestamp::now());
    let ledger = inbox.ledger().await.unwrap();
    let status = async || ledger.consent(THEM).await.unwrap().status;
    ledger
        .record([ConsentEvent::opt_out(them(), "a form").at(now - 3 * HOUR)])
        .await
        .unwrap();
    for _ in 0..2 {
        assert!(inbox.erase(&them()).await.unwrap().opt_out_kept);
        assert_eq!(status().await, ConsentStatus::OptedOut);
    }
    // An opt-in from before it lifts nothing, and a later one does.
    ledger
        .record([ConsentEvent::opt_in(them(), "a form").at(now - 4 * HOUR)])
        .await
        .unwrap();
    assert_eq!(status().await, ConsentStatus::OptedOut);
    ledger
        .record([ConsentEvent::opt_in(them(), "a form").at(now - HOUR)])
        .await
        .unwrap();
    assert_eq!(status().await, ConsentStatus::OptedIn);

    assert!(!inbox.erase(&them()).await.unwrap().opt_out_kept);
    inbox.ledger().await.unwrap();
    assert_eq!(status().await, ConsentStatus::Unknown);
}

async fn a_ledger_that_is_opened_later_has_the_opt_out(database: Database) {
    let inbox = connect(&database.url).await;
    inbox
        .push(&event("message.received", THEM).text("Stop").delivery())
        .await
        .unwrap();
    assert!(inbox.erase(&them()).await.unwrap().opt_out_kept);
    assert!(
        inbox
            .ledger()
            .await
            .unwrap()
            .consent(THEM)
            .await
            .unwrap()
            .is_opted_out()
    );
}

async fn a_running_job_cannot_write_afterwards(database: Database) {
    let inbox = connect(&database.url).await;
    for contact in [THEM, THEM, THEM, OTHER] {
        inbox
            .push(&event("message.received", contact).delivery())
            .await
            .unwrap();
    }
    let (started, erased) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let shared = (inbox.clone(), Arc::clone(&started), Arc::clone(&erased));
    let worker = inbox.worker(move |job: Job| {
        let (inbox, started, erased): (Inbox, _, _) = shared.clone();
        async move {
            if job.event()?.contact() == Some(OTHER) {
                return Ok::<_, BoxError>(());
            }
            started.notify_one();
            erased.notified().await;
            let committed = match inbox.pool() {
                Pool::Sqlite(pool) => job.commit(pool.begin().await?).await,
                Pool::Postgres(pool) => job.commit(pool.begin().await?).await,
                _ => unreachable!(),
            };
            assert_eq!(committed.unwrap_err().kind(), ErrorKind::LeaseLost);
            Err(format!("could not answer {THEM}").into())
        }
    });
    let erase = async {
        started.notified().await;
        assert_eq!(inbox.erase(&them()).await.unwrap().rows, 3);
        erased.notify_one();
    };
    let (attempts, ()) = tokio::join!(worker.ordered_by_contact().drain(), erase);
    assert_eq!(attempts.unwrap(), 2);
    let entry = inbox.get(1.into()).await.unwrap().unwrap();
    assert_eq!(
        (entry.state(), &entry.body()[..], entry.last_error()),
        (JobState::Done, &b"{}"[..], None)
    );
    assert_eq!(counts(&inbox).await, [0, 0, 4, 0]);
}

async fn an_event_that_arrives_meanwhile_is_left_whole(database: Database) {
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    let stop = event("message.received", THEM).text("STOP").delivery();
    inbox.push(&stop).await.unwrap();
    // The erasure's search now meets a row that was received after it began.
    for table in ["inbox", "ledger"] {
        let postdate =
            format!("UPDATE sent_webhook_{table} SET received_at = received_at + 3600000");
        database.execute(&postdate).await;
    }
    let earlier = event("message.sent", THEM).message_id("m-1");
    inbox.push(&earlier.delivery()).await.unwrap();

    let erased = inbox.erase(&them()).await.unwrap();
    assert_eq!((erased.rows, erased.ledger_rows), (1, 1));
    let entry = inbox.get(1.into()).await.unwrap().unwrap();
    assert_eq!(
        (entry.state(), entry.body()),
        (JobState::Pending, stop.body())
    );
    assert!(ledger.consent(THEM).await.unwrap().is_opted_out());
    assert!(ledger.message("m-1").await.unwrap().is_none());
}

async fn it_keeps_to_its_namespace(database: Database) {
    let inbox = connect(&database.url).await;
    let (ledger, sample) = (
        inbox.ledger().await.unwrap(),
        event("message.sent", THEM).message_id("m-1"),
    );
    for namespace in ["a/tenant", "b"] {
        inbox
            .push(&delivery_in(namespace, &sample).await)
            .await
            .unwrap();
    }
    assert_eq!(
        inbox.in_namespace("a").erase(&them()).await.unwrap().rows,
        1
    );
    for (namespace, is_kept) in [("a/tenant", false), ("b", true)] {
        let logged = vec![LoggedEvent::new(
            "row",
            Timestamp::now() - HOUR,
            sample.event(),
        )];
        assert_eq!(
            inbox
                .in_namespace(namespace)
                .without_erased(logged)
                .await
                .unwrap()
                .len(),
            usize::from(is_kept)
        );
        assert_eq!(
            ledger
                .in_namespace(namespace)
                .message("m-1")
                .await
                .unwrap()
                .is_some(),
            is_kept
        );
    }
}
