//! `emulate`, and the runbook rehearsed on it.

use std::{io::Write, process::Stdio};

use sent_webhook::WebhookVersion;
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    database::Database,
    eventually,
    program::{Process, program},
};
use serde_json::{Value, json};

use crate::{
    receivers::{Recorder, dead_url},
    run::{Shell, column},
};

sent_webhook_tests::on_both_databases!(
    the_runbook_recovers_from_an_outage,
    the_reminder_service_closes_the_loop
);

sent_webhook_tests::behind_poolers!(the_reminder_service_closes_the_loop);

async fn post(url: String, body: Value) -> u16 {
    let client = reqwest::Client::builder()
        .tls_built_in_root_certs(false)
        .build()
        .unwrap();
    let request = client.post(url).bearer_auth("any").json(&body);
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn the_terminal_shows_the_conversation_and_takes_replies() {
    let shell = Shell::new();
    let (recorder, url) = Recorder::start(&shell.secret).await;
    let (input, mut keyboard) = std::io::pipe().unwrap();
    let mut emulator = Process::start(
        shell
            .command(&format!("emulate --port 0 --to {url}"))
            .stdin(input),
    );
    let address = emulator.address().await;
    emulator
        .printed(&format!("export SENT_BASE_URL=http://{address}"))
        .await;
    emulator.printed("+15555550107  is held").await;

    let message = json!({ "to": ["+15555550177"], "text": "Ready\u{1b}[2J" });
    assert_eq!(
        post(format!("http://{address}/v3/messages"), message).await,
        202
    );
    emulator.printed("message.blocked  200").await;
    keyboard
        .write_all(b"Thanks\r\n+1 555 STOP\n+1 555 555 0142: STOP\n")
        .unwrap();
    emulator.printed("contact.opt_out  200").await;
    for line in [
        r#""Ready\u{1b}[2J""#,
        r#"+15555550177  "Thanks""#,
        "names who writes",
        "message.received  200",
    ] {
        emulator.printed(line).await;
    }
    eventually("all arrive", async || {
        emulator.log().matches("  200\n").count() == 5
    })
    .await;
    assert_eq!(recorder.take().len(), 5);
    emulator.terminate();
    assert!(emulator.status().await.success());
    assert!(!emulator.log().contains(&shell.secret.reveal()[6..]));
}

#[tokio::test]
async fn with_json_it_prints_an_object_a_line_and_outlives_its_input() {
    let shell = Shell::new();
    let mut command = shell.command(&format!(
        "emulate --port 0 --json --webhook-version 1 --to {}",
        dead_url()
    ));
    let mut emulator = Process::start(command.stdin(Stdio::null()));
    let address = emulator.address().await;
    for from in ["nobody", "+15555550142"] {
        post(
            format!("http://{address}/emulator/inbound"),
            json!({ "from": from, "text": "a\nb" }),
        )
        .await;
    }
    emulator.printed("\"retry\"").await;
    let log = emulator.log();
    // The first line is standard error's.
    let lines: Value = log
        .lines()
        .skip(1)
        .take(4)
        .map(|line| line.parse::<Value>().unwrap())
        .collect();
    assert_eq!(column(&lines, "type"), "listening refused inbound delivery");

    shell
        .run(&format!("emulate --port {}", address.port()))
        .await
        .fails(3, "in use");
    shell
        .run("emulate --port 0 --to https://receiver.invalid/")
        .await
        .fails(3, "--allow-remote");
}

async fn the_runbook_recovers_from_an_outage(database: Database) {
    let (sent, shell) = Shell::with_emulator(WebhookVersion::V1);
    let shell = shell.with("DATABASE_URL", &database.url);
    let start = async || {
        let mut receiver = Process::start(program("example-app").envs(shell.variables.clone()));
        let url = format!("http://{}/webhooks/sent", receiver.address().await);
        (receiver, url)
    };
    let (receiver, url) = start().await;
    let id = sent.deliver_to(&url).unwrap();
    sent.send("+15555550141", "Before the outage").unwrap();
    sent.settled().await.unwrap();
    shell
        .run(&format!("doctor {id}"))
        .await
        .exits(0)
        .says("0 faults, 0 warnings");

    // Another test could get the receiver's port.
    shell
        .run(&format!("endpoints update {id} --url {}", dead_url()))
        .await
        .exits(0);
    drop(receiver);
    let during = sent.send("+15555550142", "During the outage").unwrap();
    sent.reply("+15555550143", "STOP").unwrap();
    sent.settled().await.unwrap_err();
    let findings = shell
        .run(&format!("doctor {id} --json"))
        .await
        .exits(1)
        .json();
    assert_eq!(
        column(&findings["findings"], "code"),
        "no_connection disabled undelivered"
    );

    let (_receiver, url) = start().await;
    let updated = shell
        .run(&format!("endpoints update {id} --url {url}"))
        .await;
    assert_eq!(updated.exits(0).stderr, "");
    shell.run(&format!("endpoints enable {id}")).await.exits(0);
    shell
        .run(&format!("endpoints test {id}"))
        .await
        .exits(0)
        .says("delivered");
    let reconcile = format!("reconcile {id} --settle 0s");
    shell.run(&reconcile).await.exits(0).says("6 recovered");
    shell
        .run(&format!("{reconcile} --dry-run"))
        .await
        .exits(0)
        .says("Nothing is missing.");
    shell.run("ledger consent +15555550143").await.says("opted");
    let ledger = Inbox::open(&database.url)
        .await
        .unwrap()
        .ledger()
        .await
        .unwrap();
    assert!(ledger.consent("+15555550143").await.unwrap().is_opted_out());
    assert!(
        ledger
            .message(&during)
            .await
            .unwrap()
            .unwrap()
            .status()
            .is_delivered()
    );
}

async fn the_reminder_service_closes_the_loop(database: Database) {
    let (sent, shell) = Shell::with_emulator(WebhookVersion::V2);
    let shell = shell.with("DATABASE_URL", &database.url);
    let shell = shell.with("API_TOKEN", "any");
    let mut service = Process::start(program("example-reminders").envs(shell.variables.clone()));
    let address = service.address().await;
    let id = sent
        .deliver_to(&format!("http://{address}/webhooks/sent"))
        .unwrap();
    for (to, reference) in [
        ("+15555550105", "early"),
        ("+15555550104", "blocked"),
        ("+15555550106", "silent"),
    ] {
        let reminder = json!({ "to": to, "reference": reference });
        assert_eq!(
            post(format!("http://{address}/reminders"), reminder).await,
            202
        );
    }
    let silent = &sent.wait_for_messages("+15555550106", 1).await.unwrap()[0].id;
    eventually("all were accepted", async || {
        database
            .count("sent_webhook_sends WHERE sent_at IS NOT NULL")
            .await
            == 3
    })
    .await;
    eventually("two have outcomes", async || {
        database.count("reminder_outcomes").await == 2
    })
    .await;
    shell
        .run(&format!("ledger message {silent}"))
        .await
        .says("silent")
        .says("none yet");

    let repaired = shell
        .run("ledger repair --older-than 0s --json")
        .await
        .exits(0);
    assert_eq!(repaired.json()["repaired"], 1);
    eventually("all have outcomes", async || {
        database.count("reminder_outcomes").await == 3
    })
    .await;
    let outcomes =
        database.texts("SELECT reference || ' ' || verdict FROM reminder_outcomes ORDER BY 1");
    assert_eq!(
        outcomes.await,
        ["blocked undelivered", "early delivered", "silent delivered"]
    );
    let listed = shell
        .run("ledger messages --reference silent --json")
        .await
        .json();
    assert_eq!(column(&listed["messages"], "verdict"), "delivered");
    shell.run("inbox list").await.says("outcome.undelivered");
    let later = json!({ "to": "+15555550142", "reference": "later", "at": "2999-01-01T00:00:00Z" });
    assert_eq!(
        post(format!("http://{address}/reminders"), later).await,
        202
    );
    shell
        .run("outbox list")
        .await
        .exits(0)
        .says("balance")
        .says("queued");
    let job = column(
        &shell.run("inbox list --state pending --json").await.json(),
        "id",
    );
    assert!(
        !shell
            .run(&format!("inbox show {job}"))
            .await
            .says("later")
            .all()
            .contains("parameters")
    );
    shell
        .run(&format!("inbox retry {job}"))
        .await
        .fails(3, "is a send");
    shell
        .run("outbox withdraw later")
        .await
        .exits(0)
        .says("later: withdrawn");
    let refused = shell
        .run("outbox withdraw early never --json")
        .await
        .exits(1);
    assert_eq!(column(&refused.json(), "result"), "too_late not_found");
    for (filter, references) in [
        ("--state withdrawn", "later"),
        ("--to +15555550104", "blocked"),
        ("--reference early", "early"),
    ] {
        let listed = shell.run(&format!("outbox list {filter} --json")).await;
        assert_eq!(column(&listed.json(), "reference"), references);
    }
    shell
        .run("inbox erase +15555550142 --yes")
        .await
        .says("Deleted 1 send");
    sent.settled().await.unwrap();
    shell
        .run("inbox export +15555550106")
        .await
        .says(r#""reference": "silent""#);
    shell
        .run(&format!("reconcile {id} --settle 0s --dry-run"))
        .await
        .exits(0)
        .says("Nothing is missing.");
}
