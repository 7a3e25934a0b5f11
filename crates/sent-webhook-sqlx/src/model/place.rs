//! Which lane a job is in, and where it comes among that lane's jobs.

use jiff::Timestamp;
use sent_webhook::{Event, Payload, dedupe::Key, internal::usual_spelling, ledger::PhoneNumber};

/// Bytes that sort as a lane's jobs are to run.
pub(crate) type Position = [u8; 9];

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) lane: Key,
    pub(crate) position: Position,
    /// For a text, which of the user's numbers and accounts it was sent to. A burst keeps to one.
    pub(crate) thread: Option<Key>,
}

impl Place {
    /// `received_at` stands in for a time that the event leaves out.
    pub(crate) fn of(
        namespace: &str,
        event: Option<&Event>,
        event_key: Key,
        received_at: Timestamp,
    ) -> Self {
        let Some(event) = event else {
            return Self::at(namespace, None, event_key, received_at);
        };
        let time = event.occurred_at().unwrap_or(received_at);
        match event.payload() {
            Payload::Agent(agent) => {
                let conversation = agent.instance_id.as_deref().or(agent.agent_id.as_deref());
                let mut place =
                    Self::at(namespace, event.contact().or(conversation), event_key, time);
                // A sequence cannot be compared with a time, so such events follow the contact's others.
                if let Some(sequence) = agent.sequence {
                    place.position = position(1, sequence);
                }
                place
            }
            Payload::Inbound(text) => {
                let own_number = text.outbound_number.as_deref().unwrap_or_default();
                let account = text.account_id.as_deref().unwrap_or_default();
                Self {
                    thread: Some(Key::of_event_key(account, &usual(own_number))),
                    ..Self::at(namespace, event.contact(), event_key, time)
                }
            }
            _ => Self::at(namespace, event.contact(), event_key, time),
        }
    }

    /// A job with no contact has a lane of its own.
    pub(crate) fn at(
        namespace: &str,
        contact: Option<&str>,
        event_key: Key,
        time: Timestamp,
    ) -> Self {
        let lane = contact.map(|contact| Key::of_event_key(namespace, &usual(contact)));
        let nanoseconds = time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into());
        Self {
            lane: lane.unwrap_or(event_key),
            position: position(0, nanoseconds as i64),
            thread: None,
        }
    }
}

fn usual(contact: &str) -> String {
    match PhoneNumber::from_payload(contact) {
        Some(number) => usual_spelling(&number).to_string(),
        None => contact.to_owned(),
    }
}

fn position(class: u8, number: i64) -> Position {
    let mut position = [class; 9];
    // With the sign bit flipped, big-endian bytes sort as the numbers do.
    position[1..].copy_from_slice(&(number ^ i64::MIN).to_be_bytes());
    position
}
