use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use hashbrown::HashMap;

use super::{
    Claim, ClaimStatus, DedupeStore, Key, Settlement,
    completed::{Completed, Tick},
};
use crate::BoxError;

/// The default store: one process's memory, lost when it ends.
///
/// It holds 100,000 completed events unless told otherwise, and grows to that as it needs. When
/// full it drops the oldest. It never drops a live claim, and never fails. Clones share one store.
///
/// ```
/// use sent_webhook::{Receiver, Secret, dedupe::MemoryStore};
///
/// let receiver = Receiver::builder(Secret::generate()?)
///     .store(MemoryStore::with_capacity(1_000_000))
///     .build();
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryStore(Arc<Shared>);

struct Shared {
    epoch: Instant,
    state: Mutex<State>,
}

struct State {
    /// Two for each request in flight, since a receiver settles every claim that it makes.
    leases: HashMap<Key, Lease>,
    completed: Completed,
}

#[derive(Clone, Copy)]
struct Lease {
    token: u64,
    ends: Tick,
}

impl MemoryStore {
    /// A store for this many completed events, and at least one.
    pub fn with_capacity(events: usize) -> Self {
        Self(Arc::new(Shared {
            epoch: Instant::now(),
            state: Mutex::new(State {
                leases: HashMap::default(),
                completed: Completed::new(events),
            }),
        }))
    }

    fn lock(&self) -> (Tick, MutexGuard<'_, State>) {
        let now = ticks(self.0.epoch.elapsed());
        (
            now,
            self.0.state.lock().unwrap_or_else(PoisonError::into_inner),
        )
    }

    pub(crate) fn claim_now(&self, claim: &Claim) -> ClaimStatus {
        let (now, mut state) = self.lock();
        if state.completed.contains(claim.keys, now) {
            return ClaimStatus::Duplicate;
        }
        let keys = claim.keys.both();
        let held = |key| state.leases.get(key).is_some_and(|lease| now < lease.ends);
        if keys.iter().any(held) {
            return ClaimStatus::InProgress;
        }
        let lease = Lease {
            token: claim.token,
            ends: now.saturating_add(ticks(claim.lease)),
        };
        for key in keys {
            state.leases.insert(key, lease);
        }
        ClaimStatus::Claimed
    }

    pub(crate) fn settle_now(&self, claim: &Claim, settlement: Settlement) {
        let (now, mut state) = self.lock();
        for key in claim.keys.both() {
            if let hashbrown::hash_map::Entry::Occupied(lease) = state.leases.entry(key)
                && (settlement == Settlement::Complete || lease.get().token == claim.token)
            {
                lease.remove();
            }
        }
        if settlement == Settlement::Complete {
            let expires = now.saturating_add(ticks(claim.retention));
            state.completed.insert(claim.keys, now, expires);
        }
    }
}

fn ticks(duration: Duration) -> Tick {
    duration.as_nanos().try_into().unwrap_or(Tick::MAX)
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_capacity(100_000)
    }
}

impl DedupeStore for MemoryStore {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        Ok(self.claim_now(claim))
    }

    async fn settle(&self, claim: &Claim, settlement: Settlement) -> Result<(), BoxError> {
        self.settle_now(claim, settlement);
        Ok(())
    }

    fn settle_detached(&self, claim: Claim, settlement: Settlement) {
        self.settle_now(&claim, settlement);
    }

    async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        let (now, mut state) = self.lock();
        Ok(state.completed.forget(key, now))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}
