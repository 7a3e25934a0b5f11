use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_timer::Delay;

use super::{Reply, deadline::within};
use crate::{
    Rejection, RejectionKind,
    dedupe::{Claim, ClaimStatus, ErasedStore, Keys, Settlement},
};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What a request gets while the dedupe store fails or hangs.
///
/// See [`Builder`](super::Builder) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnStoreFailure {
    /// The handler runs, with a warning in the log. A duplicate or a replay can get in, and
    /// [`Delivery::store_failed`](crate::Delivery::store_failed) tells the handler so.
    Handle,
    /// It gets 503 `store_unavailable`. An outage longer than Sent's retries loses events.
    Refuse,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) lease: Duration,
    pub(super) retention: Duration,
    pub(super) wait: Duration,
    pub(super) store_timeout: Duration,
    pub(super) on_store_failure: OnStoreFailure,
}

pub(super) struct Dedupe {
    pub(super) store: Box<dyn ErasedStore>,
    pub(super) policy: Policy,
}

pub(super) enum Verdict {
    Handle(ClaimGuard),
    Reply(Reply),
}

impl Dedupe {
    pub(super) async fn claim(self: &Arc<Self>, keys: Keys) -> Verdict {
        let policy = &self.policy;
        let new_guard = || ClaimGuard {
            dedupe: Arc::clone(self),
            claim: Claim::new(keys, policy.lease, policy.retention),
            pending_settlement: None,
            store_failed: false,
        };
        let mut guard = new_guard();
        let mut waiting_since = None;
        let mut pause = FIRST_PAUSE;
        loop {
            // Armed before the store is asked: it may take the claim though we never hear so.
            guard.pending_settlement = Some(Settlement::Release);
            let status = match self.store.as_memory() {
                Some(memory) => Ok(memory.claim_now(&guard.claim)),
                None => within(policy.store_timeout, self.store.claim(&guard.claim)).await,
            };
            match status {
                Ok(ClaimStatus::Claimed) => return Verdict::Handle(guard),
                Ok(ClaimStatus::Duplicate) => {
                    guard.pending_settlement = None;
                    return Verdict::Reply(Reply::duplicate());
                }
                Ok(ClaimStatus::InProgress) => guard.pending_settlement = None,
                // The store has just said that a copy is running, and one failure does not undo that.
                Err(error) if waiting_since.is_some() => {
                    tracing::warn!(%error, "the dedupe store failed while a copy was waiting");
                    // That claim may land after all, and would then hold this request back too.
                    // Dropping its guard releases it, and the next has a token of its own.
                    guard = new_guard();
                }
                Err(error) => {
                    tracing::warn!(%error, "the dedupe store failed to claim an event");
                    guard.store_failed = true;
                    return match policy.on_store_failure {
                        OnStoreFailure::Handle => Verdict::Handle(guard),
                        OnStoreFailure::Refuse => refuse(
                            RejectionKind::StoreUnavailable,
                            "The receiver's dedupe store is unavailable.",
                        ),
                    };
                }
            }

            let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
            let left = policy.wait.saturating_sub(waited);
            if left.is_zero() {
                return refuse(
                    RejectionKind::InProgress,
                    "A copy of this event is still being handled.",
                );
            }
            Delay::new(pause.min(left)).await;
            pause = pause.saturating_mul(2).min(LONGEST_PAUSE);
        }
    }
}

fn refuse(kind: RejectionKind, message: &'static str) -> Verdict {
    Verdict::Reply(Rejection::new(kind, message).into())
}

/// Settles a claim however the request ends: a panic and a client that hangs up both drop it.
pub(super) struct ClaimGuard {
    dedupe: Arc<Dedupe>,
    claim: Claim,
    /// What the store must still be told.
    pending_settlement: Option<Settlement>,
    pub(super) store_failed: bool,
}

impl ClaimGuard {
    /// Records how the handler ended, so that a drop from here on cannot undo a success.
    pub(super) fn decide(&mut self, settlement: Settlement) {
        self.pending_settlement = Some(settlement);
    }

    pub(super) async fn settle(&mut self) {
        // A store that has just failed is told in the background, and delays the answer no more.
        let Some(settlement) = self.pending_settlement.filter(|_| !self.store_failed) else {
            return;
        };
        let Dedupe { store, policy } = &*self.dedupe;
        if let Some(memory) = store.as_memory() {
            self.pending_settlement = None;
            return memory.settle_now(&self.claim, settlement);
        }
        match within(policy.store_timeout, store.settle(&self.claim, settlement)).await {
            Ok(()) => self.pending_settlement = None,
            Err(error) => {
                tracing::warn!(%error, ?settlement, "the dedupe store failed to settle a claim");
            }
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if let Some(settlement) = self.pending_settlement {
            self.dedupe
                .store
                .settle_detached(self.claim.clone(), settlement);
        }
    }
}
