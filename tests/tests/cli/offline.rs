//! `sign`, `verify`, `secret` and the command line itself.

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sent_webhook::{Secret, Signer};

use crate::run::Shell;

const BODY: &str = r#"{"to":"+12025550143","text":"Café \"a, b\"","n":[1,2]}"#;
const SECRET: &str = "--secret-env SENT_DM_WEBHOOK_SECRET";

fn verify(timestamp: &str, signature: &str) -> String {
    format!(
        "verify --body-file body --webhook-id e --timestamp {timestamp} --signature {signature}"
    )
}

#[tokio::test]
async fn what_sign_prints_verifies_from_each_source_of_the_secret() {
    let shell = Shell::new();
    let pasted = format!("\u{feff}\"{}\"\r\n", shell.secret.reveal());
    shell.write("body", b"\xff\xfe\r\n");
    shell.write("secret", &pasted);
    for source in [SECRET, "--secret-file secret", "--secret-stdin"] {
        let sign = format!("sign --body-file body --webhook-id e {source}");
        let signed = shell.run_with(&sign, &pasted).await.exits(0).stdout;
        let (names, values): (Vec<_>, Vec<_>) = signed
            .lines()
            .map(|line| line.split_once(": ").unwrap())
            .unzip();
        assert_eq!(
            names,
            ["x-webhook-id", "x-webhook-timestamp", "x-webhook-signature"]
        );
        let verify = format!("{} {source}", verify(values[1], values[2]));
        assert_eq!(
            shell.run_with(&verify, &pasted).await.exits(0).stdout,
            "valid\n"
        );
    }
    let sign = format!(
        "sign --body-file - --webhook-id e --timestamp 7 --webhook-version 2 --json {SECRET}"
    );
    let expected = Signer::new(shell.secret.clone()).signature("e", 7, b"{}");
    assert_eq!(
        shell.run_with(&sign, "{}").await.json()["webhook-signature"],
        expected
    );
}

#[tokio::test]
async fn verify_has_an_exit_status_for_each_result() {
    let shell = Shell::new();
    shell.write("body", BODY);
    let old = Signer::new(shell.secret.clone()).signature("e", 1000, BODY.as_bytes());
    for (arguments, status, says) in [
        (
            format!("{} {SECRET} --skip-replay-check", verify("1000", &old)),
            0,
            "valid",
        ),
        (
            format!("{} {SECRET}", verify("1001", &old)),
            1,
            "None of the usual mistakes",
        ),
        (
            format!("{} {SECRET}", verify("1000", &old[3..])),
            1,
            "without its `v1,`",
        ),
        (
            format!("{} {SECRET}", verify("1000", &old)),
            2,
            "replay window exceeded",
        ),
        (
            format!("{} {SECRET}", verify("soon", &old)),
            3,
            "Unix seconds",
        ),
        // The variable is set, and must not be read.
        (verify("1000", &old), 3, "--secret-stdin"),
        (
            "sign --body-file body --webhook-id e".into(),
            3,
            "--secret-stdin",
        ),
        (
            format!("{} --secret-env UNSET", verify("1000", &old)),
            3,
            "UNSET is not set",
        ),
        (
            format!("sign --body-file nothing --webhook-id e {SECRET}"),
            3,
            "cannot read nothing",
        ),
        (
            format!("sign --body-file /dev/zero --webhook-id e {SECRET}"),
            3,
            "over 16 MiB",
        ),
        (
            "sign --body-file - --webhook-id e --secret-stdin".into(),
            3,
            "cannot both",
        ),
        ("verify --body-file body".into(), 3, "--signature"),
        (
            "verify --self-test".into(),
            0,
            "pass a changed body is refused",
        ),
    ] {
        shell.run(&arguments).await.exits(status).says(says);
    }
}

