mod admin;
mod entry;
mod insert;
mod scope;
mod writer;

use std::time::Duration;

use sent_webhook::{BoxError, Delivery};
use tokio::sync::watch;

use self::writer::Writer;
pub use self::{
    admin::{Counts, ListFilter},
    entry::{Entry, JobId, JobState},
    writer::Pushed,
};
pub(crate) use self::{
    entry::{COLUMNS, Columns},
    scope::Scope,
};
use crate::{Error, Job, Pool, Worker, database::IfMissing, error::within};

/// Deliveries that are safely stored, and the state of the work on each.
///
/// Clones are cheap, and share their commits. The [crate](crate) has an example.
#[derive(Clone, Debug)]
pub struct Inbox {
    pool: Pool,
    writer: Writer,
    push_timeout: Duration,
    /// Wakes this process's workers, which would otherwise wait for their next poll.
    pub(crate) arrivals: watch::Sender<()>,
}

impl Inbox {
    /// Connects to `sqlite:inbox.db` or `postgres://user@host/database`, and creates the SQLite
    /// file and the tables if they are missing.
    ///
    /// # Errors
    ///
    /// The URL is wrong, the database cannot be reached, or a later release has written to it.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Pool::connect(url, IfMissing::Create).await?))
    }

    /// Connects to an inbox that exists, and neither creates nor upgrades it: for tools that inspect one.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), or there is no inbox.
    pub async fn open(url: &str) -> Result<Self, Error> {
        Ok(Self::new(Pool::connect(url, IfMissing::Refuse).await?))
    }

    /// Uses the application's pool, and creates the tables if they are missing.
    ///
    /// A push is as durable as the pool's commits. On SQLite, set WAL, `synchronous = FULL` and a
    /// busy timeout, as [`connect`](Self::connect) does.
    ///
    /// # Errors
    ///
    /// The database cannot be reached, or a later release has written to it.
    pub async fn from_pool(pool: impl Into<Pool>) -> Result<Self, Error> {
        let pool = pool.into();
        pool.migrate(IfMissing::Create).await?;
        Ok(Self::new(pool))
    }

    fn new(pool: Pool) -> Self {
        let arrivals = watch::Sender::new(());
        Self {
            writer: Writer::spawn(pool.clone(), arrivals.clone()),
            pool,
            push_timeout: Duration::from_secs(10),
            arrivals,
        }
    }

    /// How long a push waits for its commit: 10 seconds unless set. Keep it under Sent's timeout.
    #[must_use]
    pub fn push_timeout(mut self, timeout: Duration) -> Self {
        self.push_timeout = timeout;
        self
    }

    /// The pool, for transactions that [complete a job](Job::commit).
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Stores a delivery, and returns once it is committed. Concurrent pushes share a commit.
    ///
    /// # Errors
    ///
    /// It may not be stored, so answer with a 5xx: the database failed or is slow, or about 4,000
    /// pushes or 64 MiB are already waiting. The cause is logged.
    pub async fn push(&self, delivery: &Delivery) -> Result<Pushed, Error> {
        let pushed = within(self.push_timeout, self.writer.push(delivery)).await;
        pushed.inspect_err(|error| {
            let event_id = delivery.event_id();
            tracing::error!(%error, event_id, "the inbox failed to store a delivery");
        })
    }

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
