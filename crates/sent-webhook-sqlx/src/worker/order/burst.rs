//! Gathers a contact's texts into bursts, as the last step of a claim.
//!
//! Only a burst's first text is leased. The others follow it: they stay pending behind it, and
//! end in the commit that ends it. Their places say which texts are one burst, so that is fixed
//! with the first claim and holds for every later attempt.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use sent_webhook::Event;

use super::turn::Leased;
use crate::{
    Error, JobId, JobState,
    backend::{Backend, Change, ClaimedRow, EntryRow, Lease, Place, Queue, Transition},
    time::timestamp,
};

const MAX_TEXTS: usize = 50;
/// A burst waits for at most this many times its quiet period, from its first text.
const MAX_QUIET_PERIODS: u32 = 10;
/// How many of a contact's jobs are looked through for texts.
const MAX_JOBS: usize = 250;
/// How many bodies are read at a time.
const BATCH_SIZE: usize = 64;

pub(crate) struct Bursts {
    pub(crate) quiet: Duration,
    /// Whether an event goes to the handler of bursts.
    pub(crate) takes: Box<dyn Fn(&Event) -> bool + Send + Sync>,
}

/// A text that could be in a burst.
#[derive(Clone, Copy)]
struct Text<'a> {
    place: &'a Place,
    received_at: Timestamp,
}

impl Bursts {
    fn is_text(&self, row: &EntryRow) -> bool {
        Event::from_slice(&row.body).is_ok_and(|event| (self.takes)(&event))
    }

    /// Ends each turn before its first text, or just after it if it starts with one. A turn whose
    /// burst may not be complete is emptied. Returns how long each of those waits.
    pub(super) async fn gather(
        &self,
        db: &mut (dyn Backend + '_),
        token: i64,
        turns: &mut [Leased],
    ) -> Result<Vec<Duration>, Error> {
        let change = |row: ClaimedRow, transition| Change {
            lease: Lease { id: row.id, token },
            queue: row.queue,
            transition,
        };
        let texts = self.texts_among_leased(db, turns).await?;
        let mut handed_back = Vec::new();
        let mut led_by_texts = Vec::new();
        for leased in turns {
            let Some(index) = leased
                .turn
                .jobs
                .iter()
                .position(|job| texts.contains_key(&job.id))
            else {
                continue;
            };
            let rest = leased.turn.jobs.drain(index.max(1)..);
            handed_back.extend(rest.map(|row| change(row, Transition::Release)));
            if index == 0 {
                led_by_texts.push(leased);
            }
        }
        db.apply(&handed_back).await?;
        if led_by_texts.is_empty() {
            return Ok(Vec::new());
        }

        let contacts: Vec<_> = led_by_texts.iter().map(|leased| leased.contact).collect();
        let places = db
            .first_places(&contacts, MAX_JOBS, contacts.len() * MAX_JOBS)
            .await?;
        let others = places
            .iter()
            .filter(|place| !place.is_in_burst() && !texts.contains_key(&place.id));
        let more_texts = self
            .read_texts(db, others.map(|place| place.id.0).collect())
            .await?;
        let by_contact = places.chunk_by(|a, b| a.contact == b.contact);
        let by_contact: HashMap<_, _> = by_contact
            .map(|places| (places[0].contact, places))
            .collect();

        let now = timestamp(db.now().await?);
        let mut fixed = Vec::new();
        let mut waiting = Vec::new();
        let mut waits = Vec::new();
        for leased in led_by_texts {
            let first = &leased.turn.jobs[0];
            let places = by_contact.get(&leased.contact).copied().unwrap_or_default();
            let received_at = |id| texts.get(&id).or(more_texts.get(&id)).copied();
            let burst = self.burst(first, places, received_at);
            if let Some(wait) = self.wait(&burst, now) {
                waiting.extend(
                    leased
                        .turn
                        .jobs
                        .drain(..)
                        .map(|row| change(row, Transition::Wait(wait))),
                );
                waits.push(wait);
            } else {
                fixed.extend(
                    burst
                        .iter()
                        .map(|text| text.place.in_burst_of(burst[0].place)),
                );
            }
        }
        db.save_places(&fixed).await?;
        db.apply(&waiting).await?;
        Ok(waits)
    }

    /// When each of the texts was received.
    async fn texts_among_leased(
        &self,
        db: &mut (dyn Backend + '_),
        turns: &[Leased],
    ) -> Result<HashMap<JobId, Timestamp>, Error> {
        let jobs = turns.iter().flat_map(|leased| &leased.turn.jobs);
        let unread = jobs.clone().filter(|job| job.contents.is_none());
        let mut texts = self
            .read_texts(db, unread.map(|job| job.id.0).collect())
            .await?;
        for row in jobs.filter_map(|job| job.contents.as_ref()) {
            if self.is_text(row) {
                texts.insert(row.id, row.received_at);
            }
        }
        Ok(texts)
    }

    /// The same for those of some rows that have not finished.
    async fn read_texts(
        &self,
        db: &mut (dyn Backend + '_),
        ids: Vec<i64>,
    ) -> Result<HashMap<JobId, Timestamp>, Error> {
        let mut texts = HashMap::new();
        for ids in ids.chunks(BATCH_SIZE) {
            for row in db.entries(ids).await? {
                if matches!(row.state, JobState::Pending | JobState::Running) && self.is_text(&row)
                {
                    texts.insert(row.id, row.received_at);
                }
            }
        }
        Ok(texts)
    }

    /// The texts that would make a burst with `first` now, or none if its burst is fixed already.
    fn burst<'a>(
        &self,
        first: &ClaimedRow,
        places: &'a [Place],
        received_at: impl Fn(JobId) -> Option<Timestamp>,
    ) -> Vec<Text<'a>> {
        let start = places
            .iter()
            .position(|place| place.id == first.id && !place.is_in_burst());
        let places = &places[start.unwrap_or(places.len())..];
        let mut burst = Vec::<Text>::new();
        for place in places {
            let Some(received_at) = received_at(place.id).filter(|_| !place.is_in_burst()) else {
                continue;
            };
            // Replays all wait at once, so only their times tell which belonged together.
            let is_apart = |last: &Text| {
                first.queue == Queue::Replays && self.quiet_after(last.received_at) < received_at
            };
            if burst.len() == MAX_TEXTS
                || !place.shares_queue_with(&places[0])
                || burst.last().is_some_and(is_apart)
            {
                break;
            }
            burst.push(Text { place, received_at });
        }
        burst
    }

    fn quiet_after(&self, time: Timestamp) -> Timestamp {
        time.checked_add(self.quiet).unwrap_or(Timestamp::MAX)
    }

    /// How much longer more texts may join a burst, if at all.
    fn wait(&self, burst: &[Text], now: Timestamp) -> Option<Duration> {
        let times = burst.iter().map(|text| text.received_at);
        let longest = self.quiet.saturating_mul(MAX_QUIET_PERIODS);
        let latest_end = times
            .clone()
            .min()?
            .checked_add(longest)
            .unwrap_or(Timestamp::MAX);
        let ends_at = self.quiet_after(times.max()?).min(latest_end);
        let wait = Duration::try_from(ends_at.duration_since(now)).ok()?;
        (burst.len() < MAX_TEXTS && wait.as_millis() > 0).then_some(wait)
    }
}
