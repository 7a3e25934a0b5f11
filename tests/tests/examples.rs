//! The example servers, as processes.

#![cfg(unix)]

use std::fs;

use sent_webhook::{Secret, Signer, WebhookVersion, testing::Sample};
use sent_webhook_emulator::Emulator;
use sent_webhook_tests::{
    client::Request,
    eventually,
    program::{Process, program},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

fn secret() -> Secret {
    Secret::generate().unwrap()
}

fn delivery(signer: &Signer) -> Request {
    Request::of(
        &Sample::new("message.received")
            .unwrap()
            .with("text", "\x1b[2J"),
        signer,
    )
}

#[tokio::test]
async fn each_server_receives_and_finishes_its_requests_before_it_stops() {
    for name in ["example-axum", "example-actix", "example-hyper"] {
        let secret = secret();
        let mut server =
            Process::start(program(name).env("SENT_DM_WEBHOOK_SECRET", secret.reveal()));
        let address = server.address().await;
        let signer = Signer::new(secret);

        let last = delivery(&signer);
        let length = format!("content-length: {}", last.body.len());
        let mut in_flight = last.open(address, &length).await.unwrap();

        for version in [WebhookVersion::V1, WebhookVersion::V2] {
            let request = delivery(&signer.clone().version(version));
            let tampered = request.clone().with_body("{}");
            for (request, verdict) in [
                (&tampered, "401 signature_mismatch"),
                (&request, "200"),
                (&request, "200 duplicate"),
            ] {
                assert_eq!(
                    request.send(address).await.unwrap().verdict(),
                    verdict,
                    "{name}"
                );
            }
        }

        server.terminate();
        eventually("it stops listening", async || {
            TcpStream::connect(address).await.is_err()
        })
        .await;
        in_flight.0.write_all(&last.body).await.unwrap();
        assert_eq!(in_flight.answer().await.unwrap().verdict(), "200", "{name}");
        drop(in_flight);
        assert!(server.status().await.success(), "{name}");
        assert!(!server.log().contains("\x1b[2J"));
    }
}

#[tokio::test]
async fn the_secret_comes_from_either_variable_or_start_up_fails() {
    let (first, second) = ("SENT_DM_WEBHOOK_SECRET", "SENT_WEBHOOK_SECRET");
    let secret = secret();
    let (good, other) = (&*secret.reveal(), &*self::secret().reveal());
    for variables in [
        &[(second, good)][..],
        &[(first, ""), (second, good)],
        &[(first, good), (second, other)],
        &[(first, &format!("{other}, {good}\r\n"))],
    ] {
        let mut server = Process::start(program("example-axum").envs(variables.iter().copied()));
        let answer = delivery(&Signer::new(secret.clone()))
            .send(server.address().await)
            .await;
        assert_eq!(answer.unwrap().status, 200);
    }

    for (variables, says) in [
        (&[][..], "SENT_DM_WEBHOOK_SECRET is not set"),
        (&[(first, "")], "SENT_DM_WEBHOOK_SECRET is empty"),
        (&[(first, "changeme"), (second, good)], "placeholder"),
        (&[(second, "whsec_")], "SENT_WEBHOOK_SECRET is empty"),
    ] {
        let mut server = Process::start(program("example-axum").envs(variables.iter().copied()));
        assert!(!server.status().await.success());
        assert!(server.log().contains(says), "{}", server.log());
    }
}

#[tokio::test]
async fn rotation_follows_its_file_and_survives_a_bad_one() {
    let (old, new) = (secret(), secret());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, old.reveal()).unwrap();
    let mut server = Process::start(program("example-rotation").env("SECRET_FILE", file.path()));
    let address = server.address().await;
    let status = async |secret: &Secret| {
        delivery(&Signer::new(secret.clone()))
            .send(address)
            .await
            .unwrap()
            .status
    };
    assert_eq!((status(&old).await, status(&new).await), (200, 401));

    fs::write(&file, "changeme").unwrap();
    server.printed("keeping the last good secrets").await;
    assert_eq!(status(&old).await, 200);

    fs::write(&file, format!("{}\n{}\n", new.reveal(), old.reveal())).unwrap();
    eventually("the new secret works", async || status(&new).await == 200).await;
    assert_eq!(status(&old).await, 200);
    server
        .printed(&format!("matched secret 1 ({})", old.fingerprint()))
        .await;

    fs::write(&file, new.reveal()).unwrap();
    eventually("the old secret is retired", async || {
        status(&old).await == 401
    })
    .await;
    assert!(!server.log().contains(&old.reveal()[6..]));
}

