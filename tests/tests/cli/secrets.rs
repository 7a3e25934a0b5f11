//! `endpoints create` and `endpoints rotate`, which must never lose a secret.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use futures_util::future::join_all;
use http::StatusCode;
use sent_webhook::Secret;
use sent_webhook_tests::program::Process;
use serde_json::json;

use crate::stand_in::{StandIn, row};

const CREATE: &str =
    "endpoints create --name Post --url https://example.com/in --events message.failed,contact";
const ROTATE: &str = "endpoints rotate w1";

#[tokio::test]
async fn create_sends_its_settings_and_saves_the_secret_unseen() {
    let (sent, shell) = StandIn::start(2).await;
    let secret = sent.account().next_secret.clone();
    let flags = "--webhook-version 1 --retry-count 5 --secret-file s --json";
    let ran = shell.run(&format!("{CREATE} {flags}")).await.exits(0);
    assert_eq!(ran.json()["id"], "w2");
    assert!(!ran.all().contains(&secret[6..20]));
    assert_eq!(shell.lines("s"), [secret]);
    assert_eq!(
        fs::metadata(shell.path("s")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let expected = json!({
        "display_name": "Post", "endpoint_url": "https://example.com/in", "retry_count": 5,
        "event_types": ["contact", "message"], "event_filters": { "message": ["failed"] },
        "webhook_version": 1,
    });
    assert_eq!(sent.account().calls[0].body, expected);
}

#[tokio::test]
async fn nothing_is_called_unless_the_file_can_take_the_secret() {
    let (sent, shell) = StandIn::start(2).await;
    shell.write(".env", "DEBUG=1\n");
    for command in [CREATE, ROTATE] {
        for file in ["missing/s", ".", ".env", ".env/s"] {
            shell
                .run(&format!("{command} --secret-file {file}"))
                .await
                .fails(3, "cannot keep a secret");
        }
    }
    assert!(sent.changes().is_empty());
    assert_eq!(shell.lines(".env"), ["DEBUG=1"]);
    shell
        .run("endpoints rotate w9 --secret-file s")
        .await
        .exits(3);
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_secret_that_still_cannot_be_saved_is_printed() {
    let (sent, shell) = StandIn::start(2).await;
    let (folder, secret) = (shell.path("gone"), sent.account().next_secret.clone());
    sent.account().on_secret = Some(Box::new(move |_| fs::remove_dir_all(&folder).unwrap()));
    for command in [CREATE, ROTATE] {
        fs::create_dir(shell.path("gone")).unwrap();
        let ran = shell.run(&format!("{command} --secret-file gone/s")).await;
        assert_eq!(
            ran.exits(3).says("store the secret above").stdout.trim(),
            secret
        );
    }
}

#[tokio::test]
async fn rotate_puts_the_new_secret_first_and_keeps_every_other() {
    let (sent, shell) = StandIn::start(2).await;
    let (old, odd) = (shell.secret.reveal(), "whsec_not-base64-at-all");
    shell.write("real", format!("\u{feff}# staging\r\n{old}\r\n"));
    symlink(shell.path("real"), shell.path("link")).unwrap();
    let new = std::mem::replace(&mut sent.account().next_secret, odd.to_owned());

    let rotate = format!("{ROTATE} --secret-file link");
    shell
        .run(&rotate)
        .await
        .exits(0)
        .says("a verifier will refuse it");
    sent.account().next_secret.clone_from(&new);
    shell.run(&rotate).await.exits(0).says("24 hours");
    assert_eq!(shell.lines("real"), [&new, odd, "# staging", &old]);
    assert!(shell.path("link").is_symlink());
}

#[tokio::test]
async fn version_1_warns_before_it_rotates() {
    let (sent, shell) = StandIn::start(1).await;
    let rotate = format!("{ROTATE} --secret-file s");
    shell
        .run(&rotate)
        .await
        .exits(3)
        .says("stops at once")
        .says("ten failures");
    assert!(sent.changes().is_empty());
    shell
        .run(&format!("{rotate} --yes"))
        .await
        .exits(0)
        .says("stops at once");
    assert_eq!(sent.changes(), ["POST /v3/webhooks/w1/rotate-secret"]);
}

#[tokio::test]
async fn the_old_secret_is_retired_only_after_a_new_good_delivery() {
    let (sent, shell) = StandIn::start(2).await;
    let (old, new) = (shell.secret.reveal(), sent.account().next_secret.clone());
    let rotate = format!("{ROTATE} --secret-file s --retire-old");
    sent.account().log = vec![row(1, "DELIVERED", Some(200), "").to_string()];
    let arrives = |number, status| {
        let row = row(number, status, Some(200), "").to_string();
        sent.account().on_secret = Some(Box::new(move |log| log.insert(0, row.clone())));
    };

    shell.write("s", &old);
    arrives(2, "FAILED");
    shell
        .run(&format!("{rotate} --wait 300ms"))
        .await
        .exits(1)
        .says("is kept");
    assert_eq!(shell.lines("s"), [&*new, &old]);

    arrives(4, "delivered");
    shell.write("s", &old);
    shell.run(&rotate).await.exits(0).says("has a copy");
    assert_eq!(
        (shell.lines("s"), shell.lines("retired.s")),
        (vec![new.clone()], vec![old.clone()])
    );

    // The other secret may be another webhook's.
    let other = Secret::generate().unwrap().reveal();
    shell.write("s", format!("{other},{old}"));
    shell.run(&rotate).await.fails(3, "holds 2 secrets");
    sent.set("signing_secret", old);
    arrives(3, "delivered");
    shell.run(&rotate).await.exits(0).says("is retired");
    assert_eq!(shell.lines("s"), [new, other]);
}

#[tokio::test]
async fn commands_that_share_a_file_lose_no_secret() {
    let (_, shell) = StandIn::start(2).await;
    symlink("not-yet", shell.path("link")).unwrap();
    for ran in join_all((0..12).map(|_| shell.run("secret --secret-file link"))).await {
        ran.exits(0);
    }
    assert_eq!(shell.lines("not-yet").len(), 12);
}

#[tokio::test]
async fn an_unclear_answer_says_so_and_hides_no_secret() {
    let (sent, shell) = StandIn::start(2).await;
    let create = format!("{CREATE} --secret-file s");
    sent.plan((StatusCode::BAD_GATEWAY, "<html>"));
    shell.run(&create).await.fails(3, "may have taken effect");
    sent.plan((
        StatusCode::CREATED,
        r#"{"data":{"signing_secret":"whsec_b25seSBvbmUgY29weQ==","#,
    ));
    assert_eq!(
        shell.run(&create).await.exits(3).stdout,
        "whsec_b25seSBvbmUgY29weQ==\n"
    );
}

#[tokio::test]
async fn a_signal_waits_for_the_secret() {
    let (sent, shell) = StandIn::start(2).await;
    sent.account().planned.push_back(None);
    sent.plan((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]));
    let mut rotate = Process::start(&mut shell.command(&format!("{ROTATE} --secret-file s")));
    rotate.printed("trying again").await;
    rotate.terminate();
    assert!(rotate.status().await.success());
    assert_eq!(shell.lines("s"), [&*sent.account().next_secret]);
}

#[tokio::test]
async fn on_version_1_a_rotation_retires_the_old_secret_at_once() {
    let (sent, shell) = StandIn::start(1).await;
    let [old, other] = [(); 2].map(|()| sent_webhook::Secret::generate().unwrap().reveal());
    shell.write("s", format!("{old}\n{other}\n"));
    let rotate = "endpoints rotate w1 --secret-file s --yes";
    shell.run(rotate).await.fails(3, "holds 2 secrets");
    assert!(sent.changes().is_empty());

    sent.set("signing_secret", old);
    shell
        .run(rotate)
        .await
        .exits(0)
        .says("The old one is retired");
    assert_eq!(
        shell.lines("s"),
        [sent.account().next_secret.clone(), other]
    );
}
