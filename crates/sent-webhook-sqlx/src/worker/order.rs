//! Claims for a worker that runs each contact's jobs in order.
//!
//! The inbox alone says what state a job is in. The order tables only choose which job may go
//! next, and are corrected here, by one worker at a time. So a job can end in any way, in any
//! process or release, without touching them.

use std::time::Duration;

use sent_webhook::{Event, Payload, dedupe::Key, ledger::PhoneNumber};

use crate::{
    Error, JobState,
    backend::{Backend, Due, EntryRow, KeyBytes, Place, UnplacedRow},
    time::timestamp,
};

/// What an ordered claim came to.
pub(super) enum Claimed {
    /// Some jobs still have no place, and any of them could be a contact's earliest.
    StillPlacing,
    Jobs {
        rows: Vec<EntryRow>,
        /// Whether more may be due.
        has_more: bool,
    },
}

/// It needs a transaction.
pub(super) async fn claim(
    db: &mut (dyn Backend + '_),
    due: &Due,
    (token, lease): (i64, Duration),
    batch_size: usize,
) -> Result<Claimed, Error> {
    let mut all_placed = true;
    if db.lock_order().await? {
        let unplaced = db.take_order_backlog(batch_size as i64).await?;
        all_placed = unplaced.len() < batch_size;
        let places = Vec::from_iter(unplaced.into_iter().filter_map(place));
        if !places.is_empty() {
            db.place(&places).await?;
        }
    }
    db.advance_contacts().await?;
    if !all_placed {
        return Ok(Claimed::StillPlacing);
    }
    let rows = db.claim_in_order(due, token, lease).await?;
    // A chosen job may have been finished by a worker that does not keep order.
    let has_more = rows.len() as i64 == due.limit || db.advance_contacts().await? > 0;
    Ok(Claimed::Jobs { rows, has_more })
}

/// `None` for a job that has finished meanwhile.
fn place((id, is_replay, state, received_at, namespace, body): UnplacedRow) -> Option<Place> {
    let namespace = String::from_utf8_lossy(&namespace?).into_owned();
    let event = Event::from_slice(&body?).ok();
    let agent = event.as_ref().and_then(|event| match event.payload() {
        Payload::Agent(agent) => Some(agent),
        _ => None,
    });
    let conversation =
        agent.and_then(|agent| agent.instance_id.as_deref().or(agent.agent_id.as_deref()));
    let contact = match event.as_ref().and_then(Event::contact).or(conversation) {
        Some(number) => contact_key(&namespace, number),
        None => *Key::of_event_id("order", &id.to_string()).as_bytes(),
    };
    let time = event
        .as_ref()
        .and_then(Event::occurred_at)
        .unwrap_or(timestamp(received_at?));
    // A sequence cannot be compared with a time, so such events follow the contact's others.
    let (class, rank) = match agent.and_then(|agent| agent.sequence) {
        Some(sequence) => (1, sequence.into()),
        None => (0, time.as_nanosecond()),
    };
    // With the sign bit flipped, big-endian bytes sort as the numbers do.
    let rank = (rank ^ i128::MIN).to_be_bytes();
    Some(Place {
        id,
        contact,
        position: [&[u8::from(is_replay), class][..], &rank, &id.to_be_bytes()].concat(),
        is_running: state? == JobState::Running.as_str(),
        namespace,
    })
}

fn contact_key(namespace: &str, number: &str) -> KeyBytes {
    let parsed = PhoneNumber::from_payload(number);
    *Key::of_event_key(
        namespace,
        parsed.as_ref().map_or(number, PhoneNumber::as_str),
    )
    .as_bytes()
}
