//! The ledger's tables for SQL, and the lists that start from them.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::{
    ledger::{ConsentStatus, MessageState},
    testing::Sample,
};
use sent_webhook_emulator::Emulator;
use sent_webhook_sqlx::{Handlers, Ledger, Outgoing, Sent, UnfinishedFilter};
use sent_webhook_tests::{database::Database, signal::after_writes};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Row};

use crate::{
    consent::{import, push_in, read_only, second},
    ledger::{PHONE, contact, open, push, says, status},
};

sent_webhook_tests::on_both_databases! {
    the_manuals_queries_work,
    the_manual_has_every_column,
    a_messages_row_follows_its_events_unasked,
    replicas_converge_on_the_lookups,
    a_row_of_consent_follows_what_it_depends_on,
    odd_values_stop_nothing,
    a_contacts_messages_and_resends_are_listed,
    the_opt_outs_are_those_that_lookups_give,
    overviews_count_a_message_once,
    a_rebuild_makes_the_rows_again,
}

sent_webhook_tests::behind_poolers!(a_contacts_messages_and_resends_are_listed);
sent_webhook_tests::on_postgres!(the_schema_can_be_renamed);

const MANUAL: &str = include_str!("../../../docs/sql.md");

/// Each row of a query, with its columns joined by spaces. They have to be text or numbers.
pub(crate) async fn rows(database: &Database, sql: &str) -> Vec<String> {
    let rows = sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_all(&database.pool)
        .await;
    let line = |row: &sqlx::any::AnyRow| {
        let cell = |index| match row.try_get::<Option<String>, _>(index) {
            Ok(text) => text.unwrap_or("-".to_owned()),
            Err(_) => row.get::<i64, _>(index).to_string(),
        };
        (0..row.len()).map(cell).collect::<Vec<_>>().join(" ")
    };
    rows.unwrap().iter().map(line).collect()
}

/// Returns each row's namespace and contact.
pub(crate) async fn assert_consent_rows_agree(
    database: &Database,
    ledger: &Ledger,
) -> BTreeSet<(String, String)> {
    let mut places = BTreeSet::new();
    let sql =
        "SELECT namespace, contact, consent, source, evidence_namespace FROM sent_webhook_consent";
    for row in rows(database, sql).await {
        let (namespace, rest) = row.split_once(' ').unwrap();
        let (contact, rest) = rest.split_once(' ').unwrap();
        let consent = ledger
            .in_namespace(namespace)
            .consent(contact)
            .await
            .unwrap();
        let evidence = consent.evidence.expect(&row);
        let expected = [
            consent.status.as_str(),
            evidence.source.as_deref().unwrap_or("-"),
            &evidence.namespace,
        ];
        assert_eq!(rest, expected.join(" "), "{row}");
        places.insert((namespace.to_owned(), contact.to_owned()));
    }
    places
}

fn ids(messages: &[MessageState]) -> Vec<&str> {
    messages.iter().map(MessageState::message_id).collect()
}

pub(crate) async fn opt_outs(ledger: &Ledger) -> Vec<String> {
    let mut numbers = Vec::new();
    let list = ledger.for_each_opt_out(|number, _| numbers.push(number.to_string()));
    list.await.unwrap();
    numbers
}

