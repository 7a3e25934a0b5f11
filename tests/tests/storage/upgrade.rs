//! Databases that format 1 wrote open whole, whatever happens during their upgrade.
//!
//! Neither a fixture nor its answers may ever change.

use std::{
    collections::HashSet,
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{Delivery, Receiver, Secret, Signer, WebhookVersion, testing::Sample};
use sent_webhook_sqlx::{
    Dialect, ErrorKind, Handlers, Inbox, JobState, ListFilter, Outgoing, Pool, Pushed, Sent,
    SqlStore,
};
use sent_webhook_tests::{
    answers::{NAMESPACES, answers, attempt, contact},
    database::{Database, Engine},
    eventually,
    fixtures::{FIXTURES, OLD_INSERT, load},
    log::Log,
    program::program,
    signal::{after_writes, until},
};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use crate::{HOUR, connect, ledger::consent, sample};

sent_webhook_tests::on_both_databases! {
    each_fixture_gives_the_answers_that_it_gave,
    jobs_go_on_as_they_would_have,
    format_2_opens_whole_and_its_sends_go_on,
    it_can_be_stopped_after_any_batch_and_takes_pushes_meanwhile,
    two_can_run_at_once,
    an_old_process_loses_nothing_that_it_acknowledged,
    views_on_the_tables_go_on_working,
    the_sql_runs_twice_on_any_of_the_old_migrations,
    an_unreadable_fact_stops_it_until_it_is_mended,
    a_refused_send_that_has_no_opt_out_beside_it_gets_one,
    the_command_and_the_dedupe_store_leave_format_1_alone,
}
sent_webhook_tests::behind_poolers!(jobs_go_on_as_they_would_have);
sent_webhook_tests::on_postgres! {
    a_role_that_may_not_change_tables_has_their_owner_run_the_sql,
    tables_in_another_schema_are_gathered,
}

/// Adds enough events for several batches, in a namespace that the answers leave out.
async fn add_filler(database: &Database) {
    let key = database.either("randomblob(16)", "uuid_send(gen_random_uuid())");
    let name = database.either("CAST('filler' AS BLOB)", "'filler'");
    database.execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 11000)
         {OLD_INSERT} SELECT 'done', 1, 1, {key}, {key}, {name}, {name}, '', {name} FROM numbers"
    )).await;
}

fn assert_same(found: &Value, expected: &Value, path: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) if found.len() == expected.len() => {
            for (name, value) in expected {
                assert_same(
                    found.get(name).unwrap_or(&Value::Null),
                    value,
                    &format!("{path}/{name}"),
                );
            }
        }
        // Format 1 exported a refused send's opt-out twice, once with no event id.
        (_, Value::Array(expected)) if path.ends_with("exports/+15555550104/consent") => {
            let once: Vec<_> = expected
                .iter()
                .filter(|event| !event["event_id"].is_null())
                .collect();
            assert_eq!(*found, json!(once), "at {path}");
        }
        _ => assert_eq!(found, expected, "at {path}"),
    }
}

/// Compares what the fixture's own namespaces answer.
async fn assert_whole(inbox: &Inbox, expected: &Value) {
    let found = answers(inbox).await;
    for namespace in NAMESPACES {
        assert_same(&found[namespace], &expected[namespace], namespace);
    }
}

async fn upgrade(database: &Database) -> Inbox {
    Inbox::upgrade(&database.url, |_| {}).await.unwrap();
    Inbox::open(&database.url).await.unwrap()
}

async fn old_tables(database: &Database) -> usize {
    let tables = database.either("pragma_table_list WHERE name", "pg_tables WHERE tablename");
    database
        .count(&format!("{tables} LIKE 'sent_webhook%1'"))
        .await
}

/// A retry of one of the fixture's deliveries.
async fn copy_of_an_old_event(expected: &Value) -> Delivery {
    let job = &expected["jobs"][0];
    signed_anew(job, job["event_id"].as_str().unwrap()).await
}

