//! The metrics that show a receiver which has stopped protecting its user.
//!
//! The recorder is the process's, so this is one test in a program of its own.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use metrics_util::MetricKindMask;
use sent_webhook::{
    BoxError, Receiver, Secret, Signer,
    testing::{Sample, SampleQuestion},
    voice::{Action, Answer, Responder},
};
use sent_webhook_emulator::{Emulator, Fault};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Outgoing, Sent};
use sent_webhook_tests::{
    database::{Database, Engine},
    eventually,
};

struct Exporter(PrometheusHandle);

impl Exporter {
    fn value(&self, name: &str) -> Option<f64> {
        let start = format!("sent_webhook_{name} ");
        let page = self.0.render();
        page.lines()
            .find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    async fn drops(&self, name: &str) {
        eventually("it is dropped as idle", async || self.value(name).is_none()).await;
    }
}

#[tokio::test]
async fn each_fault_shows_from_zero_and_after_an_idle_time() {
    let builder = PrometheusBuilder::new()
        .idle_timeout(MetricKindMask::COUNTER, Some(Duration::from_secs(2)));
    let exporter = Exporter(builder.install_recorder().unwrap());
    requests(&exporter).await;
    voice(&exporter).await;
    gauges(&exporter, Database::new(Engine::Sqlite).await).await;
    sends(&exporter, Database::new(Engine::Sqlite).await).await;
}

async fn requests(exporter: &Exporter) {
    let refused = r#"requests_total{outcome="signature_mismatch"}"#;
    let receiver = Receiver::new(Secret::generate().unwrap());
    assert_eq!(exporter.value(refused), Some(0.0));
    let forged = Signer::new(Secret::generate().unwrap())
        .sign("e", b"{}")
        .unwrap();
    for _ in 0..2 {
        assert!(receiver.admit("/", &forged, "{}").await.is_err());
        assert_eq!(exporter.value(refused), Some(1.0));
        assert_eq!(exporter.value("unchecked_requests_total"), Some(0.0));
        exporter.drops(refused).await;
    }
}

async fn voice(exporter: &Exporter) {
    let fallbacks = r#"voice_questions_total{outcome="failed"}"#;
    let secret = Secret::generate().unwrap();
    let fallback = Answer::new(Action::hangup()).unwrap();
    let responder = Responder::new(secret.clone(), fallback, async |_| Err::<Answer, _>("down"));
    assert_eq!(exporter.value(fallbacks), Some(0.0));
    let body = SampleQuestion::inbound().body();
    let headers = Signer::new(secret)
        .version(sent_webhook::WebhookVersion::V1)
        .sign("e", &body)
        .unwrap();
    responder
        .answer(&headers, stream::iter([Ok::<Bytes, BoxError>(body)]))
        .await;
    assert_eq!(exporter.value(fallbacks), Some(1.0));
}

async fn gauges(exporter: &Exporter, database: Database) {
    let opener = Inbox::connect(&database.url).await.unwrap();
    opener.ledger().await.unwrap();
    opener.close().await.unwrap();
    let inbox = Inbox::connect(&database.url).await.unwrap();
    for name in ["gauge_failures_total", "ledger_lag_seconds", "workers"] {
        assert_eq!(exporter.value(name), Some(0.0), "{name}");
    }

    // Nobody keeps the ledger.
    let lag = async || {
        inbox.update_gauges().await.unwrap();
        exporter.value("ledger_lag_seconds").unwrap()
    };
    let ledger = Inbox::open(&database.url)
        .await
        .unwrap()
        .ledger()
        .await
        .unwrap();
    inbox
        .push(&Sample::new("message.sent").unwrap().delivery())
        .await
        .unwrap();
    database
        .execute("UPDATE sent_webhook_message_updates SET received_at = received_at - 100000")
        .await;
    assert!(lag().await >= 100.0);
    ledger.catch_up().await.unwrap();
    assert_eq!(lag().await, 0.0);

    let worker = inbox.worker(async |_: Job| Ok::<_, BoxError>(()));
    let running = tokio::spawn(worker.run(pending::<()>()));
    eventually("it runs", async || exporter.value("workers") == Some(1.0)).await;
    running.abort();
    running.await.unwrap_err();
    assert_eq!(exporter.value("workers"), Some(0.0));

    let failures = exporter.value("gauge_failures_total").unwrap();
    database
        .execute("ALTER TABLE sent_webhook_jobs RENAME TO away")
        .await;
    inbox.update_gauges().await.unwrap_err();
    assert_eq!(exporter.value("gauge_failures_total"), Some(failures + 1.0));
}

async fn sends(exporter: &Exporter, database: Database) {
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let outbox = inbox.outbox().await.unwrap();
    let message = Outgoing::template("+15555550142".parse().unwrap(), "code", [("a", "b")]);
    outbox.send(message).await.unwrap();
    database
        .execute("UPDATE sent_webhook_sends SET outbox_due_at = outbox_due_at - 100000")
        .await;
    let age = async |kind| {
        inbox.update_gauges().await.unwrap();
        exporter
            .value(&format!("oldest_due_send_age_seconds{{kind={kind:?}}}"))
            .unwrap()
    };
    assert!(age("single").await >= 100.0);
    assert_eq!(age("campaign").await, 0.0);

    let sent = Emulator::start().unwrap();
    sent.fail_next_send(Fault::refusal(401, "AUTH_002"));
    let worker = inbox.worker_with(Handlers::new());
    worker
        .send_with(Sent::new("key").base_url(sent.url()))
        .drain()
        .await
        .unwrap();
    assert_eq!(
        exporter.value(r#"api_calls_total{result="key_refused"}"#),
        Some(1.0)
    );
}