#[tokio::test]
async fn verify_names_the_mistake() {
    let text = "dGhlIHRlc3Qgb2YgbWlzdGFrZXM=";
    let shell = Shell::new().with("SENT_DM_WEBHOOK_SECRET", format!("whsec_{text}"));
    let key = b"the test of mistakes".to_vec();
    let json: serde_json::Value = BODY.parse().unwrap();
    let python = r#"{"to": "+12025550143", "text": "Caf\u00e9 \"a, b\"", "n": [1, 2]}"#;
    let dotnet = BODY.replace('+', r"\u002B").replace('é', r"\u00E9");
    let lenient = BASE64_STANDARD
        .decode(format!("whsec{}", text.trim_end_matches('=')))
        .unwrap();
    for (key, signed, given, mistake) in [
        (key.clone(), BODY, format!("{BODY}\n"), "line_end_added"),
        (key.clone(), BODY, format!("{BODY}\r\n"), "line_end_added"),
        (key.clone(), "{}\n", "{}".into(), "line_end_removed"),
        (key.clone(), "{\n}", "{\r\n}".into(), "line_ends_converted"),
        (
            key.clone(),
            BODY,
            format!("\u{feff}{BODY}\r\n"),
            "byte_order_mark",
        ),
        (
            key.clone(),
            BODY,
            BASE64_STANDARD.encode(BODY) + "\n",
            "body_in_base64",
        ),
        (
            key.clone(),
            BODY,
            format!("{json:#}\n"),
            "json_reserialised",
        ),
        (
            key.clone(),
            &format!("{json:#}"),
            BODY.into(),
            "json_reserialised",
        ),
        (key.clone(), python, BODY.into(), "json_reserialised"),
        (key.clone(), &dotnet, python.into(), "json_reserialised"),
        (
            key.clone(),
            r#"{"a":1.10,"b":"\\"}"#,
            r#"{ "a": 1.10, "b": "\\" }"#.into(),
            "json_reserialised",
        ),
        (text.into(), BODY, BODY.into(), "secret_not_decoded"),
        (
            format!("whsec_{text}").into(),
            BODY,
            BODY.into(),
            "prefix_left_on",
        ),
        (lenient, BODY, BODY.into(), "prefix_left_on"),
    ] {
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&key)
            .unwrap()
            .chain_update(format!("e.1000.{signed}"));
        let signature = format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()));
        shell.write("body", &given);
        let ran = shell
            .run(&format!("{} {SECRET} --json", verify("1000", &signature)))
            .await;
        assert_eq!(ran.exits(1).json()["mistake"], mistake, "{given}");
    }
}

#[tokio::test]
async fn secret_makes_a_new_one_each_time() {
    let shell = Shell::new();
    let printed: Secret = shell.run("secret").await.exits(0).stdout.parse().unwrap();
    assert_ne!(
        shell.run("secret --json").await.json()["secret"],
        printed.reveal()
    );
    for _ in 0..2 {
        assert!(
            !shell
                .run("secret --secret-file dev.secret")
                .await
                .exits(0)
                .all()
                .contains("whsec_")
        );
    }
    assert_eq!(shell.lines("dev.secret").len(), 2);
}

#[tokio::test]
async fn a_secret_typed_as_an_argument_is_refused_and_not_echoed() {
    let shell = Shell::new();
    let secret = shell.secret.reveal();
    for arguments in [
        format!("verify --self-test {secret}"),
        format!("listen --secret-env {secret}"),
        format!("listen --secret-file {secret}"),
        format!("listen --secret-env={}", &secret[6..]),
        format!("doctor {secret}"),
        "check http://me:hunter2@127.0.0.1/".into(),
        "inbox stats --database-url postgres://me:hunter2@127.0.0.1/app".into(),
    ] {
        assert!(
            !shell
                .run(&arguments)
                .await
                .exits(3)
                .all()
                .contains("hunter2")
        );
    }
}

#[tokio::test]
async fn help_and_completions_print_and_a_lost_result_is_an_error() {
    let shell = Shell::new();
    shell
        .run("endpoints rotate --help")
        .await
        .exits(0)
        .says("Examples:");
    shell
        .run("completions fish")
        .await
        .exits(0)
        .says("backfill");
    if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
        let output = shell
            .command("trigger --list")
            .stdout(full)
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3));
    }
}
