//! Erases a person, or exports what is held about them.

pub(crate) mod numbers;
mod search;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use sent_webhook::{
    Event,
    ledger::{ConsentEvent, ConsentState, ConsentStatus, MessageState, PhoneNumber},
};
use tokio::time::Instant;

use self::search::Found;
use crate::{
    Entry, Error, Inbox, LoggedEvent,
    backend::{Extension, Fact, KeyBytes},
    executor::Operation,
    ledger::{catch_up, facts},
    schema,
    scope::Scope,
    time::{share_the_lock, timestamp},
};

/// Rows changed by one transaction, so that it never holds up a push for long.
const BATCH_SIZE: usize = 100;

/// What [`Inbox::erase`] did. That method has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The person's own rows, which are now done and empty.
    pub rows: u64,
    /// Other contacts' rows, from which the number was removed.
    pub mentions: u64,
    /// The rows that were deleted from the ledger.
    pub ledger_rows: u64,
    /// Whether they had opted out. If so, the ledger still says so.
    pub opt_out_kept: bool,
}

/// What is held about a person. [`Inbox::erase`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// Their rows in the inbox, oldest first.
    pub entries: Vec<Entry>,
    /// The messages that were sent to them, as the ledger has them.
    pub messages: Vec<MessageState>,
    /// The events that bear on their consent, in the order of receipt.
    pub consent: Vec<ConsentEvent>,
    /// How many of other contacts' rows have the number in them. Those are not exported.
    pub mentions: u64,
    /// When they were last erased.
    pub erased_at: Option<Timestamp>,
}

impl Inbox {
    /// Removes a person from the inbox and the ledger, within this handle's namespace.
    ///
    /// Their rows become done, with the body `{}`. A job that is running on one can no longer
    /// commit. What remains is the rows' ids, keys and times, hashes of the number and of their
    /// message and contact ids, and any opt-out that stands. Someone who has the database can
    /// find a number from its hash by trying them all. Events that arrive later are stored as usual.
    ///
    /// It reads the whole inbox, but writes in small batches and does not hold up pushes.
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
    /// The database failed, and calling it again finishes the work. If the role may not create the
    /// tables that record erasures, the error has the SQL to run.
    pub async fn erase(&self, number: &PhoneNumber) -> Result<Erased, Error> {
        schema::install(&self.executor, Extension::Erasures).await?;
        let until = self.executor.run(Operation::READ, |db| db.now()).await?;
        let found = self.find_person(number, timestamp(until)).await?;
        let (person, keys) = (
            facts::number_key(number),
            Vec::from_iter(found.keys.iter().copied()),
        );
        let (scope, opt_outs) = (&self.scope, &standing_opt_outs(&found));

        // The records come first, so that a second call can finish what this one begins.
        for keys in keys.chunks(BATCH_SIZE) {
            paced(self.executor.run(Operation::TRANSACTION, |db| {
                db.record_erasure(scope, person, keys, until)
            }))
            .await?;
        }
        let keep = self.executor.run(Operation::TRANSACTION, |db| {
            db.replace_erased_opt_outs(scope, person, opt_outs)
        });
        keep.await?;

        self.erase_rows(&found).await?;
        let mut ledger_rows = 0;
        if found.has_ledger {
            // Waits for any process that read a body before it was erased, and is folding it in.
            catch_up(&self.executor).await?;
            for keys in keys.chunks(BATCH_SIZE) {
                // In one transaction, so that the opt-outs are never absent.
                let delete = self.executor.run(Operation::TRANSACTION, |db| {
                    Box::pin(async move {
                        let deleted = db.delete_facts(scope, keys, until).await?;
                        db.insert_facts(opt_outs).await?;
                        Ok(deleted)
                    })
                });
                ledger_rows += paced(delete).await?;
            }
        }
        Ok(Erased {
            rows: found.own.len() as u64,
            mentions: found.mentions.len() as u64,
            ledger_rows,
            opt_out_kept: !opt_outs.is_empty(),
        })
    }

    async fn erase_rows(&self, found: &Found) -> Result<(), Error> {
        for ids in found.own.chunks(BATCH_SIZE) {
            let erase = self.executor.run(Operation::TRANSACTION, |db| {
                Box::pin(async move {
                    for id in ids {
                        db.erase_row(id.0).await?;
                    }
                    Ok(())
                })
            });
            paced(erase).await?;
        }
        for &id in &found.mentions {
            let Some(entry) = self.get(id).await? else {
                continue;
            };
            let body = found.redact(entry.body());
            let body = body.as_ref().map_or(&entry.body()[..], String::as_bytes);
            let error = entry
                .last_error()
                .and_then(|error| found.redact(error.as_bytes()));
            let error = error.as_ref().map(String::as_bytes);
            paced(
                self.executor
                    .run(Operation::WRITE, |db| db.rewrite_row(id.0, body, error)),
            )
            .await?;
        }
        Ok(())
    }

