//! Keeps an erased person's events from coming back out of Sent's log.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use sent_webhook::{Event, internal, ledger::PhoneNumber};

use super::person::{Contact, id_keys};
use crate::{
    Error, Inbox, LoggedEvent,
    backend::{Erasure, Extension, KeyBytes},
    executor::Operation,
    ledger::facts,
    schema,
    time::timestamp,
};

impl Inbox {
    /// Does to these events what erasures would have done, had they been stored: it leaves out an
    /// erased person's own, and removes their number from other contacts'.
    /// [`recover`](Self::recover) does this itself, so this is for a dry run.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn without_erased(
        &self,
        events: Vec<LoggedEvent>,
    ) -> Result<Vec<LoggedEvent>, Error> {
        let mut keys = HashSet::new();
        for LoggedEvent { event, .. } in &events {
            keys.extend(id_keys(event));
            keys.extend(
                internal::numbers_in(event.json())
                    .iter()
                    .map(facts::number_key),
            );
        }
        let keys: Vec<_> = keys.into_iter().collect();

        let namespace = self.scope.namespace().unwrap_or_default();
        let mut erased_at = HashMap::<KeyBytes, Timestamp>::new();
        for erasure in self.erasures(&keys).await? {
            if erasure.scope.covers(namespace) {
                let latest = erased_at.entry(erasure.key).or_insert(Timestamp::MIN);
                *latest = timestamp(erasure.erased_at).max(*latest);
            }
        }
        if erased_at.is_empty() {
            return Ok(events);
        }
        let events = events.into_iter();
        Ok(events
            .filter_map(|logged| after_erasures(logged, &erased_at))
            .collect())
    }

    pub(super) async fn erasures(&self, keys: &[KeyBytes]) -> Result<Vec<Erasure>, Error> {
        let mut found = Vec::new();
        if schema::is_installed(&self.executor, Extension::Erasures).await? {
            for keys in keys.chunks(facts::BATCH_SIZE) {
                let read = self
                    .executor
                    .run(Operation::READ, |db| Box::pin(db.erasures(keys)));
                found.extend(read.await?);
            }
        }
        Ok(found)
    }
}

/// Gives `None` for an event of someone who was erased after it.
fn after_erasures(
    mut logged: LoggedEvent,
    erased_at: &HashMap<KeyBytes, Timestamp>,
) -> Option<LoggedEvent> {
    let is_erased = |key: &KeyBytes| {
        erased_at
            .get(key)
            .is_some_and(|at| *at >= logged.created_at)
    };
    let is_erased_number = |number: &PhoneNumber| is_erased(&facts::number_key(number));
    let has_erased_id = id_keys(&logged.event).iter().any(is_erased);
    let redacted = internal::redact(logged.event.json(), is_erased_number);
    let is_theirs = match Contact::of(logged.event.contact(), is_erased_number) {
        Contact::ThisPerson => true,
        Contact::AnotherNumber => false,
        Contact::NoNumber => has_erased_id,
        Contact::Nobody => has_erased_id || redacted.is_some(),
    };
    if is_theirs {
        return None;
    }
    if let Some(json) = redacted {
        logged.event = Event::from_slice(json.as_bytes()).ok()?;
    }
    Some(logged)
}
