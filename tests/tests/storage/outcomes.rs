//! Each tracked message gets exactly one outcome.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::{Receiver, Secret, Signer, ledger::PhoneNumber, testing::Sample};
use sent_webhook_sqlx::{
    ErrorKind, Handlers, Inbox, JobState, Ledger, Pool, ReplayFilter, SendOutcome, Tracking,
    Verdict,
};
use sent_webhook_tests::{database::Database, eventually, log::Log, signal::after_writes};

use crate::{HOUR, connect, counts, newest};

sent_webhook_tests::on_both_databases!(
    any_order_of_events_and_tracking_gives_one_right_outcome,
    a_verdict_is_never_taken_back,
    a_failure_waits_for_a_resend,
    no_tenant_decides_for_another,
    tracking_follows_the_users_transaction,
    bad_input_is_named_and_a_nul_loses_nothing,
    only_its_own_handler_takes_an_outcome,
    an_outage_puts_a_timeout_off_once,
    a_tracking_that_commits_late_is_no_outage,
    a_held_message_times_out_from_its_release,
    replicas_raise_each_outcome_once,
    erasure_export_and_pruning_cover_tracking,
    an_outcome_that_was_claimed_ahead_does_not_run_after_an_erasure,
    wait_hears_from_another_replica,
    an_outcome_keeps_its_contacts_order,
);

sent_webhook_tests::on_postgres!(wait_only_reads);

const PHONE: &str = "+15555550142";

fn phone() -> PhoneNumber {
    PHONE.parse().unwrap()
}

/// A stalled test must not look like an outage.
fn tracking(id: &str) -> Tracking {
    Tracking::new(id, phone())
        .reference(id)
        .grace(Duration::ZERO)
}

fn status(name: &str, id: &str) -> Sample {
    let sample = Sample::new(&format!("message.{name}")).unwrap();
    sample.message_id(id).contact(PHONE)
}

/// Its ledger raises nothing by itself, so outcomes come only when the test drains.
struct Service {
    inbox: Inbox,
    ledger: Ledger,
    outcomes: Arc<Mutex<Vec<SendOutcome>>>,
}

impl Service {
    async fn open(database: &Database) -> Self {
        connect(&database.url).await.close().await.unwrap();
        let inbox = Inbox::open(&database.url).await.unwrap().push_timeout(HOUR);
        Self {
            ledger: inbox.ledger().await.unwrap(),
            inbox,
            outcomes: Arc::default(),
        }
    }

    async fn push(&self, sample: Sample) {
        self.inbox.push(&sample.delivery()).await.unwrap();
    }

    async fn track(&self, tracking: Tracking) {
        self.ledger.track(tracking).await.unwrap();
    }

    fn handlers(&self) -> Handlers {
        let outcomes = Arc::clone(&self.outcomes);
        Handlers::new().on_outcome(move |outcome, _| {
            outcomes.lock().unwrap().push(outcome);
            async { Ok(()) }
        })
    }

    /// The outcomes since the last call, in the order of their references.
    async fn drain(&self) -> Vec<String> {
        self.inbox
            .worker_with(self.handlers())
            .drain()
            .await
            .unwrap();
        let outcomes = std::mem::take(&mut *self.outcomes.lock().unwrap());
        let describe = |outcome: &SendOutcome| {
            format!("{} {}", outcome.reference().unwrap(), outcome.verdict())
        };
        let mut outcomes: Vec<_> = outcomes.iter().map(describe).collect();
        outcomes.sort();
        outcomes
    }
}

const NONE: [&str; 0] = [];

async fn any_order_of_events_and_tracking_gives_one_right_outcome(database: Database) {
    let service = Service::open(&database).await;
    let stories = [
        ("", "timed_out"),
        ("queued sent", "timed_out"),
        ("queued sent delivered read", "delivered"),
        ("sent failed", "undelivered"),
        ("queued blocked", "undelivered"),
        ("sent failed +queued +delivered", "delivered"),
        ("failed +sent", "timed_out"),
    ];
    let mut rng = fastrand::Rng::with_seed(20);
    let mut expected = Vec::new();
    let mut steps = Vec::new();
    for index in 0..5 * stories.len() {
        let (story, verdict) = stories[index % stories.len()];
        let id = format!("m{index:02}");
        expected.push(format!("{id} {verdict}"));
        for step in story.split_whitespace().chain(["track", "track"]) {
            steps.push((id.clone(), step));
        }
    }
    rng.shuffle(&mut steps);
    let at = Timestamp::now();
    for (id, step) in steps {
        let sample = match step.strip_prefix('+') {
            _ if step == "track" => {
                service.track(tracking(&id).timeout(Duration::ZERO)).await;
                continue;
            }
            Some(name) => status(name, &format!("{id}b")).with("parent_message_id", id),
            None => status(step, &id),
        };
        match rng.u8(..8) {
            1 => {
                service.ledger.catch_up().await.unwrap();
                service.push(sample.at(at)).await;
            }
            _ => service.push(sample.at(at)).await,
        }
    }
    assert_eq!(service.drain().await, expected);

    service.ledger.rebuild().await.unwrap();
    service.inbox.prune(Duration::ZERO).await.unwrap();
    service.track(tracking("m00").timeout(Duration::ZERO)).await;
    assert_eq!(service.drain().await, NONE);
    let rows = "SELECT reference || ' ' || verdict FROM sent_webhook_messages WHERE verdict IS NOT NULL ORDER BY 1";
    assert_eq!(database.texts(rows).await, expected);
}

