//! Reads stored events again: for a new ledger, after a change of keywords, and to rebuild.

use std::collections::{HashMap, HashSet};

use sent_webhook::ledger::{ConsentEvent, ConsentStatus, Keywords, PhoneNumber};

use super::{Sweeper, consent::remake_rows};
use crate::{
    database::Db,
    error::Result,
    facts::Source,
    model::{Change, Entry, JobId, Refold, Setting, Settings, Update},
    scope::Scope,
    tables::{
        accounts, consent_events,
        entries::{self, Cursor},
        events, messages, settings, sweeping,
    },
};

/// Events folded by one transaction, which reads their bodies.
const BATCH_SIZE: usize = 500;

/// What reading events again may add.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    /// They may never have been read, so everything.
    First,
    /// A word that now gives consent did not when the contact wrote it, so no opt-in by such a word.
    Again,
    /// As `Again`, and only for texts.
    Keywords,
}

impl Sweeper {
    /// Changes a setting that gives stored events another meaning, and has them all read again.
    pub(crate) async fn start_refold(&self, setting: &Setting) -> Result<()> {
        self.step(|db| {
            Box::pin(async move {
                let before = settings::read(db).await?;
                let is_new_ledger = matches!(setting, Setting::Ledger(_));
                if is_new_ledger && before.has_ledger {
                    return Ok(());
                }
                sweeping::hurry(db).await?;
                settings::write_for_pushes(db, setting).await?;
                let has_events = before.is_upgrading || events::last_id(db).await? != JobId(0);
                let refold = Refold {
                    before: i64::MAX,
                    is_first: is_new_ledger || before.refold.is_some_and(|refold| refold.is_first),
                };
                settings::write(db, &Setting::Refold(has_events.then_some(refold))).await
            })
        })
        .await
    }

    /// Goes on from where any process has come to, until the end.
    pub(crate) async fn finish_refold(&self) -> Result<()> {
        let settings = self.settings().await?;
        let mut has_more = settings.refold.is_some() && !settings.is_upgrading;
        while has_more {
            let rows = self.step(|db| Box::pin(advance_refold(db))).await?;
            self.report(rows);
            has_more = rows > 0;
        }
        Ok(())
    }

    /// Folds in every event of a scope, makes its rows for SQL again, and returns how many events.
    pub(crate) async fn rebuild(&self, scope: &Scope) -> Result<u64> {
        let mut before = JobId(i64::MAX);
        let mut total = 0;
        loop {
            let step = self.step(move |db| {
                Box::pin(async move {
                    let page = entries::page(db, scope, Cursor::Before(before), BATCH_SIZE).await?;
                    let settings = settings::read(db).await?;
                    fold(db, &page, &settings, Pass::Again).await?;
                    Ok(page.last().map(|last| (last.id(), page.len())))
                })
            });
            let Some((last, rows)) = step.await? else {
                break;
            };
            self.report(rows);
            before = last;
            total += rows as u64;
        }
        self.remake_messages(scope).await?;
        self.renew_consent(scope).await?;
        self.update_consent().await?;
        Ok(total)
    }
}

async fn advance_refold(db: &mut Db<'_>) -> Result<usize> {
    let settings = settings::read(db).await?;
    let Some(refold) = settings.refold else {
        return Ok(0);
    };
    let cursor = Cursor::Before(JobId(refold.before));
    let page = entries::page(db, &Scope::EVERYTHING, cursor, BATCH_SIZE).await?;
    let pass = if refold.is_first {
        Pass::Again
    } else {
        Pass::Keywords
    };
    fold(db, &page, &settings, pass).await?;
    let next = page.last().map(|last| Refold {
        before: last.id().0,
        ..refold
    });
    settings::write(db, &Setting::Refold(next)).await?;
    Ok(page.len())
}

/// Adds what these events say, and corrects the changes of consent that they have already made. It needs
/// the sweeper's lock.
pub(crate) async fn fold(
    db: &mut Db<'_>,
    events: &[Entry],
    settings: &Settings,
    pass: Pass,
) -> Result<()> {
    let mut updates = Vec::new();
    let mut accounts = Vec::new();
    let mut changes = Vec::new();
    let mut not_keywords = Vec::new();
    for source in events.iter().filter_map(Source::of_entry) {
        if pass == Pass::Keywords && !source.is_text() {
            continue;
        }
        let facts = source.facts(settings);
        updates.extend(facts.update);
        accounts.extend(facts.account);
        match facts.change {
            Some(change) if pass != Pass::First && is_added_opt_in(&source, &change) => {}
            Some(change) => changes.push(change),
            None if source.is_text() => not_keywords.extend(id_of_keyword(&source)),
            None => {}
        }
    }
    let updates = without_pruned(db, updates, settings).await?;
    messages::insert_updates(db, &updates).await?;
    correct(db, changes).await?;

    let mut former_opt_ins = consent_events::versions_of(db, &not_keywords).await?;
    former_opt_ins.retain(|change| status(change) == Some(ConsentStatus::OptedIn));
    consent_events::delete(db, &former_opt_ins).await?;
    remake_rows(db, &former_opt_ins).await?;
    sweeping::hurry(db).await?;
    accounts::insert(db, &accounts).await
}

fn status(change: &Change) -> Option<ConsentStatus> {
    Some(change.event(&[]).ok()?.status())
}

/// Whether a text gives consent only by a keyword that the user has added.
fn is_added_opt_in(source: &Source, change: &Change) -> bool {
    source.is_text()
        && status(change) == Some(ConsentStatus::OptedIn)
        && ConsentEvent::from_event(source.event, &Keywords::default()).is_none()
}

/// A change with the id that this text's would have, if the text were a keyword.
fn id_of_keyword(source: &Source) -> Option<Change> {
    let number = PhoneNumber::from_payload(source.event.contact()?)?;
    Change::new(
        &ConsentEvent::opt_in(number, ""),
        source.event_key.as_bytes(),
        source.received_at,
    )
}

/// It never replaces an opt-out with anything else, since the word may have meant one when it was written.
async fn correct(db: &mut Db<'_>, mut changes: Vec<Change>) -> Result<()> {
    let stored = consent_events::versions_of(db, &changes).await?;
    let stored: HashMap<_, _> = stored.iter().map(|change| (change.id(), change)).collect();
    let is_opt_out = |change: &Change| status(change) == Some(ConsentStatus::OptedOut);
    let mut corrected = Vec::new();
    changes.retain(|change| {
        let Some(stored) = stored.get(&change.id()) else {
            return true;
        };
        let is_correction =
            change.json != stored.json && (is_opt_out(change) || !is_opt_out(stored));
        if is_correction {
            corrected.push(change.key);
        }
        is_correction
    });
    consent_events::save(db, &changes).await?;
    consent_events::renew(db, &corrected).await
}

/// An event can outlive its message, and what is left of a part could say that a delivered message was only sent.
async fn without_pruned(
    db: &mut Db<'_>,
    mut updates: Vec<Update>,
    settings: &Settings,
) -> Result<Vec<Update>> {
    let is_old = |update: &Update| Some(update.received_at) <= settings.messages_pruned_until;
    let old: Vec<_> = updates
        .iter()
        .filter(|update| is_old(update))
        .map(|update| update.key)
        .collect();
    let kept: HashSet<_> = messages::read(db, &old)
        .await?
        .iter()
        .map(|part| part.key)
        .collect();
    updates.retain(|update| !is_old(update) || kept.contains(&update.key));
    Ok(updates)
}
