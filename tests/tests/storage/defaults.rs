//! What someone gets who sets no option and reads no caveat.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    Delivery, Event, Secret, Signer, Verifier, WebhookVersion,
    event::Inbound,
    ledger::{
        ConsentEvent,
        ConsentStatus::{OptedIn, OptedOut, Unknown},
    },
    testing::Sample,
};
use sent_webhook_sqlx::{
    ErrorKind, Handlers, Inbox, Job, Ledger, LoggedEvent, Pushed, Tracking, Verdict,
};
use sent_webhook_tests::database::{Database, Engine};
use serde_json::Value;

use crate::{
    HOUR, connect,
    ledger::{PHONE, consent, open},
    succeed,
};

sent_webhook_tests::on_both_databases! {
    a_text_is_one_job_with_one_key_whatever_brought_it,
    a_keyword_that_would_keep_its_meaning_is_refused,
    an_erased_person_does_not_come_back,
    an_old_list_does_not_bring_an_erased_person_back,
    an_old_export_does_not_bring_an_erased_person_back,
    an_old_list_that_is_recorded_during_an_erasure_is_erased_too,
    tracking_an_erased_message_again_stores_nothing,
    a_stop_that_has_only_an_erased_contacts_id_counts,
    a_message_that_is_first_heard_of_after_an_erasure_stays_erased,
    a_pruned_dead_job_puts_only_its_own_event_in_doubt,
    a_status_from_the_future_counts_from_its_receipt,
    a_reroute_in_the_second_of_a_failure_is_waited_for,
}

fn on_version_1(id: &str, sample: &Sample) -> Delivery {
    let secret = Secret::generate().unwrap();
    let signer = Signer::new(secret.clone()).version(WebhookVersion::V1);
    let headers = signer.sign(id, &sample.body()).unwrap();
    Verifier::new(secret)
        .verify(&headers, sample.body())
        .unwrap()
}

async fn a_text_is_one_job_with_one_key_whatever_brought_it(database: Database) {
    let inbox = connect(&database.url).await;
    let text = Sample::new("message.received").unwrap();
    let logged = LoggedEvent::new("row-1", Timestamp::now(), text.event());
    assert_eq!(inbox.recover(vec![logged]).await.unwrap(), 1);
    for copy in [text.delivery(), on_version_1("another-id", &text)] {
        assert_eq!(inbox.push(&copy).await.unwrap(), Pushed::Duplicate);
    }
    let key = Job::from(text).idempotency_key();
    let worker = inbox.worker(move |job: Job| {
        assert_eq!(job.idempotency_key(), key);
        succeed(job)
    });
    worker.drain().await.unwrap();
    assert_eq!(inbox.counts().await.unwrap().done, 1);
}

#[tokio::test]
async fn an_event_that_its_handler_cannot_read_is_dead_and_says_why() {
    let reply = Sample::new("message.received")
        .unwrap()
        .with("inbound_number", Value::Null);
    for handlers in [
        Handlers::new().on_inbound(async |_, _| Ok(())),
        Handlers::new()
            .on_burst(HOUR, async |_, _| Ok(()))
            .fallback(async |_, _| Ok(())),
        Handlers::new().on("message.received", async |_: Inbound, _| Ok(())),
    ] {
        let error = handlers.handle(reply.clone()).await.unwrap_err();
        assert!(
            error.to_string().contains("lacks a required field"),
            "{error}"
        );
    }
    Handlers::new()
        .on_message(async |_, _| Ok(()))
        .handle(reply)
        .await
        .unwrap();
}

async fn a_keyword_that_would_keep_its_meaning_is_refused(database: Database) {
    let (_inbox, ledger) = open(&database).await;
    ledger.set_keyword("Arrêt", OptedOut).await.unwrap();
    ledger.set_keyword("stop", OptedOut).await.unwrap();
    let north = ledger.in_namespace("north");
    for (word, meaning) in [
        ("Cancel", Unknown),
        ("END", OptedIn),
        ("start", Unknown),
        ("help", Unknown),
        (" ", OptedOut),
        ("arrêt", Unknown),
    ] {
        let refused = north.set_keyword(word, meaning).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidConsent, "{word}");
    }
    for (text, is_keyword) in [
        ("cancel", true),
        (" Help ", true),
        ("ARRÊT", true),
        ("cancel it", false),
    ] {
        assert_eq!(north.is_keyword(text).await.unwrap(), is_keyword, "{text}");
    }
}

