//! Stores events from Sent's delivery log, and tells a lost event from a pruned one.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use sent_webhook::{
    Event,
    dedupe::{Key, Keys},
    internal::{self, with_subject},
    ledger::{ConsentState, ConsentStatus},
};

use super::{Inbox, prune::pruned_key};
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    facts::{
        Source,
        erased::{self, Fate, Late},
    },
    gate::Need,
    model::{Change, NewEvent, Origin, Place, Settings},
    push::Pushed,
    scope::Scope,
    tables::{self, accounts, consent_events, erasures, settings},
    time::timestamp,
};

/// Even at the largest size that a receiver takes by default, this many fit the writer's queue.
const BATCH_SIZE: usize = 48;

/// An event from Sent's delivery log. [`Inbox::recover`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoggedEvent {
    /// The log row's `id`.
    pub id: String,
    /// The log row's `created_at`.
    pub created_at: Timestamp,
    /// The log row's `event_data`.
    pub event: Event,
}

impl LoggedEvent {
    /// Makes one from a log row's fields.
    pub fn new(id: impl Into<String>, created_at: Timestamp, event: Event) -> Self {
        Self {
            id: id.into(),
            created_at,
            event,
        }
    }

    fn to_new(&self, namespace: &str) -> NewEvent {
        let signed_id = format!("recovered:{}", self.id.escape_default());
        let key = Key::of_event_id(namespace, &self.id);
        let row_keys = Keys::new(key, Key::of_event_key(namespace, &signed_id));
        let text_key = internal::text_key(namespace, &self.event);
        NewEvent {
            keys: text_key.map_or(row_keys, |text| Keys::new(text, key)),
            delivery_keys: text_key.map(|_| row_keys),
            receiver: None,
            origin: Origin::Log,
            namespace: namespace.to_owned(),
            event_id: Some(self.id.escape_default().to_string()),
            signed_id,
            body: Bytes::copy_from_slice(self.event.json().as_bytes()),
            event: Some(self.event.clone()),
            place: Place::of(namespace, Some(&self.event), key, Timestamp::now()),
        }
    }

    fn as_late<'a>(&'a self, namespace: &'a str) -> Late<'a> {
        Late {
            event: &self.event,
            namespace,
            happened_by: self.created_at.as_millisecond(),
        }
    }

    /// Its opt-out or opt-in, for when its contact has been erased. It is the same each time.
    fn erased_change(&self, namespace: &str, settings: &Settings) -> Option<Change> {
        let source = Source {
            event: &self.event,
            event_key: Key::of_event_id(namespace, &self.id),
            event_id: None,
            namespace,
            received_at: self.created_at.as_millisecond(),
        };
        source.erased_facts(settings).change
    }
}

/// Some logged events, once erasures and pruned dead jobs are allowed for.
#[derive(Default)]
struct Sorted {
    kept: Vec<LoggedEvent>,
    /// An erased person's, each with the change of consent that is kept of it.
    erased: Vec<(LoggedEvent, Option<Change>)>,
}

