//! Stores the facts of the inbox's rows: of those that came without them, or of all once more.

use std::collections::HashMap;

use sent_webhook::ledger::{ConsentEvent, ConsentStatus};
use tokio::time::Instant;

use super::{
    Keeper, Settings,
    facts::{self, Source},
};
use crate::{
    Error,
    backend::{Backend, Fact, Pass, Tables},
};

/// Rows folded by one transaction, which reads their bodies.
pub(super) const BATCH_SIZE: usize = 250;

impl Keeper {
    /// Stores the facts that lookups need of the rows that are there now, if this role may.
    pub(crate) async fn fold_waiting(&self) -> Result<(), Error> {
        let Some((tables, mut arrears)) = self.work_left().await? else {
            return Ok(());
        };
        if arrears.upgraded_to.is_some() {
            self.upgrade().await?;
        }
        while arrears.before(Pass::First) > 0 {
            self.advance_passes(tables).await?;
            arrears = self.arrears(tables).await?;
        }
        // Only as far as the last row that is there now, or a steady stream would never end.
        let Some(last) = arrears.last_waiting else {
            return Ok(());
        };
        loop {
            let ids = self
                .step(move |db| Box::pin(fold_backlog(db, tables)))
                .await?;
            self.report(ids.len());
            if ids.len() < BATCH_SIZE || ids.last() >= Some(&last) {
                return Ok(());
            }
        }
    }

    /// Also ends every pass over the whole inbox, after which no row has anything more to add.
    pub(super) async fn finish_folding(&self) -> Result<(), Error> {
        self.fold_waiting().await?;
        self.refold(None).await
    }

    /// Whether a change of keywords has yet to reach some texts, in an inbox that this role can fold.
    pub(super) async fn has_unread_texts(&self) -> Result<bool, Error> {
        let work = self.work_left().await?;
        Ok(work.is_some_and(|(_, arrears)| arrears.before(Pass::Keywords) > 0))
    }

    /// Goes on with the passes over the whole inbox, until they end or the deadline comes.
    pub(super) async fn refold(&self, deadline: Option<Instant>) -> Result<(), Error> {
        while let Some((tables, arrears)) = self.work_left().await? {
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late || !arrears.has_pass() {
                break;
            }
            self.advance_passes(tables).await?;
        }
        Ok(())
    }

    async fn advance_passes(&self, tables: Tables) -> Result<(), Error> {
        let rows = self
            .step(move |db| Box::pin(advance_passes(db, tables)))
            .await?;
        self.report(rows);
        Ok(())
    }

    /// Folds in every row, in a pass that no other process shares, and returns how many.
    pub(super) async fn fold_everything(&self) -> Result<u64, Error> {
        let mut before = i64::MAX;
        let mut total = 0;
        loop {
            let ids = self
                .step(move |db| Box::pin(fold_before(db, before)))
                .await?;
            self.report(ids.len());
            total += ids.len() as u64;
            match ids.last() {
                Some(&lowest) if ids.len() == BATCH_SIZE => before = lowest,
                _ => return Ok(total),
            }
        }
    }
}

async fn fold_backlog(db: &mut (dyn Backend + '_), tables: Tables) -> Result<Vec<i64>, Error> {
    let ids = db.backlog(tables, BATCH_SIZE as i64).await?;
    db.remove_from_backlog(tables, &ids).await?;
    fold(db, &ids).await?;
    Ok(ids)
}

/// Folds the next rows of the pass that is furthest from its end, which serves each pass that is as far.
async fn advance_passes(db: &mut (dyn Backend + '_), tables: Tables) -> Result<usize, Error> {
    let arrears = db.arrears(tables).await?;
    let before = Pass::ALL.map(|pass| arrears.before(pass)).into_iter().max();
    let ids = fold_before(db, before.unwrap_or(0)).await?;
    let next = match ids.last() {
        Some(&lowest) if ids.len() == BATCH_SIZE => lowest.max(0),
        _ => 0,
    };
    for pass in Pass::ALL {
        if arrears.before(pass) > next {
            db.move_pass(pass, next).await?;
        }
    }
    if next == 0 && arrears.before(Pass::Upgrade) > 0 {
        // The accounts are now certain, which can lift opt-outs.
        db.note_linked_numbers(&[facts::accounts_key()]).await?;
    }
    Ok(ids.len())
}

async fn fold_before(db: &mut (dyn Backend + '_), before: i64) -> Result<Vec<i64>, Error> {
    let ids = db.ids_before(before, BATCH_SIZE as i64).await?;
    fold(db, &ids).await?;
    Ok(ids)
}

/// Adds the facts that these rows lack, and corrects those that they have. It never removes an
/// opt-out, since the keyword may have meant one when the contact wrote it.
async fn fold(db: &mut (dyn Backend + '_), ids: &[i64]) -> Result<(), Error> {
    let rows = db.stored_events(ids).await?;
    let settings = Settings::read(db).await?;
    let sources = Source::of_rows(&rows);

    let mut current = facts::of_accounts(&sources);
    let mut plain_texts = Vec::new();
    for source in &sources {
        let facts = source.facts(&settings);
        if facts.is_empty() && source.is_text() {
            plain_texts.extend(source.keyword_id());
        }
        current.extend(facts);
    }

    let stored = db.stored_versions(&current).await?;
    let stored: HashMap<_, _> = stored.iter().map(|fact| (fact.id(), fact)).collect();
    current.retain(|fact| {
        stored
            .get(&fact.id())
            .is_none_or(|stored| corrects(fact, stored))
    });
    db.insert_or_replace_facts(&current).await?;

    let mut former_keywords = db.stored_versions(&plain_texts).await?;
    former_keywords.retain(|fact| status(fact) == Some(ConsentStatus::OptedIn));
    db.delete_facts(&former_keywords).await?;
    Ok(())
}

fn corrects(fact: &Fact, stored: &Fact) -> bool {
    let is_opt_out = |fact| status(fact) == Some(ConsentStatus::OptedOut);
    fact.json != stored.json && (is_opt_out(fact) || !is_opt_out(stored))
}

fn status(fact: &Fact) -> Option<ConsentStatus> {
    let event: ConsentEvent = facts::read(&fact.json).ok()?;
    Some(event.status())
}
