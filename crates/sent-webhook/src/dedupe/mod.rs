//! The store that remembers which events were handled.
//!
//! A [`Receiver`](crate::Receiver) claims a delivery's [`Keys`] before the handler runs. It
//! completes the claim on a 2xx and releases it otherwise, so that Sent's retry runs the handler
//! again. This is at-least-once handling with duplicates suppressed, within one process unless
//! the store is shared.
//!
//! [`MemoryStore`] is the default, and `sent-webhook-sqlx` has one for SQLite and PostgreSQL. To
//! write another, implement [`DedupeStore`] and run `testing::check_store` on it.
//!
//! ```
//! use std::time::Duration;
//! use sent_webhook::dedupe::{Claim, ClaimStatus, DedupeStore, Key, Keys, MemoryStore, Settlement};
//!
//! # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
//! let store = MemoryStore::default();
//! let keys = Keys::new(Key::from_bytes([1; 16]), Key::from_bytes([2; 16]));
//! let claim = || Claim::new(keys, Duration::from_secs(45), Duration::from_secs(3600));
//!
//! let first = claim();
//! assert_eq!(store.claim(&first).await?, ClaimStatus::Claimed);
//! assert_eq!(store.claim(&claim()).await?, ClaimStatus::InProgress);
//! store.settle(&first, Settlement::Complete).await?;
//! assert_eq!(store.claim(&claim()).await?, ClaimStatus::Duplicate);
//! # Ok(()) }
//! ```

mod completed;
mod erased;
mod key;
mod memory;

use std::time::Duration;

pub(crate) use self::erased::ErasedStore;
pub use self::{
    key::{Key, Keys},
    memory::MemoryStore,
};
use crate::BoxError;

/// Records claims and completed keys. The [module](self) has an example.
///
/// The receiver may drop any of these futures before it ends.
pub trait DedupeStore: Send + Sync + 'static {
    /// Takes both keys or neither, atomically.
    ///
    /// It is a duplicate if either key is completed, and else in progress if either is under a
    /// lease that has not ended. In both cases nothing is recorded.
    fn claim(&self, claim: &Claim) -> impl Future<Output = Result<ClaimStatus, BoxError>> + Send;

    /// Ends a claim, as [`Settlement`] describes. Doing so twice is harmless.
    fn settle(
        &self,
        claim: &Claim,
        settlement: Settlement,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Does what [`settle`](Self::settle) does, for a request that was dropped.
    ///
    /// It is called from `Drop`, so it must neither block nor panic: spawn a task if need be. It
    /// may follow a [`claim`](Self::claim) that was dropped halfway, and must then take effect
    /// after it.
    fn settle_detached(&self, claim: Claim, settlement: Settlement);

    /// Forgets a completed key and the one completed with it. Returns whether it was known.
    fn forget(&self, key: Key) -> impl Future<Output = Result<bool, BoxError>> + Send;
}

/// One attempt to handle a delivery. The [module](self) has an example.
#[derive(Clone, Debug)]
pub struct Claim {
    keys: Keys,
    token: u64,
    lease: Duration,
    retention: Duration,
}

/// Longer times are cut to this, so that no store's arithmetic overflows.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

impl Claim {
    /// A claim with a fresh token. Times over a hundred years count as that.
    pub fn new(keys: Keys, lease: Duration, retention: Duration) -> Self {
        Self {
            keys,
            token: rand::random(),
            lease: lease.min(CENTURY),
            retention: retention.min(CENTURY),
        }
    }

    /// The keys to claim.
    pub fn keys(&self) -> Keys {
        self.keys
    }

    /// A random number that tells this attempt from every other, in any process.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// How long the claim stands if it is never settled.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// How long its keys are kept once it is completed.
    pub fn retention(&self) -> Duration {
        self.retention
    }
}

/// A store's answer to a [`Claim`]. The [module](self) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClaimStatus {
    /// Both keys are now held by this claim.
    Claimed,
    /// A key is held by another claim.
    InProgress,
    /// A key is completed.
    Duplicate,
}

/// How a [`Claim`] ends. The [module](self) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The event was handled: keep both keys for the retention. That is true whoever holds them
    /// now, so the token plays no part.
    Complete,
    /// The event was not handled: free the keys, but only where this claim's token holds them.
    Release,
}
