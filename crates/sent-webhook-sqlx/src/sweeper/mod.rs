//! Writers only insert into the ledger, and one sweeper at a time merges what they have added.
//!
//! | Module | Job |
//! |---|---|
//! | `merge` | merges updates into their messages, wakes their sends, and prunes both |
//! | `consent` | marks the changes that are replaced, and makes the rows of consent for SQL |
//! | `outcomes`, `outage` | stores the jobs of the verdicts that are due, unless an outage puts them off |
//! | `fold` | reads the inbox's events again |
//! | `upkeep` | when all that is done |

pub(crate) mod consent;
pub(crate) mod fold;
mod merge;
mod outage;
mod outcomes;
mod upkeep;

use std::{
    fmt,
    sync::{Arc, Mutex, atomic::AtomicI64},
    time::Duration,
};

use futures_util::future::BoxFuture;
use sent_webhook::dedupe::Key;
use tokio::{sync::watch, time::Instant};

use crate::{
    database::{Database, Db, Operation},
    error::{Error, Fault, Result},
    model::Settings,
    mutex::lock,
    tables::{
        settings,
        sweeping::{self, Work},
    },
};

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Hears how many more rows a long task has dealt with.
pub(crate) type Progress = Arc<dyn Fn(u64) + Send + Sync>;

/// Every inbox has one, whether or not it has opened the ledger.
#[derive(Clone)]
pub(crate) struct Sweeper {
    pub(crate) database: Database,
    pub(crate) progress: Option<Progress>,
    /// Wakes this process's workers.
    arrivals: watch::Sender<()>,
    /// Wakes those that send.
    pub(crate) due_sends: watch::Sender<()>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Held for a step and the pause after it, so that two tasks cannot fill each other's pauses.
    turn: tokio::sync::Mutex<()>,
    /// When this process last kept the ledger, by the database's clock.
    kept_at: AtomicI64,
    last_warning: Mutex<Option<Instant>>,
}

impl Sweeper {
    pub(crate) fn new(database: Database, arrivals: watch::Sender<()>) -> Self {
        Self {
            database,
            progress: None,
            arrivals,
            due_sends: watch::Sender::new(()),
            shared: Arc::default(),
        }
    }

    pub(crate) async fn settings(&self) -> Result<Settings> {
        self.database
            .run(Operation::READ, |db| Box::pin(settings::read(db)))
            .await
    }

    async fn work(&self) -> Result<Work> {
        self.database
            .run(Operation::READ, |db| Box::pin(sweeping::work(db)))
            .await
    }

    /// Runs one batch in a transaction, while no other process runs any.
    pub(crate) async fn step<'a, T: Send + 'a>(
        &'a self,
        work: impl for<'c> Fn(&'c mut Db<'a>) -> BoxFuture<'c, Result<T>> + Send + Sync + 'a,
    ) -> Result<T> {
        let _turn = self.shared.turn.lock().await;
        let work = Arc::new(work);
        let started = Instant::now();
        let step = self.database.run(Operation::TRANSACTION, move |db| {
            let work = Arc::clone(&work);
            Box::pin(async move {
                sweeping::lock(db).await?;
                work(db).await
            })
        });
        let value = step.await?;
        self.database.give_way(started).await;
        Ok(value)
    }

    /// Runs a step on some keys. If one of them is unreadable or is refused, halving finds it, so that it
    /// stops no other. Returns what the steps gave, and the keys that were left out.
    async fn step_on<'a, T: Send + 'a>(
        &'a self,
        keys: &'a [Key],
        work: impl for<'c> Fn(&'c mut Db<'a>, &'a [Key]) -> BoxFuture<'c, Result<T>>
        + Copy
        + Send
        + Sync
        + 'a,
    ) -> Result<(Vec<T>, Vec<Key>)> {
        let mut values = Vec::new();
        let mut left_out = Vec::new();
        let mut parts = vec![keys];
        while let Some(part) = parts.pop() {
            match self.step(move |db| work(db, part)).await {
                Ok(value) => values.push(value),
                Err(error) if error.fault() != Fault::Rejected => return Err(error),
                Err(_) if part.len() > 1 => {
                    parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)));
                }
                Err(error) => {
                    self.warn(&error, "the ledger left a key out of its tables for SQL");
                    left_out.extend(part);
                }
            }
        }
        self.report(keys.len());
        Ok((values, left_out))
    }

    /// Tells the user's hook that a long task has dealt with this many more rows.
    pub(crate) fn report(&self, rows: usize) {
        if let Some(progress) = &self.progress {
            progress(rows as u64);
        }
    }

    /// Whatever stops one round stops the next, so this logs once a minute at most.
    fn warn(&self, error: &Error, what: &str) {
        let mut last = lock(&self.shared.last_warning);
        if last.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(%error, "{what}");
        }
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweeper").finish_non_exhaustive()
    }
}
