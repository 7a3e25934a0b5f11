use std::time::Duration;

use futures_util::future::join_all;
use sent_webhook::{
    dedupe::{Claim, ClaimStatus, DedupeStore, Settlement},
    testing::check_store,
};
use sent_webhook_sqlx::SqlStore;
use sent_webhook_tests::{database::Database, signal::after_writes};

use crate::{HOUR, sample};

sent_webhook_tests::on_both_databases! {
    it_keeps_the_contract,
    it_outlasts_a_restart_and_prunes_itself,
    claims_and_releases_of_one_event_never_deadlock,
}

sent_webhook_tests::behind_poolers!(it_keeps_the_contract);

async fn it_keeps_the_contract(database: Database) {
    check_store(&SqlStore::connect(&database.url).await.unwrap()).await;
}

async fn it_outlasts_a_restart_and_prunes_itself(database: Database) {
    let claim = |retention| Claim::new(sample().delivery().keys(), HOUR, retention);
    let (kept, store) = (
        claim(Duration::MAX),
        SqlStore::connect(&database.url).await.unwrap(),
    );
    for claim in [&kept, &claim(Duration::ZERO), &claim(Duration::ZERO)] {
        store.settle(claim, Settlement::Complete).await.unwrap();
    }

    let store = SqlStore::connect(&database.url).await.unwrap();
    assert_eq!(store.claim(&kept).await.unwrap(), ClaimStatus::Duplicate);
    store
        .settle(&claim(HOUR), Settlement::Complete)
        .await
        .unwrap();
    after_writes("it prunes", async || {
        database.count("sent_webhook_dedupe").await == 4
    })
    .await;
}

async fn claims_and_releases_of_one_event_never_deadlock(database: Database) {
    let (store, keys) = (
        SqlStore::connect(&database.url).await.unwrap(),
        sample().delivery().keys(),
    );
    let holders = std::cell::Cell::new(0);
    join_all((0..8).map(async |_| {
        for _ in 0..40 {
            let claim = Claim::new(keys, HOUR, HOUR);
            if store.claim(&claim).await.unwrap() == ClaimStatus::Claimed {
                assert_eq!(holders.replace(1), 0);
                tokio::task::yield_now().await;
                holders.set(0);
                store.settle(&claim, Settlement::Release).await.unwrap();
            }
        }
    }))
    .await;
    assert_eq!(database.count("sent_webhook_dedupe").await, 0);
}
