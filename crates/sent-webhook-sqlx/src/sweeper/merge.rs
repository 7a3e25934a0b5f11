//! Merges updates into their messages, and deletes the messages and sends that are past the retention.

use jiff::Timestamp;
use sent_webhook::dedupe::Key;

use super::Sweeper;
use crate::{
    database::{Db, Operation},
    error::Result,
    facts::Messages,
    model::Setting,
    scope::Scope,
    tables::{jobs, messages, sends, settings, sweeping},
    time::{millis, timestamp},
};

/// On SQLite, a push waits for one such batch at most.
const BATCH_SIZE: usize = 500;

impl Sweeper {
    /// Merges every update that is there now. It goes by key, so a message's updates share one write.
    pub(crate) async fn merge_updates(&self) -> Result<()> {
        self.merge_in_batches_of(BATCH_SIZE).await
    }

    pub(crate) async fn merge_in_batches_of(&self, size: usize) -> Result<()> {
        let mut after = None;
        loop {
            let keys = self.database.run(Operation::READ, move |db| {
                Box::pin(messages::updated_keys(db, after, size))
            });
            let keys = keys.await?;
            if !keys.is_empty() {
                let (woken, _) = self
                    .step_on(&keys, |db, keys| Box::pin(merge(db, keys)))
                    .await?;
                if woken.iter().any(|&sends| sends > 0) {
                    self.due_sends.send_replace(());
                }
            }
            if keys.len() < size {
                return Ok(());
            }
            after = keys.last().copied();
        }
    }

    /// Makes the columns of every message in a scope again, from its record.
    pub(super) async fn remake_messages(&self, scope: &Scope) -> Result<()> {
        let mut after = None;
        loop {
            let keys = self.database.run(Operation::SCAN, move |db| {
                Box::pin(messages::keys(db, scope, after, BATCH_SIZE))
            });
            let keys = keys.await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.step_on(&keys, |db, keys| Box::pin(merge(db, keys)))
                .await?;
            after = keys.last().copied();
        }
    }

    /// Returns how many rows it deleted. A message that is tracked stays until it has its verdict.
    pub(crate) async fn prune(&self) -> Result<u64> {
        let work = self.work().await?;
        if work.has_updates {
            self.merge_updates().await?;
        }
        let until = work.now - millis(self.settings().await?.retention());
        let mut total = self.prune_sends(timestamp(until)).await?;
        loop {
            let any = self.database.run(Operation::READ, |db| {
                Box::pin(messages::old_keys(db, until, 1))
            });
            if any.await?.is_empty() {
                return Ok(total);
            }
            total += self.step(|db| Box::pin(delete_old(db, until))).await?;
        }
    }

    async fn prune_sends(&self, until: Timestamp) -> Result<u64> {
        let mut total = 0;
        let any = || {
            self.database.run(Operation::READ, move |db| {
                Box::pin(sends::has_ended(db, until))
            })
        };
        while any().await? {
            total += self
                .step(move |db| Box::pin(sends::delete_ended(db, until, BATCH_SIZE)))
                .await?;
        }
        Ok(total)
    }
}

/// Returns how many sends it woke.
async fn merge(db: &mut Db<'_>, keys: &[Key]) -> Result<usize> {
    let updates = messages::take_updates(db, keys).await?;
    let mut all = Messages::read(db, keys).await?;
    all.add(updates);
    all.check(keys)?;
    all.add_chains(db, &[]).await?;
    all.save(db).await?;
    let sends = all.sends_with_news();
    if !sends.is_empty() {
        sweeping::hurry(db).await?;
        jobs::wake_sends(db, &sends).await?;
    }
    Ok(sends.len())
}

async fn delete_old(db: &mut Db<'_>, until: i64) -> Result<u64> {
    if settings::read(db).await?.messages_pruned_until < Some(until) {
        settings::write(db, &Setting::MessagesPrunedUntil(until)).await?;
    }
    let keys = messages::old_keys(db, until, BATCH_SIZE).await?;
    messages::delete(db, &keys).await
}
