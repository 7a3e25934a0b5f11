//! Triggers that are missing or did not fire, and schemas that move.

use std::{future::pending, time::Duration};

use sent_webhook_sqlx::{Dialect, Inbox};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
    log::Log,
};

use crate::{
    connect, counts,
    ledger::{PHONE, consent, open, push, says},
    succeed,
};

sent_webhook_tests::on_both_databases! {
    missing_triggers_are_put_back_at_the_start,
    each_missing_trigger_is_noticed,
    a_running_service_notices_too,
    a_healthy_inbox_is_left_alone,
}

sent_webhook_tests::on_postgres! {
    a_role_that_cannot_put_them_back_is_not_ready,
    rows_copied_past_the_triggers_are_found,
    the_functions_of_the_first_migrations_are_replaced,
    new_tables_go_beside_the_inbox,
    stray_tables_are_gathered,
    another_inbox_on_the_search_path_raises_no_alarm,
}

const PUBLIC_FUNCTIONS: &str = "pg_proc WHERE proname LIKE 'sent_webhook%' AND has_function_privilege('public', oid, 'EXECUTE')";

async fn work_in_order(inbox: &Inbox) -> u64 {
    inbox
        .worker(succeed)
        .ordered_by_contact()
        .drain()
        .await
        .unwrap()
}

/// Leaves a database that has every trigger, and that nothing has open.
async fn set_up(database: &Database) {
    let (inbox, _) = open(database).await;
    work_in_order(&inbox).await;
    inbox.close().await.unwrap();
}

/// The statement that drops each trigger.
async fn drops(database: &Database) -> Vec<String> {
    let sql = database.either(
        "SELECT 'DROP TRIGGER ' || name FROM sqlite_schema WHERE type = 'trigger' ORDER BY 1",
        "SELECT 'DROP TRIGGER ' || tgname || ' ON ' || tgrelid::regclass FROM pg_trigger ORDER BY 1",
    );
    database.texts(sql).await
}

/// As after a restore of the tables alone, which has had a STOP stored since.
async fn lose_triggers(database: &Database) {
    database.execute(&drops(database).await.join(";")).await;
    if database.engine == Engine::Postgres {
        database
            .execute("DROP FUNCTION sent_webhook_ledger_note, sent_webhook_order_note, sent_webhook_reports_inbox, sent_webhook_reports_ledger")
            .await;
    }
    database
        .store_without_facts("", &says(PHONE, "STOP", 1))
        .await;
}

async fn missing_triggers_are_put_back_at_the_start(database: Database) {
    set_up(&database).await;
    let before = drops(&database).await;
    lose_triggers(&database).await;

    let (inbox, ledger) = open(&database).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(work_in_order(&inbox).await, 1);
    assert_eq!(drops(&database).await, before);
    inbox.ready().await.unwrap();
    ledger.catch_up().await.unwrap();
    assert_eq!(database.count("sent_webhook_consent").await, 1);
}

async fn each_missing_trigger_is_noticed(database: Database) {
    set_up(&database).await;
    let all = drops(&database).await;
    for drop in &all {
        database.execute(drop).await;
        connect(&database.url).await.close().await.unwrap();
        assert_eq!(drops(&database).await, all, "{drop}");
    }
}

async fn a_running_service_notices_too(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let running = tokio::spawn(
        inbox
            .worker(succeed)
            .ordered_by_contact()
            .run(pending::<()>()),
    );
    push(&inbox, [says(PHONE, "hello", 0)]).await;
    eventually("it works", async || counts(&inbox).await[2] == 1).await;

    lose_triggers(&database).await;
    eventually("the job runs", async || counts(&inbox).await[2] == 2).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    running.abort();
}

async fn a_healthy_inbox_is_left_alone(database: Database) {
    let log = Log::start();
    let (inbox, ledger) = open(&database).await;
    let other = "+15555550101";
    push(&inbox, [says(PHONE, "STOP", 1), says(other, "STOP", 1)]).await;
    inbox.push(&crate::sample().delivery()).await.unwrap();
    work_in_order(&inbox).await;
    inbox.erase(&other.parse().unwrap()).await.unwrap();
    ledger.set_retention(Duration::ZERO).await.unwrap();
    ledger.prune().await.unwrap();
    database
        .store_without_facts("", &says(PHONE, "START", 2))
        .await;

    work_in_order(&open(&database).await.0).await;
    assert_eq!(log.count("triggers"), 0);
}

