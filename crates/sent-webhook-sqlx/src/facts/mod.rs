//! What an event adds to the ledger, and what the stored rows add up to. The rules are the core's.

pub(crate) mod consent;
pub(crate) mod erased;
mod messages;
pub(crate) mod names;

use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    internal,
    ledger::{ConsentEvent, ConsentStatus},
};

pub(crate) use self::messages::Messages;
use crate::{
    database::Db,
    error::Result,
    model::{Account, Change, Entry, NewEvent, Report, Settings},
    tables::{self, events::Facts},
};

/// Adds a status that was read from Sent's API, and has no row in the inbox.
pub(crate) async fn add_reading(db: &mut Db<'_>, namespace: &str, event: &Event) -> Result<()> {
    let source = Source {
        event,
        event_key: Key::of_event_key(namespace, &format!("repaired {}", event.key())),
        event_id: None,
        namespace,
        received_at: tables::settings::now(db).await?,
    };
    let facts = source.facts(&tables::settings::read(db).await?);
    tables::messages::insert_updates(db, facts.update.as_slice()).await?;
    tables::consent_events::insert(db, facts.change.as_slice()).await
}

/// An event, and where it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub(crate) event: &'a Event,
    pub(crate) event_key: Key,
    pub(crate) event_id: Option<&'a str>,
    pub(crate) namespace: &'a str,
    pub(crate) received_at: i64,
}

impl<'a> Source<'a> {
    /// Gives `None` if the row is no event.
    pub(crate) fn of_entry(entry: &'a Entry) -> Option<Self> {
        Some(Self {
            event: entry.event().ok().filter(|_| !entry.is_erased())?,
            event_key: entry.event_key(),
            event_id: entry.event_id(),
            namespace: entry.namespace(),
            received_at: entry.received_at().as_millisecond(),
        })
    }

    /// The database gives it its time.
    pub(crate) fn of_new(new: &'a NewEvent) -> Option<Self> {
        Some(Self {
            event: new.event.as_ref()?,
            event_key: new.keys.event(),
            event_id: new.event_id.as_deref(),
            namespace: &new.namespace,
            received_at: 0,
        })
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.event.payload(), Payload::Inbound(_))
    }

    /// A status is an update, and a STOP is a change of consent. A refused send is both.
    ///
    /// With no ledger, only the change is kept, and only under hashes. It must outlive its event,
    /// for a ledger that is opened later.
    pub(crate) fn facts(&self, settings: &Settings) -> Facts {
        if internal::is_check(self.event) {
            return Facts::default();
        }
        let report = Report::of(self.event);
        let consent = self.consent(report.as_ref(), settings);
        let report = report.filter(|_| settings.has_ledger);
        Facts {
            update: report.map(|report| report.to_update(self.namespace, self.received_at)),
            change: consent.and_then(|consent| self.change(&consent, settings)),
            account: Some(Account {
                namespace: self.namespace.to_owned(),
                id: internal::account_id(self.event).map(str::to_owned),
            }),
        }
    }

    /// All that is kept of an event whose contact has been erased: an opt-out or an opt-in, under a hash.
    pub(crate) fn erased_facts(&self, settings: &Settings) -> Facts {
        let consent = self.consent(Report::of(self.event).as_ref(), settings);
        let consent = consent.filter(|consent| consent.status() != ConsentStatus::Unknown);
        let change = consent.and_then(|consent| {
            let own = Change::hashed(&consent, self.event_key.as_bytes(), self.received_at)?;
            Some(Change {
                contact_key: own.contact_key.filter(|&key| key == own.key),
                ..Change::erased(&consent, own.key, self.received_at)
            })
        });
        Facts {
            change,
            ..Facts::default()
        }
    }

    fn consent(&self, report: Option<&Report>, settings: &Settings) -> Option<ConsentEvent> {
        let consent = match report {
            Some(report) => report.refusal()?,
            None => ConsentEvent::from_event(self.event, &settings.keywords_in(self.namespace))?,
        };
        Some(
            consent
                .in_namespace(self.namespace)
                .with_event_id(self.event_id),
        )
    }

    fn change(&self, consent: &ConsentEvent, settings: &Settings) -> Option<Change> {
        let keep = if settings.has_ledger {
            Change::new
        } else {
            Change::hashed
        };
        let change = keep(consent, self.event_key.as_bytes(), self.received_at);
        if change.is_none() && consent.status() != ConsentStatus::Unknown {
            tracing::warn!(
                event = self.event.name(),
                event_id = self.event_id,
                "the ledger skipped a change of consent that names no contact"
            );
        }
        change
    }
}
