//! What the ledger keeps of an event. The keys and the JSON are a stored format.

use std::{borrow::Cow, collections::BTreeSet};

use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    internal,
    ledger::{ConsentEvent, ConsentStatus, Keywords, PhoneNumber},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Settings, message::Report};
use crate::{
    Error, ErrorKind,
    backend::{Fact, FactKind, FactRange, KeyBytes, StoredEvent},
    scope::Scope,
};

/// How many keys or facts go into one statement, so that it never runs past its deadline.
pub(crate) const BATCH_SIZE: usize = 1000;

/// How much of a namespace starts the event keys of its accounts.
const MAX_PREFIX_BYTES: usize = 256;

/// Keys are hashes, so that an id of any length or content fits an index.
fn key(kind: &str, text: &str) -> KeyBytes {
    *Key::of_event_key(kind, text).as_bytes()
}

/// A UUID is the same id in either case.
pub(super) fn plain_message_id(id: &str) -> Cow<'_, str> {
    let id = id.trim();
    let is_uuid_byte = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    if id.len() == 36 && id.bytes().all(is_uuid_byte) {
        id.to_ascii_lowercase().into()
    } else {
        id.into()
    }
}

pub(crate) fn message_key(id: &str) -> KeyBytes {
    key("message", &plain_message_id(id))
}

pub(crate) fn number_key(number: &PhoneNumber) -> KeyBytes {
    key("number", number.as_str())
}

pub(crate) fn contact_key(contact_id: &str) -> KeyBytes {
    key("contact", contact_id)
}

/// What a link starts from if it is followed only when one of this key's facts is deleted.
pub(super) fn removal_key(removed: KeyBytes) -> KeyBytes {
    key("removal", &u128::from_be_bytes(removed).to_string())
}

/// All the facts about accounts are under this key, which older builds never read.
pub(super) fn accounts_key() -> KeyBytes {
    key("accounts", "")
}

/// The start of the event keys of the accounts in a namespace and beneath it.
fn accounts_prefix(namespace: &str) -> &[u8] {
    &namespace.as_bytes()[..namespace.len().min(MAX_PREFIX_BYTES)]
}

/// Where the facts about a scope's accounts are.
pub(super) fn accounts_in(scope: &Scope) -> FactRange {
    let prefix = accounts_prefix(scope.namespace().unwrap_or_default());
    FactRange {
        key: accounts_key(),
        from: prefix.to_vec(),
        // No UTF-8 has this byte.
        to: [prefix, &[0xff]].concat(),
    }
}

/// An event, and where it is stored.
pub(crate) struct Source<'a> {
    pub(crate) event: Event,
    pub(crate) event_key: &'a [u8],
    pub(crate) event_id: Option<&'a str>,
    pub(crate) namespace: &'a str,
    pub(crate) received_at: i64,
}

impl<'a> Source<'a> {
    /// Those of the rows whose bodies are events.
    pub(super) fn of_rows(rows: &'a [StoredEvent]) -> Vec<Self> {
        let source = |row: &'a StoredEvent| {
            Some(Self {
                event: Event::from_slice(&row.body).ok()?,
                event_key: &row.event_key,
                event_id: row.event_id.as_deref(),
                namespace: &row.namespace,
                received_at: row.received_at,
            })
        };
        rows.iter().filter_map(source).collect()
    }

    /// Whether its facts depend on the keywords that the user has added.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self.event.payload(), Payload::Inbound(inbound) if inbound.text.is_some())
    }

    /// A status has a fact, and so has a change of consent. A refused send is both.
    pub(crate) fn facts(&self, settings: &Settings) -> Vec<Fact> {
        let mut facts = Vec::new();
        let consent = if let Some(report) = Report::of(&self.event) {
            let key = message_key(report.state.message_id());
            facts.push(self.fact(key, FactKind::Message, to_json(&report)));
            report.refusal()
        } else if self.is_text() {
            ConsentEvent::from_event(&self.event, &settings.keywords(self.namespace))
        } else {
            ConsentEvent::from_event(&self.event, &Keywords::default())
        };
        facts.extend(consent.and_then(|consent| self.consent_fact(consent)));
        facts
    }

    fn consent_fact(&self, consent: ConsentEvent) -> Option<Fact> {
        let consent = consent
            .in_namespace(self.namespace)
            .with_event_id(self.event_id);
        let fact = of_consent(&consent, self.event_key, self.received_at);
        if fact.is_none() && consent.status() != ConsentStatus::Unknown {
            tracing::warn!(
                event = self.event.name(),
                event_id = self.event_id,
                "the ledger skipped a change of consent that names no contact"
            );
        }
        fact
    }

    /// An empty fact with the id that a text's fact has while the text is a keyword.
    pub(super) fn keyword_id(&self) -> Option<Fact> {
        let number = PhoneNumber::from_payload(self.event.contact()?)?;
        Some(self.fact(number_key(&number), FactKind::Consent, Vec::new()))
    }

    fn fact(&self, key: KeyBytes, kind: FactKind, json: Vec<u8>) -> Fact {
        Fact {
            key,
            event_key: self.event_key.to_vec(),
            received_at: self.received_at,
            kind,
            namespace: self.namespace.to_owned(),
            json,
        }
    }
}