/// A job's body, under version 1's headers with this event id.
async fn signed_anew(job: &Value, event_id: &str) -> Delivery {
    let [id, namespace, body] =
        ["event_id", "namespace", "body"].map(|name| job[name].as_str().unwrap().to_owned());
    let secret = Secret::generate().unwrap();
    let headers = Signer::new(secret.clone())
        .version(WebhookVersion::V1)
        .endpoint_id(id)
        .sign(event_id, body.as_bytes())
        .unwrap();
    let receiver = Receiver::builder(secret).namespace(namespace).build();
    receiver
        .admit("/", &headers, body)
        .await
        .unwrap()
        .delivery()
        .clone()
}

async fn each_fixture_gives_the_answers_that_it_gave(database: Database) {
    for name in ["with-ledger", "without-ledger"] {
        let database = Database::new(database.engine).await;
        let mut expected = load(&database, &format!("format-1/{name}")).await;
        let inbox = connect(&database.url).await;
        let pruned_until = inbox.pruned_until().await.unwrap().unwrap();
        assert_eq!(inbox.has_ledger().await.unwrap(), name == "with-ledger");

        let expected = expected.as_object_mut().unwrap();
        expected.remove("attempts");
        match expected.remove("pruned_until").unwrap() {
            // The first release pruned with no record.
            Value::Null => assert_eq!(
                Timestamp::now().duration_since(pruned_until).as_hours(),
                7 * 24
            ),
            recorded => assert_eq!(json!(pruned_until), recorded),
        }
        assert_same(&answers(&inbox).await, &json!(expected), name);
        let jobs = expected["jobs"].as_array().unwrap().iter();
        let text = jobs
            .rev()
            .find(|job| job["body"].as_str().unwrap().contains("message.received"))
            .unwrap();
        for event_id in [text["event_id"].as_str().unwrap(), "a-replay"] {
            assert_eq!(
                inbox
                    .push(&signed_anew(text, event_id).await)
                    .await
                    .unwrap(),
                Pushed::Duplicate
            );
        }
        after_writes("the old tables are gone", async || {
            old_tables(&database).await == 0
        })
        .await;
    }
}

async fn jobs_go_on_as_they_would_have(database: Database) {
    let expected = load(&database, "format-1/with-ledger").await;
    let inbox = connect(&database.url).await;
    let ledger = inbox.ledger().await.unwrap();
    let burst = expected["attempts"][0].as_str().unwrap();
    assert!(
        inbox
            .retry(burst.split(' ').next().unwrap().parse().unwrap())
            .await
            .unwrap()
    );
    let arrives = Sample::new("message.delivered")
        .unwrap()
        .namespace("app/north")
        .message_id("m-7");
    inbox
        .push(&arrives.contact(&contact(11)).delivery())
        .await
        .unwrap();

    let seen = Arc::new(Mutex::new(Vec::new()));
    let handlers = Handlers::with_state(Arc::clone(&seen))
        .on_burst(Duration::ZERO, async |texts, job, seen| {
            let words: Vec<_> = texts
                .iter()
                .filter_map(|text| text.text.as_deref())
                .collect();
            seen.lock().unwrap().extend([
                attempt(&job, texts.len()),
                format!("{} #{}", words.join(", "), job.attempts()),
            ]);
            Ok(())
        })
        .on_outcome(async |outcome, _, seen| {
            seen.lock()
                .unwrap()
                .push(format!("{:?} {}", outcome.reference(), outcome.verdict()));
            Ok(())
        });
    inbox
        .worker_with(handlers)
        .max_attempts(1)
        .retention(Duration::MAX)
        .drain()
        .await
        .unwrap();

    let seen = seen.lock().unwrap().clone();
    // The burst keeps its texts and its key, the jobs that were held keep their attempts, and only the
    // message that had no verdict gets one.
    for line in [
        burst,
        "first, second, third #1",
        "fourth #1",
        "held #1",
        "held too #1",
        "Some(\"visit-7\") delivered",
    ] {
        assert!(
            seen.iter().any(|seen| seen == line),
            "{line} is not among {seen:?}"
        );
    }
    assert_eq!(
        seen.iter().filter(|line| line.starts_with("Some")).count(),
        1
    );
    let running = inbox
        .list(&ListFilter::default().state(JobState::Running))
        .await
        .unwrap();
    assert_eq!(running.len(), 1);

    // So do the keywords and the retention.
    let text = Sample::new("message.received")
        .unwrap()
        .namespace("app/north")
        .contact(&contact(20));
    inbox.push(&text.text("Arrêt").delivery()).await.unwrap();
    assert_eq!(consent(&ledger, &contact(20)).await, "opted_out");
    assert_eq!(
        database
            .count("sent_webhook_settings WHERE value LIKE '%2522880000000%'")
            .await,
        1
    );
}