async fn the_manuals_queries_work(database: Database) {
    let (inbox, ledger) = open(&database).await;
    for (namespace, name, id) in [
        ("north", "delivered", "m-1"),
        ("north", "read", "m-2"),
        ("north", "sent", "m-3"),
        ("north", "failed", "m-4"),
        ("south", "delivered", "m-5"),
    ] {
        push_in(&inbox, namespace, status(name, id, "sms", 1)).await;
    }
    push_in(&inbox, "north", says(PHONE, "STOP", 1)).await;
    push_in(&inbox, "south", says(PHONE, "START", 1)).await;
    database
        .execute(
            "CREATE TABLE appointments (id BIGINT, tenant TEXT, reference TEXT);
             INSERT INTO appointments VALUES (1, 'north', 'a'), (2, 'south', 'a'), (3, 'north', 'pruned')",
        )
        .await;
    // North's send meets the STOP, and south's is still queued.
    let outbox = inbox.outbox().await.unwrap();
    for tenant in ["north", "south"] {
        let message = Outgoing::text(PHONE.parse().unwrap(), "hi").reference("a");
        outbox.for_tenant(tenant).send(message).await.unwrap();
    }
    let emulator = Emulator::start().unwrap();
    let worker = inbox.for_tenant("north").worker_with(Handlers::new());
    let sent = Sent::new("any").base_url(emulator.url());
    worker.send_with(sent).drain().await.unwrap();
    ledger.catch_up().await.unwrap();

    let blocks = MANUAL.split("```sql\n").skip(1);
    let queries: Vec<_> = blocks
        .map(|block| block.split_once(";\n```").unwrap().0)
        .collect();
    let [rate, join, mirror] = queries[..] else {
        panic!("{queries:?}");
    };
    let result = async |columns, query| {
        rows(
            &database,
            &format!("SELECT {columns} FROM ({query}) AS result"),
        )
        .await
    };
    let columns = "namespace, channel, outcome, messages, CAST(percent AS BIGINT)";
    assert_eq!(
        result(columns, rate).await,
        [
            "north sms DELIVERY_013 1 25",
            "north sms delivered 2 50",
            "north sms in_flight 1 25",
            "south sms delivered 1 100"
        ]
    );
    assert_eq!(
        result("id, verdict, reason", join).await,
        ["1 undelivered opted_out"]
    );
    assert_eq!(
        result("namespace, contact, source", mirror).await,
        ["north +15555550142 INBOUND_KEYWORD"]
    );
}

async fn the_manual_has_every_column(database: Database) {
    open(&database).await;
    for table in [
        "sent_webhook_sends",
        "sent_webhook_messages",
        "sent_webhook_consent",
    ] {
        let columns = database.either(
            format!("SELECT name FROM pragma_table_info('{table}')"),
            format!("SELECT column_name::text FROM information_schema.columns WHERE table_name = '{table}'"),
        );
        let section = MANUAL.split_once(&format!("## `{table}`")).unwrap().1;
        let section = section.split("\n#").next().unwrap();
        let columns = database.texts(&columns).await;
        assert!(columns.len() > 10);
        for column in columns {
            let is_own = column.starts_with("ledger_") || column.starts_with("outbox_");
            assert!(
                is_own || section.contains(&format!("`{column}`")),
                "{table}.{column}"
            );
        }
    }
}

async fn a_messages_row_follows_its_events_unasked(database: Database) {
    let (inbox, _ledger) = open(&database).await;
    let id = "6BA7B810-9DAD-11D1-80B4-00C04FD430C8";
    let event = |name, channel, at| {
        status(name, id, channel, at)
            .contact("1 555 555 0142")
            .account_id("a")
    };
    let time = |column| {
        database.either(
            format!("unixepoch({column}) - 1700000000"),
            format!("extract(epoch FROM {column})::bigint - 1700000000"),
        )
    };
    let sql = format!(
        "SELECT message_id, contact, account_id, template_name, status, stage, channel, reason_code, {}, {}, {}
         FROM sent_webhook_messages WHERE first_seen_at <= updated_at AND updated_at > {}",
        time("first_status_at"),
        time("status_at"),
        format_args!("coalesce({}, -1)", time("delivered_at")),
        database.either("datetime('now', '-1 hour')", "now() - interval '1 hour'"),
    );
    let start = format!("{} {PHONE} a parcel_on_its_way", id.to_lowercase());
    for (event, end) in [
        (
            event("failed", "rcs", 2),
            "FAILED failed rcs DELIVERY_013 2 2 -1",
        ),
        (event("read", "whatsapp", 9), "READ final whatsapp - 2 9 9"),
        (
            event("delivered", "whatsapp", 1),
            "READ final whatsapp - 1 9 1",
        ),
    ] {
        push(&inbox, [event]).await;
        after_writes(end, async || {
            rows(&database, &sql).await == [format!("{start} {end}")]
        })
        .await;
    }
}

