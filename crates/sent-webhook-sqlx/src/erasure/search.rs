//! Reads everything that the inbox and the ledger hold about one person. It takes no lock.

use std::collections::{BTreeSet, HashSet};

use sent_webhook::{dedupe::Key, ledger::PhoneNumber};

use super::person::{Number, Person, Sighting, What};
use crate::{
    database::Operation,
    error::Result,
    facts::{Messages, erased, names},
    gate::Need,
    inbox::Inbox,
    model::{Change, Entry, JobId, Record, SendOutcome, SendRow, json, keys},
    scope::Scope,
    tables::{BATCH_SIZE, consent_events, erasures, messages, sends},
};

pub(super) struct Found {
    pub(super) person: Person,
    /// Everything that has the person's number or one of their ids, whoever it belongs to.
    pub(super) sightings: Vec<Sighting>,
    /// Sends outlive their jobs, and one that never left has no message.
    pub(super) sends: Vec<SendRow>,
}

impl Found {
    /// Those in which anything is the person's.
    pub(super) fn namespaces(&self) -> BTreeSet<&str> {
        let own = self
            .sightings
            .iter()
            .filter(|sighting| self.person.owns(sighting));
        let of_sends = self.sends.iter().map(|send| send.namespace.as_str());
        own.map(|sighting| sighting.namespace.as_str())
            .chain(of_sends)
            .collect()
    }
}

fn sight_entry(number: &Number, entry: &Entry) -> Sighting {
    let event = entry.event().ok();
    let mut ids = Vec::new();
    ids.extend(event.and_then(erased::message_key));
    ids.extend(event.and_then(erased::contact_key));
    ids.extend(
        entry
            .outcome()
            .map(SendOutcome::message_id)
            .filter(|id| !id.is_empty())
            .map(keys::message),
    );
    let error = entry.last_error().unwrap_or_default();
    Sighting {
        what: What::Row {
            id: entry.id(),
            is_in_error: number.is_in(error.as_bytes()),
        },
        namespace: entry.namespace().to_owned(),
        contact: number.relation_to(entry.written_contact()),
        ids,
        has_number: number.is_in(entry.body()),
    }
}

fn sight_message(number: &Number, key: Key, namespace: &str, record: &Record) -> Sighting {
    Sighting {
        what: What::Message(key),
        namespace: namespace.to_owned(),
        contact: number.relation_to(record.state().recipient()),
        ids: vec![key],
        has_number: number.is_in(&json::write(record.state())),
    }
}

impl Inbox {
    /// It reads everything twice: for the person's ids, and then for whatever has one of them. Of the
    /// inbox, it takes the rows up to `last`.
    pub(super) async fn find_person(&self, number: &PhoneNumber, last: JobId) -> Result<Found> {
        self.gate.wait(Need::Ledger).await?;
        let sends = self.sends_to(number).await?;
        let number = Number::new(number);
        let ids = self.ids_of(&number, last).await?;
        let has_id = |sighting: &Sighting| sighting.ids.iter().any(|id| ids.contains(id));

        let mut sightings = Vec::new();
        let rows = self.for_each_entry(JobId(i64::MIN), |entry| {
            let sighting = sight_entry(&number, &entry);
            let is_of_interest =
                sighting.mentions_number() || sighting.is_by_number() || has_id(&sighting);
            if is_of_interest && entry.id() <= last {
                sightings.push(sighting);
            }
        });
        rows.await?;

        let keys: Vec<_> = ids.iter().copied().collect();
        for keys in keys.chunks(BATCH_SIZE) {
            sightings.extend(self.sight_messages(&number, keys).await?);
        }
        for keys in keys.chunks(BATCH_SIZE).chain([&number.keys[..]]) {
            for change in self.consent_history(keys).await? {
                sightings.push(number.sight_change(&change));
            }
        }
        let person = Person::new(number, ids, &sightings);
        Ok(Found {
            person,
            sightings,
            sends,
        })
    }

