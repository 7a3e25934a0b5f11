//! Decides what a batch of pushes stores, by the settings that this process last read.

use std::{borrow::Cow, collections::HashSet};

use bytes::Bytes;
use sent_webhook::dedupe::Key;

use crate::{
    database::Db,
    error::Result,
    facts::{
        Source,
        erased::{self, Fate, Late},
    },
    model::{ERASED_BODY, JobState, NewEvent, Place, Settings},
    tables::events::{self, Arrival, Facts},
};

/// An event as it is to be stored.
struct Prepared<'a> {
    event: Cow<'a, NewEvent>,
    state: JobState,
    facts: Facts,
}

/// Returns the event key of each that is new, or of none if the settings have changed.
pub(super) async fn store(
    db: &mut Db<'_>,
    settings: &Settings,
    events: &[&NewEvent],
) -> Result<Vec<Key>> {
    let mut fates = Vec::new();
    if let Some(last_erasure) = settings.erased_at {
        let late = events
            .iter()
            .filter_map(|new| Some(Late::by_its_own_time(new.event.as_ref()?, &new.namespace)));
        let late: Vec<_> = late.collect();
        fates = erased::fates(db, &late, last_erasure).await?;
        let theirs = late
            .iter()
            .zip(&fates)
            .filter(|(_, fate)| matches!(fate, Fate::Erased));
        let theirs: Vec<_> = theirs.map(|(late, _)| *late).collect();
        if erased::add_messages(db, &theirs).await? {
            fates = erased::fates(db, &late, last_erasure).await?;
        }
    }
    let mut fates = fates.into_iter();

    let mut seen = HashSet::new();
    let mut prepared = Vec::with_capacity(events.len());
    for &new in events {
        let fate = new.event.as_ref().and_then(|_| fates.next());
        // Of two copies in one batch, only the first is new.
        if seen.insert(new.keys.event()) {
            prepared.push(prepare(new, fate.unwrap_or(Fate::Untouched), settings));
        }
    }
    if settings.erased_at.is_some() {
        let changes = prepared
            .iter_mut()
            .filter_map(|prepared| prepared.facts.change.as_mut());
        erased::attribute_opt_outs(db, changes.collect()).await?;
    }
    let arrivals = prepared.iter_mut().map(|prepared| Arrival {
        event: &prepared.event,
        state: prepared.state,
        facts: std::mem::take(&mut prepared.facts),
    });
    events::push(db, settings.revision, &arrivals.collect::<Vec<_>>()).await
}

fn prepare<'a>(new: &'a NewEvent, fate: Fate, settings: &Settings) -> Prepared<'a> {
    let event = match fate {
        Fate::Untouched => Cow::Borrowed(new),
        Fate::Redacted(event) => Cow::Owned(NewEvent {
            body: Bytes::copy_from_slice(event.json().as_bytes()),
            event: Some(event),
            ..new.clone()
        }),
        Fate::Erased => return erase(new, settings),
    };
    let facts = Source::of_new(&event).map(|source| source.facts(settings));
    Prepared {
        event,
        state: JobState::Pending,
        facts: facts.unwrap_or_default(),
    }
}

/// Its keys are kept, so that a copy is a duplicate.
fn erase<'a>(new: &'a NewEvent, settings: &Settings) -> Prepared<'a> {
    let facts = Source::of_new(new).map(|source| source.erased_facts(settings));
    let empty = NewEvent {
        body: Bytes::from_static(ERASED_BODY),
        event: None,
        place: Place::of(
            &new.namespace,
            None,
            new.keys.event(),
            jiff::Timestamp::now(),
        ),
        ..new.clone()
    };
    Prepared {
        event: Cow::Owned(empty),
        state: JobState::Done,
        facts: facts.unwrap_or_default(),
    }
}
