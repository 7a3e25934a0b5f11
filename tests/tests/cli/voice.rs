//! The simulated call, and a number's callback at a stand-in for Sent.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::Router;
use http::{HeaderMap, StatusCode};
use sent_webhook::{Secret, Signer, testing::SampleQuestion};
use sent_webhook_tests::{
    client::Request,
    program::{Process, program},
};
use serde_json::json;

use crate::{
    receivers::{answering, dead_url, serve},
    run::Shell,
    stand_in::{StandIn, success},
};

fn shell() -> Shell {
    Shell::new().with("SENT_DM_VOICE_SECRET", Secret::generate().unwrap().reveal())
}

#[tokio::test]
async fn a_call_goes_through_the_examples_menu() {
    let shell = shell();
    let mut example = Process::start(program("example-voice").envs(shell.variables.clone()));
    let call = format!("voice call http://{}/voice/sent", example.address().await);
    for (flags, input, actions) in [
        ("--digits 2", "", "playMenu connectToUser"),
        (
            "--digits 9,7 --from anonymous",
            "",
            "playMenu playMenu hangup",
        ),
        ("", "\r\n 15\r\n", "playMenu playMenu hangup"),
        ("", "", "playMenu"),
        (
            "--from user:desk-1 --to +15555550142",
            "",
            "connectToNumber",
        ),
    ] {
        let steps = shell
            .run_with(&format!("{call} --json {flags}"), input)
            .await
            .exits(0)
            .json()["steps"]
            .clone();
        let steps = steps
            .as_array()
            .unwrap()
            .iter()
            .map(|step| step["answer"]["action"]["action"].as_str().unwrap());
        assert_eq!(steps.collect::<Vec<_>>().join(" "), actions, "{flags}");
    }
    shell
        .run(&format!("{call} --digits 1"))
        .await
        .exits(0)
        .says("nine to five");
    shell
        .run(&format!("{call} --secret-env SENT_DM_WEBHOOK_SECRET"))
        .await
        .exits(1)
        .says("rejected")
        .says("another secret");
}

#[tokio::test]
async fn a_bad_or_late_answer_fails_as_sent_would_fail_it() {
    let shell = shell();
    for (answer, outcome, path) in [
        ("hello\x1b[2J", "invalid_answer", None),
        (
            r#"{"action":{"action":"dance"}}"#,
            "invalid_answer",
            Some("action.action"),
        ),
        (
            r#"{"action":{"action":"playMenu","prompt":{"text":"a]"}}}"#,
            "invalid_answer",
            Some("action.prompt.text"),
        ),
        (
            r#"{"action":{"action":"park","maxDurationSeconds":900}}"#,
            "ok",
            None,
        ),
    ] {
        let ran = shell
            .run(&format!("voice call {} --json", answering(answer).await))
            .await;
        let result = ran.exits((outcome != "ok").into()).json();
        assert_eq!(
            (result["outcome"].as_str(), result["error"]["path"].as_str()),
            (Some(outcome), path)
        );
    }
    shell
        .run(&format!("voice call {}", dead_url()))
        .await
        .exits(1)
        .says("callback_timeout");

    let retries = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&retries);
    let late = serve(Router::new().fallback(async move |headers: HeaderMap| {
        seen.lock()
            .unwrap()
            .push(headers.contains_key("x-sent-retry"));
        tokio::time::sleep(Duration::from_secs(60)).await;
    }));
    shell
        .run(&format!("voice call {}", late.await))
        .await
        .exits(1)
        .says("callback_timeout");
    assert_eq!(*retries.lock().unwrap(), [false, true]);
}

#[tokio::test]
async fn listen_forwards_a_repeated_question() {
    let (shell, answer) = (Shell::new(), r#"{"action":{"action":"hangup"}}"#);
    let mut listen = Process::start(&mut shell.command(&format!(
        "listen --port 0 --forward {}",
        answering(answer).await
    )));
    let address = listen.address().await;
    let question = SampleQuestion::inbound()
        .request("/".parse().unwrap(), &Signer::new(shell.secret.clone()))
        .unwrap();
    for _ in 0..2 {
        let request = Request::new(question.headers(), question.body().clone());
        assert_eq!(request.send(address).await.unwrap().body, answer);
    }
}

#[tokio::test]
async fn a_numbers_callback_is_managed_and_its_secret_kept() {
    let (sent, shell) = StandIn::start(2).await;
    let [first, second] = [(); 2].map(|()| Secret::generate().unwrap().reveal());
    let run = async |arguments: &str, data, status| {
        sent.plan(success(data));
        let ran = shell.run(&format!("voice {arguments}")).await.exits(status);
        assert!(!ran.all().contains(&first[6..]) && !ran.all().contains(&second[6..]));
        ran
    };
    run(
        "set +1-555-555-0100 https://example.com/v --secret-file s",
        json!({ "callback_secret": first }),
        0,
    )
    .await;
    run("set +15555550100 https://example.com/w", json!({}), 0).await;
    run("show +15555550100", json!({ "status": "ACTIVE" }), 0)
        .await
        .says("ACTIVE");
    run("test +15555550100", json!({ "outcome": "ok" }), 0).await;
    run(
        "test +15555550100",
        json!({ "outcome": "invalid_answer", "error": { "path": "action.action" } }),
        1,
    )
    .await
    .says("action.action");
    run(
        "rotate +15555550100 --secret-file s --yes",
        json!({ "callback_secret": second }),
        0,
    )
    .await
    .says("stops at once");
    assert_eq!(
        [shell.lines("s"), shell.lines("retired.s")],
        [[&*second], [&first]]
    );

    // None of these reaches Sent.
    for arguments in [
        "rotate +15555550100 --secret-file s",
        "rotate +15555550100 --secret-file no/folder --yes",
        "set +15555550100 http://localhost/v",
        "set https://example.com/v --secret-file s",
    ] {
        shell.run(&format!("voice {arguments}")).await.exits(3);
    }
    let (number, rest) = ("/v3/channels/voice/%2B15555550100", sent.changes());
    let tested = format!("POST {number}/test");
    assert_eq!(
        rest,
        [
            "POST /v3/channels/voice",
            &format!("PATCH {number}"),
            &tested,
            &tested,
            &format!("POST {number}/rotate-secret")
        ]
    );
    assert_eq!(
        sent.account().calls[0].body,
        json!({ "number": "+15555550100", "callback_url": "https://example.com/v" })
    );

    sent.plan(StatusCode::BAD_GATEWAY);
    shell
        .run("voice rotate +15555550100 --secret-file s --yes")
        .await
        .exits(3)
        .says("never shown");
}