async fn a_verdict_is_never_taken_back(database: Database) {
    let service = Service::open(&database).await;
    service
        .track(tracking("late").timeout(Duration::ZERO))
        .await;
    service.track(tracking("waits")).await;
    service
        .track(tracking("waits").reference("other").timeout(Duration::ZERO))
        .await;
    assert_eq!(service.drain().await, ["late timed_out"]);

    service.push(status("delivered", "late")).await;
    service.push(status("delivered", "waits")).await;
    assert_eq!(service.drain().await, ["waits delivered"]);
    let late = service.ledger.tracked("late").await.unwrap().unwrap();
    assert!(late.state.status().is_delivered() && late.verdict == Some(Verdict::TimedOut));
    let newest = service
        .ledger
        .tracked_to("+1 555 555 0142", 5)
        .await
        .unwrap();
    assert_eq!(newest.len(), 2);
}

async fn a_failure_waits_for_a_resend(database: Database) {
    let service = Service::open(&database).await;
    let resend = |name, id, second| {
        let at = Timestamp::from_second(second).unwrap();
        status(name, id).with("parent_message_id", "first").at(at)
    };
    service.track(tracking("first").settle(HOUR)).await;
    service.push(status("failed", "first")).await;
    service.track(tracking("second").settle(HOUR)).await;
    service.push(resend("failed", "second", 1)).await;
    assert_eq!(service.drain().await, NONE);

    service.push(resend("delivered", "third", 2)).await;
    assert_eq!(
        service.drain().await,
        ["first delivered", "second delivered"]
    );
    // An earlier resend says nothing of a later one.
    service
        .track(tracking("fourth").settle(Duration::ZERO))
        .await;
    service.push(resend("failed", "fourth", 3)).await;
    assert_eq!(service.drain().await, ["fourth undelivered"]);
}

async fn no_tenant_decides_for_another(database: Database) {
    let service = Service::open(&database).await;
    let log = Log::start();
    service
        .push(status("delivered", "m").namespace("app/north"))
        .await;
    service
        .push(status("blocked", "m").namespace("app/south"))
        .await;
    let resend = status("delivered", "r").with("parent_message_id", "m");
    service.push(resend.namespace("app/north")).await;
    service
        .push(status("sent", "another").namespace("app"))
        .await;
    for namespace in ["app", "app/north", "app/south"] {
        let tracking = tracking("m").reference(namespace).timeout(Duration::ZERO);
        service
            .ledger
            .in_namespace(namespace)
            .track(tracking)
            .await
            .unwrap();
    }
    assert_eq!(
        service.drain().await,
        [
            "app timed_out",
            "app/north delivered",
            "app/south undelivered"
        ]
    );
    assert_eq!(log.count("its events are in another namespace"), 1);
    let jobs = "sent_webhook_events WHERE event_id IS NULL AND length(namespace) = 9";
    assert_eq!(database.count(jobs).await, 2);

    let refused = service.ledger.track(tracking("x")).await.unwrap_err();
    assert!(refused.to_string().contains("for_tenant"), "{refused}");
    let refused = service.ledger.wait("x", HOUR).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidTracking);
    service.push(status("sent", "y")).await;
    service.track(tracking("x")).await;
}