async fn it_can_be_stopped_after_any_batch_and_takes_pushes_meanwhile(database: Database) {
    let expected = load(&database, "format-1/with-ledger").await;
    add_filler(&database).await;
    let copy = copy_of_an_old_event(&expected).await;
    let mut stops = 0;
    loop {
        // Each try is dropped as soon as one of its batches has converted any row.
        let has_converted = Arc::new(Notify::new());
        let notify = Arc::clone(&has_converted);
        let upgrade = Inbox::upgrade(&database.url, move |rows| {
            if rows > 0 {
                notify.notify_one();
            }
        });
        tokio::select! {
            biased;
            // What is pushed meanwhile makes a batch too, so it could be stopped for ever.
            () = has_converted.notified(), if stops < 12 => stops += 1,
            upgraded = upgrade => break upgraded.unwrap(),
        }

        let inbox = Inbox::open(&database.url).await.unwrap().push_timeout(HOUR);
        assert_eq!(inbox.push(&copy).await.unwrap(), Pushed::Duplicate);
        assert_eq!(
            inbox
                .push(&sample().namespace("new").delivery())
                .await
                .unwrap(),
            Pushed::Stored
        );
        let ledger = inbox.ledger().await.unwrap();
        let number = contact(18);
        let asked = match inbox.pool() {
            Pool::Sqlite(pool) => {
                ledger
                    .within(&mut pool.begin().await.unwrap())
                    .consent(&number)
                    .await
            }
            Pool::Postgres(pool) => {
                ledger
                    .within(&mut pool.begin().await.unwrap())
                    .consent(&number)
                    .await
            }
            _ => unreachable!(),
        };
        match asked {
            Ok(consent) => assert!(consent.is_opted_out() && stops > 4),
            Err(error) => assert_eq!(error.kind(), ErrorKind::LedgerBehind),
        }
        inbox.close().await.unwrap();
    }
    assert!(stops >= 6, "{stops}");
    let inbox = Inbox::open(&database.url).await.unwrap();
    assert_whole(&inbox, &expected).await;
    assert_eq!(
        inbox.in_namespace("filler").counts().await.unwrap().done,
        11_000
    );
    let new = inbox
        .list(&ListFilter::default().namespace("new"))
        .await
        .unwrap();
    assert!(new.len() == stops && new.iter().all(|entry| i64::from(entry.id()) > 11_040));
}

async fn two_can_run_at_once(database: Database) {
    let expected = load(&database, "format-1/with-ledger").await;
    add_filler(&database).await;
    let (first, second, third) = tokio::join!(
        connect(&database.url),
        connect(&database.url),
        upgrade(&database)
    );
    for inbox in [first, second, third] {
        assert_eq!(
            inbox.in_namespace("filler").counts().await.unwrap().done,
            11_000
        );
    }
    assert_whole(&connect(&database.url).await, &expected).await;
}

