//! Reports what became of an attempt: to the log, the metrics and the user's hook.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use sent_webhook::{Event, internal, ledger::PhoneNumber};

use super::Worker;
use crate::{metrics, model::Entry, tables::leases::Transition};

/// What became of an attempt at a job. [`Worker::on_result`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobOutcome {
    /// It succeeded.
    Done,
    /// It failed, and will be tried again.
    Retrying,
    /// It asked to run later, and used up no attempt.
    Postponed,
    /// It failed for the last time.
    Dead,
    /// The worker stopped first, and gave the job back.
    HandedBack,
    /// Its result was not recorded: the row had become another attempt's or was erased, or the
    /// database was down for longer than the lease.
    LeaseLost,
}

impl JobOutcome {
    /// `done`, `retrying`, `postponed`, `dead`, `handed_back` or `lease_lost`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Retrying => "retrying",
            Self::Postponed => "postponed",
            Self::Dead => "dead",
            Self::HandedBack => "handed_back",
            Self::LeaseLost => "lease_lost",
        }
    }
}

impl fmt::Display for JobOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An attempt that has ended. [`Worker::on_result`] has an example.
#[non_exhaustive]
pub struct JobResult<'a> {
    /// The row, as it was when the attempt began.
    pub entry: &'a Entry,
    /// What became of the attempt.
    pub outcome: JobOutcome,
    /// How long the handler ran, or `None` if that was in a worker that died.
    pub duration: Option<Duration>,
    /// The handler's error, whole. It may quote a phone number or a message.
    pub error: Option<&'a str>,
}

impl fmt::Debug for JobResult<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobResult")
            .field("entry", self.entry)
            .field("outcome", &self.outcome)
            .finish_non_exhaustive()
    }
}

impl Worker {
    /// `recorded` is the change that the database took, if it took one.
    pub(super) fn report(
        &self,
        entry: &Entry,
        recorded: Option<&Transition>,
        duration: Option<Duration>,
    ) {
        let (outcome, delay) = match recorded {
            None => (JobOutcome::LeaseLost, None),
            Some(Transition::Complete) => (JobOutcome::Done, None),
            Some(Transition::Retry { delay, .. }) => (JobOutcome::Retrying, Some(delay)),
            Some(Transition::Postpone { delay, .. }) => (JobOutcome::Postponed, Some(delay)),
            Some(Transition::DeadLetter { .. } | Transition::Expire) => (JobOutcome::Dead, None),
            Some(Transition::Release) => (JobOutcome::HandedBack, None),
        };
        let error = recorded.and_then(Transition::error);
        // As a string, the error is escaped.
        let logged = error.map(|error| masked(error, entry));
        let delay = delay.map(tracing::field::debug);
        match outcome {
            JobOutcome::Done => tracing::debug!("completed a job"),
            JobOutcome::Retrying => tracing::warn!(error = logged, delay, "a job failed"),
            JobOutcome::Postponed if error.is_none() => {
                tracing::debug!(delay, "a send waits for its next step");
            }
            JobOutcome::Postponed => {
                tracing::info!(error = logged, delay, "a job asked to run later");
            }
            JobOutcome::Dead => tracing::error!(error = logged, "a job is dead"),
            JobOutcome::HandedBack => tracing::info!("handed back a job that had not finished"),
            JobOutcome::LeaseLost => tracing::warn!("a job ended after its lease was lost"),
        }
        metrics::count_job(outcome.as_str(), duration);
        let result = JobResult {
            entry,
            outcome,
            duration,
            error,
        };
        if let Some(hook) = &self.on_result
            && catch_unwind(AssertUnwindSafe(|| hook(&result))).is_err()
        {
            tracing::error!("the worker's `on_result` hook panicked");
        }
    }
}

/// An error as the log shows it: without the event's text, its contact's number, or anything
/// else that is written as an international number. The row keeps the whole error.
pub(super) fn masked(error: &str, entry: &Entry) -> String {
    let mut error = error.to_owned();
    for entry in std::iter::once(entry).chain(&entry.followers) {
        if let Ok(event) = entry.event() {
            error = without_text(&error, event);
        }
    }
    let contact = entry.written_contact().and_then(PhoneNumber::from_payload);
    internal::mask_numbers(&error, contact.as_ref())
}

fn without_text(error: &str, event: &Event) -> String {
    let mut error = error.replace(event.json(), "[event]");
    let Some(text) = internal::personal(event)
        .text
        .filter(|text| !text.is_empty())
    else {
        return error;
    };
    for quoted in [
        format!("{text:?}"),
        serde_json::Value::from(text).to_string(),
    ] {
        error = error.replace(&quoted, "[text]");
    }
    // Without its quotes, a letter or two would match all over the error.
    if text.len() > 2 {
        error = error.replace(text, "[text]");
    }
    error
}
