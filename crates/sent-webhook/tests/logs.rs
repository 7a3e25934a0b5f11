//! What a request leaves in the log. It sets the process's subscriber, so it has its own binary.

use std::{fs, sync::Arc};

use http::{HeaderMap, StatusCode};
use sent_webhook::{Receiver, Secret, Signer, testing::Sample};

#[tokio::test]
async fn each_request_leaves_one_event_with_its_outcome_and_nothing_private() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let log = tracing_subscriber::fmt().with_ansi(false);
    log.with_writer(Arc::new(file.reopen().unwrap())).init();

    let secret = Secret::generate().unwrap();
    let receiver = Receiver::new(secret.clone());
    let sample = Sample::new("message.received").unwrap();
    let body = sample.with("text", "code 481516").body();
    let headers = Signer::new(secret).sign("evt_1", &body).unwrap();
    let admit = || receiver.admit("/", &headers, body.clone());

    drop(admit().await);
    admit().await.unwrap().finish(StatusCode::BAD_GATEWAY).await;
    admit().await.unwrap().finish(StatusCode::OK).await;
    drop(admit().await);
    drop(receiver.admit("/", &HeaderMap::new(), body.clone()).await);
    Sample::new("contact.opt_out")
        .unwrap()
        .with("to", 12_025_550_143_i64)
        .event();

    // Only a signed request is worth a warning, and only one in a minute.
    let paths = sent_webhook::receiver::PathFilter::default().only("/webhooks/sent");
    for (path, headers) in [
        ("/health", &HeaderMap::new()),
        ("/live/12025550143", &headers),
        ("/again", &headers),
    ] {
        paths.warn_if_signed(path, headers);
    }

    let log = fs::read_to_string(file.path()).unwrap();
    let expected = [
        r#"outcome="abandoned""#,
        r#"outcome="failed" status=502"#,
        r#"outcome="handled" status=200 event="message.received" event_id="evt_1""#,
        r#"outcome="duplicate""#,
        r#"outcome="missing_header" status=401"#,
        r#"unexpected type field="to""#,
        "outside the layer path=\"/live/###########\"",
    ];
    assert_eq!(log.lines().count(), expected.len(), "{log}");
    for (line, expected) in log.lines().zip(expected) {
        assert!(line.contains(expected), "{line}");
    }
    assert!(
        !log.contains("code 481516") && !log.contains("2025550143"),
        "{log}"
    );
}