async fn tracking_follows_the_users_transaction(database: Database) {
    let service = Service::open(&database).await;
    let thousand = |name: &'static str| {
        (0..1000).map(move |n| tracking(&format!("{name}{n}")).timeout(Duration::ZERO))
    };
    macro_rules! try_on {
        ($pool:expr, $begin:literal) => {{
            let mut dropped = $pool.begin_with($begin).await.unwrap();
            service
                .ledger
                .within(&mut dropped)
                .track_all(thousand("dropped"))
                .await
                .unwrap();
            dropped.rollback().await.unwrap();
            let mut kept = $pool.begin_with($begin).await.unwrap();
            service
                .ledger
                .within(&mut kept)
                .track_all(thousand("kept"))
                .await
                .unwrap();
            kept.commit().await.unwrap();
        }};
    }
    match service.inbox.pool() {
        Pool::Sqlite(pool) => try_on!(pool, "BEGIN IMMEDIATE"),
        pool => try_on!(pool.as_postgres().unwrap(), "BEGIN"),
    }
    let outcomes = service.drain().await;
    assert!(outcomes.len() == 1000 && outcomes.iter().all(|outcome| outcome.starts_with("kept")));
}

async fn bad_input_is_named_and_a_nul_loses_nothing(database: Database) {
    let service = Service::open(&database).await;
    for (bad, cause) in [
        (tracking(" "), "is empty"),
        (tracking(&"m".repeat(256)), "255 bytes"),
        (tracking("m").reference(&"é".repeat(251)), "500 bytes"),
        (
            tracking("m").timeout(91 * 24 * HOUR),
            "longer than the ledger keeps",
        ),
    ] {
        let error = service
            .ledger
            .track_all([tracking("good"), bad])
            .await
            .unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidTracking && !error.is_transient());
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(service.ledger.tracked("good").await.unwrap(), None);

    let odd = "a\0'; --\u{1f389}";
    let endless = tracking("m\0").settle(Duration::MAX).grace(Duration::MAX);
    service
        .track(endless.reference(odd).deadline(Timestamp::MIN))
        .await;
    service
        .track(
            tracking("n")
                .reference(&odd.replace('\0', "\u{fffd}"))
                .deadline(Timestamp::MAX),
        )
        .await;
    assert_eq!(service.drain().await, [format!("{odd} timed_out")]);
    let found = service.ledger.tracked_by_reference(odd).await.unwrap();
    assert!(found.len() == 1 && found[0].state.message_id() == "m\0");
}

async fn only_its_own_handler_takes_an_outcome(database: Database) {
    let service = Service::open(&database).await;
    service.track(tracking("m").timeout(Duration::ZERO)).await;
    let others = Handlers::new().fallback(async |_, _| Ok(()));
    service.inbox.worker_with(others).drain().await.unwrap();
    let job = newest(&service.inbox).await;
    assert!(job.state() == JobState::Dead && job.last_error().unwrap().contains("on_outcome"));
    assert_eq!(job.outcome().unwrap().recipient(), Some(&phone()));
    let filter = ReplayFilter::default()
        .name("outcome.timed_out")
        .contact(phone());
    assert_eq!(service.inbox.replay(&filter).await.unwrap(), 1);
    assert_eq!(service.drain().await, ["m timed_out"]);

    // Whoever has a webhook's secret can send the same body.
    let secret = Secret::generate().unwrap();
    let signer = Signer::new(secret.clone());
    assert!(signer.sign(job.signed_id(), job.body()).is_err());
    let headers = signer.sign("outcome", job.body()).unwrap();
    let forged = Receiver::new(secret)
        .admit("/", &headers, job.body().clone())
        .await
        .unwrap();
    service.inbox.push(forged.delivery()).await.unwrap();
    assert_eq!(service.drain().await, NONE);
}

/// Makes it seem that the messages were tracked long ago, and that nobody has kept the ledger since.
async fn outage(service: &mut Service, database: &Database) {
    backdate_trackings(service, database).await;
    database
        .execute("DELETE FROM sent_webhook_settings WHERE name = 'clock'")
        .await;
    *service = Service::open(database).await;
}