impl Inbox {
    /// Stores events that were read from Sent's API, in this handle's namespace, and returns how
    /// many were new. `sent-webhook reconcile` works out which events are missing, and calls this.
    ///
    /// Nothing is verified, so never give it the body of a request. A text is keyed by its `message_id`,
    /// and any other event by its log row's id. Each is worked like any other. The jobs are queued in the order given. Events of
    /// an [erased](Self::erase) contact are left out, but their STOP counts.
    ///
    /// ```no_run
    /// use sent_webhook::{BoxError, Event};
    /// use sent_webhook_sqlx::{Inbox, LoggedEvent};
    ///
    /// async fn store(inbox: &Inbox, id: &str, created_at: &str, data: &[u8]) -> Result<u64, BoxError> {
    ///     let event = LoggedEvent::new(id, created_at.parse()?, Event::from_slice(data)?);
    ///     Ok(inbox.recover(vec![event]).await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The handle covers several tenants or has a misspelt name, or the events are from another tenant's account. Otherwise the
    /// database failed: some events may be stored, and it is safe to give them all again.
    pub async fn recover(&self, events: Vec<LoggedEvent>) -> Result<u64, Error> {
        let (namespace, sorted) = self.sort_out(&events).await?;
        for erased in sorted.erased.chunks(BATCH_SIZE) {
            let late: Vec<_> = erased
                .iter()
                .map(|(event, _)| event.as_late(&namespace))
                .collect();
            let changes: Vec<_> = erased
                .iter()
                .filter_map(|(_, change)| change.clone())
                .collect();
            let (late, changes) = (&late, &changes);
            let keep = self.database.run(Operation::TRANSACTION, |db| {
                Box::pin(async move {
                    erased::add_messages(db, late).await?;
                    consent_events::insert(db, changes).await
                })
            });
            keep.await?;
        }
        let mut stored = 0;
        for batch in sorted.kept.chunks(BATCH_SIZE) {
            let pushes = batch
                .iter()
                .map(|event| self.push_event(event.to_new(&namespace)));
            for pushed in try_join_all(pushes).await? {
                stored += u64::from(pushed == Pushed::Stored);
            }
        }
        Ok(stored)
    }

    /// The events that [`recover`](Self::recover) would store, for a dry run. It leaves out an erased
    /// person's own and those of [pruned dead jobs](Self::prune_dead), and removes an erased person's
    /// number from other contacts'.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn without_erased(
        &self,
        events: Vec<LoggedEvent>,
    ) -> Result<Vec<LoggedEvent>, Error> {
        Ok(self.sort_out(&events).await?.1.kept)
    }

    /// The ids of those that are an erased person's opt-out, which the ledger lacks and no opt-in has lifted.
    #[doc(hidden)]
    pub async fn missed_opt_outs(&self, events: &[LoggedEvent]) -> Result<Vec<String>, Error> {
        let erased = self.sort_out(events).await?.1.erased;
        let logged: Vec<_> = erased
            .iter()
            .filter_map(|(_, change)| change.clone())
            .collect();
        let keys: Vec<_> = logged.iter().map(|change| change.key).collect();
        let stored = self.database.run(Operation::READ, |db| {
            Box::pin(consent_events::standing(db, &keys))
        });
        let stored = stored.await?;
        let mut missed = Vec::new();
        for (event, change) in erased {
            if let Some(change) = change
                && is_missed_opt_out(&change, &stored, &logged)?
            {
                missed.push(event.id);
            }
        }
        Ok(missed)
    }

    async fn sort_out(&self, events: &[LoggedEvent]) -> Result<(String, Sorted), Error> {
        self.gate.wait(Need::Inbox).await?;
        let namespace = self.database.run(Operation::READ, |db| {
            Box::pin(self.namespace_for(db, events))
        });
        let namespace = namespace.await?;
        let mut all = Sorted::default();
        for events in events.chunks(tables::BATCH_SIZE) {
            let sorted = self.database.run(Operation::READ, |db| {
                Box::pin(sort_out(db, &namespace, events))
            });
            let sorted = sorted.await?;
            all.kept.extend(sorted.kept);
            all.erased.extend(sorted.erased);
        }
        Ok((namespace, all))
    }

    /// The handle's one namespace, unless the events' accounts show that they are another tenant's.
    async fn namespace_for(
        &self,
        db: &mut Db<'_>,
        events: &[LoggedEvent],
    ) -> Result<String, Error> {
        let scope = self.names.scope(db).await?;
        let namespace = scope.namespace().unwrap_or_default().to_owned();
        self.names.refuse_misspelt(db, &namespace).await?;
        let receivers = self.names.receivers(db).await?;
        if scope == Scope::EVERYTHING || receivers.with_tenants().any(|own| own == namespace) {
            self.names.one(db).await?;
        }
        if receivers.tenant_of(&namespace).is_none() || !accounts::has_any_id(db, &scope).await? {
            return Ok(namespace);
        }
        let ids: BTreeSet<_> = events
            .iter()
            .filter_map(|logged| internal::account_id(&logged.event))
            .collect();
        for id in ids {
            if accounts::find(db, &scope, id).await?.is_none()
                && let Some(other) = accounts::find(db, &Scope::EVERYTHING, id).await?
            {
                let message = format!(
                    "these events are of the namespace {:?}, and not of {namespace:?}, which has another Sent account",
                    other.namespace
                );
                return Err(Error::new(ErrorKind::AmbiguousNamespace, message));
            }
        }
        Ok(namespace)
    }

    /// The time up to which this handle's events may have been pruned, or `None` if no prune is on
    /// record. An event from before that time can be absent without having been lost.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn pruned_until(&self) -> Result<Option<Timestamp>, Error> {
        let own = self.scope().await?;
        self.gate.wait(Need::Inbox).await?;
        let prunes = self
            .database
            .run(Operation::READ, |db| Box::pin(settings::prunes(db)))
            .await?;
        let ours = prunes
            .iter()
            .filter(|(scope, _)| scope.intersect(&own).is_some());
        Ok(ours.map(|(_, until)| timestamp(*until)).max())
    }
}

