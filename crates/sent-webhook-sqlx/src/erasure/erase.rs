//! Removes what the search has found, in an order that a second call can finish.

use std::collections::BTreeSet;

use sent_webhook::{dedupe::Key, ledger::PhoneNumber};
use serde::Serialize;
use tokio::time::Instant;

use super::{
    opt_outs,
    person::{Number, Person, Plan},
};
use crate::{
    database::{Db, Operation},
    error::Error,
    facts::{
        Messages,
        erased::{self, Fate, Late},
    },
    inbox::Inbox,
    model::{Entry, JobId, Report, SendOutcome, SendRow, Setting, keys},
    sweeper::{
        consent::remake_rows,
        fold::{Pass, fold},
    },
    tables::{consent_events, entries, erasures, events, messages, sends, settings, sweeping},
};

/// Rows changed by one transaction, so that it never holds up a push for long.
const BATCH_SIZE: usize = 100;

/// What [`Inbox::erase`] did. That method has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The person's own rows, which are now done and empty.
    pub rows: u64,
    /// Other contacts' rows, from which the number was removed.
    pub mentions: u64,
    /// The rows that were deleted from the ledger.
    pub ledger_rows: u64,
    /// The sends to them that were deleted from the outbox.
    pub sends: u64,
    /// Whether they had opted out. If so, the ledger still says so.
    pub opt_out_kept: bool,
}

impl Inbox {
    /// Removes a person from the inbox, the outbox, the ledger and the tables for SQL, within this handle's
    /// namespace. Every [spelling](PhoneNumber::spellings) of the number counts.
    ///
    /// Their rows become done, with the body `{}`. A job that is running on one can no longer
    /// commit. A send that has yet to leave never does, and no send or tracked message gets an outcome.
    /// What remains is the rows' ids, keys and times, hashes of the number and of their
    /// message and contact ids, and any opt-out that stands. Someone who has the database can
    /// find a number from its hash by trying them all. An event from before the erasure, or
    /// about one of their messages, is stored erased if it arrives later. A new event is stored as usual.
    ///
    /// It reads the whole inbox and ledger, but writes in small batches and does not hold up pushes.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// let inbox = sent_webhook_sqlx::Inbox::open("sqlite:inbox.db").await?;
    /// let number = "+1 555 555 0142".parse()?;
    /// println!("{} events are held", inbox.export(&number).await?.entries.len());
    /// println!("{} were erased", inbox.erase(&number).await?.rows);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The handle's namespace is not known, and the person has data in another. Otherwise the database
    /// failed, and calling it again finishes the work.
    pub async fn erase(&self, number: &PhoneNumber) -> Result<Erased, Error> {
        self.require_known_if_held(number).await?;
        // A text that is about to be emptied may be an opt-out by a new keyword.
        self.sweeper.finish_refold().await?;
        // First, so that no call starts and no outcome is raised behind the search.
        let sends = self.delete_sends(number).await?;
        let began = self.sweeper.step(|db| Box::pin(begin(db))).await?;
        let found = self.find_person(number, began.last_id).await?;
        let person = &found.person;
        let mut plan = person.select(&found.sightings);

        // The records come first, so that a second call can finish what this one begins.
        self.record_erasure(number, &person.own_keys(), began.at)
            .await?;
        let late_messages = self.settle_latecomers(&mut plan, began).await?;
        if !late_messages.is_empty() {
            self.record_erasure(number, &late_messages, began.at)
                .await?;
        }

        let mut erased = Erased {
            rows: plan.rows.len() as u64,
            sends,
            ..Erased::default()
        };
        for ids in plan.rows.chunks(BATCH_SIZE) {
            self.sweeper
                .step(|db| Box::pin(empty_rows(db, ids)))
                .await?;
            self.sweeper.report(ids.len());
        }
        for &id in &plan.mentions {
            erased.mentions += u64::from(self.remove_mention(&person.number, id).await?);
        }
        let replace = self
            .sweeper
            .step(|db| Box::pin(self.replace_consent(db, person, &plan, began)));
        (erased.ledger_rows, erased.opt_out_kept) = replace.await?;
        let messages: Vec<_> = plan.messages.iter().collect();
        for messages in messages.chunks(BATCH_SIZE) {
            erased.ledger_rows += self
                .sweeper
                .step(|db| Box::pin(delete_messages(db, person, messages)))
                .await?;
        }
        for ids in plan.sharing_a_message.chunks(BATCH_SIZE) {
            self.sweeper
                .step(|db| Box::pin(fold_again(db, ids)))
                .await?;
        }
        self.sweeper
            .if_permitted(self.sweeper.update_consent())
            .await?;
        Ok(erased)
    }

