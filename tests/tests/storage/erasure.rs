//! Erasing a person, and exporting what is held about them.

use std::{
    fs,
    sync::{Arc, Mutex, Once},
    thread,
    time::Duration,
};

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
use serde_json::Value;
use tokio::sync::Notify;

use crate::{HOUR, connect, counts, delivery_in, newest, succeed};

on_both_databases!(
    nothing_of_the_person_is_left_or_comes_back,
    only_an_opt_out_that_stands_is_kept,
    a_ledger_that_is_opened_later_has_the_opt_out,
    a_running_job_cannot_write_afterwards,
    it_keeps_to_its_namespace,
    an_event_that_arrives_meanwhile_is_left_whole,
    ids_that_another_contact_shares_stay_theirs,
    it_takes_every_spelling_and_no_other_number,
    an_import_that_only_a_start_has_lifted_is_kept,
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
pub(crate) async fn dump(database: &Database) -> String {
    let mut all = String::new();
    for (table, column) in [
        ("events", "body"),
        ("jobs", "last_error"),
        ("message_updates", "report"),
        ("messages", "ledger_record"),
        ("consent_events", "change"),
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
    for rows in [
        "message_id || coalesce(contact, '') FROM sent_webhook_messages",
        "contact FROM sent_webhook_consent",
        "coalesce(contact, '') FROM sent_webhook_consent_events",
        "coalesce(contact, '') FROM sent_webhook_message_updates",
    ] {
        all += &database.texts(&format!("SELECT {rows}")).await.join("\n");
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
        export
            .messages
            .iter()
            .map(|state| state.message_id())
            .collect::<Vec<_>>(),
        ["m-1", "pruned"]
    );
    assert_eq!(
        (export.consent.len(), export.mentions, export.erased_at),
        (2, 2, None)
    );

    ledger.catch_up().await.unwrap();
    let rows_with_number = async || {
        let messages = database
            .count(&format!("sent_webhook_messages WHERE contact = '{THEM}'"))
            .await;
        [messages, database.count("sent_webhook_consent").await]
    };
    assert_eq!(rows_with_number().await, [2, 1]);

    let before = Timestamp::now() - Duration::from_secs(1);
    let erased = inbox.erase(&them()).await.unwrap();
    assert_eq!(rows_with_number().await, [0, 0]);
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
        events
            .map(|(n, delivery)| {
                LoggedEvent::new(format!("row-{n}"), at, delivery.event().unwrap().clone())
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        inbox.recover(logged(before)[..8].to_vec()).await.unwrap(),
        0
    );
    let kept = inbox.without_erased(logged(before)).await.unwrap();
    assert_eq!(
        kept.iter().map(|other| &other.id).collect::<Vec<_>>(),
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
        5,
        "news of their messages is theirs whenever it comes"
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
    // It is from before the erasure, so it does no more than that.
    assert_eq!(status().await, ConsentStatus::Unknown);
    let new = ConsentEvent::opt_in(them(), "a form").at(Timestamp::now() + Duration::from_secs(1));
    ledger.record([new]).await.unwrap();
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
    let commits = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&commits);
    let worker = inbox.worker(move |job: Job| {
        let (inbox, started, erased): (Inbox, _, _) = shared.clone();
        let commits = Arc::clone(&commits);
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
            commits
                .lock()
                .unwrap()
                .push(committed.map_err(|error| error.kind()));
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
    assert_eq!(*seen.lock().unwrap(), [Err(ErrorKind::LeaseLost)]);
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
    let earlier = event("message.sent", THEM).message_id("m-1");
    inbox.push(&earlier.delivery()).await.unwrap();

    // Another process stores all of these in the middle of the search.
    let stop = event("message.received", THEM).text("STOP").delivery();
    let late = event("message.delivered", THEM)
        .message_id("m-1")
        .delivery();
    let of_a_new_message = event("message.sent", THEM)
        .message_id("m-2")
        .at(Timestamp::now() - HOUR);
    let arrivals = [stop.clone(), late, of_a_new_message.delivery()];
    let (url, once) = (database.url.clone(), Once::new());
    let store = move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let other = Inbox::open(&url).await.unwrap();
            for delivery in &arrivals {
                other.push(delivery).await.unwrap();
            }
        });
    };
    let erasing = inbox.clone().on_progress(move |_| {
        once.call_once(|| thread::scope(|scope| drop(scope.spawn(&store))));
    });

    let erased = erasing.erase(&them()).await.unwrap();
    assert_eq!((erased.rows, erased.ledger_rows), (3, 2));
    let entry = inbox.get(2.into()).await.unwrap().unwrap();
    assert_eq!(
        (entry.state(), entry.body()),
        (JobState::Pending, stop.body())
    );
    assert!(ledger.consent(THEM).await.unwrap().is_opted_out());
    let news = event("message.read", THEM)
        .message_id("m-2")
        .at(Timestamp::now() + HOUR);
    inbox.push(&news.delivery()).await.unwrap();
    for id in ["m-1", "m-2"] {
        assert!(ledger.message(id).await.unwrap().is_none(), "{id}");
    }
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

async fn ids_that_another_contact_shares_stay_theirs(database: Database) {
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    for contact in [THEM, OTHER] {
        let help = event("contact.help", contact).with("contact_id", "c-1");
        inbox.push(&help.delivery()).await.unwrap();
        let status = event("message.sent", contact).message_id("m-1");
        inbox
            .push(&delivery_in(&contact[8..], &status).await)
            .await
            .unwrap();
    }
    let opt_out = raw(r#"{"event":"contact.opt_out","payload":{"contact_id":"c-1"}}"#);
    inbox.push(&opt_out).await.unwrap();

    let erased = inbox.erase(&them()).await.unwrap();
    assert_eq!((erased.rows, erased.opt_out_kept), (2, true));
    ledger.rebuild().await.unwrap();
    for contact in [THEM, OTHER] {
        assert!(
            ledger.consent(contact).await.unwrap().is_opted_out(),
            "{contact}"
        );
    }
    let message = ledger.message("m-1").await.unwrap().unwrap();
    assert_eq!(message.recipient(), Some(OTHER));
    for table in ["messages", "consent"] {
        let contacts = format!("SELECT contact FROM sent_webhook_{table}");
        assert_eq!(database.texts(&contacts).await, [OTHER]);
    }
    assert_eq!(newest(&inbox).await.body(), opt_out.body());
}

async fn it_takes_every_spelling_and_no_other_number(database: Database) {
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    let write = async |contact, text| {
        let reply = event("message.received", contact).text(text);
        inbox.push(&reply.delivery()).await.unwrap();
        newest(&inbox).await.id()
    };
    let text_of = async |id| {
        let body = inbox.get(id).await.unwrap().unwrap().body().clone();
        serde_json::from_slice::<Value>(&body).unwrap()["payload"]["text"].clone()
    };
    let erase = async |number: &str| inbox.erase(&number.parse().unwrap()).await.unwrap();

    let american = write(OTHER, "+1 659 555 0142 or (659) 555-0142").await;
    let arabic = write(OTHER, "+٦٥ ٩٥٥٥ ٠١٤٢").await;
    let no_number = write("US.1349120865", "ask +65 9555 0142").await;
    let erased = erase("+6595550142").await;
    assert_eq!((erased.rows, erased.mentions), (0, 2));
    assert_eq!(text_of(american).await, "+1 659 555 0142 or (659) 555-0142");
    assert_eq!(text_of(arabic).await, "+0");
    assert_eq!(text_of(no_number).await, "ask +0");

    for (stored, typed) in [
        ("+5215555550142", "+525555550142"),
        ("+447700900142", "+44 07700 900142"),
    ] {
        let stop = write(stored, "STOP").await;
        assert_eq!(erase(typed).await.rows, 1);
        assert_eq!(text_of(stop).await, Value::Null);
        for number in [stored, typed] {
            assert!(ledger.consent(number).await.unwrap().is_opted_out());
        }
    }
    ledger.catch_up().await.unwrap();
    assert_eq!(database.count("sent_webhook_consent").await, 0);
}

async fn an_import_that_only_a_start_has_lifted_is_kept(database: Database) {
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    let import = ConsentEvent::opt_out(them(), "import").at(Timestamp::now() - HOUR);
    ledger.record([import]).await.unwrap();
    let start = event("message.received", THEM).text("START");
    inbox.push(&start.delivery()).await.unwrap();
    assert!(!ledger.consent(THEM).await.unwrap().is_opted_out());

    assert!(inbox.erase(&them()).await.unwrap().opt_out_kept);
    let north = ledger.for_tenant("north");
    assert!(north.consent(THEM).await.unwrap().is_opted_out());
}

#[tokio::test]
async fn text_is_overwritten_through_the_applications_pool() {
    let database = Database::new(Engine::Sqlite).await;
    let pool = sqlx::SqlitePool::connect(&format!("{}?mode=rwc", database.url))
        .await
        .unwrap();
    let inbox = Inbox::from_pool(pool.clone()).await.unwrap();
    for length in [1, 10, 1000, 1, 10] {
        let reply = event("message.received", THEM).text(&"private words ".repeat(length));
        inbox.push(&reply.delivery()).await.unwrap();
    }
    inbox.worker(succeed).drain().await.unwrap();
    let has_text = || {
        let file = fs::read(database.url.trim_start_matches("sqlite:")).unwrap();
        String::from_utf8_lossy(&file).contains("private words")
    };
    assert!(has_text());
    inbox.erase(&them()).await.unwrap();
    pool.close().await;
    assert!(!has_text());
}