    /// Everything that [`erase`](Self::erase) would remove. It changes nothing.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn export(&self, number: &PhoneNumber) -> Result<Export, Error> {
        let found = self.find_person(number, Timestamp::MAX).await?;
        let mut entries = self
            .entries(&Vec::from_iter(found.own.iter().map(|id| id.0)))
            .await?;
        entries.sort_by_key(Entry::id);

        let mut messages = BTreeMap::<String, MessageState>::new();
        if found.has_ledger {
            let rows = self
                .facts_of(&Vec::from_iter(found.keys.iter().copied()))
                .await?;
            for fact in rows
                .iter()
                .filter_map(|row| facts::read::<MessageState>(&row.3).ok())
            {
                match messages.get_mut(fact.message_id()) {
                    Some(state) => state.merge(fact),
                    None => drop(messages.insert(fact.message_id().to_owned(), fact)),
                }
            }
        }
        let erasures = self.erasures(&[facts::number_key(number)]).await?;
        let ours = erasures
            .iter()
            .filter(|(_, scope, _)| scope.intersect(&self.scope).is_some());
        Ok(Export {
            entries,
            messages: messages.into_values().collect(),
            consent: found.consent.into_iter().map(|(_, event)| event).collect(),
            mentions: found.mentions.len() as u64,
            erased_at: ours.map(|(.., at)| *at).max(),
        })
    }

    /// Does to these events what erasures would have done, had they been stored: it leaves out an
    /// erased person's own, and removes their number from other contacts'.
    /// [`recover`](Self::recover) does this itself, so this is for a dry run.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn without_erased(
        &self,
        mut events: Vec<LoggedEvent>,
    ) -> Result<Vec<LoggedEvent>, Error> {
        let keys_of = |logged: &LoggedEvent| {
            let mut keys = Vec::from_iter(search::id_keys(&logged.event));
            numbers::for_each(logged.event.json(), |_, digits| {
                keys.extend(
                    PhoneNumber::from_payload(digits)
                        .as_ref()
                        .map(facts::number_key),
                );
            });
            keys
        };
        let keys = HashSet::<_>::from_iter(events.iter().flat_map(keys_of));
        let mut erased_at = HashMap::<KeyBytes, Timestamp>::new();
        for (key, scope, at) in self.erasures(&Vec::from_iter(keys)).await? {
            if scope.covers(self.scope.namespace().unwrap_or_default()) {
                erased_at
                    .entry(key)
                    .and_modify(|latest| *latest = at.max(*latest))
                    .or_insert(at);
            }
        }
        if !erased_at.is_empty() {
            events.retain_mut(|logged| {
                let is_erased = |key: &KeyBytes| {
                    erased_at
                        .get(key)
                        .is_some_and(|at| *at >= logged.created_at)
                };
                let is_erased_number = |digits: &str| {
                    PhoneNumber::from_payload(digits)
                        .map(|number| is_erased(&facts::number_key(&number)))
                };
                if logged.event.contact().and_then(is_erased_number) != Some(false) {
                    return !keys_of(logged).iter().any(is_erased);
                }
                let Some(json) = numbers::redact(logged.event.json(), |digits| {
                    is_erased_number(digits) == Some(true)
                }) else {
                    return true;
                };
                Event::from_slice(json.as_bytes())
                    .map(|event| logged.event = event)
                    .is_ok()
            });
        }
        Ok(events)
    }

    async fn erasures(
        &self,
        keys: &[KeyBytes],
    ) -> Result<Vec<(KeyBytes, Scope, Timestamp)>, Error> {
        let mut found = Vec::new();
        if schema::is_installed(&self.executor, Extension::Erasures).await? {
            for keys in keys.chunks(1000) {
                let rows = self
                    .executor
                    .run(Operation::READ, |db| db.erasures(keys))
                    .await?;
                found.extend(rows.into_iter().filter_map(|(key, scope, at)| {
                    Some((
                        key.try_into().ok()?,
                        Scope::from_stored(&scope),
                        timestamp(at),
                    ))
                }));
            }
        }
        Ok(found)
    }
}

async fn paced<T>(write: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let started = Instant::now();
    let value = write.await?;
    share_the_lock(started).await;
    Ok(value)
}

/// The opt-outs that no opt-in has lifted, as facts that hold neither number nor contact id.
fn standing_opt_outs(found: &Found) -> Vec<(i64, Fact)> {
    let (opt_outs, others): (Vec<_>, Vec<_>) = found
        .consent
        .iter()
        .partition(|(_, event)| event.status() == ConsentStatus::OptedOut);
    let mut lifted = ConsentState::default();
    for (received_at, event) in others {
        lifted.merge(event.clone(), timestamp(*received_at));
    }
    let standing = opt_outs.into_iter().filter_map(|(received_at, event)| {
        let fact = facts::of_erased_opt_out(event, &found.number)?;
        let mut state = lifted.clone();
        state.merge(
            facts::read_consent(&fact.json, Some(&found.number)).ok()?,
            timestamp(*received_at),
        );
        state
            .consent(&found.number, None)
            .is_opted_out()
            .then_some((*received_at, fact))
    });
    standing.collect()
}
