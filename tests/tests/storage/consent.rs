//! Consent from every process and role, and the rules for tenants, accounts and spellings.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    ledger::{ConsentEvent, ConsentStatus},
    testing::Sample,
};
use sent_webhook_sqlx::{Inbox, Ledger, LoggedEvent};
use sent_webhook_tests::database::{Database, Engine};

use crate::{
    HOUR, connect, counts, delivery_in, inbox_of,
    ledger::{CONSENT_FACTS, PHONE, consent, contact, open, push, says, status},
    succeed,
    tables::opt_outs,
};

sent_webhook_tests::on_both_databases! {
    a_recovered_stop_counts_at_once,
    a_reader_takes_in_what_nobody_has_merged,
    a_stop_that_was_pruned_before_any_ledger_counts,
    a_new_keyword_lifts_no_stop,
    an_import_counts_for_every_tenant,
    a_start_lifts_an_import_for_its_own_account_and_namespace,
    an_import_stands_for_the_last_of_many_accounts,
    a_corrected_keyword_never_removes_an_opt_out,
    a_change_of_keywords_that_was_interrupted_is_finished,
    a_refused_send_is_an_opt_out_for_good,
    every_spelling_is_the_same_person,
    a_lookup_reads_only_the_latest_of_a_long_history,
    whoever_prunes_the_inbox_prunes_the_ledger,
}

sent_webhook_tests::on_postgres! {
    a_new_keyword_waits_for_a_push_that_has_read_the_old_ones,
}

sent_webhook_tests::behind_poolers!(a_start_lifts_an_import_for_its_own_account_and_namespace);

