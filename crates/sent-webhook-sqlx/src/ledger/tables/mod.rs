//! Keeps the tables for SQL equal to what the lookups say.
//!
//! Triggers note each key whose facts change. A step takes some notes, and makes those keys' rows
//! anew from all their facts. A fact that commits meanwhile leaves a note of its own.

mod consent;
mod messages;

use std::collections::BTreeSet;

use sent_webhook::dedupe::Key;

use super::{Keeper, facts};
use crate::{
    Error,
    backend::{Backend, ChangedKey, Due, FactKind, KeyBytes, Tables},
    scope::Scope,
};

/// On SQLite, a push waits for one such batch at most.
const BATCH_SIZE: usize = 500;

/// A longer text is cut, so that any four fit one entry of an index.
const MAX_CELL_BYTES: usize = 500;

impl Keeper {
    /// Takes the notes that are there now, and those that they lead to, if this role may.
    pub(super) async fn update_tables(&self) -> Result<(), Error> {
        // A contact id, an account or a deletion leads to numbers, and those lead nowhere.
        for _ in 0..2 {
            let Some((Tables::Reports, arrears)) = self.work_left().await? else {
                break;
            };
            let Some(last) = arrears.last_change else {
                break;
            };
            self.update_tables_up_to(last).await?;
        }
        Ok(())
    }

    async fn update_tables_up_to(&self, last: i64) -> Result<(), Error> {
        let mut after = i64::MIN;
        while after < last {
            let taken = self
                .step(move |db| Box::pin(update(db, after, last)))
                .await?;
            self.report(taken.len());
            after = taken.iter().map(|change| change.id).max().unwrap_or(last);
        }
        Ok(())
    }
}

async fn update(
    db: &mut (dyn Backend + '_),
    after: i64,
    last: i64,
) -> Result<Vec<ChangedKey>, Error> {
    let changes = db.take_changes(after, last, BATCH_SIZE as i64).await?;

    let removed = keys(&changes, |change| {
        change.kind == FactKind::Message && change.is_removal
    });
    if !removed.is_empty() {
        db.delete_message_rows(&removed).await?;
        // A key that still has a tracked message gets its time again with its rows.
        let not_due: Vec<_> = removed.iter().map(|&key| Due { key, at: None }).collect();
        db.save_due(&not_due).await?;
    }
    let message_keys = keys(&changes, |change| change.kind == FactKind::Message);
    if !message_keys.is_empty() {
        messages::update(db, &message_keys).await?;
    }
    // A key that has lost its last fact no longer names its number, so links lead to its spellings.
    let removals = keys(&changes, |change| {
        change.kind == FactKind::Consent && change.is_removal
    });
    let removals: Vec<_> = removals.into_iter().map(facts::removal_key).collect();
    if !removals.is_empty() {
        db.note_linked_numbers(&removals).await?;
    }
    let consent_keys = keys(&changes, |change| change.kind == FactKind::Consent);
    if !consent_keys.is_empty() {
        consent::update(db, &consent_keys).await?;
    }
    let sources = keys(&changes, |change| change.kind != FactKind::Message);
    if !sources.is_empty() {
        db.note_linked_numbers(&sources).await?;
    }
    Ok(changes)
}

fn keys(changes: &[ChangedKey], is_wanted: fn(&ChangedKey) -> bool) -> Vec<KeyBytes> {
    let wanted = changes.iter().filter(|change| is_wanted(change));
    let keys: BTreeSet<_> = wanted.map(|change| change.key).collect();
    keys.into_iter().collect()
}

/// A text as the tables hold it. PostgreSQL's text cannot have a NUL, nor its indexes a long value.
/// A text that is cut ends in its hash, so that two which differ still do.
pub(super) fn cell(text: &str) -> String {
    let cell = text.replace('\0', "\u{fffd}");
    if cell.len() <= MAX_CELL_BYTES {
        return cell;
    }
    let end = format!("…{}", Key::of_event_key("cell", text));
    let start = cell.floor_char_boundary(MAX_CELL_BYTES - end.len());
    format!("{}{end}", &cell[..start])
}

pub(super) fn id_cell(message_id: &str) -> String {
    cell(&facts::plain_message_id(message_id))
}

/// A scope, with its namespace as the tables hold it.
pub(super) fn scope_of_cells(scope: &Scope) -> Scope {
    let namespace = scope.namespace().map(cell);
    namespace.as_deref().map(Scope::of).unwrap_or_default()
}

/// One fact that cannot be read must not stop the tables. Lookups of its key fail.
pub(super) fn skip_unreadable(error: &Error) {
    tracing::warn!(%error, "the ledger left a key out of its tables for SQL");
}
