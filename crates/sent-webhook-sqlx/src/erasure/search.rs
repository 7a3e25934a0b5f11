//! Finds everything that the inbox and the ledger hold about one person. It takes no lock.

use jiff::Timestamp;
use sent_webhook::ledger::{ConsentEvent, MessageState, PhoneNumber};

use super::{
    opt_outs::History,
    person::{Person, Record, id_keys},
};
use crate::{
    Entry, Error, Inbox, JobId,
    backend::{ERASED_BODY, Extension, Fact, FactKind, KeyBytes},
    executor::Operation,
    ledger::{
        Settings,
        facts::{self, Source},
        refusal,
    },
    schema,
};

pub(super) struct Found {
    pub(super) person: Person,
    /// The rows that are about the person.
    pub(super) own: Vec<JobId>,
    /// Other contacts' rows, whose body or error has the number in it.
    pub(super) mentions: Vec<JobId>,
    pub(super) consent: History,
    /// The keys in the ledger of their contact ids, and of their messages.
    pub(super) contact_keys: Vec<KeyBytes>,
    pub(super) message_keys: Vec<KeyBytes>,
    pub(super) has_ledger: bool,
}

fn record_of_row(entry: &Entry) -> Record<'_> {
    let mut ids = entry.event().map(id_keys).unwrap_or_default();
    ids.extend(
        entry
            .outcome()
            .map(|outcome| facts::message_key(outcome.message_id())),
    );
    Record {
        namespace: entry.namespace(),
        contact: entry.contact(),
        ids,
        json: entry.body(),
    }
}

/// Calls `with` on what a fact has about people.
pub(super) fn with_record<T>(fact: &Fact, with: impl FnOnce(&Record) -> T) -> T {
    let mut ids = Vec::new();
    let mut contact = None;
    if fact.kind == FactKind::Message {
        ids.push(fact.key);
        if let Ok(state) = facts::read::<MessageState>(&fact.json) {
            contact = state.recipient().map(str::to_owned);
        }
    } else if let Ok(event) = facts::read::<ConsentEvent>(&fact.json) {
        ids.extend(event.contact_id().map(facts::contact_key));
        contact = event.number().map(PhoneNumber::to_string);
    }
    with(&Record {
        namespace: &fact.namespace,
        contact: contact.as_deref(),
        ids,
        json: &fact.json,
    })
}

impl Inbox {
    /// It first gathers the person's ids, and then reads the inbox again for their rows. Rows that
    /// were received after `until` are left out.
    pub(super) async fn find_person(
        &self,
        number: &PhoneNumber,
        until: Timestamp,
    ) -> Result<Found, Error> {
        let mut found = Found {
            person: Person::new(number),
            own: Vec::new(),
            mentions: Vec::new(),
            consent: History::default(),
            contact_keys: Vec::new(),
            message_keys: Vec::new(),
            has_ledger: schema::is_installed(&self.executor, Extension::Ledger).await?,
        };
        if schema::is_installed(&self.executor, Extension::Erasures).await? {
            self.search_earlier_erasures(&mut found).await?;
        }
        let person = &mut found.person;
        let gather_ids = self.for_each_entry(|entry| {
            let record = record_of_row(&entry);
            if person.owns_by_number(&record) {
                person.ids.extend(record.ids);
            }
            Ok(())
        });
        gather_ids.await?;

        let mut settings = Settings::default();
        if found.has_ledger {
            self.search_ledger(&mut found).await?;
            settings = self
                .executor
                .run(Operation::READ, |db| Box::pin(Settings::read(db)))
                .await?;
        }
        self.search_rows(&mut found, &settings, until).await?;
        Ok(found)
    }

    /// An erasure that was interrupted may have emptied the rows that led to some ids.
    async fn search_earlier_erasures(&self, found: &mut Found) -> Result<(), Error> {
        let numbers = &found.person.number_keys();
        let read = self.executor.run(Operation::READ, |db| {
            Box::pin(async move {
                let keys = db.erased_keys(numbers).await?;
                Ok((keys, db.erased_opt_outs(&self.scope, numbers).await?))
            })
        });
        let (keys, opt_outs) = read.await?;
        let ids = keys.into_iter().filter(|key| !numbers.contains(key));
        found.person.ids.extend(ids);
        found.consent.add(&found.person, &opt_outs)
    }