    async fn delete_sends(&self, number: &PhoneNumber) -> Result<u64, Error> {
        let keys: Vec<_> = self
            .sends_to(number)
            .await?
            .iter()
            .map(SendRow::key)
            .collect();
        let mut deleted = 0;
        for keys in keys.chunks(BATCH_SIZE) {
            deleted += self
                .sweeper
                .step(|db| Box::pin(sends::delete(db, keys)))
                .await?;
        }
        Ok(deleted)
    }

    /// From its end on, a push stores their events erased.
    async fn record_erasure(
        &self,
        number: &PhoneNumber,
        keys: &[Key],
        at: i64,
    ) -> Result<(), Error> {
        let scope = &self.scope().await?;
        let own_key = keys::number(number);
        for keys in keys.chunks(BATCH_SIZE) {
            let started = Instant::now();
            let record = self.database.run(Operation::WRITE, |db| {
                Box::pin(erasures::record(db, scope, own_key, keys, at))
            });
            record.await?;
            self.database.give_way(started).await;
        }
        let announce = self.sweeper.step(move |db| {
            Box::pin(async move {
                let latest = settings::read(db)
                    .await?
                    .erased_at
                    .map_or(at, |known| known.max(at));
                sweeping::hurry(db).await?;
                settings::write_for_pushes(db, &Setting::ErasedAt(latest)).await
            })
        });
        announce.await
    }

    /// Treats the rows that were stored during the search as a push would now. Returns the keys of the
    /// messages that only those rows have shown to be the person's.
    async fn settle_latecomers(&self, plan: &mut Plan, began: Began) -> Result<Vec<Key>, Error> {
        let mut new_messages = BTreeSet::new();
        let scope = &self.scope().await?;
        let mut after = began.last_id;
        loop {
            let page = self.database.run(Operation::SCAN, move |db| {
                Box::pin(async move {
                    let page =
                        entries::page(db, scope, entries::Cursor::After(after), BATCH_SIZE).await?;
                    let last = page.last().map(Entry::id);
                    let events: Vec<_> = page
                        .iter()
                        .filter_map(|entry| Some((entry, entry.event().ok()?)))
                        .collect();
                    let late: Vec<_> = events
                        .iter()
                        .map(|(entry, event)| Late::by_its_own_time(event, entry.namespace()))
                        .collect();
                    let fates = erased::fates(db, &late, began.at).await?;
                    let ids = events.iter().map(|(entry, event)| {
                        let message = erased::message_key(event)
                            .map(|key| (key, entry.namespace().to_owned()));
                        (entry.id(), message)
                    });
                    Ok((
                        last,
                        ids.zip(fates).collect::<Vec<_>>(),
                        events::last_id(db).await?,
                    ))
                })
            });
            let (last, fates, newest) = page.await?;
            for ((id, message), fate) in fates {
                match fate {
                    Fate::Erased => {
                        plan.rows.push(id);
                        if let Some((key, namespace)) = message
                            && plan.messages.insert((key, namespace))
                        {
                            new_messages.insert(key);
                        }
                    }
                    Fate::Redacted(_) => plan.mentions.push(id),
                    Fate::Untouched => {}
                }
            }
            match last {
                Some(last) if last < newest => after = last,
                _ => return Ok(new_messages.into_iter().collect()),
            }
        }
    }

    /// Returns whether it did.
    async fn remove_mention(&self, number: &Number, id: JobId) -> Result<bool, Error> {
        let Some(entry) = self.get(id).await? else {
            return Ok(false);
        };
        // Its contact would get the changed text, and Sent would not take a retry for a repeat.
        if entry.send_reference().is_some() && entry.finished_at().is_none() {
            return Ok(false);
        }
        let body = number.redact(entry.body());
        let body = body.as_ref().map_or(&entry.body()[..], String::as_bytes);
        let error = number.redact(entry.last_error().unwrap_or_default().as_bytes());
        self.sweeper
            .step(|db| Box::pin(erasures::rewrite_row(db, id, body, error.as_deref())))
            .await?;
        self.sweeper.report(1);
        Ok(true)
    }