async fn replicas_converge_on_the_lookups(database: Database) {
    let replicas = join_all((0..3).map(|_| open(&database))).await;
    let lives = replicas
        .iter()
        .zip(0..)
        .map(async |((inbox, ledger), seed)| {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..150 {
                let name = rng
                    .choice(["queued", "sent", "sent", "failed", "delivered"])
                    .unwrap();
                let number = format!("+155555501{:02}", rng.u8(..20));
                let sample = match rng.choice(["STOP", "START", "", "", ""]).unwrap() {
                    "" => status(name, &format!("m-{}", rng.u8(..60)), "sms", rng.i64(0..9)),
                    text => says(&number, text, rng.i64(0..9)),
                };
                push_in(inbox, rng.choice(["north", "south"]).unwrap(), sample).await;
                if rng.u8(..10) == 0 {
                    ledger.catch_up().await.unwrap();
                }
            }
        });
    join_all(lives).await;
    let ledger = &replicas[0].1;
    ledger.catch_up().await.unwrap();

    let mut expected = Vec::new();
    for namespace in ["north", "south"] {
        let row = |state: MessageState, _| {
            expected.push(format!(
                "{namespace} {} {}",
                state.message_id(),
                state.status()
            ));
        };
        ledger
            .in_namespace(namespace)
            .for_each_message(row)
            .await
            .unwrap();
    }
    let mut found = rows(
        &database,
        "SELECT namespace, message_id, status FROM sent_webhook_messages",
    )
    .await;
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
    let known = "(SELECT DISTINCT key, namespace FROM sent_webhook_consent_events) AS known";
    let places = assert_consent_rows_agree(&database, ledger).await;
    assert_eq!(places.len(), database.count(known).await);

    ledger.set_retention(Duration::ZERO).await.unwrap();
    ledger.prune().await.unwrap();
    assert_eq!(database.count("sent_webhook_messages").await, 0);
}

async fn a_row_of_consent_follows_what_it_depends_on(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let table = async || {
        ledger.catch_up().await.unwrap();
        rows(
            &database,
            "SELECT contact, consent FROM sent_webhook_consent ORDER BY contact",
        )
        .await
        .join(", ")
    };
    ledger.record([import(PHONE, 1)]).await.unwrap();
    push(&inbox, [says(PHONE, "START", 2)]).await;
    let help = contact("contact.help", "+5215555550142", 1).with("contact_id", "c-1");
    push(&inbox, [help]).await;
    assert_eq!(table().await, "+15555550142 opted_in");

    // Neither event names one of those numbers.
    let by_id = contact("contact.opt_out", "", 3)
        .with("from", Value::Null)
        .with("contact_id", "c-1");
    push(
        &inbox,
        [by_id, status("sent", "m-1", "sms", 3).account_id("b")],
    )
    .await;
    assert_eq!(
        table().await,
        "+15555550142 opted_out, +5215555550142 opted_out, +525555550142 opted_out"
    );
    push(&inbox, [says("+525555550142", "START", 4)]).await;
    assert!(
        table()
            .await
            .ends_with("+5215555550142 opted_in, +525555550142 opted_in")
    );

    // The only fact of one spelling goes, and the other spelling's row depended on it.
    let set = async |meaning| ledger.set_keyword("ALTA", meaning).await.unwrap();
    set(ConsentStatus::OptedIn).await;
    push(
        &inbox,
        [
            says("+5491155550142", "STOP", 5),
            says("+541155550142", "alta", 6),
        ],
    )
    .await;
    assert!(table().await.ends_with("+5491155550142 opted_in"));
    set(ConsentStatus::Unknown).await;
    assert!(table().await.ends_with("+5491155550142 opted_out"));
}