/// Whether it would opt out someone whom the stored changes and the logged opt-ins leave free.
fn is_missed_opt_out(change: &Change, stored: &[Change], logged: &[Change]) -> Result<bool, Error> {
    let stand_in = [erased::stand_in()?];
    let event = |change: &Change| {
        Ok::<_, Error>(with_subject(
            change.event(&[])?,
            Some(stand_in[0].clone()),
            None,
        ))
    };
    let is_opted_out = |state: &ConsentState| {
        state
            .consent_in(Some(&change.namespace), &stand_in, None)
            .is_opted_out()
    };
    let mut state = ConsentState::default();
    for other in stored.iter().filter(|other| other.key == change.key) {
        state.merge(event(other)?, timestamp(other.received_at));
    }
    if is_opted_out(&state) {
        return Ok(false);
    }
    for other in logged.iter().filter(|other| other.key == change.key) {
        let event = event(other)?;
        if other == change || event.status() == ConsentStatus::OptedIn {
            state.merge(event, timestamp(other.received_at));
        }
    }
    Ok(is_opted_out(&state))
}

async fn sort_out(
    db: &mut Db<'_>,
    namespace: &str,
    events: &[LoggedEvent],
) -> Result<Sorted, Error> {
    let pruned_keys: Vec<_> = events
        .iter()
        .map(|logged| pruned_key(namespace, &logged.event))
        .collect();
    let pruned = erasures::find(db, &pruned_keys).await?;
    let pruned: HashSet<_> = pruned.iter().map(|erasure| erasure.key).collect();

    let settings = settings::read(db).await?;
    let late = events.iter().map(|logged| logged.as_late(namespace));
    let fates = erased::fates(
        db,
        &late.collect::<Vec<_>>(),
        settings.erased_at.unwrap_or(i64::MIN),
    )
    .await?;

    let mut sorted = Sorted::default();
    for ((logged, fate), key) in events.iter().zip(fates).zip(pruned_keys) {
        match fate {
            _ if pruned.contains(&key) => {}
            Fate::Untouched => sorted.kept.push(logged.clone()),
            Fate::Redacted(event) => sorted.kept.push(LoggedEvent {
                event,
                ..logged.clone()
            }),
            Fate::Erased => {
                let change = logged.erased_change(namespace, &settings);
                sorted.erased.push((logged.clone(), change));
            }
        }
    }
    let changes = sorted
        .erased
        .iter_mut()
        .filter_map(|(_, change)| change.as_mut());
    erased::attribute_opt_outs(db, changes.collect()).await?;
    Ok(sorted)
}
