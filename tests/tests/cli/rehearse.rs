//! `rehearse`, against the examples and against receivers that each have one flaw.

use std::{
    collections::HashSet,
    fs::{File, OpenOptions},
    io::Write,
    sync::Arc,
    sync::Mutex,
};

use axum::{Router, routing::post};
use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, StatusCode};
use sent_webhook::{Event, Payload, Verifier};
use sent_webhook_tests::{
    database::Database,
    on_both_databases,
    program::{Process, program},
};
use serde_json::{Value, json};

use crate::{
    receivers::{dead_url, serve},
    run::Shell,
};

on_both_databases!(the_examples_pass);

fn shell() -> Shell {
    let shell = Shell::new().with("PATH", std::env::var("PATH").unwrap());
    shell.write("effects.log", "");

    shell
}

async fn rehearse(shell: &Shell, url: &str, flags: &str, status: i32) -> Value {
    shell
        .run(&format!(
            "rehearse {url} --json --effects cat<effects.log {flags}"
        ))
        .await
        .exits(status)
        .json()
}

async fn the_examples_pass(database: Database) {
    for name in ["example-inbox", "example-app"] {
        let shell = shell().with("DATABASE_URL", &database.url);
        let mut receiver = Process::start(program(name).envs(shell.variables.clone()));
        let url = format!("http://{}/webhooks/sent", receiver.address().await);
        shell.write(
            "effects",
            format!("grep ^handled '{}'", receiver.log_path().display()),
        );
        // The same seed twice, since each run's events must be new.
        for _ in 0..2 {
            let flags = "--seed 5 --timeout 60s --wait 60s --effects sh<effects";
            let report = shell
                .run(&format!("rehearse {url} --json {flags}"))
                .await
                .exits(0)
                .json();
            assert_eq!(
                (&report["passed"], &report["seed"]),
                (&true.into(), &5.into())
            );
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    HandlesOnlyReplies,
    RepeatsEffects,
    DedupesOnTheEndpoint,
    DedupesOnTheMessage,
    MarksBeforeHandling,
    RefusesUnknownFamilies,
    TakesStaleRequests,
}

async fn receiver(shell: &Shell, flaw: Flaw) -> String {
    let tolerance = if flaw == Flaw::TakesStaleRequests {
        100_000
    } else {
        300
    };
    let verifier =
        Verifier::new(shell.secret.clone()).tolerance(std::time::Duration::from_secs(tolerance));
    let effects = OpenOptions::new()
        .append(true)
        .open(shell.path("effects.log"))
        .unwrap();
    let state: Arc<Mutex<(HashSet<String>, File)>> =
        Arc::new(Mutex::new((HashSet::new(), effects)));
    let handler = async move |headers: HeaderMap, body: Bytes| {
        let Ok(delivery) = verifier.verify(&headers, body) else {
            return StatusCode::UNAUTHORIZED;
        };
        let (event, id): (&Event, _) = (delivery.event().unwrap(), delivery.event_id().unwrap());
        let key = match (flaw, event.payload()) {
            (Flaw::RefusesUnknownFamilies, Payload::Unknown) => return StatusCode::BAD_REQUEST,
            (Flaw::HandlesOnlyReplies, payload) if !matches!(payload, Payload::Inbound(_)) => {
                return StatusCode::OK;
            }
            (Flaw::DedupesOnTheEndpoint, _) => delivery.signed_id(),
            (Flaw::DedupesOnTheMessage, Payload::Message(message)) => &message.message_id,
            _ => id,
        };
        let is_new = state.lock().unwrap().0.insert(key.to_owned());
        if flaw == Flaw::MarksBeforeHandling {
            // The handler is dropped here when its client hangs up.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        if is_new || flaw == Flaw::RepeatsEffects {
            state
                .lock()
                .unwrap()
                .1
                .write_all(format!("did {id}\n").as_bytes())
                .unwrap();
        }
        StatusCode::OK
    };
    serve(Router::new().route("/", post(handler))).await
}

#[tokio::test]
async fn each_flaw_is_caught() {
    let cases = [
        (Flaw::None, "", None),
        (Flaw::HandlesOnlyReplies, "--handles message.received", None),
        (Flaw::HandlesOnlyReplies, "", Some("lost")),
        (Flaw::RepeatsEffects, "", Some("doubled")),
        (Flaw::DedupesOnTheEndpoint, "", Some("lost")),
        (Flaw::DedupesOnTheMessage, "", Some("lost")),
        (Flaw::RefusesUnknownFamilies, "", Some("lost")),
        (Flaw::TakesStaleRequests, "", Some("forged")),
    ];
    join_all(cases.map(async |(flaw, flags, finding)| {
        let shell = shell();
        let (url, flags) = (
            receiver(&shell, flaw).await,
            format!("--seed 1 --wait 1s --timeout 60s {flags}"),
        );
        let report = rehearse(&shell, &url, &flags, finding.is_some().into()).await;
        for list in ["lost", "doubled", "forged"] {
            let is_empty = report[list].as_array().unwrap().is_empty();
            assert_eq!(is_empty, finding != Some(list), "{flaw:?}: {report}");
        }
    }))
    .await;
}

/// It shows only if a hang-up falls while the handler runs, which a busy machine can miss.
#[tokio::test]
async fn marking_before_handling_is_caught() {
    for _ in 0..20 {
        let shell = shell();
        let url = receiver(&shell, Flaw::MarksBeforeHandling).await;
        let flags = "--json --effects cat<effects.log --seed 1 --wait 1s --timeout 60s";
        let ran = shell.run(&format!("rehearse {url} {flags}")).await;
        if ran.json()["lost"] != json!([]) {
            assert_eq!(ran.exits(1).json()["doubled"], json!([]));
            return;
        }
    }
    panic!("no rehearsal found a lost event");
}

#[tokio::test]
async fn it_says_when_sent_would_disable_the_webhook() {
    let url = serve(Router::new().fallback(async || StatusCode::INTERNAL_SERVER_ERROR)).await;
    shell()
        .run(&format!("rehearse {url} --seed 9"))
        .await
        .exits(1)
        .says("disabled")
        .says("--seed 9");
}

#[tokio::test]
async fn it_needs_a_receiver_and_a_command_that_works() {
    let shell = shell();
    shell
        .run(&format!("rehearse {}", dead_url()))
        .await
        .exits(1)
        .says("no answer from");
    let url = receiver(&shell, Flaw::None).await;
    shell
        .run(&format!("rehearse {url} --effects no-such-program"))
        .await
        .exits(3)
        .says("no-such-program");
    // With no terminal to ask on, nothing is sent. The name is reserved, and never resolves.
    shell
        .run("rehearse http://receiver.invalid/")
        .await
        .exits(3)
        .says("--yes");
}
