//! Finds everything that the inbox and the ledger hold about one person.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use sent_webhook::{
    Event, Payload,
    ledger::{ConsentEvent, MessageState, PhoneNumber},
};

use super::numbers;
use crate::{
    Entry, Error, Inbox, JobId,
    backend::{Extension, FactRow, KeyBytes},
    executor::Operation,
    inbox::ERASED_BODY,
    ledger::{Settings, facts},
    schema,
};

pub(super) struct Found {
    pub(super) number: PhoneNumber,
    /// The ledger's keys for the number, and for the person's message ids and contact ids.
    pub(super) keys: HashSet<KeyBytes>,
    /// The rows that are about the person.
    pub(super) own: Vec<JobId>,
    /// Other contacts' rows, whose body or error has the number in it.
    pub(super) mentions: Vec<JobId>,
    /// Each with the time when it was received.
    pub(super) consent: BTreeSet<(i64, ConsentEvent)>,
    pub(super) has_ledger: bool,
}

/// The keys of the message and the contact that an event names by id.
pub(super) fn id_keys(event: &Event) -> impl Iterator<Item = KeyBytes> {
    let (message, contact) = match event.payload() {
        Payload::Message(message) => (Some(&message.message_id), None),
        Payload::Inbound(inbound) => (inbound.message_id.as_ref(), None),
        Payload::Contact(contact) => (contact.message_id.as_ref(), contact.contact_id.as_ref()),
        Payload::Link(link) => (link.message_id.as_ref(), None),
        Payload::Agent(agent) => (None, agent.contact_id.as_ref()),
        _ => (None, None),
    };
    let is_filled = |id: &&String| !id.is_empty();
    let message = message.filter(is_filled).map(|id| facts::message_key(id));
    message
        .into_iter()
        .chain(contact.filter(is_filled).map(|id| facts::contact_key(id)))
}

impl Found {
    /// `text` without the number, if it has it.
    pub(super) fn redact(&self, text: &[u8]) -> Option<String> {
        let wanted = &self.number.as_str()[1..];
        numbers::redact(&String::from_utf8_lossy(text), |digits| digits == wanted)
    }

    fn is_in(&self, text: &[u8]) -> bool {
        self.redact(text).is_some()
    }

    fn is_another_contact(&self, number: Option<&str>) -> bool {
        number
            .and_then(PhoneNumber::from_payload)
            .is_some_and(|number| number != self.number)
    }

    fn is_anothers_message(&self, fact: &[u8]) -> bool {
        facts::read::<MessageState>(fact)
            .is_ok_and(|message| self.is_another_contact(message.recipient()))
    }

    fn is_own(&self, entry: &Entry) -> bool {
        let Ok(event) = entry.event() else {
            return self.is_in(entry.body());
        };
        !self.is_another_contact(event.contact())
            && (id_keys(event).any(|key| self.keys.contains(&key)) || self.is_in(entry.body()))
    }

    fn add_consent(&mut self, rows: Vec<FactRow>) -> Result<(), Error> {
        for (_, _, received_at, json) in rows {
            let event = facts::read_consent(&json, Some(&self.number))?;
            self.keys.extend(event.contact_id().map(facts::contact_key));
            self.consent.insert((received_at, event));
        }
        Ok(())
    }
}

impl Inbox {
    /// Reads the inbox twice, with no lock: first for the person's ids, and then for their rows.
    /// Rows that were received after `until` are left out.
    pub(super) async fn find_person(
        &self,
        number: &PhoneNumber,
        until: Timestamp,
    ) -> Result<Found, Error> {
        let person = facts::number_key(number);
        let mut found = Found {
            number: number.clone(),
            keys: HashSet::from([person]),
            own: Vec::new(),
            mentions: Vec::new(),
            consent: BTreeSet::new(),
            has_ledger: schema::is_installed(&self.executor, Extension::Ledger).await?,
        };
        if schema::is_installed(&self.executor, Extension::Erasures).await? {
            let keys = self
                .executor
                .run(Operation::READ, |db| db.erased_keys(person))
                .await?;
            found.keys.extend(
                keys.into_iter()
                    .filter_map(|key| KeyBytes::try_from(key).ok()),
            );
            let opt_outs = self.executor.run(Operation::READ, |db| {
                db.erased_opt_outs(&self.scope, person)
            });
            found.add_consent(opt_outs.await?)?;
        }

        let mut page = self.scan(&[]).await?;
        while !page.is_empty() {
            for entry in &page {
                if found.is_in(entry.body()) && found.is_own(entry) {
                    found
                        .keys
                        .extend(entry.event().into_iter().flat_map(id_keys));
                }
            }
            page = self.scan(&page).await?;
        }

        let mut settings = Settings::default();
        if found.has_ledger {
            self.search_ledger(&mut found).await?;
            settings = self
                .executor
                .run(Operation::READ, |db| Box::pin(Settings::read(db)))
                .await?;
        }

        let mut page = self.scan(&[]).await?;
        while !page.is_empty() {
            for entry in page
                .iter()
                .filter(|entry| entry.body() != ERASED_BODY && entry.received_at() <= until)
            {
                if found.is_own(entry) {
                    found.own.push(entry.id());
                    found.consent.extend(consent_in(entry, &settings));
                } else if found.is_in(entry.body())
                    || found.is_in(entry.last_error().unwrap_or_default().as_bytes())
                {
                    found.mentions.push(entry.id());
                }
            }
            page = self.scan(&page).await?;
        }
        Ok(found)
    }

    /// The ledger outlives the inbox's rows, and no index has its messages by recipient.
    async fn search_ledger(&self, found: &mut Found) -> Result<(), Error> {
        let mut after = FactRow::default();
        loop {
            let cursor = &after;
            let page = self.executor.run(Operation::SCAN, |db| {
                db.message_facts(&self.scope, cursor, 2000)
            });
            let mut page = page.await?;
            for (key, _, _, json) in &page {
                if found.is_in(json) && !found.is_anothers_message(json) {
                    found.keys.extend(KeyBytes::try_from(&key[..]));
                }
            }
            let Some(last) = page.pop() else { break };
            after = last;
        }
        // The number's own facts name its contact ids, which may have facts of their own.
        let person = [facts::number_key(&found.number)];
        found.add_consent(self.facts_of(&person).await?)?;
        let mut rows = self
            .facts_of(&Vec::from_iter(found.keys.iter().copied()))
            .await?;
        rows.retain(|row| facts::read::<ConsentEvent>(&row.3).is_ok());
        found.add_consent(rows)
    }

    pub(super) async fn facts_of(&self, keys: &[KeyBytes]) -> Result<Vec<FactRow>, Error> {
        let mut rows = Vec::new();
        for keys in keys.chunks(1000) {
            rows.extend(
                self.executor
                    .run(Operation::READ, |db| db.facts(&self.scope, keys))
                    .await?,
            );
        }
        Ok(rows)
    }
}

fn consent_in(entry: &Entry, settings: &Settings) -> Option<(i64, ConsentEvent)> {
    let event =
        ConsentEvent::from_event(entry.event().ok()?, &settings.keywords(entry.namespace()))?;
    let event = event
        .in_namespace(entry.namespace())
        .with_event_id(entry.event_id());
    Some((entry.received_at().as_millisecond(), event))
}