/// Gives `None` if it names neither a number nor a contact.
pub(super) fn of_consent(
    consent: &ConsentEvent,
    event_key: &[u8],
    received_at: i64,
) -> Option<Fact> {
    let key = match consent.number() {
        Some(number) => number_key(number),
        None => contact_key(consent.contact_id()?),
    };
    Some(Fact {
        key,
        event_key: event_key.to_vec(),
        received_at,
        kind: FactKind::Consent,
        namespace: consent.namespace().to_owned(),
        json: to_json(consent),
    })
}

/// An opt-out that only the hash of the number leads to.
pub(crate) fn of_erased_opt_out(
    consent: &ConsentEvent,
    number: &PhoneNumber,
    received_at: i64,
) -> Fact {
    let mut value = serde_json::json!(consent);
    for field in ["number", "contact_id", "event_id"] {
        value[field].take();
    }
    value["source"] = "ERASED".into();
    let json = value.to_string();
    Fact {
        key: number_key(number),
        event_key: key("erased", &json).to_vec(),
        received_at,
        kind: FactKind::Consent,
        namespace: consent.namespace().to_owned(),
        json: json.into_bytes(),
    }
}

/// Gives an erased opt-out back its number, which is the one of `numbers` that has its key.
pub(crate) fn read_consent(fact: &Fact, numbers: &[PhoneNumber]) -> Result<ConsentEvent, Error> {
    let event: ConsentEvent = read(&fact.json)?;
    if event.number().is_some() || event.contact_id().is_some() {
        return Ok(event);
    }
    let mut value = serde_json::json!(event);
    value["number"] =
        serde_json::json!(numbers.iter().find(|number| number_key(number) == fact.key));
    read(value.to_string().as_bytes())
}

/// That a namespace has had an event, and from which account if the event says.
#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) account_id: Option<String>,
}

/// The same account always gives the same fact, so it is stored once.
pub(super) fn of_account(namespace: &str, account_id: Option<&str>) -> Fact {
    let hash = key(namespace, account_id.unwrap_or_default());
    let account_id = account_id.map(str::to_owned);
    Fact {
        key: accounts_key(),
        event_key: [accounts_prefix(namespace), &[0], &hash].concat(),
        received_at: 0,
        kind: FactKind::Account,
        namespace: namespace.to_owned(),
        json: to_json(&Account { account_id }),
    }
}

/// In one order everywhere, so that two pushes cannot deadlock over them.
pub(crate) fn of_accounts<'a>(sources: impl IntoIterator<Item = &'a Source<'a>>) -> Vec<Fact> {
    let accounts: BTreeSet<_> = sources
        .into_iter()
        .map(|source| (source.namespace, internal::account_id(&source.event)))
        .collect();
    accounts
        .into_iter()
        .map(|(namespace, account_id)| of_account(namespace, account_id))
        .collect()
}

/// Every fact of some events, their accounts included.
pub(super) fn of_all(sources: &[Source], settings: &Settings) -> Vec<Fact> {
    let mut facts = of_accounts(sources);
    for source in sources {
        facts.extend(source.facts(settings));
    }
    facts
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    // JSON refuses only a map whose keys are not text, and the ledger has none.
    serde_json::to_vec(value).unwrap_or_default()
}

/// An unreadable row is an error, since passing over it could hide an opt-out.
pub(crate) fn read<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json)
        .map_err(|_| Error::new(ErrorKind::Database, "a row of the ledger cannot be read"))
}