async fn an_old_process_loses_nothing_that_it_acknowledged(database: Database) {
    load(&database, "format-1/with-ledger").await;
    if database.engine == Engine::Sqlite {
        database.execute("PRAGMA journal_mode = WAL").await;
    }
    // It checked the version when it connected, and has prepared its statement.
    let mut old = database.pool.acquire().await.unwrap();
    let insert = format!("{OLD_INSERT} VALUES ('pending', 1, 1, $1, $1, $2, $2, $3, $2)");
    let acknowledged = watch::Sender::new(0_usize);
    let keep_storing = async {
        for number in 0_u128.. {
            let query =
                sqlx::query(sqlx::AssertSqlSafe(&*insert)).bind(number.to_be_bytes().to_vec());
            let query = query.bind(&b"old"[..]).bind(number.to_string());
            match query.execute(&mut *old).await {
                Ok(_) => acknowledged.send_modify(|count| *count += 1),
                Err(error) => return error.to_string(),
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        unreachable!()
    };
    let upgrade = async {
        until("it stores", &acknowledged, |&count| count > 20).await;
        upgrade(&database).await
    };
    let (error, inbox) = tokio::join!(keep_storing, upgrade);
    assert!(error.contains("sent_webhook_inbox"), "{error}");
    let stored = inbox
        .list(&ListFilter::default().namespace("old").limit(100_000))
        .await
        .unwrap();
    let stored: HashSet<_> = stored
        .iter()
        .map(|entry| entry.signed_id().parse().unwrap())
        .collect();
    assert_eq!(stored, (0..*acknowledged.borrow()).collect());
}

async fn views_on_the_tables_go_on_working(database: Database) {
    let log = Log::start();
    let expected = load(&database, "format-1/with-ledger").await;
    database.execute(
        "CREATE VIEW delivered AS SELECT message_id FROM sent_webhook_messages WHERE status = 'DELIVERED';
         CREATE VIEW opt_outs AS SELECT contact FROM sent_webhook_consent WHERE consent = 'opted_out';
         CREATE VIEW backlog AS SELECT id FROM sent_webhook_inbox WHERE state = 'pending'",
    ).await;
    let inbox = upgrade(&database).await;
    assert_whole(&inbox, &expected).await;
    // The old table had fallen behind on m-1.
    assert_eq!(
        database
            .texts("SELECT message_id FROM delivered ORDER BY 1")
            .await,
        ["m-1", "m-3", "m-5"]
    );
    assert_eq!(
        database
            .count(&format!("opt_outs WHERE contact = '{}'", contact(18)))
            .await,
        1
    );
    assert_eq!(
        (database.count("backlog").await, old_tables(&database).await),
        (0, 1)
    );
    assert_eq!(log.count("DROP TABLE sent_webhook_inbox_1;"), 1);

    database.execute("DROP VIEW backlog").await;
    let _service = connect(&database.url).await;
    after_writes("the last table is gone", async || {
        old_tables(&database).await == 0
    })
    .await;
}

async fn run_the_sql(database: &Database) {
    for (_, sql) in database
        .either(Dialect::Sqlite, Dialect::Postgres)
        .migrations()
    {
        database.execute(sql).await;
    }
}

/// The names of the tables, columns and indexes, and of any trigger or function.
async fn shape(database: &Database) -> Vec<String> {
    let names = database.either(
        "SELECT object.name || coalesce('.' || field.name, '') FROM sqlite_schema AS object
         LEFT JOIN pragma_table_info(object.name) AS field ORDER BY 1",
        "SELECT table_name || '.' || column_name || ' ' || data_type FROM information_schema.columns WHERE table_schema = 'public'
         UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
         UNION ALL SELECT CAST(proname AS text) FROM pg_proc WHERE proname LIKE 'sent%' ORDER BY 1",
    );
    database.texts(names).await
}

async fn the_sql_runs_twice_on_any_of_the_old_migrations(database: Database) {
    connect(&database.url).await.close().await.unwrap();
    let new = shape(&database).await;
    let folder = format!(
        "{FIXTURES}/format-1/migrations/{}",
        database.either("sqlite", "postgres")
    );
    for subset in [
        &[][..],
        &["1-inbox"],
        &["1-inbox", "2-prunes", "3-erasures"],
        &["1-inbox", "5-order"],
        &["1-inbox", "4-ledger", "7-functions"],
        &["1-inbox", "4-ledger", "6-reports"],
        &[
            "1-inbox",
            "2-prunes",
            "3-erasures",
            "4-ledger",
            "5-order",
            "6-reports",
            "7-functions",
        ],
    ] {
        let database = Database::new(database.engine).await;
        if database.engine == Engine::Sqlite {
            fs::write(database.file(), "").unwrap();
        }
        for name in subset {
            database
                .execute(&fs::read_to_string(format!("{folder}/{name}.sql")).unwrap())
                .await;
        }
        run_the_sql(&database).await;
        run_the_sql(&database).await;
        let inbox = connect(&database.url).await;
        assert_eq!(
            inbox.has_ledger().await.unwrap(),
            subset.contains(&"4-ledger")
        );
        inbox.push(&sample().delivery()).await.unwrap();
        assert_eq!(inbox.worker(crate::succeed).drain().await.unwrap(), 1);
        after_writes("the old tables are gone", async || {
            old_tables(&database).await == 0
        })
        .await;
        run_the_sql(&database).await;
        assert_eq!(shape(&database).await, new, "{subset:?}");
    }
}

async fn an_unreadable_fact_stops_it_until_it_is_mended(database: Database) {
    let expected = load(&database, "format-1/with-ledger").await;
    let [key, none] = database.either(
        ["randomblob(16)", "x''"],
        ["uuid_send(gen_random_uuid())", "''"],
    );
    database
        .execute(&format!(
            "INSERT INTO sent_webhook_ledger VALUES ({key}, {none}, 7, 'consent', {none}, {none})"
        ))
        .await;

    let inbox = connect(&database.url).await;
    inbox
        .push(&sample().namespace("new").delivery())
        .await
        .unwrap();
    let error = inbox
        .ledger()
        .await
        .unwrap()
        .consent(contact(1))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LedgerBehind);
    assert!(error.to_string().contains("could be an opt-out"), "{error}");
    assert_eq!(
        database
            .count("sent_webhook_ledger_1 WHERE received_at = 7")
            .await,
        1
    );

    database
        .execute("DELETE FROM sent_webhook_ledger_1 WHERE received_at = 7")
        .await;
    assert_whole(&upgrade(&database).await, &expected).await;
}

/// The first ledger kept only the message.
async fn a_refused_send_that_has_no_opt_out_beside_it_gets_one(database: Database) {
    load(&database, "format-1/with-ledger").await;
    let text = database.either("CAST(fact AS TEXT)", "encode(fact, 'escape')");
    let opt_out =
        format!("sent_webhook_ledger WHERE kind = 'consent' AND {text} LIKE '%BUSINESS_004%'");
    assert_eq!(database.count(&opt_out).await, 1);
    database.execute(&format!("DELETE FROM {opt_out}")).await;
    let ledger = upgrade(&database).await.ledger().await.unwrap();
    assert_eq!(consent(&ledger, &contact(4)).await, "opted_out");
}

async fn the_command_and_the_dedupe_store_leave_format_1_alone(database: Database) {
    let expected = load(&database, "format-1/with-ledger").await;
    let before = shape(&database).await;
    let command = async |words: [&str; 2]| {
        let mut command = tokio::process::Command::from(program("sent-webhook"));
        command
            .args(words)
            .env("DATABASE_URL", &database.url)
            .output()
            .await
            .unwrap()
    };
    for words in [["inbox", "stats"], ["ledger", "summary"]] {
        let output = command(words).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.contains("`sent-webhook inbox upgrade`"),
            "{error}"
        );
    }
    sent_webhook::testing::check_store(&SqlStore::connect(&database.url).await.unwrap()).await;
    assert_eq!(shape(&database).await, before);

    for _ in 0..2 {
        assert!(command(["inbox", "upgrade"]).await.status.success());
    }
    assert_whole(&Inbox::open(&database.url).await.unwrap(), &expected).await;
}

