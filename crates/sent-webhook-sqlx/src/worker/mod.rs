//! A running worker is one loop, a task for each job, and up to two exchanges with the database.
//!
//! | Module | Job |
//! |---|---|
//! | `run`, `dispatch` | the loop, and what runs beside it |
//! | `holding`, `held`, `capacity` | the jobs that the worker has, their leases, and how many it may have |
//! | `exchange`, `claim`, `next` | records results and leases more jobs, in one commit |
//! | `attempt`, `job`, `error`, `result` | runs a job, and reports what became of it |
//! | `sender` | makes a second loop, with slots of its own, for the sends |
//! | `stranded` | wakes the jobs that a partial restore has left with no lane |

mod attempt;
mod capacity;
mod claim;
mod dispatch;
mod error;
mod exchange;
mod held;
mod holding;
mod job;
mod next;
mod result;
mod run;
#[cfg(feature = "send")]
mod sender;
mod stranded;

use std::{fmt, future::pending, pin::Pin, sync::Arc, time::Duration};

use sent_webhook::BoxError;
use tokio::sync::watch;

pub use self::{
    error::JobError,
    job::Job,
    result::{JobOutcome, JobResult},
};
use crate::{
    backoff::Backoff, error::Error, inbox::Inbox, model::Queue, tables::leases::Order,
    time::CENTURY,
};

const MAX_PREFETCH: usize = 10_000;

type Hook = dyn Fn(&JobResult<'_>) + Send + Sync;
type Work = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// Runs an inbox's jobs, oldest first. Any number of workers can share an inbox.
///
/// A job runs at least once: a crash after its effects and before its completion runs it again.
/// Effects in the inbox's database can be made exactly-once with [`Job::commit`].
///
/// ```
/// use sent_webhook::{BoxError, testing::Sample};
/// use sent_webhook_sqlx::{Inbox, Job, Pushed};
///
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite:{}/inbox.db", folder.path().display());
/// let inbox = Inbox::connect(&url).await?;
/// let delivery = Sample::new("contact.opt_out")?.delivery();
/// assert_eq!(inbox.push(&delivery).await?, Pushed::Stored);
/// assert_eq!(inbox.push(&delivery).await?, Pushed::Duplicate);
///
/// let worker = inbox.worker(async |job: Job| {
///     println!("attempt {} at {}", job.attempts(), job.event()?.name());
///     Ok::<_, BoxError>(())
/// });
/// assert_eq!(worker.concurrency(8).drain().await?, 1);
/// # Ok(()) }
/// ```
#[must_use = "a worker does nothing until `run` or `drain` is awaited"]
pub struct Worker {
    inbox: Inbox,
    handler: Box<dyn Fn(Job) -> Work + Send + Sync>,
    on_result: Option<Arc<Hook>>,
    queues: [Queue; 2],
    /// It changes when this process makes a job of those queues due.
    arrivals: watch::Sender<()>,
    concurrency: usize,
    prefetch: usize,
    max_attempts: u32,
    backoff: Backoff,
    lease: Duration,
    job_timeout: Duration,
    poll_interval: Duration,
    retention: Duration,
    retry_after_limit: Duration,
    order: Order,
    /// If texts are handled in bursts, their quiet period.
    quiet: Option<Duration>,
    /// Whether it raises outcomes at each poll, so that they need not wait for the sweeper's next round.
    pub(crate) raises_outcomes: bool,
    #[cfg(feature = "send")]
    sending: crate::sending::Options,
}

impl Inbox {
    /// A worker that runs `handler` on each job. `Ok` completes the job. After an error or a
    /// panic, it is tried again.
    pub fn worker<F, Fut, E>(&self, handler: F) -> Worker
    where
        F: Fn(Job) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Worker::new(self.clone(), move |job| {
            let work = handler(job);
            Box::pin(async move { work.await.map_err(Into::into) })
        })
    }
}

impl Worker {
    pub(crate) fn new(inbox: Inbox, handler: impl Fn(Job) -> Work + Send + Sync + 'static) -> Self {
        Self {
            queues: Queue::FOR_HANDLERS,
            arrivals: inbox.arrivals.clone(),
            inbox,
            handler: Box::new(handler),
            on_result: None,
            concurrency: 4,
            prefetch: 0,
            max_attempts: 12,
            backoff: Backoff {
                first: Duration::from_secs(5),
                longest: Duration::from_secs(60 * 60),
            },
            lease: Duration::from_secs(30),
            job_timeout: Duration::from_secs(15 * 60),
            poll_interval: Duration::from_secs(1),
            retry_after_limit: Duration::from_secs(24 * 60 * 60),
            order: Order::None,
            quiet: None,
            raises_outcomes: false,
            #[cfg(feature = "send")]
            sending: crate::sending::Options::default(),
            retention: Duration::from_secs(7 * 24 * 60 * 60),
        }
    }

    pub(crate) fn with_bursts(mut self, quiet: Duration) -> Self {
        self.quiet = Some(quiet);
        self.ordered_by_contact()
    }

