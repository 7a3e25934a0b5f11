//! Deletes old messages, and says whether the inbox's rows may be deleted.

use std::collections::BTreeMap;

use super::{Keeper, Settings, message::Report, refusal};
use crate::{
    Error, ErrorKind,
    backend::{Backend, Fact, KeyBytes, OldMessage, Tables},
    executor::Operation,
    scope::Scope,
    time::millis,
};

const BATCH_SIZE: i64 = 250;

/// Whether deleting the inbox's finished rows could lose their facts.
pub(crate) enum Clearance {
    /// They are all folded in, or there is no ledger.
    Folded,
    /// Some may not be, for this reason, but a trigger keeps those.
    Guarded(Error),
    /// Some may not be, for this reason, and nothing would keep them.
    Refused(Error),
}

impl Keeper {
    /// Folds in the rows that wait, before the inbox is pruned.
    pub(crate) async fn clear_for_pruning(&self) -> Result<Clearance, Error> {
        let rights = self.rights().await?;
        let folded = match (rights.installed, rights.writable) {
            (Tables::None, _) => Ok(()),
            (_, Tables::None) => {
                let message =
                    "this role may not write the ledger's tables, or one of them is missing";
                Err(Error::new(ErrorKind::Database, message))
            }
            _ => self.finish_folding().await,
        };
        Ok(match folded {
            Ok(()) => Clearance::Folded,
            Err(error) if rights.installed == Tables::Reports => Clearance::Guarded(error),
            Err(error) => Clearance::Refused(error),
        })
    }

    /// Does all the upkeep once, if this role may, for a ledger that perhaps no process has open.
    pub(crate) async fn prune_with_inbox(&self) {
        if self.known_rights().writable == Tables::None {
            return;
        }
        let upkeep = async {
            self.prune().await?;
            self.update_tables().await
        };
        if let Err(error) = upkeep.await {
            tracing::warn!(%error, "the ledger failed to prune");
        }
    }

    /// A message goes whole, once its newest event is old. What was left of a part could say that a
    /// delivered message was only sent. One that is tracked stays until it has its verdict.
    pub(super) async fn prune(&self) -> Result<u64, Error> {
        self.fold_waiting().await?;
        // That notes which messages wait for a verdict.
        self.update_tables().await?;
        let until = self.executor.run(Operation::READ, |db| {
            Box::pin(async move {
                let retention = Settings::read(db).await?.retention();
                Ok(db.now().await? - millis(retention))
            })
        });
        let until = until.await?;
        let mut after = OldMessage {
            received_at: i64::MIN,
            key: KeyBytes::default(),
        };
        let mut total = 0;
        loop {
            let old = self.executor.run(Operation::READ, move |db| {
                Box::pin(db.old_messages(until, after, BATCH_SIZE))
            });
            let old = old.await?;
            let Some(&last) = old.last() else {
                return Ok(total);
            };
            let keys: Vec<_> = old.iter().map(|message| message.key).collect();
            total += self
                .step(|db| Box::pin(self.delete_messages(db, &keys, until)))
                .await?;
            after = last;
        }
    }

    async fn delete_messages(
        &self,
        db: &mut (dyn Backend + '_),
        keys: &[KeyBytes],
        until: i64,
    ) -> Result<u64, Error> {
        let undecided = if self.known_rights().writable == Tables::Reports {
            db.undecided_among(keys).await?
        } else {
            // With no upgrade, an older build's message may be the only record of an opt-out.
            let messages = db.facts(&Scope::default(), keys).await?;
            let opt_outs: Vec<_> = messages.iter().filter_map(refusal).collect();
            db.insert_facts(&opt_outs).await?;
            undecided_keys(&messages)
        };
        let mut keys = keys.to_vec();
        keys.retain(|key| !undecided.contains(key));
        db.delete_messages(&keys, until).await
    }
}

/// The keys of the tracked messages that have no verdict, for a role that cannot read the table of those.
fn undecided_keys(facts: &[Fact]) -> Vec<KeyBytes> {
    let mut has_verdict = BTreeMap::new();
    for fact in facts {
        if let Ok(report) = Report::read(fact)
            && let Some(tracked) = report.details.tracked
        {
            *has_verdict
                .entry((fact.key, &fact.namespace))
                .or_insert(false) |= tracked.verdict.is_some();
        }
    }
    has_verdict.retain(|_, has_verdict| !*has_verdict);
    has_verdict.into_keys().map(|(key, _)| key).collect()
}
