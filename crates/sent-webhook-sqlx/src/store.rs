use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use sent_webhook::{
    BoxError,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, Settlement},
};
use sqlx::Row;
use tokio::{runtime::Handle, sync::oneshot, time::Instant};

use crate::{
    Error, Pool,
    database::{BATCH, IfMissing, PRUNE_EVERY, millis, on_pool, query},
    error::within,
};

/// For work that no request waits for any more.
const TASK_TIMEOUT: Duration = Duration::from_secs(30);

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
    pool: Pool,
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
        Ok(Self::new(Pool::connect(url, IfMissing::Create).await?))
    }

    /// Uses the application's pool, and creates the tables if they are missing.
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
        Self {
            pool,
            runtime: Handle::current(),
            next_prune: Arc::new(Mutex::new(Instant::now())),
        }
    }

    /// What holds a claim back, if anything does. It takes no lock.
    async fn obstacle(&self, claim: &Claim) -> Result<Option<ClaimStatus>, Error> {
        let ([a, b], now) = (sorted(claim), self.pool.dialect().now);
        let completed: Option<bool> = on_pool!(&self.pool, |pool| {
            let live = query!(
                "SELECT token IS NULL FROM sent_webhook_dedupe
                 WHERE key IN ($1, $2) AND expires_at > {now} ORDER BY 1 DESC LIMIT 1"
            );
            let live = live
                .bind(&a[..])
                .bind(&b[..])
                .try_map(|row| Row::try_get(&row, 0));
            live.fetch_optional(pool).await?
        });
        Ok(completed.map(|completed| match completed {
            true => ClaimStatus::Duplicate,
            false => ClaimStatus::InProgress,
        }))
    }

    fn upsert(&self) -> String {
        let now = self.pool.dialect().now;
        format!(
            "INSERT INTO sent_webhook_dedupe AS held (key, other_key, token, expires_at)
             VALUES ($1, $2, $3, {now} + $4), ($2, $1, $3, {now} + $4)
             ON CONFLICT (key) DO UPDATE SET other_key = excluded.other_key,
                 token = excluded.token, expires_at = excluded.expires_at"
        )
    }

    async fn take(&self, claim: &Claim) -> Result<ClaimStatus, Error> {
        let ([a, b], dialect) = (sorted(claim), self.pool.dialect());
        on_pool!(&self.pool, |pool| {
            let mut transaction = pool.begin_with(dialect.begin).await?;
            let take = query!("{} WHERE held.expires_at <= {}", self.upsert(), dialect.now);
            let take = take.bind(&a[..]).bind(&b[..]).bind(token(claim));
            let taken = take
                .bind(millis(claim.lease()))
                .execute(&mut *transaction)
                .await?;
            if taken.rows_affected() == 2 {
                transaction.commit().await?;
                return Ok(ClaimStatus::Claimed);
            }
            transaction.rollback().await?;
        });
        Ok(self
            .obstacle(claim)
            .await?
            .unwrap_or(ClaimStatus::InProgress))
    }

    async fn end(&self, claim: &Claim, settlement: Settlement) -> Result<(), Error> {
        match settlement {
            Settlement::Complete => self.complete(claim).await,
            Settlement::Release => self.release(claim).await,
        }
    }

    async fn complete(&self, claim: &Claim) -> Result<(), Error> {
        let [a, b] = sorted(claim);
        on_pool!(&self.pool, |pool| {
            let keep = query!("{}", self.upsert()).bind(&a[..]).bind(&b[..]);
            keep.bind(None::<i64>)
                .bind(millis(claim.retention()))
                .execute(pool)
                .await?;
        });
        self.prune_if_due();
        Ok(())
    }

    async fn release(&self, claim: &Claim) -> Result<(), Error> {
        // One at a time, since a `DELETE` locks its rows in no set order.
        for key in sorted(claim) {
            on_pool!(&self.pool, |pool| {
                let free = query!("DELETE FROM sent_webhook_dedupe WHERE key = $1 AND token = $2");
                free.bind(&key[..]).bind(token(claim)).execute(pool).await?;
            });
        }
        Ok(())
    }

    /// Deletes a completed key, and the one that was completed with it.
    async fn delete(&self, key: &[u8]) -> Result<bool, Error> {
        let now = self.pool.dialect().now;
        on_pool!(&self.pool, |pool| {
            let delete = query!(
                "WITH found AS (
                     SELECT key, other_key FROM sent_webhook_dedupe
                     WHERE key = $1 AND token IS NULL AND expires_at > {now}
                 )
                 DELETE FROM sent_webhook_dedupe WHERE token IS NULL
                 AND key IN (SELECT key FROM found UNION SELECT other_key FROM found)"
            );
            Ok(delete.bind(key).execute(pool).await?.rows_affected() > 0)
        })
    }

    fn prune_if_due(&self) {
        let mut next = self
            .next_prune
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if *next <= Instant::now() {
            *next = Instant::now() + PRUNE_EVERY;
            let store = self.clone();
            self.runtime.spawn(async move {
                if let Err(error) = store.prune().await {
                    tracing::warn!(%error, "the dedupe store failed to prune");
                }
            });
        }
    }

    async fn prune(&self) -> Result<(), Error> {
        let dialect = self.pool.dialect();
        let expired = dialect.among(&format!(
            "SELECT key FROM sent_webhook_dedupe WHERE expires_at <= {}
             ORDER BY expires_at LIMIT {BATCH}",
            dialect.now
        ));
        let delete = format!("DELETE FROM sent_webhook_dedupe WHERE key {expired}");
        self.pool.in_batches(&delete, &[]).await.map(drop)
    }
}

/// In one order everywhere, so that two transactions cannot deadlock over them.
fn sorted(claim: &Claim) -> [[u8; 16]; 2] {
    let mut keys = [claim.keys().event(), claim.keys().signed()].map(|key| *key.as_bytes());
    keys.sort_unstable();
    keys
}

fn token(claim: &Claim) -> i64 {
    claim.token().cast_signed()
}

impl DedupeStore for SqlStore {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        if let Some(status) = self.obstacle(claim).await? {
            return Ok(status);
        }
        // In a task, so that a claim which lands after its request was dropped can undo itself.
        let (store, claim) = (self.clone(), claim.clone());
        let (sender, status) = oneshot::channel();
        self.runtime.spawn(async move {
            let taken = within(TASK_TIMEOUT, store.take(&claim)).await;
            if let Err(Ok(ClaimStatus::Claimed)) = sender.send(taken) {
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
            if let Err(error) = within(TASK_TIMEOUT, store.end(&claim, settlement)).await {
                tracing::warn!(%error, ?settlement, "the dedupe store failed to settle a claim");
            }
        });
    }

    async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        Ok(self.delete(key.as_bytes()).await?)
    }
}
