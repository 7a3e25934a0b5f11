//! What an operator sees of the examples: metrics, readiness, logs and memory.

#![cfg(target_os = "linux")]

use std::{fs, net::SocketAddr, process::Command, sync::Arc};

use futures_util::future::join_all;
use sent_webhook::{BoxError, Secret, Signer, WebhookVersion, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job};
use sent_webhook_tests::{
    client::{Answer, Request},
    database::{Database, Engine},
    eventually, on_both_databases,
    program::{Process, program},
};

on_both_databases!(the_app_reports_what_happens_to_it);

async fn get(address: SocketAddr, path: &str) -> Answer {
    let mut request = Request::new(&Default::default(), "").to(path);
    request.method = "GET";
    request.send(address).await.unwrap()
}

async fn the_app_reports_what_happens_to_it(database: Database) {
    let (new, old) = (Secret::generate().unwrap(), Secret::generate().unwrap());
    let secrets = format!("{},{}", new.reveal(), old.reveal());
    let mut app = Process::start(
        program("example-app")
            .env("SENT_DM_WEBHOOK_SECRET", secrets)
            .env("DATABASE_URL", &database.url),
    );
    let address = app.address().await;
    let operations = app.address_after("metrics are at http://").await;
    assert_eq!(get(address, "/metrics").await.status, 404);
    let shows = async |lines: &[&str]| {
        for line in lines {
            let line = format!("sent_webhook_{line}");
            eventually(&line, async || {
                get(operations, "/metrics")
                    .await
                    .body
                    .lines()
                    .any(|shown| shown == line)
            })
            .await;
        }
    };
    shows(&[
        r#"requests_total{outcome="failed"} 0"#,
        r#"jobs_total{result="dead"} 0"#,
        "unchecked_requests_total 0",
        "workers 1",
        "ledger_lag_seconds 0",
    ])
    .await;
    assert_eq!(get(address, "/ready").await.status, 200);

    let reply = Request::of(&Sample::new("message.received").unwrap(), &Signer::new(old));
    let odd = Request::signed(&Signer::new(new), "e", r#"{"event":"15555550142.x"}"#);
    for request in [&reply, &reply, &odd, &odd.clone().with_body("{}")] {
        request.send(address).await.unwrap();
    }
    database.fill(2, "dead").await;
    shows(&[
        r#"requests_total{outcome="handled"} 2"#,
        r#"requests_total{outcome="duplicate"} 1"#,
        r#"requests_total{outcome="signature_mismatch"} 1"#,
        "request_duration_seconds_count 4",
        r#"secret_matches_total{index="1"} 2"#,
        r#"events_total{family="message"} 1"#,
        r#"events_total{family="unknown"} 1"#,
        r#"pushes_total{result="stored"} 2"#,
        r#"jobs_total{result="done"} 2"#,
        "job_duration_seconds_count 2",
        r#"inbox_jobs{state="dead"} 2"#,
        r#"inbox_jobs{state="pending"} 0"#,
        "oldest_due_job_age_seconds 0",
    ])
    .await;

    // Each metric that an alert rule names is one that exists. This app takes no calls.
    let metrics = get(operations, "/metrics").await.body;
    assert!(!metrics.contains("5550142"));
    let words =
        include_str!("../../docs/alerts.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("sent_webhook_")) {
        assert!(metrics.contains(name) || name.contains("voice"), "{name}");
    }

    database
        .execute("ALTER TABLE sent_webhook_events RENAME TO away")
        .await;
    assert_eq!(
        (
            get(address, "/ready").await.status,
            get(operations, "/metrics").await.status
        ),
        (503, 200)
    );
    database
        .execute("ALTER TABLE away RENAME TO sent_webhook_events")
        .await;
    eventually("it is ready", async || {
        get(address, "/ready").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_jobs_log_joins_its_request_and_shows_nothing_private() {
    let file = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(Arc::new(file.reopen().unwrap()))
        .init();
    let (database, secret) = (
        Database::new(Engine::Sqlite).await,
        Secret::generate().unwrap(),
    );
    let inbox = Inbox::connect(&database.url).await.unwrap();

    let sample = Sample::new("message.received")
        .unwrap()
        .contact("+15555550142")
        .text("my \"code\" is\nswordfish");
    let mut headers = Signer::new(secret.clone())
        .version(WebhookVersion::V1)
        .sign("e", &sample.body())
        .unwrap();
    headers.remove("x-webhook-event-id");
    let admitted = sent_webhook::Receiver::new(secret)
        .admit("/", &headers, sample.body())
        .await
        .unwrap();
    let key = format!("event_key={}", admitted.delivery().keys().event());
    inbox.push(admitted.delivery()).await.unwrap();
    admitted.finish(http::StatusCode::OK).await;

    let worker = inbox.worker(async |job: Job| {
        let event = job.event()?;
        Err::<(), BoxError>(
            format!(
                "no route to (555) 555-0142 for {:?} in {}",
                event.payload(),
                event.json()
            )
            .into(),
        )
    });
    worker.max_attempts(1).drain().await.unwrap();
    let log = fs::read_to_string(file.path()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(&key)).collect();
    assert!(
        lines[0].contains("handled a delivery")
            && lines[1].contains("job=1 attempt=1")
            && lines[1].contains("no route to"),
        "{log}"
    );
    assert!(
        ["555-0142", "5550142", "5550100", "swordfish"]
            .iter()
            .all(|private| !log.contains(private)),
        "{log}"
    );
    assert!(
        inbox
            .get(1.into())
            .await
            .unwrap()
            .unwrap()
            .last_error()
            .unwrap()
            .contains("swordfish")
    );
}

#[tokio::test]
async fn a_flood_of_large_forgeries_fits_a_memory_limit_and_refuses_no_delivery() {
    for name in ["example-axum", "example-actix"] {
        let secret = Secret::generate().unwrap();
        // The limit is on the heap and the stacks. Without the budget, the bodies alone are twice it.
        let mut limited = Command::new("sh");
        limited
            .args(["-c", "ulimit -d 200000 && exec \"$0\""])
            .arg(program(name).get_program());
        limited
            .env("ADDR", "127.0.0.1:0")
            .env("TOKIO_WORKER_THREADS", "2")
            .env("SENT_DM_WEBHOOK_SECRET", secret.reveal());
        let mut server = Process::start(&mut limited);
        let address = server.address().await;

        let forged = Request::signed(
            &Signer::new(Secret::generate().unwrap()),
            "e",
            vec![b' '; (1 << 20) - 1],
        );
        let flood = join_all((0..400).map(async |n| {
            use tokio::io::AsyncWriteExt;
            let framing = if n % 2 == 0 {
                "content-length: 1048576"
            } else {
                "transfer-encoding: chunked"
            };
            let mut connection = forged.open(address, framing).await.unwrap();
            // Each stops short of its end. A server that has refused it need not take it.
            match n % 2 {
                0 => connection.0.write_all(&forged.body).await.ok(),
                _ => connection.chunk(&forged.body).await.ok(),
            };
            connection
        }));
        let _held = flood.await;

        let delivery = Request::of(&Sample::new("message.sent").unwrap(), &Signer::new(secret));
        assert_eq!(delivery.send(address).await.unwrap().status, 200, "{name}");
        server.printed("overloaded").await;
        let status = fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
        println!(
            "{name}: {}",
            status
                .lines()
                .find(|line| line.starts_with("VmHWM"))
                .unwrap()
        );
    }
}
