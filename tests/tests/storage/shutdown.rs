use std::{future::pending, io, time::Duration};

use sent_webhook::Shutdown;
use sent_webhook_sqlx::{JobState, ListFilter};
use sent_webhook_tests::database::Database;

use crate::{HOUR, counts, inbox_of, sample, succeed, worker::steered};

sent_webhook_tests::on_both_databases! {
    jobs_finish_within_the_grace_period,
    unfinished_jobs_are_handed_back_with_their_attempts,
    a_server_that_fails_stops_the_workers,
}

async fn jobs_finish_within_the_grace_period(database: Database) {
    let inbox = inbox_of(2, &database).await;
    let ((worker, mut started), shutdown) = (steered(&inbox), Shutdown::default().grace(HOUR));
    let server = async {
        let job = started.recv().await;
        shutdown.request();
        // A request that is still open can push.
        tokio::time::sleep(Duration::from_millis(100)).await;
        inbox.push(&sample().delivery()).await?;
        drop(job);
        Ok::<_, sent_webhook_sqlx::Error>(())
    };
    inbox
        .serve(server, [worker.concurrency(1)], &shutdown)
        .await
        .unwrap();

    let error = inbox.push(&sample().delivery()).await.unwrap_err();
    assert!(error.to_string().contains("closed"), "{error}");
    assert_eq!(counts(&inbox_of(0, &database).await).await, [2, 0, 1, 0]);
}

async fn unfinished_jobs_are_handed_back_with_their_attempts(database: Database) {
    let inbox = inbox_of(3, &database).await;
    let shutdown = Shutdown::default().grace(Duration::from_millis(50));
    let (worker, mut started) = steered(&inbox);
    let mut jobs = Vec::new();
    // It never ends, like a server with a client that never finishes its request.
    let server = async {
        jobs.extend([started.recv().await, started.recv().await]);
        shutdown.request();
        pending::<io::Result<()>>().await
    };
    let worker = worker.concurrency(2).lease(HOUR).max_attempts(1);
    inbox.serve(server, [worker], &shutdown).await.unwrap();

    let inbox = inbox_of(0, &database).await;
    for entry in inbox.list(&ListFilter::default()).await.unwrap() {
        assert_eq!((entry.state(), entry.attempts()), (JobState::Pending, 0));
        assert_eq!(entry.due_at(), Some(entry.received_at()));
    }
    assert_eq!(inbox.worker(succeed).drain().await.unwrap(), 3);
}

async fn a_server_that_fails_stops_the_workers(database: Database) {
    let (inbox, shutdown) = (
        inbox_of(0, &database).await,
        Shutdown::default().grace(HOUR),
    );
    let served = inbox.serve(async { Err("no port") }, [inbox.worker(succeed)], &shutdown);
    assert_eq!(served.await.unwrap_err().to_string(), "no port");
}