pub(crate) fn second(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

pub(crate) fn import(number: &str, at: i64) -> ConsentEvent {
    ConsentEvent::opt_out(number.parse().unwrap(), "import").at(second(at))
}

fn web_form(number: &str, at: i64) -> ConsentEvent {
    ConsentEvent::opt_in(number.parse().unwrap(), "web form").at(second(at))
}

pub(crate) fn refusal(number: &str, at: i64) -> Sample {
    let id = format!("refused-{number}-{at}");
    status("filtered", &id, "auto", at)
        .contact(number)
        .account_id("a")
}

pub(crate) async fn push_in(inbox: &Inbox, namespace: &str, sample: Sample) {
    inbox
        .push(&delivery_in(namespace, &sample).await)
        .await
        .unwrap();
}

/// A ledger whose upkeep never runs, since it cannot write.
pub(crate) async fn read_only(database: &Database) -> Ledger {
    let url = match database.engine {
        Engine::Sqlite => format!("{}?mode=ro", database.url),
        Engine::Postgres => {
            database
                .role_with("SELECT ON ALL TABLES IN SCHEMA public")
                .await
        }
    };
    Inbox::open(&url).await.unwrap().ledger().await.unwrap()
}

async fn work_and_prune(inbox: &Inbox) {
    let worker = inbox.worker(succeed).retention(Duration::ZERO);
    worker.drain().await.unwrap();
}

async fn a_recovered_stop_counts_at_once(database: Database) {
    let (_inbox, ledger) = open(&database).await;
    let numbers: Vec<_> = (0..200).map(|n| format!("+1555000{n:04}")).collect();
    let logged =
        |number: &String| LoggedEvent::new(number, second(1), says(number, "STOP", 1).event());
    let tool = Inbox::open(&database.url).await.unwrap();
    tool.recover(numbers.iter().map(logged).collect())
        .await
        .unwrap();

    assert_eq!(database.count(CONSENT_FACTS).await, 200);
    let consents = ledger.consents(&numbers).await.unwrap();
    assert!(consents.iter().all(|consent| consent.is_opted_out()));
}

async fn an_import_counts_for_every_tenant(database: Database) {
    let (inbox, ledger) = open(&database).await;
    for name in ["billing/acme", "billings"] {
        inbox.add_tenant(name).await.unwrap();
    }
    let billing = ledger.in_namespace("billing");
    let answers = async || {
        let mut answers = Vec::new();
        for asked in [
            &ledger,
            &billing,
            &billing.for_tenant("acme"),
            &ledger.for_tenant("billings"),
        ] {
            answers.push(consent(asked, PHONE).await);
        }
        answers.join(" ")
    };
    billing.record([import(PHONE, 1)]).await.unwrap();
    assert_eq!(answers().await, "opted_out opted_out opted_out unknown");
    ledger.record([import(PHONE, 2)]).await.unwrap();
    assert_eq!(answers().await, "opted_out opted_out opted_out opted_out");
    ledger.record([web_form(PHONE, 3)]).await.unwrap();
    assert_eq!(answers().await, "opted_out opted_out opted_out opted_in");
    billing.record([web_form(PHONE, 4)]).await.unwrap();
    assert_eq!(answers().await, "opted_in opted_in opted_in opted_in");
}

async fn a_start_lifts_an_import_for_its_own_account_and_namespace(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let north = ledger.for_tenant("north");
    ledger.record([import(PHONE, 1)]).await.unwrap();
    push_in(&inbox, "north", says(PHONE, "START", 2)).await;
    assert_eq!(consent(&north, PHONE).await, "opted_in");
    assert_eq!(
        consent(&ledger.for_tenant("south"), PHONE).await,
        "opted_out"
    );

    // Any event tells of a second account.
    let template = Sample::new("templates.approved").unwrap().account_id("b");
    push_in(&inbox, "north", template).await;
    assert_eq!(consent(&north, PHONE).await, "opted_out");
    assert_eq!(consent(&north.for_account("a"), PHONE).await, "opted_in");
    push_in(
        &inbox,
        "north",
        contact("contact.opt_in", PHONE, 3).account_id("b"),
    )
    .await;
    assert_eq!(consent(&north, PHONE).await, "opted_in");
}

async fn an_import_stands_for_the_last_of_many_accounts(database: Database) {
    let (inbox, ledger) = open(&database).await;
    ledger.record([import(PHONE, 1)]).await.unwrap();
    let tenant = ledger.in_namespace("").for_tenant("north");
    for account in (0..20).map(|number| format!("account-{number}")) {
        let sent = status("sent", &account, "sms", 2).account_id(&account);
        push_in(&inbox, "north", sent).await;
        assert_eq!(consent(&tenant, PHONE).await, "opted_out");
        push_in(
            &inbox,
            "north",
            says(PHONE, "START", 3).account_id(&account),
        )
        .await;
        assert_eq!(consent(&tenant, PHONE).await, "opted_in");
    }
}

async fn a_corrected_keyword_never_removes_an_opt_out(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let set = async |word, meaning| ledger.set_keyword(word, meaning).await.unwrap();
    set("BAJA", ConsentStatus::OptedIn).await;
    set("ALTA", ConsentStatus::OptedIn).await;
    let other = "+15555550101";
    push(&inbox, [says(PHONE, "baja", 1), says(other, "START", 1)]).await;
    push(&inbox, [says(other, "STOP", 2), says(other, "alta", 3)]).await;
    ledger.catch_up().await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
    assert_eq!(consent(&ledger, other).await, "opted_in");

    set("BAJA", ConsentStatus::OptedOut).await;
    set("ALTA", ConsentStatus::Unknown).await;
    let waiting = "+15555550102";
    push(&inbox, [says(waiting, "baja", 1)]).await;
    for meaning in [ConsentStatus::OptedIn, ConsentStatus::Unknown] {
        set("BAJA", meaning).await;
        ledger.rebuild().await.unwrap();
        for number in [PHONE, other, waiting] {
            assert_eq!(consent(&ledger, number).await, "opted_out", "{number}");
        }
    }
}

async fn a_change_of_keywords_that_was_interrupted_is_finished(database: Database) {
    let (inbox, ledger) = open(&database).await;
    push(&inbox, [says(PHONE, "baja", 1)]).await;
    inbox.worker(succeed).drain().await.unwrap();
    let set = async || {
        ledger
            .set_keyword("BAJA", ConsentStatus::OptedOut)
            .await
            .unwrap();
    };
    set().await;
    let interrupt = r#"DELETE FROM sent_webhook_consent_events;
        UPDATE sent_webhook_settings SET value = '{"refold":{"before":2,"is_first":false}}' WHERE name = 'refold'"#;

    database.execute(interrupt).await;
    set().await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    inbox.close().await.unwrap();

    database.execute(interrupt).await;
    let pruned = connect(&database.url).await.prune(Duration::ZERO).await;
    assert_eq!(pruned.unwrap(), 1);
    assert_eq!(database.count(CONSENT_FACTS).await, 1);
}

async fn a_new_keyword_waits_for_a_push_that_has_read_the_old_ones(database: Database) {
    let (inbox, ledger) = open(&database).await;
    database
        .execute(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN NEW; END';
             CREATE TRIGGER slow BEFORE INSERT ON sent_webhook_events FOR EACH ROW EXECUTE FUNCTION slow()",
        )
        .await;
    let pushing = tokio::spawn(async move { push(&inbox, [says(PHONE, "BAJA", 1)]).await });
    let sleeping = "pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()";
    while database.count(sleeping).await == 0 && !pushing.is_finished() {}
    ledger
        .set_keyword("BAJA", ConsentStatus::OptedOut)
        .await
        .unwrap();
    pushing.await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
}

async fn a_refused_send_is_an_opt_out_for_good(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let just_started = "+15555550101";
    let no_balance = refusal("+15555550102", 100).with("reason_code", "BUSINESS_003");
    push(
        &inbox,
        [says(PHONE, "START", 1), refusal(PHONE, 100), no_balance],
    )
    .await;
    push(
        &inbox,
        [says(just_started, "START", 90), refusal(just_started, 100)],
    )
    .await;
    ledger.set_retention(Duration::ZERO).await.unwrap();
    work_and_prune(&inbox).await;
    assert!(ledger.summary(None).await.unwrap().is_empty());

    let evidence = ledger.consent(PHONE).await.unwrap().evidence.unwrap();
    assert_eq!(evidence.source.as_deref(), Some("BUSINESS_004"));
    assert_eq!(evidence.at, Some(second(40)));
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    assert_eq!(consent(&ledger, just_started).await, "opted_in");
    assert_eq!(consent(&ledger, "+15555550102").await, "unknown");
    push(&inbox, [says(PHONE, "START", 101)]).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
}

async fn every_spelling_is_the_same_person(database: Database) {
    let (inbox, ledger) = open(&database).await;
    for (stopped, asked, expected) in [
        ("+447700900142", "+44 07700 900142", "opted_out"),
        ("+4407700900143", "+447700900143", "opted_out"),
        ("+5215555550142", "+525555550142", "opted_out"),
        ("+525555550143", "+52 1 55 5555 0143", "opted_out"),
        ("+551185550142", "+55 11 98555-0142", "opted_out"),
        ("+78125550142", "+7 8 812 555 0142", "opted_out"),
        ("+390255550142", "+39 255550142", "unknown"),
        ("+9995550142", "+999 555 0142", "opted_out"),
    ] {
        push(&inbox, [says(stopped, "STOP", 1)]).await;
        assert_eq!(consent(&ledger, asked).await, expected, "{asked}");
    }
}

async fn a_lookup_reads_only_the_latest_of_a_long_history(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let changes = (0..1000).flat_map(|n| [web_form(PHONE, 2 * n), import(PHONE, 2 * n + 1)]);
    ledger.record(changes).await.unwrap();
    ledger.catch_up().await.unwrap();
    assert_eq!(
        database
            .count("sent_webhook_consent_events WHERE standing <> 'replaced'")
            .await,
        2
    );
    let evidence = ledger.consent(PHONE).await.unwrap().evidence.unwrap();
    assert_eq!(evidence.at, Some(second(1999)));
    let export = inbox.export(&PHONE.parse().unwrap()).await.unwrap();
    assert_eq!(export.consent.len(), 2000);

    // A lookup that read the others would now fail.
    inbox.close().await.unwrap();
    let damage = "UPDATE sent_webhook_consent_events SET change = key WHERE standing = 'replaced'";
    database.execute(damage).await;
    assert_eq!(
        consent(&read_only(&database).await, PHONE).await,
        "opted_out"
    );
}

async fn whoever_prunes_the_inbox_prunes_the_ledger(database: Database) {
    let service = inbox_of(0, &database).await;
    assert!(!service.has_ledger().await.unwrap());
    let (tool, ledger) = open(&database).await;
    ledger.set_retention(HOUR).await.unwrap();
    tool.close().await.unwrap();
    assert!(service.has_ledger().await.unwrap());

    push(&service, [status("sent", "old", "sms", 1)]).await;
    let backdate = "UPDATE sent_webhook_message_updates SET received_at = 1";
    database.execute(backdate).await;
    push(&service, [status("sent", "new", "sms", 1)]).await;
    service.prune(HOUR).await.unwrap();
    assert_eq!(
        database
            .texts("SELECT message_id FROM sent_webhook_messages")
            .await,
        ["new"]
    );
    assert_eq!(database.count("sent_webhook_message_updates").await, 0);
}

async fn a_reader_takes_in_what_nobody_has_merged(database: Database) {
    let (inbox, _) = open(&database).await;
    inbox.close().await.unwrap();
    let receiver = connect(&database.url).await;
    let resend = status("read", "m-2", "rcs", 1)
        .contact(PHONE)
        .with("parent_message_id", "m-1");
    push(&receiver, [says(PHONE, "STOP", 1), resend]).await;

    let reader = read_only(&database).await;
    assert_eq!(consent(&reader, PHONE).await, "opted_out");
    assert_eq!(opt_outs(&reader).await, [PHONE]);
    let message = reader.message("m-2").await.unwrap().unwrap();
    assert_eq!(
        reader.resends("m-1").await.unwrap(),
        std::slice::from_ref(&message)
    );
    assert_eq!(reader.messages_to(PHONE, 5).await.unwrap(), [message]);
    assert_eq!(database.count("sent_webhook_messages").await, 0);
}

async fn a_stop_that_was_pruned_before_any_ledger_counts(database: Database) {
    const BY_ID: &str = "+15555550101";
    let inbox = connect(&database.url).await;
    let named = contact("contact.opt_in", BY_ID, 1).with("contact_id", "their-id");
    let unnamed = contact("contact.opt_out", BY_ID, 2)
        .with("contact_id", "their-id")
        .with("from", None::<&str>);
    push(&inbox, [says(PHONE, "STOP", 1), named, unnamed]).await;
    work_and_prune(&inbox).await;
    let text = database.either("CAST(change AS TEXT)", "encode(change, 'escape')");
    let readable = format!(
        "{CONSENT_FACTS} WHERE contact IS NOT NULL OR {text} LIKE '%555555%' OR {text} LIKE '%their-id%'"
    );
    assert_eq!(
        (database.count(&readable).await, counts(&inbox).await),
        (0, [0; 4])
    );

    let ledger = inbox.ledger().await.unwrap();
    for number in [PHONE, BY_ID] {
        assert_eq!(consent(&ledger, number).await, "opted_out");
    }
    push(&inbox, [says(PHONE, "START", 3)]).await;
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
}

async fn a_new_keyword_lifts_no_stop(database: Database) {
    let (inbox, ledger) = open(&database).await;
    push(&inbox, [says(PHONE, "STOP", 1), says(PHONE, "YES", 2)]).await;
    ledger
        .set_keyword("YES", ConsentStatus::OptedIn)
        .await
        .unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");
    ledger.rebuild().await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_out");

    push(&inbox, [says(PHONE, "YES", 3)]).await;
    ledger.rebuild().await.unwrap();
    assert_eq!(consent(&ledger, PHONE).await, "opted_in");
}
