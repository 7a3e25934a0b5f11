//! Deletes finished rows, and records that, so that a pruned event is not taken for a lost one.

use std::time::Duration;

use sent_webhook::{Event, dedupe::Key};
use tokio::time::Instant;

use super::Inbox;
use crate::{
    database::{Db, Operation},
    error::Error,
    model::{JobId, JobState, Setting},
    scope::Scope,
    tables::{
        entries, erasures,
        jobs::{self, Finished, FinishedJob},
        settings,
    },
};

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Inbox {
    /// Deletes the rows that have been done for at least `age`, and returns how many. A worker
    /// does this for its own namespace, after its retention.
    ///
    /// Their keys go with them, so a later copy of one of these events is stored as new.
    ///
    /// If the database has a ledger, this prunes that too, by its own retention.
    pub async fn prune(&self, age: Duration) -> Result<u64, Error> {
        self.delete_finished(JobState::Done, age).await
    }

    /// Deletes the rows that have been dead for at least `age`, and returns how many. Their
    /// events are lost, and [`recover`](Self::recover) leaves them out.
    pub async fn prune_dead(&self, age: Duration) -> Result<u64, Error> {
        self.delete_finished(JobState::Dead, age).await
    }

    async fn delete_finished(&self, state: JobState, age: Duration) -> Result<u64, Error> {
        let which = self.finished(state, age).await?;
        // A new ledger or a new keyword needs the events that it has yet to read.
        self.sweeper.finish_refold().await?;
        let mut deleted = 0;
        let mut batch = self.next_finished(which, &[]).await?;
        while !batch.is_empty() {
            let started = Instant::now();
            let delete = self.database.run(Operation::TRANSACTION, |db| {
                Box::pin(self.delete(db, &batch, which))
            });
            deleted += delete.await?;
            self.database.give_way(started).await;
            batch = self.next_finished(which, &batch).await?;
        }
        let upkeep = async {
            self.sweeper.prune().await?;
            self.sweeper.update_consent().await
        };
        if let Err(error) = self.sweeper.if_permitted(upkeep).await {
            tracing::warn!(%error, "the ledger failed to prune");
        }
        Ok(deleted)
    }

    async fn delete(
        &self,
        db: &mut Db<'_>,
        batch: &[FinishedJob],
        which: Finished,
    ) -> Result<u64, Error> {
        let own = self.names.scope(db).await?;
        let ids: Vec<_> = batch.iter().map(|job| job.id).collect();
        if which.state == JobState::Dead {
            record_each(db, &ids, which.until).await?;
        } else if let Some(until) = batch.iter().map(|job| job.received_at).max() {
            let prunes = settings::prunes(db).await?;
            if !prunes
                .iter()
                .any(|(scope, known)| *scope == own && *known >= until)
            {
                settings::write(db, &Setting::PrunedUntil { scope: own, until }).await?;
            }
        }
        jobs::delete(db, &ids, which).await
    }
}

/// A dead job is pruned at any age, so a time would put all the events before it in doubt.
async fn record_each(db: &mut Db<'_>, ids: &[JobId], at: i64) -> Result<(), Error> {
    let entries = entries::read(db, ids).await?;
    let events = entries
        .iter()
        .filter_map(|entry| Some(pruned_key(entry.namespace(), entry.event().ok()?)));
    let mut keys: Vec<_> = events.collect();
    keys.sort_unstable();
    keys.dedup();
    erasures::record(db, &Scope::EVERYTHING, Key::from_bytes([0; 16]), &keys, at).await
}

/// It is the same for the event in Sent's log, whose JSON may be written in another way.
pub(super) fn pruned_key(namespace: &str, event: &Event) -> Key {
    let mut value: serde_json::Value =
        serde_json::from_str(event.json()).unwrap_or_else(|_| event.json().into());
    value.sort_all_objects();
    Key::of_event_key(&format!("\0pruned\0{namespace}"), &value.to_string())
}
