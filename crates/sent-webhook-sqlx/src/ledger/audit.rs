//! Notices rows that were stored while the triggers were off, and so never reached the ledger.

use std::collections::HashSet;

use super::{Keeper, Settings, facts::Source, fold};
use crate::{
    Error,
    backend::{Backend, Extension, Fact, FactKind, Tables},
    executor::Operation,
    time::millis,
};

/// How many of the newest rows are looked at, and how many of the oldest pending ones.
const SAMPLE_SIZE: i64 = 250;

impl Keeper {
    /// If a sample of the rows lacks a fact, has the whole inbox folded in again.
    pub(crate) async fn audit(&self) -> Result<(), Error> {
        if self.recent_rights(Operation::READ).await?.writable != Tables::Reports {
            return Ok(());
        }
        let sample = self
            .executor
            .run(Operation::READ, |db| Box::pin(sample(db)))
            .await?;
        let ids = &self.not_yet_audited(&sample);
        let check = self
            .executor
            .run(Operation::READ, |db| Box::pin(lacks_facts(db, ids)));
        // An erasure or a change of keywords may have come between its reads. The lock keeps those out.
        if check.await?
            && self
                .step(|db| Box::pin(restart_if_lacking(db, ids)))
                .await?
        {
            tracing::warn!(
                "some rows were stored while the inbox's triggers were off: folding them all in again"
            );
        }
        self.mark_audited(sample);
        Ok(())
    }
}

/// During a pass, any row may still lack its facts.
async fn sample(db: &mut (dyn Backend + '_)) -> Result<Vec<i64>, Error> {
    if db.arrears(Tables::Reports).await?.has_pass() {
        return Ok(Vec::new());
    }
    db.folded_sample(SAMPLE_SIZE).await
}

async fn restart_if_lacking(db: &mut (dyn Backend + '_), ids: &[i64]) -> Result<bool, Error> {
    let is_lacking = lacks_facts(db, ids).await?;
    if is_lacking {
        db.restart_backfill(Extension::Ledger).await?;
    }
    Ok(is_lacking)
}

async fn lacks_facts(db: &mut (dyn Backend + '_), ids: &[i64]) -> Result<bool, Error> {
    if ids.is_empty() || db.arrears(Tables::Reports).await?.has_pass() {
        return Ok(false);
    }
    let settings = Settings::read(db).await?;
    let pruned_until = db.now().await? - millis(settings.retention());
    let is_kept = |fact: &Fact| fact.kind != FactKind::Message || fact.received_at > pruned_until;

    for ids in ids.chunks(fold::BATCH_SIZE) {
        let rows = db.stored_events(ids).await?;
        let mut expected = Vec::new();
        for source in Source::of_rows(&rows) {
            expected.extend(source.facts(&settings).into_iter().filter(is_kept));
        }
        let stored = db.stored_versions(&expected).await?;
        let stored: HashSet<_> = stored.iter().map(Fact::id).collect();
        if expected.iter().any(|fact| !stored.contains(&fact.id())) {
            return Ok(true);
        }
    }
    Ok(false)
}