    /// The ledger outlives the inbox's rows. This reads all its facts, since the tables for SQL may
    /// be behind or missing.
    async fn search_ledger(&self, found: &mut Found) -> Result<(), Error> {
        let person = &mut found.person;
        let by_number = self.facts_of(&person.number_keys()).await?;
        found.consent.add(person, &by_number)?;
        let contact_ids = found.consent.events().filter_map(ConsentEvent::contact_id);
        person.ids.extend(contact_ids.map(facts::contact_key));

        let messages = self
            .keeper
            .for_each_fact(&self.scope, FactKind::Message, |fact| {
                if with_record(fact, |record| person.owns_by_number(record)) {
                    person.ids.insert(fact.key);
                }
                Ok(())
            });
        messages.await?;

        let ids: Vec<_> = person.ids.iter().copied().collect();
        for fact in self.facts_of(&ids).await? {
            if fact.kind == FactKind::Message {
                with_record(&fact, |record| person.note_shared_ids(record));
                found.message_keys.push(fact.key);
                // An older build stored no opt-out beside it.
                if with_record(&fact, |record| person.owns_by_number(record)) {
                    found.consent.add(person, refusal(&fact).as_slice())?;
                }
            } else {
                found.contact_keys.push(fact.key);
                found.consent.add(person, &[fact])?;
            }
        }
        for keys in [&mut found.message_keys, &mut found.contact_keys] {
            keys.sort_unstable();
            keys.dedup();
        }

        let other_numbers = self
            .keeper
            .for_each_fact(&self.scope, FactKind::Consent, |fact| {
                with_record(fact, |record| person.note_shared_ids(record));
                Ok(())
            });
        other_numbers.await
    }

    async fn search_rows(
        &self,
        found: &mut Found,
        settings: &Settings,
        until: Timestamp,
    ) -> Result<(), Error> {
        // A later row may show that the id which ties one of these to the person is shared.
        let mut undecided = Vec::new();
        let search = self.for_each_entry(|entry| {
            let record = record_of_row(&entry);
            found.person.note_shared_ids(&record);
            if entry.body() == ERASED_BODY || entry.received_at() > until {
                return Ok(());
            }
            if found.person.has_id_of(&record) && !found.person.owns_by_number(&record) {
                undecided.push(entry);
                return Ok(());
            }
            found.sort(&entry, settings)
        });
        search.await?;
        for entry in &undecided {
            // Whoever else it is about, an opt-out of their contact id counts for them.
            found.add_consent(entry, settings)?;
            found.sort(entry, settings)?;
        }
        Ok(())
    }

    pub(super) async fn facts_of(&self, keys: &[KeyBytes]) -> Result<Vec<Fact>, Error> {
        let mut found = Vec::new();
        for keys in keys.chunks(facts::BATCH_SIZE) {
            let read = self
                .executor
                .run(Operation::READ, |db| Box::pin(db.facts(&self.scope, keys)));
            found.extend(read.await?);
        }
        Ok(found)
    }

    async fn for_each_entry(
        &self,
        mut visit: impl FnMut(Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut page = self.scan(&[]).await?;
        while !page.is_empty() {
            let next = self.scan(&page).await?;
            self.keeper.report(page.len());
            for entry in page {
                visit(entry)?;
            }
            page = next;
        }
        Ok(())
    }
}

impl Found {
    /// Adds a row to those that are the person's or that mention them, or to neither.
    fn sort(&mut self, entry: &Entry, settings: &Settings) -> Result<(), Error> {
        let error = entry.last_error().unwrap_or_default();
        if self.person.owns(&record_of_row(entry)) {
            self.own.push(entry.id());
            self.add_consent(entry, settings)?;
        } else if self.person.is_mentioned_in(entry.body())
            || self.person.is_mentioned_in(error.as_bytes())
        {
            self.mentions.push(entry.id());
        }
        Ok(())
    }

    /// The database may have no ledger yet, and the opt-out has to be there when it gets one.
    fn add_consent(&mut self, entry: &Entry, settings: &Settings) -> Result<(), Error> {
        let Ok(event) = entry.event() else {
            return Ok(());
        };
        let event_key = entry.event_key();
        let source = Source {
            event: event.clone(),
            event_key: event_key.as_bytes(),
            event_id: entry.event_id(),
            namespace: entry.namespace(),
            received_at: entry.received_at().as_millisecond(),
        };
        self.consent.add(&self.person, &source.facts(settings))
    }
}
