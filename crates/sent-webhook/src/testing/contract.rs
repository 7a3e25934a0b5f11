use std::time::Duration;

use futures_timer::Delay;
use futures_util::{FutureExt, future::join_all};
use uuid::Uuid;

use crate::dedupe::{
    Claim,
    ClaimStatus::{self, Claimed, Duplicate, InProgress},
    DedupeStore, Key, Keys,
    Settlement::{self, Complete, Release},
};

const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(30);

/// Checks that a store keeps every promise of [`DedupeStore`].
///
/// It uses random keys, so the store need not be empty. It takes about a second.
///
/// ```
/// use sent_webhook::{dedupe::MemoryStore, testing::check_store};
///
/// # #[tokio::main] async fn main() {
/// check_store(&MemoryStore::default()).await;
/// # }
/// ```
///
/// # Panics
///
/// At the first promise that is broken, naming it.
pub async fn check_store(store: &impl DedupeStore) {
    let suite = Suite(store);
    suite.either_key_counts().await;
    suite.release_frees_both_keys().await;
    suite.tokens_fence_releases().await;
    suite.a_late_completion_counts().await;
    suite.retention_ends().await;
    suite.forgetting().await;
    suite.one_of_many_wins().await;
    suite.detached_settlements().await;
}

fn key() -> Key {
    Key::from_bytes(Uuid::new_v4().into_bytes())
}

fn fresh() -> Keys {
    Keys::new(key(), key())
}

fn claim(keys: Keys) -> Claim {
    Claim::new(keys, LONG, LONG)
}

/// Two other pairs, each sharing one key with `keys`.
fn overlapping(keys: Keys) -> [Keys; 2] {
    [
        Keys::new(keys.event(), key()),
        Keys::new(key(), keys.signed()),
    ]
}

struct Suite<'a, S>(&'a S);

