//! Stores and withdraws sends, on our connection or the user's.

use std::collections::HashMap;

use sent_webhook::dedupe::Key;

use super::{
    Outbox, Outgoing, Withdrawal,
    draft::{Context, Draft},
};
use crate::{
    database::Db,
    error::{Error, ErrorKind, Result},
    facts::erased,
    model::{SendRow, SendState, Step, StoredSend, Withdrawn},
    tables::{
        events::{self, SendJob},
        jobs, sends, settings,
    },
    time::timestamp,
};

/// On SQLite, a push waits for one such batch at most.
pub(super) const BATCH_SIZE: usize = 500;

/// Which queue a call's messages wait in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Single,
    Campaign,
}

impl Outbox {
    /// It fails if the handle covers several, or if no webhook could ever come for this one.
    pub(super) async fn namespace(&self, db: &mut Db<'_>) -> Result<String> {
        let namespace = self.inbox.names.one_or_only(db).await?;
        self.inbox.names.require_plausible(db, &namespace).await?;
        Ok(namespace)
    }

    pub(super) async fn context(&self, db: &mut Db<'_>, kind: Kind) -> Result<Context> {
        let settings = settings::read(db).await?;
        let retention = settings.retention();
        let Some(salt) = settings.salt else {
            return Err(Error::database(
                "the outbox's setting is gone from the database: open the outbox again",
            ));
        };
        Ok(Context {
            namespace: self.namespace(db).await?,
            salt,
            retention,
            now: timestamp(settings::now(db).await?),
            is_campaign: kind == Kind::Campaign,
        })
    }
}

/// Fails if any message is invalid, or differs from an earlier one that has its reference.
pub(super) fn drafts(context: &Context, messages: &[Outgoing]) -> Result<Vec<Draft>> {
    let mut drafts = Vec::<Draft>::with_capacity(messages.len());
    let mut first_with_key = HashMap::new();
    for (index, message) in messages.iter().enumerate() {
        let checked = context.draft(message).and_then(|draft| {
            let first = *first_with_key.entry(draft.row.key()).or_insert(index);
            if let Some(first) = drafts.get(first) {
                draft.check_repeats(&first.row)?;
            }
            Ok(draft)
        });
        match checked {
            Ok(draft) => drafts.push(draft),
            Err(error) if messages.len() == 1 => return Err(error),
            Err(error) => {
                return Err(error.context(format_args!(
                    "message {} of {}",
                    index + 1,
                    messages.len()
                )));
            }
        }
    }
    Ok(drafts)
}

/// The sends that hold these drafts' references. It fails if one is another message.
pub(super) async fn holders(db: &mut Db<'_>, drafts: &[Draft]) -> Result<HashMap<Key, SendRow>> {
    let keys: Vec<_> = drafts.iter().map(|draft| draft.row.key()).collect();
    let mut holders = HashMap::new();
    for row in sends::read(db, &keys).await? {
        if row.record.state() != SendState::Withdrawn {
            holders.insert(row.key(), row);
        }
    }
    for (draft, key) in drafts.iter().zip(&keys) {
        if let Some(holder) = holders.get(key) {
            draft.check_repeats(holder)?;
        }
    }
    Ok(holders)
}

/// A handler that was running during an erasure would bring its contact back.
async fn refuse_replies_to_erased(db: &mut Db<'_>, drafts: &[Draft]) -> Result<()> {
    let Some(first) = drafts.first() else {
        return Ok(());
    };
    let texts = drafts
        .iter()
        .filter_map(|draft| Some((draft.replies_to?, &draft.row.record.to)));
    let texts: Vec<_> = texts.collect();
    if erased::are_erased(db, &first.row.namespace, &texts)
        .await?
        .contains(&true)
    {
        return Err(Error::new(
            ErrorKind::InvalidSend,
            "the text that this answers has been erased",
        ));
    }
    Ok(())
}

/// Returns what is stored for each draft. It needs a transaction.
pub(super) async fn store(db: &mut Db<'_>, drafts: &[Draft]) -> Result<Vec<StoredSend>> {
    refuse_replies_to_erased(db, drafts).await?;
    let mut holders = holders(db, drafts).await?;
    let mut new = Vec::new();
    for draft in drafts {
        holders.entry(draft.row.key()).or_insert_with(|| {
            new.push(draft);
            draft.row.clone()
        });
    }
    let rows: Vec<_> = new.iter().map(|draft| &draft.row).collect();
    let inserted = sends::insert(db, &rows).await?;
    let mut jobs = Vec::new();
    for draft in new.iter().filter(|draft| inserted.contains(&draft.row.job)) {
        jobs.push(SendJob {
            event: &draft.job,
            queue: draft.row.record.queue(),
            due_at: draft.row.record.leaves_at().as_millisecond(),
        });
    }
    events::insert_sends(db, &jobs).await?;
    if inserted.len() < new.len() {
        // Another transaction has just taken a reference, and this one now has that row locked.
        holders.extend(self::holders(db, drafts).await?);
    }

    let stored = |draft: &Draft| {
        let holder = holders.get(&draft.row.key()).unwrap_or(&draft.row);
        StoredSend {
            is_new: holder.job == draft.row.job,
            ..holder.to_stored()
        }
    };
    Ok(drafts.iter().map(stored).collect())
}

/// It needs a transaction.
pub(super) async fn withdraw(
    db: &mut Db<'_>,
    namespace: &str,
    references: &[String],
) -> Result<Vec<Withdrawal>> {
    let keys: Vec<_> = references
        .iter()
        .map(|reference| SendRow::key_of(namespace, reference))
        .collect();
    let mut rows = sends::lock(db, &keys).await?;
    let now = timestamp(settings::now(db).await?);
    let mut answers = HashMap::new();
    let mut cancelled = Vec::new();
    let mut too_late = Vec::new();
    for row in &mut rows {
        let record = &mut row.record;
        if record.steps.iter().any(Step::may_have_left)
            || record.withdrawn == Some(Withdrawn::TooLate)
        {
            record.withdrawn = Some(Withdrawn::TooLate);
            answers.insert(row.key(), Withdrawal::TooLate);
            too_late.push(row.job);
        } else {
            record.withdrawn.get_or_insert(Withdrawn::InTime(now));
            answers.insert(row.key(), Withdrawal::Withdrawn);
            cancelled.push(row.job);
        }
    }
    sends::update(db, &rows.iter().collect::<Vec<_>>()).await?;
    jobs::cancel_sends(db, &cancelled).await?;
    // One may be asleep until its fallback, which is later than its outcome now is.
    let too_late = events::ids_with_keys(db, &too_late).await?;
    jobs::wake_sends(db, &too_late).await?;
    let answer = |key| answers.get(key).copied().unwrap_or(Withdrawal::NotFound);
    Ok(keys.iter().map(answer).collect())
}
