//! Folds in the rows that were stored without their facts, and prunes old messages.

use std::time::Duration;

use sent_webhook::Event;
use tokio::time::{Instant, sleep};

use super::{
    facts::{self, Source},
    settings::Settings,
};
use crate::{
    Error,
    backend::{Backend, Extension},
    executor::{Executor, Operation},
    schema,
    time::{PRUNE_INTERVAL, millis, share_the_lock},
};

const BATCH_SIZE: i64 = 250;
const CATCH_UP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn run(executor: Executor) {
    let mut next_prune = Instant::now() + PRUNE_INTERVAL;
    let pruner = async {
        loop {
            tokio::time::sleep_until(next_prune).await;
            next_prune = Instant::now() + PRUNE_INTERVAL;
            if let Err(error) = prune(&executor).await {
                tracing::warn!(%error, "the ledger failed to prune");
            }
        }
    };
    let folder = async {
        loop {
            sleep(CATCH_UP_INTERVAL).await;
            if let Err(error) = catch_up(&executor).await {
                tracing::warn!(%error, "the ledger failed to catch up with the inbox");
            }
        }
    };
    tokio::join!(pruner, folder);
}

/// Returns how many rows this process folded. It does nothing if there is no ledger.
pub(crate) async fn catch_up(executor: &Executor) -> Result<u64, Error> {
    let mut folded = 0;
    while let Some(has_more) = schema::backfill(executor, Extension::Ledger).await? {
        let backlog = || executor.run(Operation::READ, |db| db.ledger_backlog());
        // Only as far as the last row that is there now, or a steady stream would never end.
        let mut range = backlog().await?;
        let last = range.map(|(_, last)| last);
        while range.is_some_and(|(first, _)| Some(first) <= last) {
            let started = Instant::now();
            folded += executor
                .run(Operation::TRANSACTION, |db| Box::pin(fold(db)))
                .await?;
            share_the_lock(started).await;
            range = backlog().await?;
        }
        if !has_more {
            break;
        }
    }
    Ok(folded)
}

async fn fold(db: &mut (dyn Backend + '_)) -> Result<u64, Error> {
    let rows = db.take_ledger_backlog(BATCH_SIZE).await?;
    let settings = Settings::read(db).await?;
    let facts = rows
        .iter()
        .filter_map(|(event_key, received_at, namespace, event_id, body)| {
            let namespace = &String::from_utf8_lossy(namespace);
            let source = Source {
                event_key,
                namespace,
                event_id: event_id.as_deref(),
            };
            let fact = facts::of_event(
                &Event::from_slice(body).ok()?,
                &source,
                &settings.keywords(namespace),
            )?;
            Some((*received_at, fact))
        });
    db.insert_facts(&Vec::from_iter(facts)).await?;
    Ok(rows.len() as u64)
}

/// A message goes whole, once its newest event is old. What was left of a part could say that a
/// delivered message was only sent.
pub(super) async fn prune(executor: &Executor) -> Result<u64, Error> {
    let until = executor.run(Operation::READ, |db| {
        Box::pin(async move { Ok(db.now().await? - millis(Settings::read(db).await?.retention())) })
    });
    let (until, mut after, mut total) = (until.await?, (i64::MIN, Vec::new()), 0);
    loop {
        let cursor = &after;
        let mut old = executor
            .run(Operation::READ, |db| {
                db.old_messages(until, cursor, BATCH_SIZE)
            })
            .await?;
        let keys = &Vec::from_iter(old.iter().filter_map(|(_, key)| key[..].try_into().ok()));
        let Some(last) = old.pop() else {
            return Ok(total);
        };
        let started = Instant::now();
        total += executor
            .run(Operation::WRITE, |db| db.delete_messages(keys, until))
            .await?;
        share_the_lock(started).await;
        after = last;
    }
}
