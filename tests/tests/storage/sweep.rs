//! Cuts the connection at each statement of a small scenario in turn, before and after it takes effect.

use std::{ops::Range, time::Duration};

use sent_webhook::{Receiver, Secret, Signer};
use sent_webhook_sqlx::{Inbox, Ledger};
use sent_webhook_tests::{
    conversations::{self, Findings, STEPS, STOP_STEP, Texts},
    database::Database,
    eventually,
    relay::{Fault, Relay},
};

use crate::connect;

sent_webhook_tests::on_postgres!(
    no_cut_before_a_statement_does_harm,
    no_cut_after_a_statement_does_harm
);
sent_webhook_tests::on_both_databases!(the_check_finds_each_kind_of_harm);

struct Scenario<'a> {
    database: &'a Database,
    inbox: Inbox,
    ledger: Ledger,
}

impl<'a> Scenario<'a> {
    async fn new(database: &'a Database, url: &str) -> Self {
        let inbox = connect(url).await;
        let ledger = inbox.ledger().await.unwrap();
        conversations::create_effects(database).await;
        Self {
            database,
            inbox,
            ledger,
        }
    }

    /// Each step is tried again after an error, as Sent or a service would.
    async fn play(&self, contact: usize) {
        self.push(contact, 0..STOP_STEP).await;
        let unfinished = "sent_webhook_jobs WHERE state <> 'done'";
        eventually("every job is done", async || {
            self.drain().await && self.database.count(unfinished).await == 0
        })
        .await;
        self.push(contact, STOP_STEP..STEPS).await;
        eventually("no work is left", async || {
            self.drain().await && !conversations::has_work_left(self.database).await
        })
        .await;
    }

    async fn drain(&self) -> bool {
        let worker = conversations::worker(
            &self.inbox,
            self.ledger.clone(),
            Texts::InBursts(Duration::ZERO),
        );
        worker.lease(Duration::from_secs(2)).drain().await.is_ok()
    }

    async fn push(&self, contact: usize, steps: Range<usize>) {
        let secret = Secret::generate().unwrap();
        let receiver = Receiver::builder(secret.clone()).build();
        for step in steps {
            let body = conversations::sample(contact, step).body();
            let headers =
                Signer::new(secret.clone()).sign(&conversations::event_id(contact, step), &body);
            let admitted = receiver.admit("/", &headers.unwrap(), body).await.unwrap();
            eventually("it is stored", async || {
                self.inbox.push(admitted.delivery()).await.is_ok()
            })
            .await;
        }
    }
}

async fn sweep(database: Database, fault: Fault) {
    let relay = Relay::to(&database.url).await;
    let scenario = Scenario::new(&database, &relay.url).await;
    for statements in 0.. {
        // Each of these contacts writes STOP.
        let contact = 1 + 3 * statements;
        relay.plan_after(statements, fault);
        scenario.play(contact).await;
        let findings = conversations::check(&database, contact..contact + 1).await;
        assert_eq!(
            findings,
            Findings::default(),
            "after {statements} statements"
        );
        if relay.call_off() {
            assert!(
                statements > 100,
                "the scenario has only {statements} statements"
            );
            return;
        }
    }
}

async fn no_cut_before_a_statement_does_harm(database: Database) {
    sweep(database, Fault::CutRequest).await;
}

async fn no_cut_after_a_statement_does_harm(database: Database) {
    sweep(database, Fault::CutAnswer).await;
}

async fn the_check_finds_each_kind_of_harm(database: Database) {
    let scenario = Scenario::new(&database, &database.url).await;
    let harms = [
        (
            "withheld_without_stop: 1",
            "UPDATE effects SET effect = 'withheld' WHERE event_id = '0-1'",
        ),
        (
            "answered_after_stop: 1",
            "UPDATE effects SET effect = 'answered' WHERE event_id = '1-6'",
        ),
        ("lost: 1", "DELETE FROM effects WHERE event_id = '2-6'"),
        (
            "doubled: 1",
            "INSERT INTO effects (event_id, effect) VALUES ('3-9', 'answered')",
        ),
        (
            "misordered: 1",
            "UPDATE sent_webhook_jobs SET state_at = state_at * 2 WHERE id = (SELECT id FROM sent_webhook_events WHERE event_id = '4-2')",
        ),
        (
            "wrong_ledger_rows: 2",
            "UPDATE sent_webhook_messages SET status = 'SENT' WHERE message_id = '5-0'",
        ),
        (
            "missing_outcomes: 1",
            "DELETE FROM outcomes WHERE reference = '6-2'",
        ),
        (
            "second_outcomes: 1",
            "INSERT INTO outcomes VALUES ('7-0', 'delivered')",
        ),
        (
            "wrong_outcomes: 1",
            "UPDATE outcomes SET verdict = 'undelivered' WHERE reference = '8-1'",
        ),
    ];
    for (contact, (finding, harm)) in harms.into_iter().enumerate() {
        scenario.play(contact).await;
        let check = || conversations::check(&database, contact..contact + 1);
        assert_eq!(check().await, Findings::default());
        database.execute(harm).await;
        assert!(
            format!("{:?}", check().await).contains(finding),
            "{finding}"
        );
    }
}