async fn odd_values_stop_nothing(database: Database) {
    // A tool merges nothing in the background.
    crate::connect(&database.url).await;
    let inbox = sent_webhook_sqlx::Inbox::open(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap();
    let mut rng = Rng::with_seed(1);
    let long: String = (0..10_000).map(|_| rng.char('a'..='\u{2000}')).collect();
    let values = [
        long.clone(),
        format!("{long}."),
        "a\0b".to_owned(),
        "a\u{fffd}b".to_owned(),
        "'); --".to_owned(),
    ];
    for value in &values {
        let mut message = status("sent", value, value, 0).status(value).contact(value);
        for field in [
            "reason_code",
            "parent_message_id",
            "template_id",
            "template_name",
            "account_id",
        ] {
            message = message.with(field, &**value);
        }
        let stop = contact("contact.opt_out", PHONE, 0)
            .with("source", &**value)
            .account_id(value);
        let namespace = format!("app/{value}");
        push_in(&inbox, &namespace, message.at(Timestamp::MIN)).await;
        push_in(&inbox, &namespace, stop.at(Timestamp::MIN)).await;
    }
    push(&inbox, [status("sent", "m-1", "sms", 0).at(Timestamp::MAX)]).await;
    // A row that no release can read keeps only its own key out.
    push(
        &inbox,
        [
            says("+15555550101", "STOP", 1),
            status("sent", "m-2", "broken", 0),
        ],
    )
    .await;
    let text = database.either("CAST(report AS TEXT)", "encode(report, 'escape')");
    let damage = format!(
        "UPDATE sent_webhook_message_updates SET report = key WHERE {text} LIKE '%\"broken\"%';
         UPDATE sent_webhook_consent_events SET change = key WHERE contact = '+15555550101'"
    );
    database.execute(&damage).await;

    ledger.catch_up().await.unwrap();
    assert_eq!(database.count("sent_webhook_messages").await, 6);
    assert_eq!(database.count("sent_webhook_consent").await, 4);
    assert!(ledger.consent("+15555550101").await.is_err() && ledger.message("m-2").await.is_err());
    database
        .execute("DELETE FROM sent_webhook_consent_events WHERE contact = '+15555550101'")
        .await;
    for value in &values[..3] {
        let tenant = ledger.in_namespace("app").for_tenant(value);
        assert_eq!(opt_outs(&tenant).await, [PHONE]);
        assert!(!tenant.summary(None).await.unwrap().is_empty());
    }
}

async fn a_contacts_messages_and_resends_are_listed(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let to = |id, number, at| status("sent", id, "sms", at).contact(number);
    for (namespace, sample) in [
        (
            "north",
            to("m-2", "+5215555550142", 2).with("parent_message_id", "m-1"),
        ),
        ("north", to("m-1", "+525555550142", 1)),
        ("north", to("m-1", "+525555550142", 9).status("DELIVERED")),
        (
            "north",
            to("m-3", "+525555550142", 3).with("parent_message_id", "m-1"),
        ),
        (
            "south",
            to("m-3", "+525555550142", 3).with("parent_message_id", "m-1"),
        ),
        ("south", to("m-4", "+525555550142", 4)),
        ("north", to("m-5", PHONE, 5)),
    ] {
        push_in(&inbox, namespace, sample).await;
    }
    let south = ledger.for_tenant("south");
    for (ledger, limit, expected) in [
        (&ledger, 9, &["m-4", "m-3", "m-2", "m-1"][..]),
        (&ledger, 3, &["m-4", "m-3", "m-2"]),
        (&south, usize::MAX, &["m-4", "m-3"]),
        (&south, 0, &[]),
    ] {
        assert_eq!(
            ids(&ledger.messages_to("+52 55 5555 0142", limit).await.unwrap()),
            expected
        );
    }
    assert_eq!(ids(&ledger.resends("m-1").await.unwrap()), ["m-2", "m-3"]);
    assert_eq!(ids(&ledger.resends("m-3").await.unwrap()), ["m-2"]);
    assert_eq!(ids(&south.resends("m-1").await.unwrap()), ["m-3"]);
}

async fn the_opt_outs_are_those_that_lookups_give(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let imported: Vec<_> = (0..1500).map(|n| format!("+1555000{n:04}")).collect();
    ledger
        .record(imported.iter().map(|number| import(number, 1)))
        .await
        .unwrap();
    push(&inbox, [says(&imported[0], "START", 2)]).await;
    push_in(&inbox, "north", says(&imported[1], "START", 2)).await;
    push_in(&inbox, "north", says("+5215555550142", "STOP", 2)).await;
    push_in(&inbox, "south", says(PHONE, "STOP", 2)).await;
    let mut expected = imported.clone();
    expected.remove(1);
    expected.push("+525555550142".to_owned());

    // The tables are most likely behind for the reader, which cannot bring them up to date.
    let reader = read_only(&database).await;
    assert_eq!(opt_outs(&reader.for_tenant("north")).await, expected);
    assert_eq!(opt_outs(&ledger.for_tenant("north")).await, expected);
    push_in(&inbox, "north", says(PHONE, "hello", 2).account_id("b")).await;
    assert_eq!(
        opt_outs(&ledger.for_tenant("north").for_account("b")).await,
        imported
    );
    assert_eq!(opt_outs(&ledger).await.len(), 1502);
}

async fn overviews_count_a_message_once(database: Database) {
    let (inbox, ledger) = open(&database).await;
    for (namespace, name, id, at) in [
        ("north", "sent", "m-1", 3),
        ("north", "failed", "m-2", 1),
        ("north", "delivered", "m-3", 1),
        ("south", "sent", "m-3", 1),
        ("north", "sent", "m-4", 2),
        ("south", "sent", "m-4", 2),
        ("south", "sent", "m-5", 9),
    ] {
        push_in(&inbox, namespace, status(name, id, "sms", at)).await;
    }
    let overview = async |ledger: &Ledger| {
        let filter = UnfinishedFilter::until(second(5));
        let mut parts = Vec::new();
        for filter in [filter.clone(), filter.include_failed().limit(2)] {
            let unfinished = ledger.unfinished(&filter).await.unwrap();
            let oldest: Vec<_> = unfinished
                .oldest
                .into_iter()
                .map(|(state, _)| state)
                .collect();
            parts.push(format!("{}: {}", unfinished.count, ids(&oldest).join(" ")));
        }
        for since in [None, Some(second(3))] {
            let groups = ledger.summary(since).await.unwrap();
            let groups: Vec<_> = groups
                .iter()
                .map(|group| format!("{} {}", group.count, group.status))
                .collect();
            parts.push(groups.join(" "));
        }
        parts.join(", ")
    };
    let check = async |ledger: &Ledger| {
        assert_eq!(
            overview(ledger).await,
            "2: m-4 m-1, 3: m-2 m-4, 1 DELIVERED 1 FAILED 3 SENT, 2 SENT"
        );
        assert_eq!(
            overview(&ledger.for_tenant("south")).await,
            "2: m-3 m-4, 2: m-3 m-4, 3 SENT, 1 SENT"
        );
    };
    check(&ledger).await;
    inbox.close().await.unwrap();
    check(&read_only(&database).await).await;
}

async fn a_rebuild_makes_the_rows_again(database: Database) {
    let (inbox, ledger) = open(&database).await;
    push(
        &inbox,
        [Sample::new("message.sent").unwrap(), says(PHONE, "STOP", 1)],
    )
    .await;
    ledger.catch_up().await.unwrap();
    let damage = "DELETE FROM sent_webhook_jobs; DELETE FROM sent_webhook_events; UPDATE sent_webhook_messages SET status = '';
                  UPDATE sent_webhook_consent SET consent = 'opted_in'";
    database.execute(damage).await;
    let whole = "sent_webhook_messages WHERE status = 'SENT'";
    ledger.in_namespace("other").rebuild().await.unwrap();
    assert_eq!(database.count(whole).await, 0);
    ledger.rebuild().await.unwrap();
    assert_eq!(database.count(whole).await, 1);
    assert_eq!(assert_consent_rows_agree(&database, &ledger).await.len(), 1);
}

async fn the_schema_can_be_renamed(database: Database) {
    let (inbox, _) = open(&database).await;
    inbox.close().await.unwrap();
    let name = database.name();
    database
        .execute(&format!(
            "ALTER SCHEMA public RENAME TO moved; ALTER DATABASE {name} SET search_path = moved"
        ))
        .await;
    let (inbox, ledger) = open(&database).await;
    push(&inbox, [says(PHONE, "STOP", 1)]).await;
    assert_eq!(opt_outs(&ledger).await, [PHONE]);
}
