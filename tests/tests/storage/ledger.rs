use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    Secret,
    ledger::{ConsentEvent, ConsentStatus},
    testing::Sample,
};
use sent_webhook_sqlx::{ErrorKind, Inbox, Ledger, Pool, Pushed};
use sent_webhook_tests::{
    database::Database,
    replica::{deliver, replica},
};
use serde_json::Value;

use crate::{HOUR, delivery_in, inbox_of, succeed};

sent_webhook_tests::on_both_databases! {
    time_does_not_beat_meaning,
    consent_fails_closed,
    a_new_ledger_reads_the_inbox_and_every_process_adds_to_it,
    a_duplicate_adds_no_fact,
    odd_input_fails_no_push,
    keywords_are_shared_and_count_for_earlier_texts,
    changes_from_elsewhere_are_recorded,
    messages_are_pruned_whole_and_consent_never,
    reads_work_for_many_keys_and_inside_a_transaction,
    the_inbox_example_keeps_the_same_rules,
}

sent_webhook_tests::behind_poolers!(keywords_are_shared_and_count_for_earlier_texts);

pub(crate) const PHONE: &str = "+15555550142";
pub(crate) const CONSENT_FACTS: &str = "sent_webhook_consent_events";

fn at(name: &str, second: i64) -> Sample {
    Sample::new(name)
        .unwrap()
        .at(Timestamp::from_second(1_700_000_000 + second).unwrap())
}

pub(crate) fn status(name: &str, id: &str, channel: &str, second: i64) -> Sample {
    at(&format!("message.{name}"), second)
        .message_id(id)
        .channel(channel)
}

pub(crate) fn says(number: &str, text: &str, second: i64) -> Sample {
    at("message.received", second)
        .contact(number)
        .text(text)
        .account_id("a")
}

pub(crate) fn contact(name: &str, number: &str, second: i64) -> Sample {
    at(name, second).contact(number).account_id("a")
}

pub(crate) async fn open(database: &Database) -> (Inbox, Ledger) {
    let inbox = inbox_of(0, database).await;
    (inbox.clone(), inbox.ledger().await.unwrap())
}

pub(crate) async fn push(inbox: &Inbox, samples: impl IntoIterator<Item = Sample>) {
    for sample in samples {
        assert_eq!(
            inbox.push(&sample.delivery()).await.unwrap(),
            Pushed::Stored
        );
    }
}

pub(crate) async fn consent(ledger: &Ledger, number: &str) -> &'static str {
    ledger.consent(number).await.unwrap().status.as_str()
}

/// Each message's id is the status that it must end in, and a suffix.
fn lives() -> Vec<Sample> {
    vec![
        status("delivered", "DELIVERED-1", "sms", 5),
        status("failed", "DELIVERED-1", "sms", 6),
        status("read", "READ-1", "rcs", 5),
        status("delivered", "READ-1", "rcs", 6),
        status("sent", "SENT-1", "sms", 2),
        status("routed", "SENT-1", "sms", 2),
        status("failed", "SENT-1", "whatsapp", 2),
        status("failed", "FAILED-1", "sms", 2),
        status("queued", "FAILED-1", "sent", 2),
        status("sent", "FAILED-1", "sms", 2),
    ]
}

const LIVES: [&str; 4] = ["DELIVERED-1", "FAILED-1", "READ-1", "SENT-1"];

