use std::sync::{Arc, Mutex};

use sent_webhook::{
    BoxError,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, Settlement},
};
use tokio::{runtime::Handle, sync::oneshot, time::Instant};

use crate::{
    database::{Access, Database, IfMissing, Operation, Pool},
    error::Error,
    mutex::lock,
    schema::{self, Purpose},
    tables::{BATCH_SIZE, dedupe},
    time::PRUNE_INTERVAL,
};

/// A dedupe store that replicas share, and that outlasts a restart.
///
/// It holds only hashes, takes its time from the database, and prunes itself. Clones are cheap.
///
/// ```no_run
/// use sent_webhook::{Receiver, Verifier};
/// use sent_webhook_sqlx::SqlStore;
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let store = SqlStore::connect("postgres://app@localhost/app").await?;
/// let receiver = Receiver::builder(Verifier::from_env()?).store(store).build();
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SqlStore {
    database: Database,
    runtime: Handle,
    next_prune: Arc<Mutex<Instant>>,
}

impl SqlStore {
    /// Connects as [`Inbox::connect`](crate::Inbox::connect) does.
    ///
    /// # Errors
    ///
    /// The URL is wrong, the database cannot be reached, or a later release has written to it.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::new(Database::connect(url, IfMissing::Create).await?).await
    }

    /// Uses the application's pool, and creates the tables if they are missing.
    ///
    /// # Errors
    ///
    /// The database cannot be reached, or a later release has written to it.
    pub async fn from_pool(pool: impl Into<Pool>) -> Result<Self, Error> {
        Self::new(Database::adopt(pool.into()).await?).await
    }

    async fn new(database: Database) -> Result<Self, Error> {
        schema::prepare(&database, Purpose::DedupeStore).await?;
        Ok(Self {
            database,
            runtime: Handle::current(),
            next_prune: Arc::new(Mutex::new(Instant::now())),
        })
    }

    /// What holds a claim back, if anything does. It takes no lock.
    async fn conflict(&self, claim: &Claim) -> Result<Option<ClaimStatus>, Error> {
        let read = Operation::DEDUPE.access(Access::Read);
        let completed = self
            .database
            .run(read, |db| Box::pin(dedupe::is_completed(db, claim)))
            .await?;
        Ok(match completed {
            Some(true) => Some(ClaimStatus::Duplicate),
            Some(false) => Some(ClaimStatus::InProgress),
            None => None,
        })
    }

    async fn take(&self, claim: &Claim) -> Result<ClaimStatus, Error> {
        let transaction = Operation::DEDUPE.access(Access::Transaction);
        let taken = self.database.run(transaction, |db| {
            Box::pin(async move {
                let taken = dedupe::take(db, claim).await?;
                if taken == 1 {
                    dedupe::release(db, claim).await?;
                }
                Ok(taken == 2)
            })
        });
        if taken.await? {
            return Ok(ClaimStatus::Claimed);
        }
        Ok(self
            .conflict(claim)
            .await?
            .unwrap_or(ClaimStatus::InProgress))
    }

    async fn end(&self, claim: &Claim, settlement: Settlement) -> Result<(), Error> {
        let ended = self.database.run(Operation::DEDUPE, |db| match settlement {
            Settlement::Complete => Box::pin(dedupe::complete(db, claim)),
            Settlement::Release => Box::pin(dedupe::release(db, claim)),
        });
        ended.await?;
        if settlement == Settlement::Complete {
            self.prune_if_due();
        }
        Ok(())
    }

    fn prune_if_due(&self) {
        let mut next = lock(&self.next_prune);
        if *next <= Instant::now() {
            *next = Instant::now() + PRUNE_INTERVAL;
            let store = self.clone();
            self.runtime.spawn(async move {
                if let Err(error) = store.prune().await {
                    tracing::warn!(%error, "the dedupe store failed to prune");
                }
            });
        }
    }

    async fn prune(&self) -> Result<(), Error> {
        loop {
            let started = Instant::now();
            let pruned = self.database.run(Operation::WRITE, |db| {
                Box::pin(dedupe::prune(db, BATCH_SIZE))
            });
            if pruned.await? < BATCH_SIZE as u64 {
                return Ok(());
            }
            self.database.give_way(started).await;
        }
    }
}

impl DedupeStore for SqlStore {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        if let Some(status) = self.conflict(claim).await? {
            return Ok(status);
        }
        // In a task, so that a claim which lands after its request was dropped can undo itself.
        let store = self.clone();
        let claim = claim.clone();
        let (sender, status) = oneshot::channel();
        self.runtime.spawn(async move {
            let taken = store.take(&claim).await;
            // After an error too, the claim may have landed.
            if let Err(Ok(ClaimStatus::Claimed) | Err(_)) = sender.send(taken) {
                store.settle_detached(claim, Settlement::Release);
            }
        });
        Ok(status.await.map_err(|_| Error::runtime_gone())??)
    }

    async fn settle(&self, claim: &Claim, settlement: Settlement) -> Result<(), BoxError> {
        Ok(self.end(claim, settlement).await?)
    }

    fn settle_detached(&self, claim: Claim, settlement: Settlement) {
        let store = self.clone();
        self.runtime.spawn(async move {
            if let Err(error) = store.end(&claim, settlement).await {
                tracing::warn!(%error, ?settlement, "the dedupe store failed to settle a claim");
            }
        });
    }

    async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        Ok(self
            .database
            .run(Operation::DEDUPE, |db| Box::pin(dedupe::forget(db, key)))
            .await?)
    }
}