async fn a_role_that_cannot_put_them_back_is_not_ready(database: Database) {
    set_up(&database).await;
    let url = database.least_privilege().await;
    lose_triggers(&database).await;
    database
        .execute("UPDATE sent_webhook_inbox SET state = 'done'")
        .await;

    let inbox = connect(&url).await;
    let ledger = inbox.ledger().await.unwrap();
    push(&inbox, [says(PHONE, "hello", 2)]).await;
    ledger.consent(PHONE).await.unwrap_err();
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 0);
    let error = inbox.ready().await.unwrap_err().to_string();

    database
        .execute(error.split_once("inbox's owner: ").expect(&error).1)
        .await;
    inbox.ready().await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(work_in_order(&inbox).await, 1);
}

async fn rows_copied_past_the_triggers_are_found(database: Database) {
    set_up(&database).await;
    let copy = async |number| {
        database
            .execute("ALTER TABLE sent_webhook_inbox DISABLE TRIGGER USER")
            .await;
        database
            .store_without_facts("", &says(number, "STOP", 1))
            .await;
        database
            .execute("ALTER TABLE sent_webhook_inbox ENABLE TRIGGER USER")
            .await;
    };
    copy(PHONE).await;
    let (inbox, ledger) = open(&database).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(work_in_order(&inbox).await, 1);

    // No ordered worker runs, so only the ledger can notice this one.
    let other = "+15555550101";
    database
        .execute("DELETE FROM sent_webhook_extensions WHERE name = 'order'")
        .await;
    copy(other).await;
    eventually("it counts", async || {
        consent(&ledger, other).await == "opted_out"
    })
    .await;
}

/// Runs the migrations as `443decd` had them, in the first schema on the search path.
async fn migrate(database: &Database, schema: &str, names: &[&str]) {
    for (name, sql) in Dialect::Postgres.migrations() {
        if names.contains(&name) {
            database
                .execute(&format!("SET LOCAL search_path = {schema}, public; {sql}"))
                .await;
        }
    }
}

async fn the_functions_of_the_first_migrations_are_replaced(database: Database) {
    database.execute("CREATE SCHEMA first").await;
    migrate(&database, "first", &["inbox", "ledger", "order"]).await;
    assert_eq!(database.count(PUBLIC_FUNCTIONS).await, 2);
    let path = format!(
        "ALTER DATABASE {} SET search_path = second, third",
        database.name()
    );
    database.execute(&path).await;

    // The first time before this release has run, and the second time under it.
    database
        .execute("ALTER SCHEMA first RENAME TO second")
        .await;
    let (inbox, ledger) = open(&database).await;
    assert_eq!(database.count(PUBLIC_FUNCTIONS).await, 0);
    database
        .execute("ALTER SCHEMA second RENAME TO third")
        .await;
    push(&inbox, [says(PHONE, "STOP", 1)]).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(work_in_order(&inbox).await, 1);
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 1);
}

const IN_OWN_SCHEMA: &str = "pg_tables WHERE schemaname = 'postgres'";

async fn new_tables_go_beside_the_inbox(database: Database) {
    let (inbox, _) = open(&database).await;
    push(&inbox, [says(PHONE, "STOP", 1)]).await;
    database.execute("CREATE SCHEMA postgres").await;
    work_in_order(&inbox).await;
    inbox.erase(&PHONE.parse().unwrap()).await.unwrap();
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(database.count(IN_OWN_SCHEMA).await, 0);
    assert_eq!(database.count(PUBLIC_FUNCTIONS).await, 0);
}

async fn stray_tables_are_gathered(database: Database) {
    migrate(&database, "public", &["inbox", "ledger"]).await;
    database.execute("CREATE SCHEMA postgres").await;
    migrate(&database, "postgres", &["prunes", "order"]).await;
    assert_eq!(database.count(IN_OWN_SCHEMA).await, 5);
    database
        .store_without_facts("", &says(PHONE, "STOP", 1))
        .await;

    let (inbox, ledger) = open(&database).await;
    assert_eq!(database.count(IN_OWN_SCHEMA).await, 0);
    push(&inbox, [says(PHONE, "hello", 2)]).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(work_in_order(&inbox).await, 2);
    assert_eq!(database.count(PUBLIC_FUNCTIONS).await, 0);
}

async fn another_inbox_on_the_search_path_raises_no_alarm(database: Database) {
    let log = Log::start();
    set_up(&database).await;
    database.execute("CREATE SCHEMA postgres").await;
    migrate(&database, "postgres", &["inbox"]).await;
    connect(&database.url).await.ready().await.unwrap();
    assert_eq!(log.count("triggers"), 0);
}
