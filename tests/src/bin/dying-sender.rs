//! A worker that sends, and dies at the `DIE_AT`th point before or after a commit or a call. It exits
//! with 0 if it gets an outcome first.

use std::{
    env, process,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use sent_webhook::BoxError;
use sent_webhook_sqlx::{Handlers, Inbox, Sent};
use sent_webhook_tests::conversations::record_outcome;
use tracing_subscriber::{Layer, layer::Context, prelude::*};

static POINTS_LEFT: AtomicUsize = AtomicUsize::new(0);

fn pass_a_point() {
    if POINTS_LEFT.fetch_sub(1, Relaxed) == 1 {
        process::exit(70);
    }
}

/// The library logs a line at each of those points.
struct Points;

impl<S: tracing::Subscriber> Layer<S> for Points {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        if event
            .metadata()
            .target()
            .starts_with("sent_webhook_sqlx::sending")
        {
            pass_a_point();
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    POINTS_LEFT.store(env::var("DIE_AT")?.parse()?, Relaxed);
    tracing_subscriber::registry().with(Points).init();
    let inbox = Inbox::connect(&env::var("DATABASE_URL")?).await?;
    let state = (inbox.pool().clone(), inbox.ledger().await?);
    let handlers = Handlers::with_state(state).on_outcome(async |outcome, job, state| {
        pass_a_point();
        record_outcome(outcome, job, state).await?;
        pass_a_point();
        process::exit(0)
    });
    let worker = inbox.worker_with(handlers).send_with(Sent::from_env()?);
    let worker = worker
        .poll_interval(Duration::from_millis(20))
        .backoff(Duration::ZERO, Duration::ZERO);
    worker.run(std::future::pending::<()>()).await;
    Ok(())
}