async fn a_role_that_may_not_change_tables_has_their_owner_run_the_sql(database: Database) {
    let log = Log::start();
    let expected = load(&database, "format-1/with-ledger").await;
    let service = database.least_privilege().await;
    let pusher = database
        .role_with("SELECT, INSERT ON sent_webhook_inbox, sent_webhook_schema")
        .await;
    let reader = database
        .role_with("SELECT ON sent_webhook_inbox, sent_webhook_schema")
        .await;
    let before = shape(&database).await;
    let error = Inbox::connect(&service).await.unwrap_err().to_string();
    assert!(
        error.contains("`sent-webhook inbox schema postgres`"),
        "{error}"
    );
    assert_eq!(shape(&database).await, before);

    run_the_sql(&database).await;
    let pusher = connect(&pusher).await;
    let stop = Sample::new("contact.opt_out")
        .unwrap()
        .namespace("new")
        .contact("+15555550199");
    assert_eq!(pusher.push(&stop.delivery()).await.unwrap(), Pushed::Stored);
    let inbox = connect(&service).await;
    assert_whole(&inbox, &expected).await;
    let listed = Inbox::open(&reader)
        .await
        .unwrap()
        .list(&ListFilter::default())
        .await;
    assert_eq!(listed.unwrap()[0].namespace(), "new");
    eventually("it names the SQL", async || {
        log.count("DROP TABLE sent_webhook_ledger_1;") > 0
    })
    .await;
    assert_eq!(
        pusher.push(&sample().delivery()).await.unwrap(),
        Pushed::Stored
    );
    assert_eq!(
        inbox
            .worker(crate::succeed)
            .namespace("new")
            .drain()
            .await
            .unwrap(),
        1
    );
}