    /// Replaces the person's changes with the opt-outs that stand, in one transaction so that those are
    /// never absent. Returns how many changes went, and whether any opt-out stands.
    async fn replace_consent(
        &self,
        db: &mut Db<'_>,
        person: &Person,
        plan: &Plan,
        began: Began,
    ) -> Result<(u64, bool), Error> {
        let scope = self.names.scope(db).await?;
        let mut changes = consent_events::history(db, &scope, &plan.consent_keys).await?;
        changes.retain(|change| plan.consent_keys.contains(&change.key));
        let opt_outs = opt_outs::standing(&person.number, &changes)?;

        let late: Vec<_> = plan
            .rows
            .iter()
            .copied()
            .filter(|&id| id > began.last_id)
            .collect();
        let late = entries::read(db, &late).await?;
        changes.retain(|change| {
            let is_old_import = change.event(&[]).is_ok_and(|event| event.is_recorded())
                && change.may_predate(began.at).unwrap_or(true);
            let is_erased = change.received_at <= began.at
                || is_old_import
                || late
                    .iter()
                    .any(|row| row.event_key().as_bytes()[..] == change.event_key);
            let is_kept = opt_outs.iter().any(|kept| kept.id() == change.id());
            is_erased && !is_kept && person.owns(&person.number.sight_change(change))
        });
        let deleted = consent_events::delete(db, &changes).await?;
        consent_events::insert(db, &opt_outs).await?;
        remake_rows(db, &changes).await?;
        Ok((deleted, !opt_outs.is_empty()))
    }
}

/// When an erasure began, and the last row that had been stored by then.
#[derive(Clone, Copy)]
struct Began {
    at: i64,
    last_id: JobId,
}

async fn begin(db: &mut Db<'_>) -> Result<Began, Error> {
    // No push is under way after this, so none can commit a lower id later.
    sweeping::hurry(db).await?;
    settings::write_for_pushes(db, &Setting::Revision(0)).await?;
    Ok(Began {
        at: settings::now(db).await?,
        last_id: events::last_id(db).await?,
    })
}

/// Under the sweeper's lock, so that nothing is folding in a body that it read before.
async fn empty_rows(db: &mut Db<'_>, ids: &[JobId]) -> Result<(), Error> {
    sweeping::hurry(db).await?;
    sends::delete_by_job(db, ids).await?;
    erasures::empty_rows(db, ids).await
}

/// Returns how many there were.
async fn delete_messages(
    db: &mut Db<'_>,
    person: &Person,
    own: &[&(Key, String)],
) -> Result<u64, Error> {
    let keys: Vec<_> = own.iter().map(|(key, _)| *key).collect();
    let updates = messages::take_updates(db, &keys).await?;
    let mut all = Messages::read(db, &keys).await?;
    all.add(updates);
    all.check(&keys)?;

    let mut deleted = 0;
    let mut outcomes = Vec::new();
    let mut trackings = Vec::new();
    for (key, namespace) in own {
        let Some(record) = all.remove(*key, namespace) else {
            continue;
        };
        deleted += 1;
        match record
            .tracked()
            .filter(|tracked| person.number.is_another(Some(tracked.to.as_str())))
        {
            Some(tracked) => {
                let report = Report::of_tracking(record.state().message_id(), tracked.clone());
                trackings.push(report.to_update(namespace, tracked.at.as_millisecond()));
            }
            // An outcome may have been raised since the search. None can be after this commit.
            None => outcomes.push(SendOutcome::event_key(namespace, *key)),
        }
    }
    all.add_chains(db, &[]).await?;
    messages::delete(db, &keys).await?;
    all.save(db).await?;
    messages::insert_updates(db, &trackings).await?;
    let outcomes = events::ids_with_keys(db, &outcomes).await?;
    empty_rows(db, &outcomes).await?;
    Ok(deleted)
}

/// A merged row cannot be split, so another contact's part of one is made again from their events.
async fn fold_again(db: &mut Db<'_>, ids: &[JobId]) -> Result<(), Error> {
    let events = entries::read(db, ids).await?;
    let settings = settings::read(db).await?;
    fold(db, &events, &settings, Pass::Again).await
}
