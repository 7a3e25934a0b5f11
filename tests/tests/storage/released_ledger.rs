//! `443decd` and today's build on one database, each with its ledger and its ordered worker.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use sent_webhook::{Secret, ledger::ConsentStatus};
use sent_webhook_tests::{
    database::{Database, Engine},
    driver::Driver,
    eventually,
    replica::{deliver, replica},
};
use serde_json::json;

use crate::{
    connect,
    consent::{import, read_only, refusal},
    counts,
    ledger::{PHONE, consent, open, push, says, status},
    tables::{assert_consent_rows_agree, rows},
};

const ENGINES: [Engine; 2] = [Engine::Sqlite, Engine::Postgres];

/// The release, with its ledger open.
fn released(database: &Database) -> Driver {
    let mut driver = Driver::start("443decd", &database.url);
    driver.ask_ledger(json!("open"));
    driver
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn the_tables_are_filled_in_while_the_release_pushes() {
    for engine in ENGINES {
        let database = Database::new(engine).await;
        let mut old = released(&database);
        old.push("north", &refusal(PHONE, 100));
        old.push("north", &says("+15555550101", "STOP", 1).account_id("b"));
        old.ask_ledger(json!({ "record": import("+15555550102", 1) }));
        old.ask(json!("prune"));
        old.push("north", &says("+15555550102", "START", 2));

        let secret = Secret::generate().unwrap();
        let mut app = replica("443decd/example-app", &database, &secret);
        let address = app.address().await;
        let send = |ids: std::ops::Range<usize>| {
            stream::iter(ids).for_each_concurrent(16, async |id| {
                let sample = status("delivered", &format!("m-{id}"), "sms", 1).account_id("a");
                deliver(&sample, &secret, || address).await;
            })
        };
        send(0..2100).await;
        let ((_inbox, ledger), ()) = tokio::join!(open(&database), send(2100..2600));

        let north = ledger.for_tenant("north");
        assert_eq!(consent(&north, PHONE).await, "opted_out");
        let filled = "sent_webhook_messages WHERE account_id = 'a' AND template_name IS NOT NULL";
        eventually("every message has its row", async || {
            database.count(filled).await == 2600
        })
        .await;
        ledger.catch_up().await.unwrap();
        assert_eq!(database.count("sent_webhook_messages").await, 2601);
        assert_eq!(assert_consent_rows_agree(&database, &ledger).await.len(), 4);
        // The other account is known only from a fact whose row was pruned.
        assert_eq!(consent(&north, "+15555550102").await, "opted_out");
        assert_eq!(
            consent(&north.for_account("a"), "+15555550102").await,
            "opted_in"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn after_a_rollback_the_release_reads_erases_and_prunes() {
    for engine in ENGINES {
        let database = Database::new(engine).await;
        let (inbox, ledger) = open(&database).await;
        ledger
            .set_keyword("BAJA", ConsentStatus::OptedOut)
            .await
            .unwrap();
        let other = "+15555550101";
        push(&inbox, [refusal(PHONE, 100), says(other, "BAJA", 1)]).await;
        push(&inbox, [status("read", "m-1", "rcs", 1).contact(other)]).await;
        ledger.catch_up().await.unwrap();
        inbox.close().await.unwrap();

        let mut old = released(&database);
        assert_eq!(old.ask_ledger(json!({ "consent": PHONE })), "opted_out");
        assert_eq!(old.ask_ledger(json!({ "status": "m-1" })), "READ");
        assert_eq!(old.ask_ledger(json!("rebuild")), 3);
        assert_eq!(old.ask(json!("work_in_order")), 3);
        assert_eq!(old.ask_ledger(json!({ "erase": PHONE })), 1);
        for table in ["messages", "consent"] {
            assert_eq!(
                rows(
                    &database,
                    &format!("SELECT contact FROM sent_webhook_{table}")
                )
                .await,
                [other]
            );
        }

        // It prunes all but the one row whose opt-out it does not know how to keep.
        let refused = "+15555550102";
        old.push("", &refusal(refused, 100));
        old.push("", &status("sent", "m-2", "sms", 1));
        old.ask(json!("prune"));
        assert_eq!(database.count("sent_webhook_inbox").await, 1);
        assert_eq!(
            consent(&read_only(&database).await, refused).await,
            "opted_out"
        );

        let (inbox, ledger) = open(&database).await;
        assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 1);
        for number in [PHONE, other, refused] {
            assert_eq!(consent(&ledger, number).await, "opted_out");
        }
        assert_eq!(assert_consent_rows_agree(&database, &ledger).await.len(), 2);
        assert_eq!(database.count("sent_webhook_messages").await, 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn the_first_release_cannot_prune_a_stop_before_it_is_folded() {
    for engine in ENGINES {
        let database = Database::new(engine).await;
        open(&database).await.0.close().await.unwrap();
        let mut oldest = Driver::start("cd0c486", &database.url);
        oldest.push("", &says(PHONE, "STOP", 1));
        oldest.ask(json!("prune"));

        let (_inbox, ledger) = open(&database).await;
        assert_eq!(consent(&ledger, PHONE).await, "opted_out");
        oldest.ask(json!("prune"));
        assert_eq!(database.count("sent_webhook_inbox").await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn both_apps_answer_each_text_once_and_none_after_its_stop() {
    for engine in ENGINES {
        let database = Database::new(engine).await;
        let secret = Secret::generate().unwrap();
        let mut old = replica("443decd/example-app", &database, &secret);
        let old_address = old.address().await;
        let mut new = replica("example-app", &database, &secret);
        let addresses = [old_address, new.address().await];

        let conversations = stream::iter(0..40).for_each_concurrent(8, async |contact| {
            let number = format!("+1555000{contact:04}");
            let first = if contact < 20 { "STOP" } else { "hello" };
            for (turn, text) in [first, "one", "two"].into_iter().enumerate() {
                let address = addresses[(contact + turn) % 2];
                deliver(&says(&number, text, turn as i64), &secret, || address).await;
            }
        });
        conversations.await;
        let unfinished = "sent_webhook_inbox WHERE state <> 'done'";
        eventually("every job is done", async || {
            database.count(unfinished).await == 0
        })
        .await;

        let log = old.log() + &new.log();
        for contact in 0..40 {
            let answers = log
                .matches(&format!("sending to +1555000{contact:04}"))
                .count();
            assert_eq!(
                answers,
                if contact < 20 { 0 } else { 3 },
                "{contact}\n{log}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn a_role_that_may_not_create_the_new_tables_runs_as_before() {
    let database = Database::new(Engine::Postgres).await;
    let mut old = released(&database);
    old.push("", &says(PHONE, "STOP", 1));
    drop(old);
    let inbox = connect(&database.least_privilege().await).await;
    let ledger = inbox.ledger().await.unwrap();
    push(&inbox, [status("sent", "m-1", "sms", 1).contact(PHONE)]).await;
    database
        .store_without_facts("", &says("+15555550101", "BAJA", 1))
        .await;
    ledger
        .set_keyword("BAJA", ConsentStatus::OptedOut)
        .await
        .unwrap();

    for number in [PHONE, "+15555550101"] {
        assert_eq!(consent(&ledger, number).await, "opted_out");
    }
    assert_eq!(ledger.summary(None).await.unwrap()[0].count, 1);
    assert_eq!(ledger.rebuild().await.unwrap(), 3);
    inbox
        .worker(crate::succeed)
        .retention(Duration::ZERO)
        .drain()
        .await
        .unwrap();
    assert_eq!(counts(&inbox).await, [0; 4]);

    // The SQL in the error is all that the owner has to run: it passes the role's rights on.
    let error = ledger.messages_to(PHONE, 1).await.unwrap_err().to_string();
    let sql = error.split_once("new tables: ").expect(&error).1;
    database.execute(sql).await;
    assert_eq!(ledger.messages_to(PHONE, 1).await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and the released builds: .ci/run has the command"]
async fn a_refusal_outlives_an_erasure_or_a_prune_from_before_the_upgrade() {
    for engine in ENGINES {
        let database = Database::new(engine).await;
        let pruned = "+15555550101";
        let mut old = released(&database);
        old.push("", &refusal(PHONE, 100));
        old.push("", &refusal(pruned, 100));
        old.ask(json!("prune"));
        drop(old);

        let inbox = connect(&database.url).await;
        let erased = inbox.erase(&PHONE.parse().unwrap()).await.unwrap();
        assert!(erased.opt_out_kept);
        database
            .execute("UPDATE sent_webhook_ledger SET received_at = 1 WHERE kind = 'message'")
            .await;
        inbox.prune(Duration::ZERO).await.unwrap();
        assert_eq!(
            database
                .count("sent_webhook_ledger WHERE kind = 'message'")
                .await,
            0
        );

        let ledger = inbox.ledger().await.unwrap();
        for number in [PHONE, pruned] {
            assert_eq!(consent(&ledger, number).await, "opted_out");
        }
    }
}