async fn tables_in_another_schema_are_gathered(database: Database) {
    let expected = load(&database, "format-1/without-ledger").await;
    let name = database.name();
    database.execute(&format!(
        "CREATE SCHEMA first; ALTER DATABASE {name} SET search_path = first, public;
         ALTER TABLE sent_webhook_erasures SET SCHEMA first; ALTER TABLE sent_webhook_erased_opt_outs SET SCHEMA first"
    )).await;
    assert_whole(&upgrade(&database).await, &expected).await;
    assert_eq!(
        database.count("pg_tables WHERE schemaname = 'first'").await,
        0
    );
}

async fn format_2_opens_whole_and_its_sends_go_on(database: Database) {
    let mut expected = load(&database, "format-2/with-outbox").await;
    let sends = expected.as_object_mut().unwrap().remove("sends").unwrap();
    let inbox = connect(&database.url).await;
    assert_whole(&inbox, &expected).await;
    assert_eq!(sent_webhook_tests::answers::sends(&inbox).await, sends);

    // A repeat is known by its stored hash, and a send that waits still has its requests.
    let outbox = inbox.outbox().await.unwrap().in_namespace("app/north");
    let message = |time| {
        let template =
            Outgoing::template(contact(18).parse().unwrap(), "reminder", [("time", time)]);
        template.reference("queued")
    };
    assert!(!outbox.send(message("15:00")).await.unwrap().is_new);
    assert_eq!(
        outbox.send(message("16:00")).await.unwrap_err().kind(),
        ErrorKind::ReferenceInUse
    );
    let sent = sent_webhook_emulator::Emulator::start().unwrap();
    let worker = inbox
        .in_namespace("app/north")
        .worker(crate::succeed)
        .retention(Duration::MAX);
    worker
        .send_with(Sent::new("any").base_url(sent.url()))
        .drain()
        .await
        .unwrap();
    let left: Vec<_> = sent
        .messages()
        .into_iter()
        .map(|message| message.parameters)
        .collect();
    assert_eq!(json!(left), json!([{ "time": "15:00" }]));
}