impl<S: DedupeStore> Suite<'_, S> {
    async fn claim(&self, claim: &Claim) -> ClaimStatus {
        self.0
            .claim(claim)
            .await
            .expect("the store failed to claim")
    }

    async fn settle(&self, claim: &Claim, settlement: Settlement) {
        let settled = self.0.settle(claim, settlement).await;
        settled.expect("the store failed to settle");
    }

    async fn forget(&self, key: Key) -> bool {
        self.0
            .forget(key)
            .await
            .expect("the store failed to forget")
    }

    async fn expect(&self, keys: Keys, status: ClaimStatus, promise: &str) -> Claim {
        let claim = claim(keys);
        assert_eq!(self.claim(&claim).await, status, "{promise}");
        claim
    }

    /// For what happens with time or in the background, however slow the machine.
    async fn eventually(&self, keys: Keys, status: ClaimStatus, promise: &str) -> Claim {
        for _ in 0..1000 {
            let claim = claim(keys);
            match self.claim(&claim).await {
                found if found == status => return claim,
                Claimed => self.settle(&claim, Release).await,
                _ => {}
            }
            Delay::new(Duration::from_millis(10)).await;
        }
        self.expect(keys, status, promise).await
    }

    async fn either_key_counts(&self) {
        let keys = fresh();
        let first = self.expect(keys, Claimed, "new keys are claimed").await;
        for (status, promise) in [
            (InProgress, "either key holds a copy back"),
            (Duplicate, "either key makes a duplicate"),
        ] {
            self.expect(keys, status, promise).await;
            let [a, b] = overlapping(keys);
            self.expect(a, status, promise).await;
            self.expect(b, status, promise).await;
            let unseen = Keys::new(b.event(), a.signed());
            self.expect(unseen, Claimed, "a refused claim records nothing")
                .await;
            self.settle(&first, Complete).await;
        }

        let live = fresh();
        self.expect(live, Claimed, "new keys are claimed").await;
        let promise = "a completed key outranks one in progress";
        self.expect(Keys::new(live.event(), keys.signed()), Duplicate, promise)
            .await;
        self.expect(Keys::new(keys.event(), live.signed()), Duplicate, promise)
            .await;

        self.settle(&first, Release).await;
        self.expect(keys, Duplicate, "a release does not undo a completion")
            .await;
    }

    async fn release_frees_both_keys(&self) {
        let keys = fresh();
        let first = self.expect(keys, Claimed, "new keys are claimed").await;
        self.settle(&first, Release).await;
        for keys in overlapping(keys) {
            self.expect(keys, Claimed, "a release frees both keys")
                .await;
        }
    }

    /// Returns a claim whose lease has ended, and the claim that took its keys over.
    async fn taken_over(&self) -> (Claim, Claim) {
        let stale = Claim::new(fresh(), SHORT, LONG);
        assert_eq!(self.claim(&stale).await, Claimed, "new keys are claimed");
        let holder = self.eventually(stale.keys(), Claimed, "a lease ends").await;
        (stale, holder)
    }

    async fn tokens_fence_releases(&self) {
        let (stale, holder) = self.taken_over().await;
        self.settle(&stale, Release).await;
        for keys in overlapping(holder.keys()) {
            self.expect(keys, InProgress, "a stale release frees nothing")
                .await;
        }
    }

    async fn a_late_completion_counts(&self) {
        let (stale, holder) = self.taken_over().await;
        self.settle(&stale, Complete).await;
        self.settle(&holder, Release).await;
        self.expect(
            stale.keys(),
            Duplicate,
            "a completion counts after its lease",
        )
        .await;

        let unclaimed = claim(fresh());
        self.settle(&unclaimed, Complete).await;
        self.expect(unclaimed.keys(), Duplicate, "a completion needs no claim")
            .await;
    }

    async fn retention_ends(&self) {
        let kept = Claim::new(fresh(), SHORT, LONG);
        let brief = Claim::new(fresh(), LONG, 2 * SHORT);
        for claim in [&kept, &brief] {
            assert_eq!(self.claim(claim).await, Claimed, "new keys are claimed");
            self.settle(claim, Complete).await;
        }
        self.eventually(brief.keys(), Claimed, "the retention ends")
            .await;
        self.expect(kept.keys(), Duplicate, "completed keys outlive the lease")
            .await;
    }

    async fn forgetting(&self) {
        assert!(
            !self.forget(key()).await,
            "an unknown key is reported as such"
        );
        for pick in [Keys::event, Keys::signed] {
            let keys = fresh();
            let first = self.expect(keys, Claimed, "new keys are claimed").await;
            assert!(
                !self.forget(pick(&keys)).await,
                "a live claim is not forgotten"
            );
            self.expect(keys, InProgress, "a live claim is not forgotten")
                .await;
            self.settle(&first, Complete).await;
            assert!(self.forget(pick(&keys)).await, "a completed key is known");
            self.expect(keys, Claimed, "forgetting one key forgets both")
                .await;
        }
    }

    async fn one_of_many_wins(&self) {
        let keys = fresh();
        for side in 0..2 {
            let claims: Vec<_> = (0..32).map(|_| claim(overlapping(keys)[side])).collect();
            let statuses = join_all(claims.iter().map(|claim| self.claim(claim))).await;
            let winners = statuses.iter().filter(|&&status| status == Claimed);
            assert_eq!(winners.count(), 1, "one of many concurrent claims wins");
        }
    }

    async fn detached_settlements(&self) {
        for (settlement, status) in [(Release, Claimed), (Complete, Duplicate)] {
            let first = self.expect(fresh(), Claimed, "new keys are claimed").await;
            self.0.settle_detached(first.clone(), settlement);
            self.eventually(first.keys(), status, "a detached settlement takes effect")
                .await;
        }

        let dropped: Vec<_> = (0..8).map(|_| claim(fresh())).collect();
        for claim in &dropped {
            drop(self.0.claim(claim).now_or_never());
            self.0.settle_detached(claim.clone(), Release);
        }
        // Time for a claim that was still on its way to land after its release.
        Delay::new(5 * SHORT).await;
        for claim in dropped {
            let promise = "a claim that is dropped halfway does not outlast its release";
            self.eventually(claim.keys(), Claimed, promise).await;
        }
    }
}