async fn an_erased_person_does_not_come_back(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let event = |name| Sample::new(name).unwrap().contact(PHONE);
    ledger
        .track(Tracking::new("m", PHONE.parse().unwrap()))
        .await
        .unwrap();
    inbox.erase(&PHONE.parse().unwrap()).await.unwrap();

    let before = Timestamp::now() - HOUR;
    for late in [
        event("message.delivered")
            .message_id("m")
            .at(Timestamp::now() + Duration::from_secs(5)),
        event("message.received").at(before),
        event("message.received").text("STOP").at(before),
    ] {
        assert_eq!(inbox.push(&late.delivery()).await.unwrap(), Pushed::Stored);
    }
    assert_eq!(inbox.worker(succeed).drain().await.unwrap(), 0);
    ledger.catch_up().await.unwrap();
    assert!(!crate::erasure::dump(&database).await.contains(&PHONE[2..]));
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
}

/// Each step is a status, a channel and how many seconds from now it is dated.
async fn verdict(database: &Database, steps: &[(&str, &str, i64)]) -> Option<Verdict> {
    let (inbox, ledger) = open(database).await;
    let id = fastrand::u64(..).to_string();
    let now = Timestamp::now();
    for &(status, channel, seconds) in steps {
        let sample = Sample::new(&format!("message.{status}"))
            .unwrap()
            .message_id(&id)
            .channel(channel);
        inbox
            .push(
                &sample
                    .at(now + jiff::SignedDuration::from_secs(seconds))
                    .delivery(),
            )
            .await
            .unwrap();
    }
    ledger
        .track(Tracking::new(&id, PHONE.parse().unwrap()).settle(Duration::ZERO))
        .await
        .unwrap();
    inbox.worker(succeed).drain().await.unwrap();
    ledger.tracked(&id).await.unwrap().unwrap().verdict
}

async fn a_status_from_the_future_counts_from_its_receipt(database: Database) {
    let steps = [("sent", "sms", 86_400), ("failed", "sms", 60)];
    assert_eq!(verdict(&database, &steps).await, Some(Verdict::Undelivered));
}

