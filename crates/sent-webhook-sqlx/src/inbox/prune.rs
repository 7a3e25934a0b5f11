//! Deletes finished rows, but never one whose facts the ledger lacks.

use std::time::Duration;

use super::{Inbox, JobState};
use crate::{Error, executor::Operation, ledger::Clearance};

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
    /// If the database has a ledger, this prunes that too, by its own retention. A row is kept until
    /// it is folded into the ledger, and the log says why if this process cannot do that.
    pub async fn prune(&self, age: Duration) -> Result<u64, Error> {
        self.delete_finished(JobState::Done, age).await
    }

    /// Deletes the rows that have been dead for at least `age`, and returns how many. Their
    /// events are lost.
    pub async fn prune_dead(&self, age: Duration) -> Result<u64, Error> {
        self.delete_finished(JobState::Dead, age).await
    }

    async fn delete_finished(&self, state: JobState, age: Duration) -> Result<u64, Error> {
        let rows = self.finished(state, age).await?;
        self.triggers.check().await?;
        let clearance = match self.triggers.require_for_ledger() {
            Ok(()) => self.keeper.clear_for_pruning().await?,
            Err(error) => Clearance::Refused(error),
        };
        let mut batches = self.batches(rows);
        let mut found = 0;
        let mut deleted = 0;
        while let Some(batch) = batches.next().await? {
            found += batch.ids.len() as u64;
            if let Clearance::Refused(_) = clearance {
                break;
            }
            self.record_prune(batch.finished_at).await;
            deleted += self
                .executor
                .run(Operation::WRITE, |db| Box::pin(db.delete(&batch.ids, rows)))
                .await?;
        }
        match clearance {
            Clearance::Folded => self.keeper.prune_with_inbox().await,
            Clearance::Guarded(error) | Clearance::Refused(error) if deleted < found => {
                tracing::warn!(%error, "pruning kept rows that may not be folded into the ledger yet");
            }
            Clearance::Guarded(_) | Clearance::Refused(_) => {}
        }
        Ok(deleted)
    }
}
