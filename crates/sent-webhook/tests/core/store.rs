use std::time::Duration;

use sent_webhook::{
    BoxError,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, Keys, MemoryStore, Settlement},
    testing::check_store,
};

pub(crate) fn claim(n: u64) -> Claim {
    let key = |side: u128| Key::from_bytes((u128::from(n) << 1 | side).to_le_bytes());
    Claim::new(Keys::new(key(0), key(1)), Duration::MAX, Duration::MAX)
}

#[tokio::test]
async fn the_memory_store_keeps_the_contract() {
    check_store(&MemoryStore::default()).await;
}

#[test]
fn a_claim_has_its_own_token_and_times_of_a_century_at_most() {
    assert_ne!(claim(0).token(), claim(0).token());
    assert_eq!(claim(0).lease(), Duration::from_secs(3_153_600_000));
    assert_eq!(claim(0).retention(), claim(0).lease());
}

#[tokio::test]
async fn a_full_store_drops_the_oldest_and_never_a_live_claim() {
    let store = MemoryStore::with_capacity(100);
    store.claim(&claim(0)).await.unwrap();
    for n in 1..=1000 {
        assert_eq!(store.claim(&claim(n)).await.unwrap(), ClaimStatus::Claimed);
        store.settle(&claim(n), Settlement::Complete).await.unwrap();
    }
    for n in 0..=1000 {
        let expected = match n {
            0 => ClaimStatus::InProgress,
            1..=900 => ClaimStatus::Claimed,
            _ => ClaimStatus::Duplicate,
        };
        assert_eq!(store.claim(&claim(n)).await.unwrap(), expected, "{n}");
    }
}

/// Looks at the event key alone.
struct OneKey(MemoryStore);

impl DedupeStore for OneKey {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        let keys = Keys::new(claim.keys().event(), claim.keys().event());
        let claim = Claim::new(keys, claim.lease(), claim.retention());
        self.0.claim(&claim).await
    }

    async fn settle(&self, claim: &Claim, settlement: Settlement) -> Result<(), BoxError> {
        self.0.settle(claim, settlement).await
    }

    fn settle_detached(&self, claim: Claim, settlement: Settlement) {
        self.0.settle_detached(claim, settlement);
    }

    async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        self.0.forget(key).await
    }
}

#[tokio::test]
#[should_panic(expected = "either key holds a copy back")]
async fn the_contract_suite_catches_a_flawed_store() {
    check_store(&OneKey(MemoryStore::default())).await;
}
