use std::{
    fmt,
    ops::Deref,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use sent_webhook::{Delivery, dedupe::Key};

use super::attempt::{Attempt, Commit};
use crate::{
    database::JobTransaction,
    error::{Error, ErrorKind},
    model::{Entry, Lease},
    tables::leases::{self, Transition},
};

/// One attempt at a row. It derefs to the [`Entry`], which has the event, bytes, ids and
/// namespace. [`Worker`](crate::Worker) has an example.
pub struct Job {
    entry: Arc<Entry>,
    /// `None` for a job that is in no inbox.
    attempt: Option<Arc<Attempt>>,
}

// An attempt's state changes by single assignments, so a panic cannot leave it half-changed.
impl UnwindSafe for Job {}
impl RefUnwindSafe for Job {}

impl Job {
    pub(super) fn new(attempt: Arc<Attempt>) -> Self {
        Self {
            entry: Arc::clone(&attempt.entry),
            attempt: Some(attempt),
        }
    }

    /// A value for the `Idempotency-Key` of a call to Sent, so that a job which runs again sends
    /// nothing twice. It is the same on every attempt, and after a restore.
    ///
    /// Sent remembers a key for a day, and refuses another body under it. For a second call in one
    /// job, add to the key: `format!("{}-2", job.idempotency_key())`.
    pub fn idempotency_key(&self) -> String {
        let mut key = self.entry.event_key();
        for follower in &self.entry.followers {
            key = Key::of_event_key(&key.to_string(), &follower.event_key().to_string());
        }
        format!("job-{key}")
    }

    /// Ends once another attempt has the job, or may have: the worker could not renew the lease
    /// in time. The handler is not cancelled then, so use this to stop work that must not overlap.
    ///
    /// ```no_run
    /// use sent_webhook::BoxError;
    /// use sent_webhook_sqlx::Job;
    ///
    /// # async fn upload(_: &[u8]) -> Result<(), BoxError> { Ok(()) }
    /// async fn work(job: Job) -> Result<(), BoxError> {
    ///     tokio::select! {
    ///         uploaded = upload(job.body()) => uploaded,
    ///         () = job.lease_lost() => Err("another worker may have this job".into()),
    ///     }
    /// }
    /// ```
    pub async fn lease_lost(&self) {
        match &self.attempt {
            Some(attempt) => attempt.job.lost().await,
            None => std::future::pending().await,
        }
    }

    /// Completes the job inside `transaction` and commits it, so that its effects happen exactly
    /// once. The transaction must be on the inbox's database, and not nested in another. On
    /// PostgreSQL it must be `READ COMMITTED`, the default: at a stricter level, it conflicts with
    /// any renewal of the job's lease since it began.
    ///
    /// ```no_run
    /// use sent_webhook::BoxError;
    /// use sent_webhook_sqlx::{Inbox, Job, Pool, sqlx};
    ///
    /// # #[cfg(not(feature = "sqlite"))] fn main() {}
    /// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// async fn count(pool: sqlx::SqlitePool, job: Job) -> Result<(), BoxError> {
    ///     // On SQLite, a transaction that is not immediate fails if another writes first.
    ///     let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    ///     sqlx::query("UPDATE totals SET events = events + 1").execute(&mut *transaction).await?;
    ///     Ok(job.commit(transaction).await?)
    /// }
    ///
    /// let inbox = Inbox::connect("sqlite:app.db").await?;
    /// if let Pool::Sqlite(pool) = inbox.pool().clone() {
    ///     inbox.worker(move |job| count(pool.clone(), job)).drain().await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Another attempt has taken the job over, or the database failed. Either the effects and the
    /// completion both stand, or neither does.
    pub async fn commit(self, mut transaction: impl JobTransaction) -> Result<(), Error> {
        let Some(attempt) = self.attempt else {
            return Ok(transaction.end_with_commit().await?);
        };
        attempt.set_commit(Commit::Started);
        let held = &attempt.job.leases;
        let completed =
            leases::end(transaction.connection().0, held, &Transition::Complete).await?;
        if completed.len() < held.len() {
            transaction.end_with_rollback().await?;
            let message = "another attempt has the job, so this one was rolled back";
            return Err(Error::new(ErrorKind::LeaseLost, message));
        }
        transaction.end_with_commit().await?;
        attempt.set_commit(Commit::Succeeded(Transition::Complete));
        Ok(())
    }

    pub(super) fn lease(&self) -> Option<Lease> {
        Some(self.attempt.as_ref()?.job.lease)
    }

    /// Tells the worker that a transaction of the handler's own has ended the lease.
    pub(super) fn note_ended(&self, transition: Transition) {
        if let Some(attempt) = &self.attempt {
            attempt.set_commit(Commit::Succeeded(transition));
        }
    }
}

/// A job that is in no inbox, for handling a delivery inline. Its id is 0, and
/// [`commit`](Job::commit) only commits the transaction.
impl From<Delivery> for Job {
    fn from(delivery: Delivery) -> Self {
        Self {
            entry: Arc::new(Entry::unstored(&delivery)),
            attempt: None,
        }
    }
}

/// The same for a sample, so that a test can call a handler directly.
#[cfg(feature = "testing")]
impl From<sent_webhook::testing::Sample> for Job {
    fn from(sample: sent_webhook::testing::Sample) -> Self {
        sample.delivery().into()
    }
}

/// For a job that is made from a sample. They need the `testing` feature.
///
/// ```
/// use sent_webhook::testing::Sample;
/// use sent_webhook_sqlx::Job;
///
/// let job = Job::from(Sample::new("message.received")?).with_id(7).with_namespace("app/acme").replayed();
/// assert!(job.is_replay() && job.namespace() == "app/acme");
/// # Ok::<(), sent_webhook::BoxError>(())
/// ```
#[cfg(feature = "testing")]
impl Job {
    /// Sets its [`id`](Entry::id).
    #[must_use]
    pub fn with_id(mut self, id: i64) -> Self {
        Arc::make_mut(&mut self.entry).row_mut().id = id.into();
        self
    }

    /// Sets its [`namespace`](Entry::namespace).
    #[must_use]
    pub fn with_namespace(mut self, namespace: &str) -> Self {
        let entry = Arc::make_mut(&mut self.entry);
        entry.row_mut().namespace = namespace.to_owned();
        entry.find_tenant(&crate::model::Receivers::default());
        self
    }

    /// Makes it a [replay](Entry::is_replay).
    #[must_use]
    pub fn replayed(mut self) -> Self {
        Arc::make_mut(&mut self.entry).row_mut().queue = crate::model::Queue::Replays;
        self
    }
}

impl Deref for Job {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("entry", &self.entry)
            .finish_non_exhaustive()
    }
}