async fn a_reroute_in_the_second_of_a_failure_is_waited_for(database: Database) {
    for (again, channel) in [("queued", "sms"), ("queued", "sent"), ("scheduled", "sent")] {
        let steps = [
            ("sent", "sms", -9),
            ("failed", "sms", -5),
            (again, channel, -5),
            ("failed", "sms", -1),
        ];
        assert_eq!(verdict(&database, &steps[..3]).await, None);
        assert_eq!(
            verdict(&database, &steps[1..3]).await,
            Some(Verdict::Undelivered)
        );
        assert_eq!(verdict(&database, &steps).await, Some(Verdict::Undelivered));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_a_new_sqlite_file() {
    use std::os::unix::fs::PermissionsExt;
    for scheme in ["sqlite:", "sqlite:file:"] {
        let database = Database::new(Engine::Sqlite).await;
        let _inbox = connect(&format!("{scheme}{}", database.file())).await;
        for suffix in ["", "-wal", "-shm"] {
            let file = std::fs::metadata(format!("{}{suffix}", database.file())).unwrap();
            assert_eq!(
                file.permissions().mode() & 0o777,
                0o600,
                "{scheme} {suffix}"
            );
        }
    }
}

#[tokio::test]
async fn a_wish_for_tls_is_never_dropped() {
    for name in [
        "ssl",
        "useSSL",
        "tls",
        "tls_verify",
        "ssl_mode",
        "SSLMODE",
        "sslrootcert",
        "sslaccept",
        "sslmod",
    ] {
        let error = Inbox::connect(&format!("postgres://me@127.0.0.1:1/app?{name}=true"))
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidUrl && error.to_string().contains(name),
            "{error}"
        );
    }
    for slip in ["?", ";", "&amp;", "& "] {
        let url = format!("postgres://me@127.0.0.1:1/app?schema=public{slip}sslmode=require");
        let error = Inbox::connect(&url).await.unwrap_err();
        assert!(error.to_string().contains("`sslmode`"), "{slip}: {error}");
    }
    let error = sent_webhook_redis::RedisStore::connect("redis://127.0.0.1:1?ssl=true")
        .await
        .unwrap_err();
    assert!(error.to_string().contains("rediss://"), "{error}");
}

async fn an_old_list_does_not_bring_an_erased_person_back(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let number = || PHONE.parse().unwrap();
    inbox.erase(&number()).await.unwrap();
    let before = Timestamp::now() - HOUR;
    let old = [
        ConsentEvent::opt_in(number(), "crm").at(before - HOUR),
        ConsentEvent::opt_out(number(), "crm").at(before),
    ];
    ledger.record(old).await.unwrap();
    ledger.catch_up().await.unwrap();
    assert!(!crate::erasure::dump(&database).await.contains(&PHONE[2..]));
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");

    let new = ConsentEvent::opt_in(number(), "form").at(Timestamp::now() + Duration::from_secs(1));
    ledger.record([new]).await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
}

async fn holds_the_number(database: &Database, ledger: &Ledger) -> bool {
    ledger.catch_up().await.unwrap();
    crate::erasure::dump(database).await.contains(&PHONE[2..])
}

fn contact_event(name: &str) -> Sample {
    let event = Sample::new(name).unwrap().contact(PHONE);
    event.with("contact_id", "contact-7")
}

async fn an_old_export_does_not_bring_an_erased_person_back(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let before = Timestamp::now() - HOUR;
    for event in [
        contact_event("contact.help").with("opt_out", false),
        contact_event("contact.opt_out").with("from", Value::Null),
    ] {
        inbox.push(&event.at(before).delivery()).await.unwrap();
    }
    let mut export = Vec::new();
    let save = ledger.save_opt_outs(|_, _, text| export.push(text));
    save.await.unwrap();
    let start = contact_event("contact.opt_in").at(Timestamp::now());
    inbox.push(&start.delivery()).await.unwrap();
    let erased = inbox.erase(&PHONE.parse().unwrap()).await.unwrap();
    assert!(!erased.opt_out_kept);

    ledger.restore_opt_outs(&export).await.unwrap();
    assert!(!holds_the_number(&database, &ledger).await);
    assert!(!crate::erasure::dump(&database).await.contains("contact-7"));
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
}

async fn an_old_list_that_is_recorded_during_an_erasure_is_erased_too(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let status = Sample::new("message.sent").unwrap();
    inbox.push(&status.delivery()).await.unwrap();

    let (searching, mut has_begun) = tokio::sync::watch::channel(());
    let eraser = inbox.on_progress(move |_| searching.send_replace(()));
    let number = PHONE.parse().unwrap();
    let mut erase = std::pin::pin!(eraser.erase(&number));
    tokio::select! {
        _ = &mut erase => panic!("the search reported no progress"),
        _ = has_begun.changed() => {}
    }
    let old = ConsentEvent::opt_out(number.clone(), "crm").at(Timestamp::now() - HOUR);
    ledger.record([old]).await.unwrap();

    let erased = erase.await.unwrap();
    assert!(erased.opt_out_kept);
    assert!(!holds_the_number(&database, &ledger).await);
}

async fn tracking_an_erased_message_again_stores_nothing(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let tracking = |id| Tracking::new(id, PHONE.parse().unwrap());
    ledger.track(tracking("old")).await.unwrap();
    inbox.erase(&PHONE.parse().unwrap()).await.unwrap();

    ledger.track(tracking("old")).await.unwrap();
    assert!(!holds_the_number(&database, &ledger).await);
    ledger.track(tracking("new")).await.unwrap();
    assert!(ledger.tracked("new").await.unwrap().is_some());
}

async fn a_stop_that_has_only_an_erased_contacts_id_counts(database: Database) {
    let (inbox, _) = open(&database).await;
    let (before, after) = (Timestamp::now() - HOUR, Timestamp::now() + HOUR);
    for (tenant, at, is_recovered) in [
        ("late", before, false),
        ("new", after, false),
        ("recovered", before, true),
    ] {
        let inbox = inbox.for_tenant(tenant);
        let start = contact_event("contact.opt_in").at(before - HOUR);
        inbox
            .push(&start.namespace(tenant).delivery())
            .await
            .unwrap();
        inbox.erase(&PHONE.parse().unwrap()).await.unwrap();

        let stop = contact_event("contact.opt_out").with("from", Value::Null);
        let stop = stop.at(at).namespace(tenant);
        if is_recovered {
            let logged = LoggedEvent::new("row-1", at, stop.event());
            inbox.recover(vec![logged]).await.unwrap();
        } else {
            inbox.push(&stop.delivery()).await.unwrap();
        }
        let ledger = inbox.ledger().await.unwrap();
        assert_eq!(consent(&ledger, PHONE).await, "opted_out", "{tenant}");
        assert!(!holds_the_number(&database, &ledger).await, "{tenant}");
    }
}

async fn a_pruned_dead_job_puts_only_its_own_event_in_doubt(database: Database) {
    let inbox = connect(&database.url).await;
    let (dead, lost) = (crate::sample(), crate::sample());
    inbox.push(&dead.delivery()).await.unwrap();
    inbox
        .worker(crate::fail)
        .max_attempts(1)
        .drain()
        .await
        .unwrap();
    assert_eq!(inbox.prune_dead(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(inbox.pruned_until().await.unwrap(), None);

    let logged =
        |id, sample: &Sample| LoggedEvent::new(id, Timestamp::now() - HOUR, sample.event());
    let recovered = inbox.recover(vec![logged("dead", &dead), logged("lost", &lost)]);
    assert_eq!(recovered.await.unwrap(), 1);
    assert_eq!(crate::newest(&inbox).await.event_id(), Some("lost"));
}

#[tokio::test]
async fn an_opt_out_that_names_nobody_is_dead_and_says_why() {
    let opt_out = Sample::new("contact.opt_out")
        .unwrap()
        .with("from", Value::Null);
    Handlers::new().handle(opt_out.clone()).await.unwrap();
    for handlers in [
        Handlers::new(),
        Handlers::new().fallback(async |_, _| Ok(())),
    ] {
        let error = handlers
            .handle(opt_out.clone().with("contact_id", Value::Null))
            .await;
        assert!(error.unwrap_err().to_string().contains("names no number"));
    }
}

#[tokio::test]
async fn the_events_of_a_mistaken_handler_are_dead_and_say_why() {
    let on = |name| Handlers::new().on(name, async |_: Event, _| Ok(()));
    let misfit = Handlers::new().on("link", async |_: Inbound, _| Ok(()));
    for (handlers, event, cause) in [
        (on("message.canceled"), "message.cancelled", "did you mean"),
        (
            on("template").fallback(async |_, _| Ok(())),
            "templates.paused",
            "did you mean",
        ),
        (misfit, "link.clicked", "takes a `Inbound`"),
    ] {
        let error = handlers.handle(Sample::new(event).unwrap()).await;
        assert!(error.unwrap_err().to_string().contains(cause), "{event}");
        handlers.handle(crate::sample()).await.unwrap();
    }
    let sent = Sample::new("message.sent").unwrap();
    on("message.seen").handle(sent).await.unwrap();
}

async fn a_message_that_is_first_heard_of_after_an_erasure_stays_erased(database: Database) {
    let (inbox, ledger) = open(&database).await;
    inbox.erase(&PHONE.parse().unwrap()).await.unwrap();
    let status = |name, id, at| {
        Sample::new(name)
            .unwrap()
            .contact(PHONE)
            .message_id(id)
            .at(at)
    };
    let (before, after) = (Timestamp::now() - HOUR, Timestamp::now() + HOUR);

    let pushed = [("message.sent", before), ("message.delivered", after)];
    let [old, new] = pushed.map(|(name, at)| status(name, "pushed", at).delivery());
    tokio::try_join!(inbox.push(&old), inbox.push(&new)).unwrap();
    let logged = LoggedEvent::new(
        "row-1",
        before,
        status("message.sent", "logged", before).event(),
    );
    inbox.recover(vec![logged]).await.unwrap();
    for id in ["pushed", "logged"] {
        inbox
            .push(&status("message.read", id, after).delivery())
            .await
            .unwrap();
    }
    assert!(!holds_the_number(&database, &ledger).await);
}
