//! Which contact a job belongs to, and where it comes among that contact's jobs. The keys and
//! positions are a stored format.

use jiff::Timestamp;
use sent_webhook::{Event, Payload, dedupe::Key, event::Agent, ledger::PhoneNumber};

use crate::{
    SendOutcome,
    backend::{KeyBytes, NewPlace, NewRow, Place, Queue, UnplacedJob},
};

pub(crate) fn of_job(job: &UnplacedJob, body: &[u8]) -> Place {
    let event = Event::from_slice(body).ok();
    let contact = match &event {
        Some(event) => contact_key(&job.namespace, event),
        None => recipient_key(&job.namespace, body),
    };
    // A job with no contact has a key of its own.
    let own_key = || *Key::of_event_id("order", &job.id.to_string()).as_bytes();
    let time = event.as_ref().and_then(Event::occurred_at);
    let mut position = position_prefix(job.queue, event.as_ref(), time.unwrap_or(job.received_at));
    position.extend(job.id.0.to_be_bytes());
    Place {
        id: job.id,
        contact: contact.unwrap_or_else(own_key),
        position,
    }
}

/// Gives `None` unless the row is an event that states its contact and its time.
pub(crate) fn of_push(row: &NewRow) -> Option<NewPlace> {
    let event = row.event.as_ref()?;
    Some(NewPlace {
        contact: contact_key(&row.namespace, event)?,
        position_prefix: position_prefix(Queue::Live, Some(event), event.occurred_at()?),
    })
}

fn agent(event: &Event) -> Option<&Agent> {
    match event.payload() {
        Payload::Agent(agent) => Some(agent),
        _ => None,
    }
}

fn contact_key(namespace: &str, event: &Event) -> Option<KeyBytes> {
    let conversation =
        agent(event).and_then(|agent| agent.instance_id.as_deref().or(agent.agent_id.as_deref()));
    let contact = event.contact().or(conversation)?;
    let number = PhoneNumber::from_payload(contact);
    let contact = number.as_ref().map_or(contact, PhoneNumber::as_str);
    Some(*Key::of_event_key(namespace, contact).as_bytes())
}

/// For the body of an outcome.
fn recipient_key(namespace: &str, body: &[u8]) -> Option<KeyBytes> {
    let outcome = SendOutcome::of_body(body)?;
    Some(*Key::of_event_key(namespace, outcome.recipient()?.as_str()).as_bytes())
}

/// Bytes that sort by the job's queue, and then by its time. In a position, the job's id follows them.
fn position_prefix(queue: Queue, event: Option<&Event>, time: Timestamp) -> Vec<u8> {
    // A sequence cannot be compared with a time, so such events follow the contact's others.
    let (class, number) = match event.and_then(agent).and_then(|agent| agent.sequence) {
        Some(sequence) => (1, sequence.into()),
        None => (0, time.as_nanosecond()),
    };
    let mut prefix = vec![queue.rank(), class];
    // With the sign bit flipped, big-endian bytes sort as the numbers do.
    prefix.extend((number ^ i128::MIN).to_be_bytes());
    prefix
}