async fn backdate_trackings(service: &Service, database: &Database) {
    service.ledger.catch_up().await.unwrap();
    let record = database.either(
        "CAST(ledger_record AS TEXT)",
        "convert_from(ledger_record, 'UTF8')",
    );
    let year = Timestamp::now().strftime("%Y").to_string();
    let earlier = format!(r#"replace({record}, '"at":"{year}', '"at":"2000')"#);
    let earlier = database.either(
        format!("CAST({earlier} AS BLOB)"),
        format!("convert_to({earlier}, 'UTF8')"),
    );
    database.execute(&format!(
        "UPDATE sent_webhook_messages SET ledger_record = {earlier}, ledger_due_at = 0 WHERE verdict IS NULL"
    )).await;
}

async fn an_outage_puts_a_timeout_off_once(database: Database) {
    let mut service = Service::open(&database).await;
    let grace = Duration::from_secs(3);
    for id in ["silent", "retried", "failed"] {
        service.track(tracking(id).grace(HOUR)).await;
    }
    service.track(tracking("brief").grace(grace)).await;
    service
        .track(tracking("strict").grace(HOUR).deadline(Timestamp::now()))
        .await;
    service.push(status("failed", "failed")).await;
    outage(&mut service, &database).await;
    // It was not waiting during the outage.
    service
        .track(tracking("new").grace(HOUR).timeout(Duration::ZERO))
        .await;
    let mut outcomes = service.drain().await;
    service.push(status("delivered", "retried")).await;

    eventually(
        "the brief grace ends, whatever outages follow",
        async || {
            outage(&mut service, &database).await;
            outcomes.extend(service.drain().await);
            outcomes.len() >= 4
        },
    )
    .await;
    outcomes.sort();
    assert_eq!(
        outcomes,
        [
            "brief timed_out",
            "new timed_out",
            "retried delivered",
            "strict timed_out"
        ]
    );
}

async fn a_held_message_times_out_from_its_release(database: Database) {
    let service = Service::open(&database).await;
    let held =
        |id, until: Timestamp| status("scheduled", id).with("scheduled_at", until.to_string());
    let now = Timestamp::now();
    service.push(held("held", now + HOUR)).await;
    service.push(held("released", now - HOUR)).await;
    service.push(held("strict", now + HOUR)).await;
    for tracking in [
        tracking("held"),
        tracking("released"),
        tracking("strict").deadline(now),
    ] {
        service.track(tracking.timeout(Duration::ZERO)).await;
    }
    assert_eq!(
        service.drain().await,
        ["released timed_out", "strict timed_out"]
    );
    service.push(status("cancelled", "held")).await;
    assert_eq!(service.drain().await, ["held undelivered"]);
}

async fn replicas_raise_each_outcome_once(database: Database) {
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Service::open(&database).await);
    }
    let all = || (0..600).map(|n| tracking(&format!("m{n}")).timeout(Duration::ZERO));
    let outcomes = join_all(replicas.iter().map(async |replica| {
        replica.ledger.track_all(all()).await.unwrap();
        let outcomes = replica.drain().await;
        replica.inbox.prune(Duration::ZERO).await.unwrap();
        outcomes
    }));
    let mut outcomes = outcomes.await.concat();
    outcomes.extend(replicas[0].drain().await);
    assert_eq!(outcomes.len(), 600);
    outcomes.sort();
    outcomes.dedup();
    assert_eq!(outcomes.len(), 600);
}

async fn erasure_export_and_pruning_cover_tracking(database: Database) {
    let service = Service::open(&database).await;
    let other = |id| Tracking::new(id, "+15555550199".parse().unwrap()).reference(id);
    service
        .track(tracking("secret-raised").timeout(Duration::ZERO))
        .await;
    service.track(tracking("secret-waiting")).await;
    service
        .track(other("done").timeout(Duration::ZERO).grace(Duration::ZERO))
        .await;
    service.track(other("waiting")).await;
    // The upkeep of a service raises outcomes with no worker.
    let upkeep = connect(&database.url).await;
    upkeep.ledger().await.unwrap();
    after_writes("two are raised", async || counts(&upkeep).await[0] == 2).await;
    upkeep.close().await.unwrap();

    let export = service.inbox.export(&phone()).await.unwrap();
    assert_eq!((export.entries.len(), export.tracked.len()), (1, 2));
    service.inbox.erase(&phone()).await.unwrap();
    service
        .push(status("delivered", "secret-waiting").with("outbound_number", ""))
        .await;
    assert_eq!(service.drain().await, ["done timed_out"]);
    assert_eq!(
        database
            .count("sent_webhook_messages WHERE reference LIKE 'secret%'")
            .await,
        0
    );
    assert_eq!(service.inbox.export(&phone()).await.unwrap().tracked, []);

    service.ledger.set_retention(Duration::ZERO).await.unwrap();
    service.ledger.prune().await.unwrap();
    assert_eq!(service.ledger.tracked("done").await.unwrap(), None);
    service.push(status("delivered", "waiting")).await;
    assert_eq!(service.drain().await, ["waiting delivered"]);
    assert_eq!(
        database
            .count("sent_webhook_messages WHERE ledger_due_at IS NOT NULL")
            .await,
        0
    );
}

