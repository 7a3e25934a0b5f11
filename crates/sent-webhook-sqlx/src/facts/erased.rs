//! Keeps an erased person from coming back with an event or an import that is stored after the erasure.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use sent_webhook::{
    Event,
    dedupe::Key,
    internal,
    ledger::{ConsentStatus, PhoneNumber},
};

use crate::{
    database::Db,
    error::{Error, Result},
    model::{Change, keys},
    scope::Scope,
    tables::{
        BATCH_SIZE,
        erasures::{self, Erasure},
        settings,
    },
};

/// Whom an event or a record names as its contact.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contact {
    ThisPerson,
    AnotherNumber,
    /// Someone with no number, such as a WhatsApp user who hides it. Only an id can tell who.
    NoNumber,
    Nobody,
}

impl Contact {
    /// `is_theirs` says which numbers are the person's.
    pub(crate) fn of(contact: Option<&str>, is_theirs: impl Fn(&PhoneNumber) -> bool) -> Self {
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

pub(crate) fn message_key(event: &Event) -> Option<Key> {
    let id = internal::personal(event).message_id;
    id.filter(|id| !id.is_empty()).map(keys::message)
}

pub(crate) fn contact_key(event: &Event) -> Option<Key> {
    let id = internal::personal(event).contact_id;
    id.filter(|id| !id.is_empty()).map(keys::contact)
}

/// An event that is about to be stored.
#[derive(Clone, Copy)]
pub(crate) struct Late<'a> {
    pub(crate) event: &'a Event,
    pub(crate) namespace: &'a str,
    /// A time by which it had certainly happened, in Unix milliseconds.
    pub(crate) happened_by: i64,
}

impl<'a> Late<'a> {
    /// Sent's times are in whole seconds, and an event with none counts as new.
    pub(crate) fn by_its_own_time(event: &'a Event, namespace: &'a str) -> Self {
        let time = event.occurred_at().unwrap_or(Timestamp::MAX);
        Self {
            event,
            namespace,
            happened_by: (time.as_second() + 1) * 1000,
        }
    }
}

pub(crate) enum Fate {
    Untouched,
    /// It is another contact's, and is stored without an erased person's number.
    Redacted(Event),
    Erased,
}

/// What the erasures would have done to each event, had it been stored before them.
pub(crate) async fn fates(
    db: &mut Db<'_>,
    events: &[Late<'_>],
    last_erasure: i64,
) -> Result<Vec<Fate>> {
    let mut keys = HashSet::new();
    for late in events {
        let contact = late.event.contact().and_then(PhoneNumber::from_payload);
        keys.extend(contact.as_ref().map(keys::number));
        keys.extend(message_key(late.event));
        // Looking for numbers is slow, and a live event needs none of it.
        if late.happened_by <= last_erasure {
            keys.extend(contact_key(late.event));
            keys.extend(
                internal::numbers_in(late.event.json())
                    .iter()
                    .map(keys::number),
            );
        }
    }
    let keys: Vec<_> = keys.into_iter().collect();
    let found = Found::read(db, &keys).await?;
    Ok(events.iter().map(|late| fate(late, &found)).collect())
}

/// Adds a message to its contact's erasure, so that later news of it is stored erased too.
pub(crate) async fn add_message(
    db: &mut Db<'_>,
    namespace: &str,
    contact: &PhoneNumber,
    message: Key,
) -> Result<()> {
    let now = settings::now(db).await?;
    erasures::record(
        db,
        &Scope::of(namespace),
        keys::number(contact),
        &[message],
        now,
    )
    .await
}

/// The same for the messages of these erased events. Returns whether any was new.
pub(crate) async fn add_messages(db: &mut Db<'_>, events: &[Late<'_>]) -> Result<bool> {
    let keys: Vec<_> = events
        .iter()
        .filter_map(|late| message_key(late.event))
        .collect();
    let found = Found::read(db, &keys).await?;
    let mut has_new = false;
    for late in events {
        let contact = late.event.contact().and_then(PhoneNumber::from_payload);
        if let (Some(message), Some(contact)) = (message_key(late.event), contact)
            && found.latest(message, late.namespace).is_none()
        {
            add_message(db, late.namespace, &contact, message).await?;
            has_new = true;
        }
    }
    Ok(has_new)
}

/// The rows for changes that the user brings. One that may predate its contact's erasure has only hashes.
pub(crate) async fn to_import(db: &mut Db<'_>, changes: &[Change]) -> Result<Vec<Change>> {
    let keys: Vec<_> = changes.iter().map(|change| change.key).collect();
    let found = Found::read(db, &keys).await?;
    let mut rows = Vec::with_capacity(changes.len());
    for change in changes {
        rows.push(match found.erased_at(change.key, &change.namespace) {
            Some(at) if change.may_predate(at)? => Change {
                contact_key: change.contact_key,
                ..Change::erased(&change.event(&[])?, change.key, change.received_at)
            },
            _ => change.clone(),
        });
    }
    Ok(rows)
}

/// Puts an opt-out that has only an erased contact's id under the hash of their number. The events that
/// tied the two together are gone, so no lookup would find it otherwise.
pub(crate) async fn attribute_opt_outs(
    db: &mut Db<'_>,
    mut changes: Vec<&mut Change>,
) -> Result<()> {
    changes.retain(|change| change.has_only_id());
    let keys: Vec<_> = changes.iter().map(|change| change.key).collect();
    let found = Found::read(db, &keys).await?;
    for change in changes {
        let event = change.event(&[])?;
        if let Some(erasure) = found.latest(change.key, &change.namespace)
            && event.status() == ConsentStatus::OptedOut
        {
            *change = Change::erased(&event, erasure.person, change.received_at);
        }
    }
    Ok(())
}

/// For each message and its recipient, whether both have been erased.
pub(crate) async fn are_erased(
    db: &mut Db<'_>,
    namespace: &str,
    messages: &[(Key, &PhoneNumber)],
) -> Result<Vec<bool>> {
    let keys = |&(message, to): &(Key, &PhoneNumber)| [message, keys::number(to)];
    let found = Found::read(db, &messages.iter().flat_map(keys).collect::<Vec<_>>()).await?;
    let is_erased = |key| found.latest(key, namespace).is_some();
    Ok(messages
        .iter()
        .map(|message| keys(message).into_iter().all(is_erased))
        .collect())
}

/// A made-up number, with which the rules can be asked about someone who is known only by a hash.
pub(crate) fn stand_in() -> Result<PhoneNumber> {
    "+15555550100"
        .parse()
        .map_err(|_| Error::database("the stand-in is no number"))
}

/// The erasures of some keys.
struct Found(HashMap<Key, Vec<Erasure>>);

impl Found {
    async fn read(db: &mut Db<'_>, keys: &[Key]) -> Result<Self> {
        let mut found = HashMap::<Key, Vec<Erasure>>::new();
        for keys in keys.chunks(BATCH_SIZE) {
            for erasure in erasures::find(db, keys).await? {
                found.entry(erasure.key).or_default().push(erasure);
            }
        }
        Ok(Self(found))
    }

