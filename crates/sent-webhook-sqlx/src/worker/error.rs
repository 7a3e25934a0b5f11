use std::{error::Error, fmt, iter, time::Duration};

use sent_webhook::BoxError;

/// An error that also says what should happen to the job. Any other error uses up an attempt, and
/// is retried with the worker's backoff.
///
/// Return it from a handler, boxed or not. It is also found as the source of another error.
///
/// ```
/// use std::time::Duration;
/// use sent_webhook::BoxError;
/// use sent_webhook_sqlx::{Job, JobError};
///
/// # async fn update_crm(_: &Job) -> u16 { 200 }
/// async fn work(job: Job) -> Result<(), BoxError> {
///     match update_crm(&job).await {
///         200 => Ok(()),
///         404 => Err(JobError::permanent("the CRM has no such contact").into()),
///         429 => Err(JobError::retry_after(Duration::from_secs(30), "the CRM is busy").into()),
///         status => Err(format!("the CRM answered {status}").into()),
///     }
/// }
/// ```
#[derive(Debug)]
pub struct JobError(Instruction);

/// An error of its own, since `anyhow` hides the type of the error that it wraps but not that
/// error's source.
#[derive(Debug)]
struct Instruction {
    next: Next,
    error: BoxError,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Next {
    Backoff,
    DeadLetter,
    RetryAfter(Duration),
}

impl JobError {
    /// Ends the job as dead at once.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self::new(Next::DeadLetter, error.into())
    }

    /// Runs the job again after `delay` (at least 100 ms), without using up an attempt.
    ///
    /// That holds until the job is as old as the worker's
    /// [`retry_after_limit`](crate::Worker::retry_after_limit). From then on, each run uses up an
    /// attempt, so the job cannot go round for ever.
    pub fn retry_after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self::new(
            Next::RetryAfter(delay.max(Duration::from_millis(100))),
            error.into(),
        )
    }

    fn new(next: Next, error: BoxError) -> Self {
        Self(Instruction { next, error })
    }

    /// Whether it came from [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        matches!(self.0.next, Next::DeadLetter)
    }

    /// The delay, if it came from [`retry_after`](Self::retry_after).
    pub fn delay(&self) -> Option<Duration> {
        match self.0.next {
            Next::RetryAfter(delay) => Some(delay),
            _ => None,
        }
    }
}

/// Why an attempt failed, and what comes next.
pub(super) struct Failure {
    pub(super) text: String,
    pub(super) next: Next,
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        let next = Next::Backoff;
        Self { text, next }
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        let chain = || iter::successors(Some(&*error as &dyn Error), |&error| error.source());
        let instruction = chain().find_map(|error| error.downcast_ref::<Instruction>());
        let text = chain().map(ToString::to_string).reduce(|text, cause| {
            if text.contains(&cause) {
                text
            } else {
                format!("{text}: {cause}")
            }
        });
        Self {
            text: text.unwrap_or_default(),
            next: instruction.map_or(Next::Backoff, |instruction| instruction.next),
        }
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for JobError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl Error for Instruction {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}