    /// Takes only the jobs of this namespace, and of the tenants under it.
    ///
    /// By default it takes all. If this inbox has an [`endpoint`](Inbox::endpoint), and the database has
    /// another service's receiver too, it leaves that service's jobs.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.inbox = self.inbox.in_namespace(&namespace.into());
        self
    }

    /// Runs one job at a time for each [contact](sent_webhook::Event::contact), oldest first by
    /// [the event's own time](sent_webhook::Event::occurred_at). Contacts take turns.
    ///
    /// This holds across processes, if all of the namespace's workers ask for it. A job that waits
    /// for a retry holds back its contact's later jobs, and a dead one does not. An event that
    /// arrives late runs late, a replay goes after the live jobs, and an event
    /// with no contact is not ordered. Agent events run by their `sequence`, after the contact's
    /// other jobs.
    pub fn ordered_by_contact(mut self) -> Self {
        self.order = Order::ByContact;
        self
    }

    /// How long after an event was stored [`JobError::retry_after`] still costs no attempt
    /// (default: 24 hours). It is also the longest delay that a job can ask for.
    pub fn retry_after_limit(mut self, limit: Duration) -> Self {
        self.retry_after_limit = limit.min(CENTURY);
        self
    }

    /// Calls `hook` after each attempt, once its result is recorded. It must not block.
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{JobOutcome, Worker};
    ///
    /// # fn page(_: String) {}
    /// fn with_alerts(worker: Worker) -> Worker {
    ///     worker.on_result(|result| {
    ///         if result.outcome == JobOutcome::Dead {
    ///             page(format!("job {} is dead", result.entry.id()));
    ///         }
    ///     })
    /// }
    /// ```
    pub fn on_result(mut self, hook: impl Fn(&JobResult<'_>) + Send + Sync + 'static) -> Self {
        self.on_result = Some(Arc::new(hook));
        self
    }

    /// How many jobs run at once (default: 4, minimum: 1). If each holds a connection, keep
    /// it under the pool's size, which is 10 for [`Inbox::connect`].
    ///
    /// A worker that sends also makes this many calls to Sent at once, for each API key.
    pub fn concurrency(mut self, jobs: usize) -> Self {
        self.concurrency = jobs.max(1);
        self
    }

    /// How many jobs it may hold beyond those that are running (default: 0, maximum: 10,000).
    ///
    /// Quick jobs then share their claims and commits, which makes them many times faster. An
    /// ordered worker claims a contact's next several jobs together, and starts each once the one
    /// before it is recorded. An event that arrives late then runs after those.
    ///
    /// A job that has not started goes back with its attempt: after a second, at a stop, and when
    /// an earlier job of its contact has to wait. The worker holds fewer while its jobs are slow.
    /// After a crash, the jobs that it held run one at a time, and none loses an attempt.
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{Handlers, Inbox, Worker};
    ///
    /// fn worker(inbox: &Inbox, handlers: Handlers) -> Worker {
    ///     inbox.worker_with(handlers).ordered_by_contact().prefetch(200)
    /// }
    /// ```
    pub fn prefetch(mut self, jobs: usize) -> Self {
        self.prefetch = jobs.min(MAX_PREFETCH);
        self
    }

    /// How many attempts a job gets before it is dead (default: 12, minimum: 1). An attempt
    /// counts from its start, so one that a crash cuts short counts too.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts.max(1);
        self
    }

    /// The wait after a first failure, which doubles up to `longest` (default: 5 s and
    /// 1 hour). Each wait is cut by up to half, at random.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Backoff {
            first,
            longest: longest.min(CENTURY),
        };
        self
    }

    /// How long the jobs of a worker that has died stay claimed (default: 30 s, minimum:
    /// 30 ms). A live worker renews its leases, so a job may take longer.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.clamp(Duration::from_millis(30), CENTURY);
        self
    }

    /// How long an attempt may take before it is cancelled and fails (default: 15 minutes).
    pub fn job_timeout(mut self, timeout: Duration) -> Self {
        self.job_timeout = timeout.min(CENTURY);
        self
    }

    /// How often an idle worker looks for jobs (default: every second). A push to the same
    /// [`Inbox`], or a clone, wakes it at once.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval.min(CENTURY);
        self
    }

    /// How long done rows are kept, and so how long a copy is recognised (default: 7 days).
    /// Less than twice the verifier's tolerance lets a replay in.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Works until `stop` ends, then finishes the jobs that have started. While the database is
    /// down, it logs that and keeps trying.
    ///
    /// Dropping this future cancels those jobs, which run again when their leases end. To put a
    /// limit on stopping, use [`Inbox::serve`].
    pub async fn run(self, stop: impl Future) {
        self.run_with_grace(stop, pending()).await;
    }

    /// Raises the outcomes that are due, works until no job is, prunes, and returns how many attempts
    /// it made. This suits a test or a scheduled task. It does not wait for a burst's quiet period.
    ///
    /// # Errors
    ///
    /// The database failed. A job that fails is no error here.
    pub async fn drain(self) -> Result<u64, Error> {
        self.run_until_idle().await
    }

    #[cfg(not(feature = "send"))]
    fn sender(&self) -> Option<Self> {
        None
    }

    fn poll_pause(&self) -> Duration {
        self.poll_interval.max(Duration::from_millis(1))
    }

    /// How long to wait after the database has failed.
    fn error_pause(&self) -> Duration {
        self.poll_pause().min(Duration::from_secs(1))
    }

    /// The wait before the attempt after this one, or `None` if this was the last.
    fn delay_after(&self, attempt: u32) -> Option<Duration> {
        (attempt < self.max_attempts).then(|| self.backoff.after(attempt))
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("concurrency", &self.concurrency)
            .field("prefetch", &self.prefetch)
            .field("max_attempts", &self.max_attempts)
            .field("lease", &self.lease)
            .finish_non_exhaustive()
    }
}
