use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use sent_webhook::ledger::Verdict;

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
const API_CALLS: &str = "sent_webhook_api_calls_total";
const OLDEST_SEND: &str = "sent_webhook_oldest_due_send_age_seconds";
const WORKERS: &str = "sent_webhook_workers";

/// It is the process's, as the recorder is.
static RUNNING_WORKERS: AtomicU32 = AtomicU32::new(0);

/// Each counter starts at zero, or Prometheus would not see its first increase.
pub(crate) fn register() {
    describe_counter!(
        GAUGE_FAILURES,
        "Updates of the inbox's gauges that failed, and left them as they were"
    );
    describe_gauge!(
        LEDGER_LAG,
        Unit::Seconds,
        "The age of the oldest event that the ledger's tables for SQL lack"
    );
    describe_gauge!(WORKERS, "Workers that are running in this process");
    counter!(GAUGE_FAILURES).increment(0);
    gauge!(LEDGER_LAG).increment(0);
    gauge!(WORKERS).set(RUNNING_WORKERS.load(Ordering::Relaxed));
    register_pushes();
    register_jobs();
    register_outcomes();
    register_sends();
}

fn register_sends() {
    describe_counter!(API_CALLS, "The outbox's calls to Sent, by result");
    describe_gauge!(
        OLDEST_SEND,
        Unit::Seconds,
        "How long the oldest send has been due"
    );
    for result in [
        "accepted",
        "read",
        "refused",
        "key_refused",
        "rate_limited",
        "failed",
        "unanswered",
    ] {
        counter!(API_CALLS, "result" => result).increment(0);
    }
}

pub(crate) fn count_api_call(result: &'static str) {
    counter!(API_CALLS, "result" => result).increment(1);
}

fn register_outcomes() {
    describe_counter!(
        OUTCOMES,
        "Outcomes of sends and tracked messages, by verdict"
    );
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
    describe_counter!(JOBS, "Attempts at jobs, by result");
    describe_histogram!(JOB_DURATION, Unit::Seconds, "How long a handler ran");
    for result in [
        "done",
        "retrying",
        "postponed",
        "dead",
        "handed_back",
        "lease_lost",
    ] {
        counter!(JOBS, "result" => result).increment(0);
    }
}

pub(crate) fn count_push(result: &'static str, duration: Duration) {
    counter!(PUSHES, "result" => result).increment(1);
    histogram!(PUSH_DURATION).record(duration);
}

pub(crate) fn count_job(result: &'static str, duration: Option<Duration>) {
    counter!(JOBS, "result" => result).increment(1);
    if let Some(duration) = duration {
        histogram!(JOB_DURATION).record(duration);
    }
}

/// Counts a worker as running, for as long as this is kept.
pub(crate) struct RunningWorker;

impl RunningWorker {
    pub(crate) fn start() -> Self {
        gauge!(WORKERS).set(RUNNING_WORKERS.fetch_add(1, Ordering::Relaxed) + 1);
        Self
    }
}

impl Drop for RunningWorker {
    fn drop(&mut self) {
        gauge!(WORKERS).set(RUNNING_WORKERS.fetch_sub(1, Ordering::Relaxed) - 1);
    }
}

pub(crate) struct Gauges {
    pub(crate) pending: u64,
    pub(crate) running: u64,
    pub(crate) dead: u64,
    pub(crate) due_for_millis: i64,
    pub(crate) ledger_lag_millis: i64,
    pub(crate) send_due_for_millis: i64,
    pub(crate) campaign_due_for_millis: i64,
    pub(crate) overdue_outcomes: u64,
}

pub(crate) fn set_gauges(gauges: &Gauges) {
    let seconds = |millis: i64| millis.max(0) as f64 / 1000.0;
    for (state, jobs) in [
        ("pending", gauges.pending),
        ("running", gauges.running),
        ("dead", gauges.dead),
    ] {
        gauge!(DEPTH, "state" => state).set(jobs as f64);
    }
    gauge!(OLDEST_DUE).set(seconds(gauges.due_for_millis));
    gauge!(LEDGER_LAG).set(seconds(gauges.ledger_lag_millis));
    gauge!(OLDEST_SEND, "kind" => "single").set(seconds(gauges.send_due_for_millis));
    gauge!(OLDEST_SEND, "kind" => "campaign").set(seconds(gauges.campaign_due_for_millis));
    gauge!(OVERDUE).set(gauges.overdue_outcomes as f64);
}

pub(crate) fn count_gauge_failure() {
    counter!(GAUGE_FAILURES).increment(1);
}