#[tokio::test]
async fn each_tenant_has_its_own_secret() {
    let (folder, acme, other) = (tempfile::tempdir().unwrap(), secret(), secret());
    for (name, text) in [
        ("acme", acme.reveal()),
        ("other", other.reveal()),
        ("bad", "?".into()),
    ] {
        fs::write(folder.path().join(format!("{name}.secret")), text).unwrap();
    }
    let mut server = Process::start(
        program("example-tenants")
            .env("SECRETS_DIR", folder.path())
            .current_dir(folder.path()),
    );
    let (address, request) = (server.address().await, delivery(&Signer::new(acme)));
    for (tenant, verdict) in [
        ("acme", "200 stored"),
        ("other", "401 signature_mismatch"),
        ("nobody", "401 unknown_tenant"),
        (".%2Facme", "401 unknown_tenant"),
        ("bad", "503 tenant_unavailable"),
    ] {
        let request = request.clone().to(&format!("/webhooks/sent/{tenant}"));
        assert_eq!(request.send(address).await.unwrap().verdict(), verdict);
    }
    server.printed("acme: \"message.received\"").await;
}

#[tokio::test]
async fn two_tenants_send_and_answer_and_a_stop_counts_for_one() {
    const CONTACT: &str = "+15555550142";
    let folder = tempfile::tempdir().unwrap();
    let sent = Emulator::start().unwrap();
    // Both call one emulator, whose webhook is north's. South hears of its messages through the test.
    let south = secret();
    for (name, secret) in [("north", sent.secret()), ("south", south.clone())] {
        for (extension, text) in [
            ("secret", &*secret.reveal()),
            ("key", name),
            ("token", name),
        ] {
            fs::write(folder.path().join(format!("{name}.{extension}")), text).unwrap();
        }
    }
    let mut command = program("example-tenants");
    command
        .env("SECRETS_DIR", ".")
        .env("SENT_BASE_URL", sent.url());
    // A call to the emulator must not go through a proxy.
    command.env("HTTP_PROXY", "http://127.0.0.1:1");
    let mut server = Process::start(command.current_dir(folder.path()));
    let address = server.address().await;
    sent.deliver_to(&format!("http://{address}/webhooks/sent/north"))
        .unwrap();
    let remind = async |tenant: &str, token: &str, reference: &str| {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client
            .post(format!("http://{address}/reminders/{tenant}"))
            .bearer_auth(token);
        let reminder = serde_json::json!({ "to": CONTACT, "reference": reference });
        request
            .json(&reminder)
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };

    assert_eq!(remind("north", "south", "42").await, 401);
    assert_eq!(remind("north", "north", "42").await, 202);
    assert_eq!(remind("north", "north", "42").await, 200);
    server.printed("north: \"42\" is delivered").await;
    sent.reply(CONTACT, "which day?").unwrap();
    let answer = sent.wait_for_messages(CONTACT, 2).await.unwrap().remove(1);
    assert!(answer.text.unwrap().contains("about 42"));

    let to_south = async |sample: Sample| {
        let request = Request::of(&sample.contact(CONTACT), &Signer::new(south.clone()));
        assert_eq!(
            request
                .to("/webhooks/sent/south")
                .send(address)
                .await
                .unwrap()
                .status,
            200
        );
    };
    to_south(Sample::new("message.received").unwrap().text("STOP")).await;
    assert_eq!(remind("south", "south", "42").await, 202);
    assert_eq!(remind("north", "north", "43").await, 202);
    server
        .printed("south: \"42\" is undelivered: opted_out")
        .await;
    server.printed("north: \"43\" is delivered").await;
    assert_eq!(sent.messages().len(), 3);

    server.terminate();
    assert!(server.status().await.success());
}
