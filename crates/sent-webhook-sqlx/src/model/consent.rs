//! What is stored about consent.

use sent_webhook::{
    dedupe::Key,
    internal::{anonymous, stated_time, usual_spelling, with_subject},
    ledger::{ConsentEvent, PhoneNumber},
};

use super::{json, keys};
use crate::{
    database::{FromSql, Row},
    error::Result,
};

/// A row of `sent_webhook_consent_events`.
#[derive(Clone, PartialEq)]
pub(crate) struct Change {
    /// The key of the number or, if the event has none, of the contact's id.
    pub(crate) key: Key,
    pub(crate) event_key: Vec<u8>,
    pub(crate) received_at: i64,
    pub(crate) contact_key: Option<Key>,
    /// The number's usual spelling, unless only hashes are kept.
    pub(crate) contact: Option<String>,
    pub(crate) standing: Standing,
    pub(crate) namespace: String,
    pub(crate) json: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    /// The sweeper has yet to see it.
    New,
    Current,
    /// It can no longer bear on an answer, and is kept as history.
    Replaced,
}

impl Standing {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Current => "current",
            Self::Replaced => "replaced",
        }
    }
}

impl FromSql for Standing {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        let stored = row.text(column)?;
        let all = [Self::New, Self::Current, Self::Replaced];
        Ok(all
            .into_iter()
            .find(|standing| stored == Some(standing.as_str())))
    }
}

impl Change {
    /// Gives `None` if the event names neither a number nor a contact.
    pub(crate) fn new(event: &ConsentEvent, event_key: &[u8], received_at: i64) -> Option<Self> {
        let contact_key = event.contact_id().map(keys::contact);
        Some(Self {
            key: event.number().map(keys::number).or(contact_key)?,
            event_key: event_key.to_vec(),
            received_at,
            contact_key,
            contact: event
                .number()
                .map(|number| usual_spelling(number).to_string()),
            standing: Standing::New,
            namespace: event.namespace().to_owned(),
            json: json::write(event),
        })
    }

    /// The same, but it holds the number and the contact's id only as hashes.
    pub(crate) fn hashed(event: &ConsentEvent, event_key: &[u8], received_at: i64) -> Option<Self> {
        Some(Self {
            contact: None,
            json: json::write(&with_subject(event.clone(), None, None)),
            ..Self::new(event, event_key, received_at)?
        })
    }

    /// An erased person's change, which only the hash of their number leads to.
    pub(crate) fn erased(event: &ConsentEvent, number_key: Key, received_at: i64) -> Self {
        let json = json::write(&anonymous(event.clone()));
        let event_key = Key::of_event_key("erased", &String::from_utf8_lossy(&json));
        Self {
            key: number_key,
            event_key: event_key.as_bytes().to_vec(),
            received_at,
            contact_key: None,
            contact: None,
            standing: Standing::New,
            namespace: event.namespace().to_owned(),
            json,
        }
    }

    /// Whether it names a contact's id, and no number.
    pub(crate) fn has_only_id(&self) -> bool {
        self.contact_key == Some(self.key)
    }

    /// Whether it may have been made before that time, as one with no date may.
    pub(crate) fn may_predate(&self, time: i64) -> Result<bool> {
        let stated = stated_time(&self.event(&[])?);
        Ok(self.received_at < time || stated.is_none_or(|at| at.as_millisecond() < time))
    }

    pub(crate) fn id(&self) -> (Key, &[u8], i64) {
        (self.key, &self.event_key, self.received_at)
    }

    /// The event. If only its number's hash is kept, it gets back the one of `numbers` that has that hash.
    pub(crate) fn event(&self, numbers: &[PhoneNumber]) -> Result<ConsentEvent> {
        let event: ConsentEvent = json::read(&self.json)?;
        if event.number().is_some() || event.contact_id().is_some() {
            return Ok(event);
        }
        let number = numbers
            .iter()
            .find(|number| keys::number(number) == self.key);
        Ok(with_subject(event, number.cloned(), None))
    }

    /// The same, with the hash of the contact's id in that id's place, since some rows have only the hash.
    pub(crate) fn for_rules(&self, numbers: &[PhoneNumber]) -> Result<ConsentEvent> {
        let event = self.event(numbers)?;
        let number = event.number().cloned();
        Ok(with_subject(
            event,
            number,
            self.contact_key.map(|key| key.to_string()),
        ))
    }
}
