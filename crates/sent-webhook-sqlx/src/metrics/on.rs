use std::{
    convert::Infallible,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use crate::{
    Error, Inbox, JobOutcome, Pushed, Verdict,
    backend::{Access, Tables},
    executor::Operation,
};

const PUSHES: &str = "sent_webhook_pushes_total";
const PUSH_DURATION: &str = "sent_webhook_push_duration_seconds";
const JOBS: &str = "sent_webhook_jobs_total";
const JOB_DURATION: &str = "sent_webhook_job_duration_seconds";
const DEPTH: &str = "sent_webhook_inbox_jobs";
const OLDEST_DUE: &str = "sent_webhook_oldest_due_job_age_seconds";
const GAUGE_FAILURES: &str = "sent_webhook_gauge_failures_total";
const LEDGER_LAG: &str = "sent_webhook_ledger_lag_seconds";
const OUTCOMES: &str = "sent_webhook_outcomes_total";
const TIME_TO_DELIVERY: &str = "sent_webhook_time_to_delivery_seconds";
const OVERDUE: &str = "sent_webhook_overdue_outcomes";
const WORKERS: &str = "sent_webhook_workers";
const TRIGGERS_MISSING: &str = "sent_webhook_triggers_missing";

/// It is the process's, as the recorder is.
static RUNNING_WORKERS: AtomicU32 = AtomicU32::new(0);

/// Counting stops here, so that it costs the same however large the backlog is.
const MAX_COUNT: i64 = 100_000;
/// The upkeep raises an outcome within a second or two.
const OVERDUE_AFTER_MILLIS: i64 = 10_000;
const GAUGE_INTERVAL: Duration = Duration::from_secs(15);

/// Each counter starts at zero, or Prometheus would not see its first increase.
pub(crate) fn register() {
    describe_counter!(
        GAUGE_FAILURES,
        "Updates of the inbox's gauges that failed, and left them as they were"
    );
    describe_gauge!(
        LEDGER_LAG,
        Unit::Seconds,
        "The age of the oldest event that the ledger or its tables lack"
    );
    describe_gauge!(WORKERS, "Workers that are running in this process");
    describe_gauge!(
        TRIGGERS_MISSING,
        "1 if the inbox lacks triggers that this process cannot put back"
    );
    counter!(GAUGE_FAILURES).increment(0);
    gauge!(LEDGER_LAG).increment(0);
    gauge!(TRIGGERS_MISSING).increment(0);
    gauge!(WORKERS).set(RUNNING_WORKERS.load(Ordering::Relaxed));
    register_pushes();
    register_jobs();
    register_outcomes();
}

fn register_outcomes() {
    describe_counter!(OUTCOMES, "Outcomes of tracked messages, by verdict");
    describe_histogram!(
        TIME_TO_DELIVERY,
        Unit::Seconds,
        "From when a tracked message was first known until its delivery was stored"
    );
    describe_gauge!(
        OVERDUE,
        "Tracked messages that have been due for over 10 s and have no job yet, counted up to 100,000"
    );
    for verdict in [Verdict::Delivered, Verdict::Undelivered, Verdict::TimedOut] {
        counter!(OUTCOMES, "verdict" => verdict.as_str()).increment(0);
    }
    gauge!(OVERDUE).increment(0);
}

pub(crate) fn count_outcome(verdict: Verdict, time_to_delivery: Option<Duration>) {
    counter!(OUTCOMES, "verdict" => verdict.as_str()).increment(1);
    if let Some(time) = time_to_delivery {
        histogram!(TIME_TO_DELIVERY).record(time);
    }
}

fn register_pushes() {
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

fn register_jobs() {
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

/// Counts a worker as running, for as long as this is kept.
struct RunningWorker;

impl RunningWorker {
    fn start() -> Self {
        gauge!(WORKERS).set(RUNNING_WORKERS.fetch_add(1, Ordering::Relaxed) + 1);
        Self
    }
}

impl Drop for RunningWorker {
    fn drop(&mut self) {
        gauge!(WORKERS).set(RUNNING_WORKERS.fetch_sub(1, Ordering::Relaxed) - 1);
    }
}

/// A worker runs this until it stops.
pub(crate) async fn keep_gauges(inbox: &Inbox) -> Infallible {
    let _running = RunningWorker::start();
    loop {
        if let Err(error) = inbox.update_gauges().await {
            tracing::debug!(%error, "the worker failed to update the inbox's gauges");
        }
        tokio::time::sleep(GAUGE_INTERVAL).await;
    }
}

impl Inbox {
    /// Sets the gauges of the queue and of the ledger, which cover every namespace.
    ///
    /// A running worker does this every 15 seconds. Call it before you render your metrics too, so
    /// that they still move when no worker runs. It needs the `metrics` feature.
    ///
    /// # Errors
    ///
    /// The database failed, or took over a second. The gauges then keep their values, and
    /// `sent_webhook_gauge_failures_total` rises.
    pub async fn update_gauges(&self) -> Result<(), Error> {
        // An exporter may have dropped the metrics that were idle.
        register();
        gauge!(TRIGGERS_MISSING).set(u8::from(self.triggers.are_missing()));
        self.read_gauges()
            .await
            .inspect_err(|_| counter!(GAUGE_FAILURES).increment(1))
    }

    async fn read_gauges(&self) -> Result<(), Error> {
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
        gauge!(OLDEST_DUE).set(seconds(depth.due_for));

        let tables = self.keeper.recent_rights(read).await?.readable;
        let lag = self
            .executor
            .run(read, move |db| Box::pin(db.ledger_lag(tables)));
        gauge!(LEDGER_LAG).set(seconds(lag.await?));
        if tables == Tables::Reports {
            let overdue = self.executor.run(read, |db| {
                Box::pin(db.count_overdue(OVERDUE_AFTER_MILLIS, MAX_COUNT))
            });
            gauge!(OVERDUE).set(overdue.await? as f64);
        }
        Ok(())
    }
}

fn seconds(millis: Option<i64>) -> f64 {
    millis.unwrap_or(0).max(0) as f64 / 1000.0
}
