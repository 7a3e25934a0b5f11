//! Decides what is a person's. It needs no database.

use std::collections::{BTreeSet, HashSet};

use sent_webhook::{dedupe::Key, internal, ledger::PhoneNumber};

use crate::{
    facts::erased::Contact,
    model::{Change, JobId, keys},
};

pub(super) struct Number {
    /// As it was given.
    pub(super) given: PhoneNumber,
    pub(super) spellings: Vec<PhoneNumber>,
    pub(super) keys: Vec<Key>,
}

impl Number {
    pub(super) fn new(number: &PhoneNumber) -> Self {
        let spellings = number.spellings();
        Self {
            given: number.clone(),
            keys: spellings.iter().map(keys::number).collect(),
            spellings,
        }
    }

    /// `text` without the number, if it has it.
    pub(super) fn redact(&self, text: &[u8]) -> Option<String> {
        internal::redact(&String::from_utf8_lossy(text), |number| {
            self.spellings.contains(number)
        })
    }

    pub(super) fn is_in(&self, text: &[u8]) -> bool {
        self.redact(text).is_some()
    }

    pub(super) fn relation_to(&self, contact: Option<&str>) -> Contact {
        Contact::of(contact, |number| self.spellings.contains(number))
    }

    pub(super) fn is_another(&self, contact: Option<&str>) -> bool {
        self.relation_to(contact) == Contact::AnotherNumber
    }

    pub(super) fn sight_change(&self, change: &Change) -> Sighting {
        let contact = if self.keys.contains(&change.key) {
            Contact::ThisPerson
        } else if change.has_only_id() {
            Contact::NoNumber
        } else {
            Contact::AnotherNumber
        };
        Sighting {
            what: What::Change(change.key),
            namespace: change.namespace.clone(),
            contact,
            ids: change.contact_key.into_iter().collect(),
            has_number: false,
        }
    }
}

/// What something that is stored has that can tie it to a person.
pub(super) struct Sighting {
    pub(super) what: What,
    pub(super) namespace: String,
    pub(super) contact: Contact,
    /// The keys of its message id and contact id.
    pub(super) ids: Vec<Key>,
    /// Whether the number is anywhere in it.
    pub(super) has_number: bool,
}

#[derive(Clone, Copy)]
pub(super) enum What {
    Row { id: JobId, is_in_error: bool },
    Message(Key),
    Change(Key),
}

impl Sighting {
    /// Whether the number alone makes it theirs: it is the contact, or is there and no contact is.
    pub(super) fn is_by_number(&self) -> bool {
        match self.contact {
            Contact::ThisPerson => true,
            Contact::Nobody => self.has_number,
            Contact::AnotherNumber | Contact::NoNumber => false,
        }
    }

    pub(super) fn mentions_number(&self) -> bool {
        self.has_number
            || matches!(
                self.what,
                What::Row {
                    is_in_error: true,
                    ..
                }
            )
    }
}

pub(super) struct Person {
    pub(super) number: Number,
    /// The keys of their message ids and contact ids.
    ids: HashSet<Key>,
    /// Those of the ids that another number has too, each with the namespace where it does.
    shared: HashSet<(String, Key)>,
}

/// What is a person's, and what only mentions them.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) rows: Vec<JobId>,
    /// Other contacts' rows, whose body or error has the number in it.
    pub(super) mentions: Vec<JobId>,
    /// Each with its namespace.
    pub(super) messages: BTreeSet<(Key, String)>,
    /// Other contacts' rows about one of those messages.
    pub(super) sharing_a_message: Vec<JobId>,
    /// The keys under which changes of consent count for them.
    pub(super) consent_keys: Vec<Key>,
}

impl Person {
    pub(super) fn new(number: Number, ids: HashSet<Key>, sightings: &[Sighting]) -> Self {
        let mut shared = HashSet::new();
        for sighting in sightings
            .iter()
            .filter(|sighting| sighting.contact == Contact::AnotherNumber)
        {
            let theirs = sighting.ids.iter().filter(|id| ids.contains(id));
            shared.extend(theirs.map(|&id| (sighting.namespace.clone(), id)));
        }
        Self {
            number,
            ids,
            shared,
        }
    }

    /// The keys that lead to them and to nobody else.
    pub(super) fn own_keys(&self) -> Vec<Key> {
        let mut keys = self.ids.clone();
        for (_, id) in &self.shared {
            keys.remove(id);
        }
        keys.extend(&self.number.keys);
        keys.into_iter().collect()
    }

    /// An id makes it theirs if it names no other number, and the id is not shared.
    pub(super) fn owns(&self, sighting: &Sighting) -> bool {
        let is_own = |id: &Key| {
            self.ids.contains(id) && !self.shared.contains(&(sighting.namespace.clone(), *id))
        };
        sighting.is_by_number()
            || (sighting.contact != Contact::AnotherNumber && sighting.ids.iter().any(is_own))
    }

    pub(super) fn select(&self, sightings: &[Sighting]) -> Plan {
        let mut plan = Plan::default();
        plan.consent_keys.extend(&self.number.keys);
        let mut own_ids = HashSet::new();
        for sighting in sightings {
            let is_own = self.owns(sighting);
            if is_own {
                own_ids.extend(
                    sighting
                        .ids
                        .iter()
                        .map(|&id| (id, sighting.namespace.clone())),
                );
            }
            match sighting.what {
                What::Row { id, .. } if is_own => plan.rows.push(id),
                What::Row { id, .. } if sighting.mentions_number() => plan.mentions.push(id),
                // Whoever else it is about, an opt-out of their contact id counts for them.
                What::Change(key) if sighting.contact == Contact::NoNumber => {
                    plan.consent_keys.push(key);
                }
                _ => {}
            }
        }
        // A message's row merges all its events, so it is theirs if any of those is.
        for sighting in sightings {
            if let What::Message(key) = sighting.what {
                plan.messages
                    .extend(own_ids.get(&(key, sighting.namespace.clone())).cloned());
            }
        }
        for sighting in sightings.iter().filter(|sighting| !self.owns(sighting)) {
            let is_about_one =
                |id: &Key| plan.messages.contains(&(*id, sighting.namespace.clone()));
            if let What::Row { id, .. } = sighting.what
                && sighting.ids.iter().any(is_about_one)
            {
                plan.sharing_a_message.push(id);
            }
        }
        plan
    }
}