/// Each of these numbers has opted out.
fn doubtful_conversations() -> ([&'static str; 4], Vec<Sample>) {
    let numbers = [
        "+15555550101",
        "+15555550102",
        "+15555550103",
        "+15555550104",
    ];
    let next_year = Timestamp::now() + 9000 * HOUR;
    let samples = vec![
        contact("contact.opt_in", numbers[0], 9),
        contact("contact.opt_out", numbers[0], 0).without_time(),
        contact("contact.opt_in", numbers[1], 0),
        says(numbers[1], "stop", 1),
        says(numbers[2], "STOP", 1),
        contact("contact.opt_in", numbers[2], 1),
        contact("contact.opt_in", numbers[3], 0).at(next_year),
        contact("contact.opt_out", numbers[3], 0).at(Timestamp::now() + HOUR / 20),
    ];
    (numbers, samples)
}

async fn time_does_not_beat_meaning(database: Database) {
    let (inbox, ledger) = open(&database).await;
    push(&inbox, lives()).await;
    push(
        &inbox,
        [status("queued", "SENT-1", "sent", 1).with("parent_message_id", "m-0")],
    )
    .await;
    for (id, state) in LIVES.iter().zip(ledger.messages(LIVES).await.unwrap()) {
        assert_eq!(format!("{}-1", state.unwrap().status()), *id);
    }
    let rerouted = ledger.message("SENT-1").await.unwrap().unwrap();
    let routes = rerouted
        .routes()
        .map(|route| format!("{} {}", route.channel.as_ref().unwrap(), route.status));
    assert_eq!(routes.collect::<Vec<_>>(), ["sms SENT", "whatsapp FAILED"]);
    assert_eq!(
        rerouted.last_failure().unwrap().reason_code.as_deref(),
        Some("DELIVERY_013")
    );
    assert_eq!(
        (rerouted.parent_message_id(), rerouted.recipient()),
        (Some("m-0"), Some("+12025550143"))
    );
    let history = rerouted
        .history()
        .into_iter()
        .map(|(status, at)| format!("{status} {}", at.as_second() % 10));
    assert_eq!(
        history.collect::<Vec<_>>(),
        ["QUEUED 1", "ROUTED 2", "SENT 2", "FAILED 2"]
    );
}

async fn consent_fails_closed(database: Database) {
    let ((inbox, ledger), (numbers, samples)) = (open(&database).await, doubtful_conversations());
    push(&inbox, samples).await;
    for number in numbers {
        assert_eq!(consent(&ledger, number).await, "opted_out", "{number}");
    }

    let stop = says(PHONE, "QUIT", 1);
    for (namespace, sample) in [("x/tenant", &stop), ("y", &says(PHONE, "START", 2))] {
        inbox
            .push(&delivery_in(namespace, sample).await)
            .await
            .unwrap();
    }
    for (namespace, expected) in [("x", "opted_out"), ("y", "opted_in"), ("z", "opted_out")] {
        assert_eq!(
            consent(&ledger.in_namespace(namespace), PHONE).await,
            expected
        );
    }
    let evidence = ledger.consent(PHONE).await.unwrap().evidence.unwrap();
    assert_eq!(
        (evidence.event_id.as_deref(), &*evidence.namespace),
        (Some(stop.event_id()), "x/tenant")
    );
    let error = ledger.consents([PHONE, "555 555 0142"]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidPhoneNumber);
    assert!(
        error
            .to_string()
            .starts_with("number 2 of 2: the phone number has no country code")
    );
}

async fn a_new_ledger_reads_the_inbox_and_every_process_adds_to_it(database: Database) {
    let unaware = inbox_of(0, &database).await;
    push(
        &unaware,
        [says(PHONE, "STOP", 1), status("sent", "m-1", "sms", 1)],
    )
    .await;
    database.fill(2500, "done").await;
    let (_inbox, ledger) = open(&database).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");

    assert!(ledger.message("m-1").await.unwrap().is_some());

    push(
        &unaware,
        [says(PHONE, "START", 2), status("sent", "m-2", "sms", 1)],
    )
    .await;
    assert!(ledger.message("m-2").await.unwrap().is_some());
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
    // Pruning does not outrun the ledger.
    push(&unaware, [says(PHONE, "STOP", 3)]).await;
    unaware
        .worker(succeed)
        .retention(Duration::ZERO)
        .drain()
        .await
        .unwrap();
    assert_eq!(ledger.rebuild().await.unwrap(), 0);
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
}

async fn a_duplicate_adds_no_fact(database: Database) {
    let ((inbox, ledger), stop) = (open(&database).await, says(PHONE, "STOP", 1));
    push(&inbox, [stop.clone()]).await;
    let start = stop.text("START").at(Timestamp::now()).delivery();
    assert_eq!(inbox.push(&start).await.unwrap(), Pushed::Duplicate);
    assert_eq!(ledger.rebuild().await.unwrap(), 1);
    assert_eq!(database.count(CONSENT_FACTS).await, 1);
}

async fn odd_input_fails_no_push(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let long: String = (0..10_000).map(|_| fastrand::alphanumeric()).collect();
    let ids = [
        &long,
        "a\0b",
        "'); --",
        "6BA7B810-9DAD-11D1-80B4-00C04FD430C8",
    ];
    push(
        &inbox,
        ids.map(|id| status("sent", id, id, 0).without_time().contact(id)),
    )
    .await;
    assert!(
        ledger
            .messages(ids)
            .await
            .unwrap()
            .iter()
            .all(Option::is_some)
    );
    assert!(
        ledger
            .message(&ids[3].to_lowercase())
            .await
            .unwrap()
            .is_some()
    );

    let opt_out = || contact("contact.opt_out", "", 0).with("contact_id", Value::Null);
    for (from, number) in [
        (Value::from(15_555_550_101_u64), Some("+15555550101")),
        (" +1 (555) 555-0102".into(), Some("+15555550102")),
        (long.clone().into(), None),
        ("\0".into(), None),
        (1.5.into(), None),
    ] {
        push(&inbox, [opt_out().with("from", from).account_id(&long)]).await;
        if let Some(number) = number {
            assert_eq!(consent(&ledger, number).await, "opted_out");
        }
    }
}

async fn keywords_are_shared_and_count_for_earlier_texts(database: Database) {
    let ((inbox, ledger), (_, elsewhere)) = (open(&database).await, open(&database).await);
    push(&inbox, [says(PHONE, "arrêt", 1)]).await;
    elsewhere
        .in_namespace("other")
        .set_keyword("ARRÊT", ConsentStatus::OptedOut)
        .await
        .unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "unknown");
    elsewhere
        .set_keyword(" Arrêt", ConsentStatus::OptedOut)
        .await
        .unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");

    elsewhere
        .set_keyword("oui", ConsentStatus::OptedIn)
        .await
        .unwrap();
    push(&inbox, [says(PHONE, "OUI", 2)]).await;
    elsewhere
        .set_keyword("arrêt", ConsentStatus::Unknown)
        .await
        .unwrap();
    push(&inbox, [says(PHONE, "arrêt", 3)]).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
}