    fn latest(&self, key: Key, namespace: &str) -> Option<&Erasure> {
        let erasures = self.0.get(&key)?.iter();
        let covering = erasures.filter(|erasure| erasure.scope.covers(namespace));
        covering.max_by_key(|erasure| erasure.erased_at)
    }

    fn erased_at(&self, key: Key, namespace: &str) -> Option<i64> {
        Some(self.latest(key, namespace)?.erased_at)
    }
}

fn fate(late: &Late, found: &Found) -> Fate {
    if found.0.is_empty() {
        return Fate::Untouched;
    }
    let erased_at = |key| found.erased_at(key, late.namespace);
    let event = late.event;

    // News of a message that was under way is theirs whenever it comes.
    let was_ever_erased = |number: &PhoneNumber| erased_at(keys::number(number)).is_some();
    if message_key(event).and_then(erased_at).is_some()
        && Contact::of(event.contact(), was_ever_erased) != Contact::AnotherNumber
    {
        return Fate::Erased;
    }

    let is_erased_since = |key| erased_at(key).is_some_and(|at| late.happened_by <= at);
    let is_erased_number = |number: &PhoneNumber| is_erased_since(keys::number(number));
    let has_erased_id = contact_key(event).is_some_and(is_erased_since);
    let redacted = internal::redact(event.json(), is_erased_number);
    let is_theirs = match Contact::of(event.contact(), is_erased_number) {
        Contact::ThisPerson => true,
        Contact::AnotherNumber => false,
        Contact::NoNumber => has_erased_id,
        Contact::Nobody => has_erased_id || redacted.is_some(),
    };
    match redacted {
        _ if is_theirs => Fate::Erased,
        Some(json) => Event::from_slice(json.as_bytes()).map_or(Fate::Erased, Fate::Redacted),
        None => Fate::Untouched,
    }
}
