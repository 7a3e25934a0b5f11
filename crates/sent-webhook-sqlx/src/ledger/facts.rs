//! What the ledger keeps of an event. The keys and the JSON are a stored format.

use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    ledger::{ConsentEvent, ConsentStatus, Keywords, MessageState, PhoneNumber},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, ErrorKind,
    backend::{Fact, FactKind, KeyBytes},
};

/// Keys are hashes, so that an id of any length or content fits an index.
fn key(kind: &str, text: &str) -> KeyBytes {
    *Key::of_event_key(kind, text).as_bytes()
}

pub(crate) fn message_key(id: &str) -> KeyBytes {
    let id = id.trim();
    let is_uuid = id.len() == 36
        && id
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    match is_uuid {
        true => key("message", &id.to_ascii_lowercase()),
        false => key("message", id),
    }
}

pub(crate) fn number_key(number: &PhoneNumber) -> KeyBytes {
    key("number", number.as_str())
}

pub(crate) fn contact_key(contact_id: &str) -> KeyBytes {
    key("contact", contact_id)
}

/// Where an event was stored.
pub(crate) struct Source<'a> {
    pub(crate) event_key: &'a [u8],
    pub(crate) namespace: &'a str,
    pub(crate) event_id: Option<&'a str>,
}

/// Whether the event's fact depends on the keywords that the user has added.
pub(crate) fn needs_keywords(event: &Event) -> bool {
    matches!(event.payload(), Payload::Inbound(inbound) if inbound.text.is_some())
}

pub(crate) fn of_event(event: &Event, source: &Source, keywords: &Keywords) -> Option<Fact> {
    if let Some(state) = MessageState::from_event(event) {
        return fact(
            message_key(state.message_id()),
            FactKind::Message,
            source,
            &state,
        );
    }
    let consent = ConsentEvent::from_event(event, keywords)?;
    let consent = consent
        .in_namespace(source.namespace)
        .with_event_id(source.event_id);
    let fact = of_consent(&consent, source.event_key);
    if fact.is_none() && consent.status() != ConsentStatus::Unknown {
        let (event, event_id) = (event.name(), source.event_id);
        tracing::warn!(
            event,
            event_id,
            "the ledger skipped a change of consent that names no contact"
        );
    }
    fact
}

pub(crate) fn of_consent(consent: &ConsentEvent, event_key: &[u8]) -> Option<Fact> {
    let key = consent
        .number()
        .map(number_key)
        .or(consent.contact_id().map(contact_key))?;
    let source = Source {
        event_key,
        namespace: consent.namespace(),
        event_id: None,
    };
    fact(key, FactKind::Consent, &source, consent)
}

/// An opt-out that only the hash of the number leads to.
pub(crate) fn of_erased_opt_out(consent: &ConsentEvent, number: &PhoneNumber) -> Option<Fact> {
    let mut value = serde_json::to_value(consent).ok()?;
    for field in ["number", "contact_id", "event_id"] {
        value[field].take();
    }
    value["source"] = "ERASED".into();
    let source = Source {
        event_key: &key("erased", &value.to_string()),
        namespace: consent.namespace(),
        event_id: None,
    };
    fact(number_key(number), FactKind::Consent, &source, &value)
}

/// Gives an erased opt-out back the number that it was looked up by.
pub(crate) fn read_consent(
    json: &[u8],
    number: Option<&PhoneNumber>,
) -> Result<ConsentEvent, Error> {
    let event: ConsentEvent = read(json)?;
    if event.number().is_some() || event.contact_id().is_some() {
        return Ok(event);
    }
    let mut fields: serde_json::Map<_, _> = read(json)?;
    fields.insert("number".to_owned(), number.map(PhoneNumber::as_str).into());
    read(serde_json::Value::from(fields).to_string().as_bytes())
}

fn fact(key: KeyBytes, kind: FactKind, source: &Source, value: &impl Serialize) -> Option<Fact> {
    Some(Fact {
        key,
        kind,
        event_key: source.event_key.to_vec(),
        namespace: source.namespace.to_owned(),
        json: serde_json::to_vec(value).ok()?,
    })
}

/// An unreadable row is an error, since passing over it could hide an opt-out.
pub(crate) fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json)
        .map_err(|_| Error::new(ErrorKind::Database, "a row of the ledger cannot be read"))
}