async fn changes_from_elsewhere_are_recorded(database: Database) {
    let (inbox, ledger) = open(&database).await;
    push(&inbox, [says(PHONE, "STOP", 1)]).await;
    let opt_in = || [ConsentEvent::opt_in(PHONE.parse().unwrap(), "web form")];
    ledger.record(opt_in()).await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    ledger.for_account("a").record(opt_in()).await.unwrap();
    let answer = ledger.consent(PHONE).await.unwrap();
    assert_eq!(
        (answer.status, answer.evidence.unwrap().source.as_deref()),
        (ConsentStatus::OptedIn, Some("web form"))
    );
}

async fn messages_are_pruned_whole_and_consent_never(database: Database) {
    // A tool merges nothing in the background.
    inbox_of(0, &database).await;
    let inbox = Inbox::open(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap();
    push(&inbox, lives()).await;
    push(&inbox, [says(PHONE, "STOP", 1)]).await;
    database.execute("UPDATE sent_webhook_events SET received_at = 1; UPDATE sent_webhook_jobs SET received_at = 1").await;
    database.execute("UPDATE sent_webhook_message_updates SET received_at = received_at - 89 * CAST(86400000 AS BIGINT)").await;
    push(&inbox, [status("sent", "DELIVERED-1", "sms", 4)]).await;
    assert_eq!(ledger.prune().await.unwrap(), 0);
    ledger.set_retention(24 * HOUR).await.unwrap();
    assert_eq!(ledger.prune().await.unwrap(), 3);
    // Their events are still in the inbox.
    ledger.rebuild().await.unwrap();

    let mut left = Vec::new();
    ledger
        .for_each_message(|state, _| left.push(state.status().to_string()))
        .await
        .unwrap();
    assert_eq!(left, ["DELIVERED"]);
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
}

async fn reads_work_for_many_keys_and_inside_a_transaction(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let numbers: Vec<_> = (0..2500).map(|n| format!("+1555000{n:04}")).collect();
    let opt_outs = numbers
        .iter()
        .step_by(3)
        .map(|number| ConsentEvent::opt_out(number.parse().unwrap(), "import"));
    ledger.record(opt_outs).await.unwrap();
    let consents = ledger.consents(&numbers).await.unwrap();
    assert!(
        consents.len() == 2500
            && consents
                .iter()
                .enumerate()
                .all(|(n, consent)| consent.is_opted_out() == (n % 3 == 0))
    );

    push(&inbox, lives()).await;
    macro_rules! read {
        ($pool:expr) => {{
            let mut transaction = $pool
                .begin_with(database.either("BEGIN IMMEDIATE", "BEGIN"))
                .await
                .unwrap();
            let mut reader = ledger.within(&mut transaction);
            let before = (
                reader.consents(&numbers).await.unwrap(),
                reader.message("READ-1").await.unwrap(),
            );
            sqlx::query("DELETE FROM sent_webhook_consent_events")
                .execute(&mut *transaction)
                .await
                .unwrap();
            assert!(
                !ledger
                    .within(&mut transaction)
                    .consent(&numbers[0])
                    .await
                    .unwrap()
                    .is_opted_out()
            );
            before
        }};
    }
    let read = match inbox.pool() {
        Pool::Sqlite(pool) => read!(pool),
        Pool::Postgres(pool) => read!(pool),
        _ => unreachable!(),
    };
    assert_eq!(read, (consents, ledger.message("READ-1").await.unwrap()));
}

async fn the_inbox_example_keeps_the_same_rules(database: Database) {
    let secret = Secret::generate().unwrap();
    let mut server = replica("example-inbox", &database, &secret);
    let address = server.address().await;
    let (numbers, mut samples) = doubtful_conversations();
    let mut numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    numbers.push("+525555550142".to_owned());
    let now = Timestamp::now();
    samples.extend(lives().into_iter().chain([
        says("+5215555550142", "STOP", 1),
        status("sent", "FAILED-9", "sms", 0).at(now + crate::HOUR),
        status("failed", "FAILED-9", "sms", 0).at(now + std::time::Duration::from_mins(4)),
        status("read", "READ-2", "sms", 5),
        status("sent", "READ-2", "sms", 9),
    ]));
    for sample in &samples {
        deliver(sample, &secret, || address).await;
    }
    sent_webhook_tests::replica::all_worked_once(&database, &samples).await;
    assert_eq!(
        database
            .count("message_status WHERE message_id LIKE status || '-_'")
            .await,
        6
    );
    let opted_out =
        "SELECT contact FROM opt_outs WHERE consent = 'opted_out' AND contact LIKE '+%' ORDER BY 1";
    assert_eq!(database.texts(opted_out).await, numbers);
}
