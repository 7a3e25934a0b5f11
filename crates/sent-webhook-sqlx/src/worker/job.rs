use std::{
    ops::Deref,
    sync::{Arc, Mutex, PoisonError},
};

use super::lease::{Lease, completion};
use crate::{
    Entry, Error, ErrorKind,
    database::{Dialect, query},
};

/// One attempt at a row. It derefs to the [`Entry`], which has the event, bytes, ids and
/// namespace. [`Worker`](crate::Worker) has an example.
#[derive(Debug)]
pub struct Job {
    entry: Entry,
    lease: Lease,
    commit: Shared,
}

impl Job {
    pub(super) fn new(entry: Entry, lease: Lease, commit: Shared) -> Self {
        Self {
            entry,
            lease,
            commit,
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
        self.commit.set(Commit::Started);
        transaction.complete(self.lease).await?;
        self.commit.set(Commit::Succeeded);
        Ok(())
    }
}

impl Deref for Job {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.entry
    }
}

/// A [`sqlx::Transaction`] on either database. [`Job::commit`] has an example.
pub trait JobTransaction: Sealed {}

pub trait Sealed {
    fn complete(self, lease: Lease) -> impl Future<Output = Result<(), Error>> + Send;
}

macro_rules! transaction {
    ($database:ty, $dialect:expr) => {
        impl JobTransaction for sqlx::Transaction<'_, $database> {}

        impl Sealed for sqlx::Transaction<'_, $database> {
            async fn complete(mut self, lease: Lease) -> Result<(), Error> {
                let update = query!("{}", completion(&$dialect))
                    .bind(lease.id.0)
                    .bind(lease.token);
                if update.execute(&mut *self).await?.rows_affected() == 0 {
                    self.rollback().await?;
                    let message = "another attempt has the job, so this one was rolled back";
                    return Err(Error::new(ErrorKind::LeaseLost, message));
                }
                Ok(self.commit().await?)
            }
        }
    };
}

#[cfg(feature = "sqlite")]
transaction!(sqlx::Sqlite, Dialect::SQLITE);
#[cfg(feature = "postgres")]
transaction!(sqlx::Postgres, Dialect::POSTGRES);

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Commit {
    #[default]
    NotAsked,
    Started,
    Succeeded,
}

/// How far the handler got with [`Job::commit`], for the worker to read.
#[derive(Clone, Debug, Default)]
pub(super) struct Shared(Arc<Mutex<Commit>>);

impl Shared {
    fn set(&self, commit: Commit) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = commit;
    }

    pub(super) fn get(&self) -> Commit {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
