//! A secret that Sent has issued must reach the receiver, whatever the file or the answer is like.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    process::Stdio,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use sent_webhook::{Secret, Secrets, Signer};
use sent_webhook_tests::{client::Request, eventually};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{run::Shell, stand_in::StandIn};

const ROTATE: &str = "endpoints rotate w1 --secret-file s";

#[tokio::test]
async fn a_rotation_keeps_the_groups_rights_the_comments_and_every_link() {
    for (mode, is_linked, expected) in [
        (0o640, false, 0o640),
        (0o644, false, 0o640),
        (0o600, true, 0o600),
    ] {
        let (sent, shell) = StandIn::start(2).await;
        let (old, new) = (shell.secret.reveal(), sent.account().next_secret.clone());
        shell.write("s", format!("# since May\r{old} # the first\r"));
        fs::set_permissions(shell.path("s"), fs::Permissions::from_mode(mode)).unwrap();
        if is_linked {
            fs::hard_link(shell.path("s"), shell.path("link")).unwrap();
        }
        shell.run(ROTATE).await.exits(0);
        assert_eq!(
            fs::metadata(shell.path("s")).unwrap().mode() & 0o777,
            expected
        );
        let name = if is_linked { "link" } else { "s" };
        assert_eq!(
            shell.lines(name),
            [new, "# since May".to_owned(), format!("{old} # the first")]
        );
        assert_eq!(
            Secrets::from_file(shell.path(name)).unwrap().iter().len(),
            2
        );
    }
}

#[tokio::test]
async fn a_lost_answer_is_asked_for_again_or_owned_up_to() {
    let (sent, shell) = StandIn::start(2).await;
    let busy = (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "0")]);
    sent.account().planned.push_back(None);
    sent.plan(busy);
    sent.plan((
        StatusCode::CONFLICT,
        [("retry-after", "0")],
        r#"{"error":{"code":"CONFLICT_001"}}"#,
    ));
    shell.run(ROTATE).await.exits(0);
    let keys: Vec<_> = sent.account().calls[1..]
        .iter()
        .map(|call| call.headers["idempotency-key"].clone())
        .collect();
    assert_eq!(keys, vec![keys[0].clone(); 3]);

    sent.account().planned.push_back(None);
    sent.plan(busy);
    sent.plan((StatusCode::BAD_REQUEST, "{}"));
    shell
        .run(ROTATE)
        .await
        .exits(3)
        .says("a secret may have been made");

    sent.account().planned.push_back(None);
    sent.plan(busy);
    sent.plan((StatusCode::NOT_FOUND, "{}"));
    shell.run("endpoints delete w1 --yes").await.exits(0);
}

#[tokio::test]
async fn a_secret_that_was_encoded_twice_is_named() {
    let shell = Shell::new();
    shell.write(
        "s",
        BASE64_STANDARD.encode(Secret::generate().unwrap().reveal()),
    );
    shell
        .run("listen --port 0 --secret-file s")
        .await
        .exits(3)
        .says("encoded twice");
}

#[tokio::test]
async fn an_agents_webhook_is_created_with_no_warning() {
    let (sent, shell) = StandIn::start(2).await;
    let create = "endpoints create --name a --url https://example.com/a --events agent --agent-id a-1 --secret-file s";
    assert!(!shell.run(create).await.exits(0).stderr.contains("warning"));
    assert_eq!(sent.account().calls.last().unwrap().body["agent_id"], "a-1");
}

#[tokio::test]
async fn listen_shows_half_an_emoji_and_ends_with_its_reader() {
    let shell = Shell::new();
    let mut listen = tokio::process::Command::from(shell.command("listen --port 0 --json"));
    let mut listen = listen
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut notes = BufReader::new(listen.stderr.take().unwrap()).lines();
    let note = notes.next_line().await.unwrap().unwrap();
    let address = note
        .split("http://")
        .nth(1)
        .unwrap()
        .split(['/', ' ', ','])
        .next()
        .unwrap()
        .parse()
        .unwrap();

    let body =
        r#"{"event":"message.received","payload":{"inbound_number":"1","text":"hi \ud83d"}}"#;
    Request::signed(&Signer::new(shell.secret.clone()), "e", body)
        .send(address)
        .await
        .unwrap();
    let line = BufReader::new(listen.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .unwrap();
    let line: serde_json::Value = line.parse().unwrap();
    assert!(
        line["event"]["payload"]["text"]
            .as_str()
            .unwrap()
            .starts_with("hi ")
    );
    eventually("it ends", async || listen.try_wait().unwrap().is_some()).await;
}