async fn an_outcome_that_was_claimed_ahead_does_not_run_after_an_erasure(database: Database) {
    let service = Service::open(&database).await;
    for (id, to) in [("a", PHONE), ("b", "+15555550199")] {
        let tracking = Tracking::new(id, to.parse().unwrap()).grace(Duration::ZERO);
        service.track(tracking.timeout(Duration::ZERO)).await;
    }
    // Whichever runs first erases the other's contact.
    let ran = Arc::new(Mutex::new(Vec::new()));
    let state = (service.inbox.clone(), Arc::clone(&ran));
    let handlers = Handlers::with_state(state).on_outcome(async |outcome, _, (inbox, ran)| {
        let other = match outcome.message_id() {
            "a" => "+15555550199".parse()?,
            _ => phone(),
        };
        ran.lock().unwrap().push(outcome.message_id().to_owned());
        inbox.erase(&other).await?;
        Ok(())
    });
    let worker = service.inbox.worker_with(handlers);
    worker.concurrency(1).prefetch(200).drain().await.unwrap();
    assert_eq!(ran.lock().unwrap().len(), 1);
    assert_eq!(counts(&service.inbox).await, [0, 0, 2, 0]);
}

async fn wait_hears_from_another_replica(database: Database) {
    let service = Service::open(&database).await;
    let other = Service::open(&database).await;
    service
        .track(tracking("tracked").settle(Duration::ZERO))
        .await;
    let wait = async |id: &str, timeout| service.ledger.wait(id, timeout).await.unwrap();
    let many = join_all((0..50).map(async |n| wait(&format!("m{n}"), HOUR).await.verdict()));
    let pushes = async {
        // One that gives up must not take the others' poll with it.
        let dropped = tokio::time::timeout(Duration::from_millis(150), wait("dropped", HOUR));
        assert!(dropped.await.is_err());
        for (name, id) in [
            ("blocked", "blocked"),
            ("failed", "tracked"),
            ("failed", "resent"),
            ("failed", "failed"),
        ] {
            other.push(status(name, id)).await;
        }
        other
            .push(status("delivered", "again").with("parent_message_id", "resent"))
            .await;
        for n in 0..50 {
            other.push(status("delivered", &format!("m{n}"))).await;
        }
    };
    let (many, blocked, tracked, ()) =
        tokio::join!(many, wait("blocked", HOUR), wait("tracked", HOUR), pushes);
    assert_eq!(many, [Verdict::Delivered; 50]);
    assert_eq!(
        (blocked.verdict(), blocked.recipient()),
        (Verdict::Undelivered, Some(&phone()))
    );
    assert_eq!(
        (tracked.verdict(), tracked.reference()),
        (Verdict::Undelivered, Some("tracked"))
    );
    for (id, verdict) in [
        ("resent", Verdict::Delivered),
        ("failed", Verdict::Undelivered),
        ("none", Verdict::TimedOut),
    ] {
        assert_eq!(wait(id, Duration::ZERO).await.verdict(), verdict, "{id}");
    }
}

async fn an_outcome_keeps_its_contacts_order(database: Database) {
    let service = Service::open(&database).await;
    service.push(status("sent", "m")).await;
    service.track(tracking("m").timeout(Duration::ZERO)).await;
    let handlers = service
        .handlers()
        .on_message(async |_, _| Err("not yet".into()));
    let worker = service.inbox.worker_with(handlers).ordered_by_contact();
    assert_eq!(worker.backoff(HOUR, HOUR).drain().await.unwrap(), 1);
    assert_eq!(counts(&service.inbox).await, [2, 0, 0, 0]);
}

async fn a_tracking_that_commits_late_is_no_outage(database: Database) {
    let service = Service::open(&database).await;
    assert_eq!(service.drain().await, NONE);
    // An idle ledger writes nothing, so only the process knows that it has been there.
    assert_eq!(
        database
            .count("sent_webhook_settings WHERE name = 'clock'")
            .await,
        0
    );
    service.track(tracking("late").grace(HOUR)).await;
    backdate_trackings(&service, &database).await;
    assert_eq!(service.drain().await, ["late timed_out"]);
}

async fn wait_only_reads(database: Database) {
    let service = Service::open(&database).await;
    service.track(tracking("m").settle(Duration::ZERO)).await;
    service.push(status("failed", "m")).await;
    let reader = database
        .role_with("SELECT ON ALL TABLES IN SCHEMA public")
        .await;
    let ledger = Inbox::open(&reader).await.unwrap().ledger().await.unwrap();
    let outcome = ledger.wait("m", HOUR).await.unwrap();
    assert_eq!(outcome.verdict(), Verdict::Undelivered);
}
