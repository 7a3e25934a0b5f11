use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::{Error, Inbox, JobOutcome, Pushed, backend::Access, executor::Operation};

const PUSHES: &str = "sent_webhook_pushes_total";
const PUSH_DURATION: &str = "sent_webhook_push_duration_seconds";
const JOBS: &str = "sent_webhook_jobs_total";
const JOB_DURATION: &str = "sent_webhook_job_duration_seconds";
const DEPTH: &str = "sent_webhook_inbox_jobs";
const OLDEST_DUE: &str = "sent_webhook_oldest_due_job_age_seconds";

/// Counting stops here, so that it costs the same however large the backlog is.
const MAX_COUNT: i64 = 100_000;
const GAUGE_INTERVAL: Duration = Duration::from_secs(15);

// Each counter starts at zero, or Prometheus would not see its first increase.
pub(crate) fn register_pushes() {
    describe_counter!(PUSHES, "Deliveries given to the inbox, by result");
    describe_histogram!(
        PUSH_DURATION,
        Unit::Seconds,
        "How long a push waited for its commit"
    );
    describe_gauge!(
        DEPTH,
        "Jobs that are pending, running or dead, each counted up to 100,000"
    );
    describe_gauge!(
        OLDEST_DUE,
        Unit::Seconds,
        "How long the oldest live job has been due"
    );
    for result in ["stored", "duplicate", "failed"] {
        counter!(PUSHES, "result" => result).increment(0);
    }
}

pub(crate) fn register_jobs() {
    use JobOutcome::*;
    describe_counter!(JOBS, "Attempts at jobs, by result");
    describe_histogram!(JOB_DURATION, Unit::Seconds, "How long a handler ran");
    for outcome in [Done, Retrying, Postponed, Dead, HandedBack, LeaseLost] {
        counter!(JOBS, "result" => outcome.as_str()).increment(0);
    }
}

pub(crate) async fn measure_push(
    push: impl Future<Output = Result<Pushed, Error>>,
) -> Result<Pushed, Error> {
    let started = Instant::now();
    let pushed = push.await;
    let result = match pushed {
        Ok(Pushed::Stored) => "stored",
        Ok(Pushed::Duplicate) => "duplicate",
        Err(_) => "failed",
    };
    counter!(PUSHES, "result" => result).increment(1);
    histogram!(PUSH_DURATION).record(started.elapsed());
    pushed
}

pub(crate) fn count_job(outcome: JobOutcome, duration: Option<Duration>) {
    counter!(JOBS, "result" => outcome.as_str()).increment(1);
    if let Some(duration) = duration {
        histogram!(JOB_DURATION).record(duration);
    }
}

pub(crate) async fn keep_gauges(inbox: &Inbox) -> Infallible {
    loop {
        if let Err(error) = inbox.update_gauges().await {
            tracing::debug!(%error, "the worker failed to update the inbox's gauges");
        }
        tokio::time::sleep(GAUGE_INTERVAL).await;
    }
}

impl Inbox {
    /// Sets the gauges of the queue's depth and age, which cover every namespace.
    ///
    /// A running worker does this every 15 seconds. Call it before you render your metrics too, so
    /// that they still move when no worker runs. It needs the `metrics` feature.
    ///
    /// # Errors
    ///
    /// The database failed, or took over a second. The gauges then keep their values.
    pub async fn update_gauges(&self) -> Result<(), Error> {
        let read = Operation::QUICK.access(Access::Read);
        let depth = self
            .executor
            .run(read, |db| Box::pin(db.depth(MAX_COUNT)))
            .await?;
        for (state, jobs) in [
            ("pending", depth.pending),
            ("running", depth.running),
            ("dead", depth.dead),
        ] {
            gauge!(DEPTH, "state" => state).set(jobs as f64);
        }
        gauge!(OLDEST_DUE).set(depth.due_for.unwrap_or(0).max(0) as f64 / 1000.0);
        Ok(())
    }
}
