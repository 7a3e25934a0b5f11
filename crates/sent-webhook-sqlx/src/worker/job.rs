use std::{
    fmt,
    ops::Deref,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use sent_webhook::{Delivery, dedupe::Key};
use sqlx::{Database, Transaction};

use super::attempt::{Attempt, Commit};
use crate::{
    Entry, Error, ErrorKind,
    backend::{Backend, Lease},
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
    pub async fn commit(self, transaction: impl JobTransaction) -> Result<(), Error> {
        let Some(attempt) = self.attempt else {
            return transaction.complete(None, &[]).await;
        };
        attempt.set_commit(Commit::Started);
        transaction
            .complete(Some(attempt.job.lease), attempt.job.followers())
            .await?;
        attempt.set_commit(Commit::Succeeded);
        Ok(())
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
        Arc::make_mut(&mut self.entry).row_mut().namespace = namespace.to_owned();
        self
    }

    /// Makes it a [replay](Entry::is_replay).
    #[must_use]
    pub fn replayed(mut self) -> Self {
        Arc::make_mut(&mut self.entry).row_mut().queue = crate::backend::Queue::Replays;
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

/// A [`sqlx::Transaction`] on either database. [`Job::commit`] has an example.
pub trait JobTransaction: Sealed {}

pub trait Sealed {
    fn complete(
        self,
        lease: Option<Lease>,
        followers: &[i64],
    ) -> impl Future<Output = Result<(), Error>> + Send;

    fn connection(&mut self) -> Connection<'_>;
}

/// Keeps the backend out of the sealed trait's signature.
pub struct Connection<'a>(pub(crate) &'a mut dyn Backend);

impl fmt::Debug for Connection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

async fn complete<D: Database<Connection: Backend>>(
    mut transaction: Transaction<'_, D>,
    lease: Option<Lease>,
    followers: &[i64],
) -> Result<(), Error> {
    let db: &mut dyn Backend = &mut *transaction;
    if let Some(lease) = lease {
        if !db.complete(lease).await? {
            transaction.rollback().await?;
            let message = "another attempt has the job, so this one was rolled back";
            return Err(Error::new(ErrorKind::LeaseLost, message));
        }
        db.end_followers(lease.id, followers).await?;
    }
    Ok(transaction.commit().await?)
}

macro_rules! job_transaction {
    ($database:ty) => {
        impl JobTransaction for Transaction<'_, $database> {}

        impl Sealed for Transaction<'_, $database> {
            fn connection(&mut self) -> Connection<'_> {
                Connection(&mut **self)
            }

            fn complete(
                self,
                lease: Option<Lease>,
                followers: &[i64],
            ) -> impl Future<Output = Result<(), Error>> + Send {
                complete(self, lease, followers)
            }
        }
    };
}

#[cfg(feature = "sqlite")]
job_transaction!(sqlx::Sqlite);
#[cfg(feature = "postgres")]
job_transaction!(sqlx::Postgres);