    /// Under a mistyped name, an erasure or an export would find nothing, and seem to have succeeded.
    pub(super) async fn require_known_if_held(&self, number: &PhoneNumber) -> Result<()> {
        self.gate.wait(Need::Ledger).await?;
        let scope = &self.scope().await?;
        let is_known = self.database.run(Operation::READ, |db| {
            Box::pin(self.names.is_known(db, scope))
        });
        if is_known.await? {
            return Ok(());
        }
        let all = self.in_scope(Scope::EVERYTHING);
        let found = all.find_person(number, JobId(i64::MAX)).await?;
        let mut namespaces = found.namespaces().into_iter();
        match namespaces.find(|&name| !scope.covers(name)) {
            Some(other) => Err(names::unknown(scope.namespace().unwrap_or_default(), None)
                .context(format_args!("the person has data in {other:?}"))),
            None => Ok(()),
        }
    }

    /// The keys of the message ids and contact ids that stand beside the number anywhere.
    async fn ids_of(&self, number: &Number, last: JobId) -> Result<HashSet<Key>> {
        let scope = &self.scope().await?;
        // An erasure that was interrupted may have emptied the rows that led to some.
        let earlier = self.database.run(Operation::READ, |db| {
            Box::pin(erasures::keys_of(db, &number.keys))
        });
        let mut ids: HashSet<_> = earlier
            .await?
            .into_iter()
            .filter(|key| !number.keys.contains(key))
            .collect();
        let changes = self.consent_history(&number.keys).await?;
        ids.extend(changes.iter().filter_map(|change| change.contact_key));

        let mut note = |sighting: Sighting| {
            if sighting.is_by_number() {
                ids.extend(sighting.ids);
            }
        };
        let rows = self.for_each_entry(JobId(i64::MIN), |entry| {
            // Searching a body is slow, and one that has another contact is not theirs whatever it says.
            if entry.id() <= last && !number.is_another(entry.written_contact()) {
                note(sight_entry(number, &entry));
            }
        });
        rows.await?;

        // Messages outlive their events.
        let mut after = None;
        loop {
            let keys = self.database.run(Operation::SCAN, move |db| {
                Box::pin(messages::keys(db, scope, after, BATCH_SIZE))
            });
            let keys = keys.await?;
            if keys.is_empty() {
                return Ok(ids);
            }
            for sighting in self.sight_messages(number, &keys).await? {
                note(sighting);
            }
            self.sweeper.report(keys.len());
            after = keys.last().copied();
        }
    }

    async fn sight_messages(&self, number: &Number, keys: &[Key]) -> Result<Vec<Sighting>> {
        let scope = &self.scope().await?;
        let parts = self
            .database
            .run(Operation::READ, |db| Box::pin(messages::read(db, keys)))
            .await?;
        let in_scope = parts.iter().filter(|part| scope.covers(&part.namespace));
        let sight = |part: &messages::Part| {
            Some(sight_message(
                number,
                part.key,
                &part.namespace,
                part.record.as_ref().ok()?,
            ))
        };
        Ok(in_scope.filter_map(sight).collect())
    }

    /// Oldest first.
    pub(crate) async fn sends_to(&self, number: &PhoneNumber) -> Result<Vec<SendRow>> {
        let scope = self.scope().await?;
        let spellings = &number.spellings();
        let read = self.database.run(Operation::SCAN, |db| {
            Box::pin(sends::to_contact(db, spellings))
        });
        let mut sends = read.await?;
        sends.retain(|send| scope.covers(&send.namespace));
        sends.sort_by_key(|send| send.record.created_at);
        Ok(sends)
    }

    pub(super) async fn read_messages(&self, keys: &[Key]) -> Result<Messages> {
        self.database
            .run(Operation::SCAN, |db| Box::pin(Messages::read(db, keys)))
            .await
    }

    pub(super) async fn consent_history(&self, keys: &[Key]) -> Result<Vec<Change>> {
        let scope = &self.scope().await?;
        self.database
            .run(Operation::READ, |db| {
                Box::pin(consent_events::history(db, scope, keys))
            })
            .await
    }
}
