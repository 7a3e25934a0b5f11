//! Decides whose a row or a fact is.

use std::collections::HashSet;

use sent_webhook::{Event, internal, ledger::PhoneNumber};

use crate::{backend::KeyBytes, ledger::facts};

pub(super) struct Person {
    /// As it was given.
    pub(super) number: PhoneNumber,
    pub(super) spellings: Vec<PhoneNumber>,
    /// The keys of their message ids and contact ids.
    pub(super) ids: HashSet<KeyBytes>,
    /// Those of the ids that another contact has too, each with the namespace where they do.
    shared: HashSet<(String, KeyBytes)>,
}

/// Whom an event or a fact names as its contact.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contact {
    ThisPerson,
    AnotherNumber,
    /// Someone with no number, such as a WhatsApp user who hides it. Only an id can tell who.
    NoNumber,
    Nobody,
}

impl Contact {
    /// `is_theirs` says which numbers are the person's.
    pub(super) fn of(contact: Option<&str>, is_theirs: impl Fn(&PhoneNumber) -> bool) -> Self {
        let Some(contact) = contact.filter(|contact| !contact.is_empty()) else {
            return Self::Nobody;
        };
        match PhoneNumber::from_payload(contact) {
            Some(number) if is_theirs(&number) => Self::ThisPerson,
            Some(_) => Self::AnotherNumber,
            None if internal::redact(contact, is_theirs).is_some() => Self::ThisPerson,
            None => Self::NoNumber,
        }
    }
}

/// What a row or a fact has that can tie it to a person.
pub(super) struct Record<'a> {
    pub(super) namespace: &'a str,
    pub(super) contact: Option<&'a str>,
    pub(super) ids: Vec<KeyBytes>,
    pub(super) json: &'a [u8],
}

/// The keys of the message and the contact that an event names by id.
pub(super) fn id_keys(event: &Event) -> Vec<KeyBytes> {
    let personal = internal::personal(event);
    let is_filled = |id: &&str| !id.is_empty();
    let message = personal
        .message_id
        .filter(is_filled)
        .map(facts::message_key);
    let contact = personal
        .contact_id
        .filter(is_filled)
        .map(facts::contact_key);
    message.into_iter().chain(contact).collect()
}

impl Person {
    pub(super) fn new(number: &PhoneNumber) -> Self {
        Self {
            number: number.clone(),
            spellings: number.spellings(),
            ids: HashSet::new(),
            shared: HashSet::new(),
        }
    }

    pub(super) fn number_keys(&self) -> Vec<KeyBytes> {
        self.spellings.iter().map(facts::number_key).collect()
    }

    /// The keys that lead to them and to nobody else.
    pub(super) fn own_keys(&self) -> Vec<KeyBytes> {
        let mut keys = self.ids.clone();
        for (_, id) in &self.shared {
            keys.remove(id);
        }
        keys.extend(self.number_keys());
        keys.into_iter().collect()
    }

    /// `text` without their number, if it has it.
    pub(super) fn redact(&self, text: &[u8]) -> Option<String> {
        internal::redact(&String::from_utf8_lossy(text), |number| {
            self.spellings.contains(number)
        })
    }

    pub(super) fn is_mentioned_in(&self, text: &[u8]) -> bool {
        self.redact(text).is_some()
    }

    fn contact_of(&self, record: &Record) -> Contact {
        Contact::of(record.contact, |number| self.spellings.contains(number))
    }

    /// Whether their number makes it theirs: it is the contact, or is there and no contact is.
    pub(super) fn owns_by_number(&self, record: &Record) -> bool {
        match self.contact_of(record) {
            Contact::ThisPerson => true,
            Contact::Nobody => self.is_mentioned_in(record.json),
            Contact::AnotherNumber | Contact::NoNumber => false,
        }
    }

    /// Whether it names one of their ids, and no other number.
    pub(super) fn has_id_of(&self, record: &Record) -> bool {
        record.ids.iter().any(|id| self.ids.contains(id))
            && self.contact_of(record) != Contact::AnotherNumber
    }

    /// An id makes a record theirs unless it is shared, so ask once all shared ids are noted.
    pub(super) fn owns(&self, record: &Record) -> bool {
        let is_unshared = |id: &KeyBytes| {
            self.ids.contains(id) && !self.shared.contains(&(record.namespace.to_owned(), *id))
        };
        self.owns_by_number(record)
            || (self.has_id_of(record) && record.ids.iter().any(is_unshared))
    }

    /// Notes any id of theirs that this record gives to another number.
    pub(super) fn note_shared_ids(&mut self, record: &Record) {
        for id in &record.ids {
            if self.ids.contains(id) && self.contact_of(record) == Contact::AnotherNumber {
                self.shared.insert((record.namespace.to_owned(), *id));
            }
        }
    }
}
