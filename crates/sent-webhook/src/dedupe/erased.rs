use std::any::Any;

use futures_core::future::BoxFuture;

use super::{Claim, ClaimStatus, DedupeStore, Key, MemoryStore, Settlement};
use crate::BoxError;

/// [`DedupeStore`] as a trait object, so that a receiver's type does not name its store.
pub(crate) trait ErasedStore: Send + Sync {
    /// The in-memory store never waits, so it needs no boxed future and no deadline.
    fn as_memory(&self) -> Option<&MemoryStore>;

    fn claim<'a>(&'a self, claim: &'a Claim) -> BoxFuture<'a, Result<ClaimStatus, BoxError>>;

    fn settle<'a>(
        &'a self,
        claim: &'a Claim,
        settlement: Settlement,
    ) -> BoxFuture<'a, Result<(), BoxError>>;

    fn settle_detached(&self, claim: Claim, settlement: Settlement);

    fn forget(&self, key: Key) -> BoxFuture<'_, Result<bool, BoxError>>;
}

impl<S: DedupeStore> ErasedStore for S {
    fn as_memory(&self) -> Option<&MemoryStore> {
        (self as &dyn Any).downcast_ref()
    }

    fn claim<'a>(&'a self, claim: &'a Claim) -> BoxFuture<'a, Result<ClaimStatus, BoxError>> {
        Box::pin(DedupeStore::claim(self, claim))
    }

    fn settle<'a>(
        &'a self,
        claim: &'a Claim,
        settlement: Settlement,
    ) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(DedupeStore::settle(self, claim, settlement))
    }

    fn settle_detached(&self, claim: Claim, settlement: Settlement) {
        DedupeStore::settle_detached(self, claim, settlement);
    }

    fn forget(&self, key: Key) -> BoxFuture<'_, Result<bool, BoxError>> {
        Box::pin(DedupeStore::forget(self, key))
    }
}
