use sent_webhook::{
    ledger::ConsentEvent,
    testing::{Rehearsal, Sample},
};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    database::{Database, Engine},
    program::{Process, program},
    replica::replica,
};

use crate::{
    receivers::{Flaw, Recorder, dead_url, flawed},
    run::Shell,
};

#[tokio::test]
async fn every_example_passes() {
    let shell = Shell::new()
        .with("SECRET_FILE", "acme.secret")
        .with("SECRETS_DIR", ".");
    shell.write("acme.secret", shell.secret.reveal());
    for name in ["axum", "actix", "hyper", "rotation", "inbox", "tenants"] {
        let mut example = program(&format!("example-{name}"));
        let mut server = Process::start(
            example
                .envs(shell.variables.clone())
                .current_dir(shell.path("")),
        );
        let tenant = if name == "tenants" { "/acme" } else { "" };
        let check = format!(
            "check http://{}/webhooks/sent{tenant} --slow 1h",
            server.address().await
        );
        let ran = shell
            .run(&check)
            .await
            .exits(0)
            .says("0 failures, 0 warnings");
        ran.says("reach the handler")
            .says("cannot be seen from outside");
    }
}

#[tokio::test]
async fn each_flaw_is_found_and_only_some_fail_the_gate() {
    let shell = Shell::new();
    for (flaw, status, found, says) in [
        (
            Flaw::NoCheck,
            1,
            "tampered,wrong secret,unsigned,stale,future",
            "Anyone can forge",
        ),
        (Flaw::SkipsUnsigned, 1, "unsigned", "no signature header"),
        (Flaw::WideWindow, 1, "stale,future", "can be replayed"),
        (Flaw::PastOnly, 1, "future", "abs(now - timestamp)"),
        (
            Flaw::Says400,
            1,
            "tampered,wrong secret,stale,future",
            "asks for status 401",
        ),
        (Flaw::RefusesDuplicates, 1, "duplicate", "already handled"),
        (Flaw::Reserialises, 1, "exact bytes", "raw bytes"),
        (Flaw::Version1Only, 1, "valid", "this version's headers"),
        (Flaw::RefusesUnknown, 0, "unknown event", "without notice"),
        (
            Flaw::FirstSignatureOnly,
            0,
            "two signatures",
            "Split the header",
        ),
    ] {
        let check = format!(
            "check {} --webhook-version 2 --slow 1h",
            flawed(&shell.secret, flaw).await
        );
        shell.run(&check).await.exits(status).says(says);
        let json = shell.run(&format!("{check} --json")).await.json();
        let mended = json["checks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|check| check["mend"].is_string());
        let names: Vec<_> = mended
            .map(|check| check["name"].as_str().unwrap())
            .collect();
        assert_eq!(names.join(","), found, "{flaw:?}");
    }
}

#[tokio::test]
async fn both_versions_are_checked_unless_one_is_named() {
    let shell = Shell::new();
    let url = flawed(&shell.secret, Flaw::Version1Only).await;
    shell
        .run(&format!("check {url}"))
        .await
        .exits(1)
        .says("prove nothing");
    shell
        .run(&format!("check {url} --webhook-version 1"))
        .await
        .exits(0);
}

#[tokio::test]
async fn a_slow_receiver_is_a_warning_and_a_silent_one_a_failure() {
    let shell = Shell::new();
    let url = flawed(&shell.secret, Flaw::Slow).await;
    shell
        .run(&format!("check {url} --slow 10ms"))
        .await
        .exits(0)
        .says("20 warnings");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let check = format!(
        "check http://{} --timeout 100ms",
        silent.local_addr().unwrap()
    );
    shell.run(&check).await.fails(1, "timed out");
    shell
        .run(&format!("check {}", dead_url()))
        .await
        .fails(1, "refused");

    let (_, others) = Recorder::start(&Shell::new().secret).await;
    shell
        .run(&format!("check {others}"))
        .await
        .exits(1)
        .says("another secret");
}

#[tokio::test]
async fn made_up_events_keep_no_start_from_lifting_an_import() {
    let shell = Shell::new();
    let database = Database::new(Engine::Sqlite).await;
    let mut app = replica("example-app", &database, &shell.secret);
    let url = format!("http://{}/webhooks/sent", app.address().await);
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let ledger = inbox.ledger().await.unwrap();
    shell.run(&format!("check {url} --slow 1h")).await.exits(0);
    assert_eq!(ledger.summary(None).await.unwrap(), []);
    assert_eq!(ledger.namespaces().await.unwrap(), [""; 0]);

    for name in ["message.delivered", "channel.approved"] {
        shell
            .run(&format!("trigger {name} --to {url}"))
            .await
            .exits(0);
    }
    for sample in Rehearsal::new(1).events() {
        inbox.push(&sample.delivery()).await.unwrap();
    }
    let number = "+15555550142";
    let import =
        ConsentEvent::opt_out(number.parse().unwrap(), "import").at(jiff::Timestamp::UNIX_EPOCH);
    ledger.record([import]).await.unwrap();
    let start = Sample::new("message.received")
        .unwrap()
        .account_id("real")
        .contact(number)
        .text("START");
    inbox.push(&start.delivery()).await.unwrap();
    assert!(!ledger.consent(number).await.unwrap().is_opted_out());
}
