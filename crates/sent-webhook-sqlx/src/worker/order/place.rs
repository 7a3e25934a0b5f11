//! Gives each new job a place among its contact's jobs. The keys and positions are a stored format.

use std::collections::{HashMap, hash_map::Entry};

use jiff::Timestamp;
use sent_webhook::{Event, Payload, dedupe::Key, event::Agent, ledger::PhoneNumber};

use crate::{
    Error, SendOutcome,
    backend::{Backend, Contact, KeyBytes, NewJobs, OrderArrears, Place, UnplacedJob},
};

const BACKFILL_BATCH_SIZE: i64 = 2000;
/// Longer bodies are read a few at a time.
const MAX_BODY_BYTES: i64 = 16 * 1024;
const LONG_BODIES_AT_ONCE: usize = 8;

/// Which jobs have their places.
pub(super) enum Placed {
    Some,
    LiveJobs,
    All,
}

/// Does one batch.
pub(super) async fn place_new_jobs(
    db: &mut (dyn Backend + '_),
    arrears: &OrderArrears,
    batch_size: usize,
) -> Result<Placed, Error> {
    if arrears.backfill_before > 0 {
        db.backfill_order(arrears.backfill_before, BACKFILL_BATCH_SIZE)
            .await?;
        return Ok(Placed::Some);
    }
    if !arrears.has_unplaced {
        return Ok(Placed::All);
    }
    let taken = db.take_order_backlog(batch_size, MAX_BODY_BYTES).await?;

    let mut placing = Placing::default();
    let mut long = Vec::new();
    for job in &taken.jobs {
        match &job.body {
            Some(body) => placing.add(job, body),
            None => long.push(job),
        }
    }
    for jobs in long.chunks(LONG_BODIES_AT_ONCE) {
        let ids: Vec<_> = jobs.iter().map(|job| job.id.0).collect();
        for row in db.entries(&ids).await? {
            if let Some(job) = jobs.iter().find(|job| job.id == row.id) {
                placing.add(job, &row.body);
            }
        }
    }
    db.save_places(&placing.places).await?;
    let contacts: Vec<_> = placing.contacts.into_values().collect();
    db.note_new_jobs(&contacts).await?;

    Ok(if taken.ids < batch_size {
        Placed::All
    } else if taken.has_replays {
        Placed::LiveJobs
    } else {
        Placed::Some
    })
}

#[derive(Default)]
struct Placing {
    places: Vec<Place>,
    contacts: HashMap<KeyBytes, NewJobs>,
}

impl Placing {
    fn add(&mut self, job: &UnplacedJob, body: &[u8]) {
        let event = Event::from_slice(body).ok();
        let place = Place {
            id: job.id,
            contact: contact_key(job, event.as_ref(), body),
            position: position(job, event.as_ref()),
        };
        let new = NewJobs {
            contact: Contact {
                key: place.contact,
                namespace: job.namespace.clone(),
            },
            job: job.id,
            position: place.position.clone(),
            is_running: job.is_running,
        };
        match self.contacts.entry(place.contact) {
            Entry::Occupied(known) if !outranks(&new, known.get()) => {}
            entry => {
                entry.insert_entry(new);
            }
        }
        self.places.push(place);
    }
}

/// A contact's row names its last running job, or else its earliest.
fn outranks(new: &NewJobs, known: &NewJobs) -> bool {
    if new.is_running != known.is_running {
        new.is_running
    } else if new.is_running {
        new.position > known.position
    } else {
        new.position < known.position
    }
}

fn agent(event: Option<&Event>) -> Option<&Agent> {
    match event?.payload() {
        Payload::Agent(agent) => Some(agent),
        _ => None,
    }
}

/// A job with no contact has a key of its own.
fn contact_key(job: &UnplacedJob, event: Option<&Event>, body: &[u8]) -> KeyBytes {
    if event.is_none()
        && let Some(outcome) = SendOutcome::of_body(body)
        && let Some(recipient) = outcome.recipient()
    {
        return *Key::of_event_key(&job.namespace, recipient.as_str()).as_bytes();
    }
    let conversation =
        agent(event).and_then(|agent| agent.instance_id.as_deref().or(agent.agent_id.as_deref()));
    let Some(contact) = event.and_then(Event::contact).or(conversation) else {
        return *Key::of_event_id("order", &job.id.to_string()).as_bytes();
    };
    let number = PhoneNumber::from_payload(contact);
    let contact = number.as_ref().map_or(contact, PhoneNumber::as_str);
    *Key::of_event_key(&job.namespace, contact).as_bytes()
}

/// Bytes that sort by the job's queue, then by the event's time, and then by the job's id.
fn position(job: &UnplacedJob, event: Option<&Event>) -> Vec<u8> {
    let time: Timestamp = event
        .and_then(Event::occurred_at)
        .unwrap_or(job.received_at);
    // A sequence cannot be compared with a time, so such events follow the contact's others.
    let (class, rank) = match agent(event).and_then(|agent| agent.sequence) {
        Some(sequence) => (1, sequence.into()),
        None => (0, time.as_nanosecond()),
    };
    let mut position = vec![job.queue.rank(), class];
    // With the sign bit flipped, big-endian bytes sort as the numbers do.
    position.extend((rank ^ i128::MIN).to_be_bytes());
    position.extend(job.id.0.to_be_bytes());
    position
}
