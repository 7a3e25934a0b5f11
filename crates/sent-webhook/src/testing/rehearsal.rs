use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::Sample;
use crate::{
    event::{MessageStatus, made_up::MADE_UP_ACCOUNT},
    ledger::{ConsentStatus, PhoneNumber},
};

/// A step of a message's life: the second when it happens, its status and its channel.
type Step = (u64, &'static str, &'static str);

/// Each life, with the status that it must end in.
#[rustfmt::skip]
const LIVES: [(MessageStatus, &[Step]); 9] = [
    (MessageStatus::DELIVERED, &[(0, "queued", "sent"), (1, "routed", "sms"), (1, "sent", "sms"), (3, "delivered", "sms")]),
    (MessageStatus::READ, &[(0, "queued", "sent"), (0, "sent", "whatsapp"), (5, "read", "whatsapp"), (6, "delivered", "whatsapp")]),
    // A reroute, with the failure and the new route in one second.
    (MessageStatus::DELIVERED, &[
        (0, "queued", "sent"), (1, "routed", "whatsapp"), (2, "failed", "whatsapp"),
        (2, "queued", "sent"), (2, "routed", "sms"), (2, "sent", "sms"), (4, "delivered", "sms"),
    ]),
    (MessageStatus::SENT, &[(1, "routed", "rcs"), (2, "failed", "rcs"), (2, "routed", "sms"), (2, "sent", "sms")]),
    (MessageStatus::FAILED, &[(0, "routed", "whatsapp"), (1, "failed", "whatsapp"), (2, "routed", "sms"), (4, "failed", "sms")]),
    (MessageStatus::DELIVERED, &[(1, "sent", "sms"), (5, "delivered", "sms"), (6, "failed", "sms")]),
    (MessageStatus::CANCELLED, &[(0, "scheduled", "sent"), (9, "cancelled", "auto")]),
    (MessageStatus::FILTERED, &[(0, "queued", "sent"), (0, "filtered", "auto")]),
    (MessageStatus::BLOCKED, &[(0, "blocked", "auto")]),
];

/// A turn of a conversation: its second, its event and its text.
type Turn = (u64, &'static str, &'static str);
const REPLY: &str = "message.received";

/// Each conversation, with the consent that it must end in.
#[rustfmt::skip]
const CONVERSATIONS: [(ConsentStatus, &[Turn]); 5] = [
    (ConsentStatus::OptedOut, &[(0, REPLY, "Where is it?"), (5, REPLY, "STOP"), (5, "contact.opt_out", "STOP")]),
    (ConsentStatus::OptedIn, &[
        (0, REPLY, "stop"), (0, "contact.opt_out", "stop"),
        (8, REPLY, "START"), (8, "contact.opt_in", "START"), (9, REPLY, "Sorry, wrong button"),
    ]),
    // A STOP and an opt-in in one second, and a STOP with no contact event.
    (ConsentStatus::OptedOut, &[(3, "contact.opt_in", "START"), (3, "contact.opt_out", "STOP")]),
    (ConsentStatus::OptedOut, &[(0, "contact.opt_in", "START"), (4, REPLY, " Unsubscribe ")]),
    (ConsentStatus::Unknown, &[(0, REPLY, "Yes"), (1, REPLY, "Yes"), (2, REPLY, "HELP"), (2, "contact.help", "HELP")]),
];

fn is_one_moment((second, _, text): &Turn, (other_second, _, other_text): &Turn) -> bool {
    second == other_second && text == other_text
}

/// A bad day's events, shuffled, and the states that they must lead to in any order.
///
/// It has whole lives of messages with reroutes, conversations with STOP and START, and a family
/// that no receiver knows. `sent-webhook rehearse` plays it over HTTP.
///
/// The seed fixes the events and their order. Ids are fresh each time, and numbers are fictional.
/// Each event's id starts with `rehearsal_`, and its payload has `"rehearsal": true`.
///
/// ```
/// use std::collections::HashMap;
/// use sent_webhook::{ledger::MessageState, testing::Rehearsal};
///
/// let rehearsal = Rehearsal::new(7);
/// let mut states = HashMap::<String, MessageState>::new();
/// for new in rehearsal.events().iter().filter_map(|sample| MessageState::from_event(&sample.event())) {
///     states.entry(new.message_id().to_owned()).or_insert(new.clone()).merge(new);
/// }
/// for (id, status) in rehearsal.messages() {
///     assert_eq!(states[id].status(), status);
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Rehearsal {
    events: Vec<Sample>,
    messages: Vec<(String, MessageStatus)>,
    consents: Vec<(PhoneNumber, ConsentStatus)>,
}

impl Rehearsal {
    /// The rehearsal for this seed, dated in the last minute.
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let start = Timestamp::now() - Duration::from_secs(60);
        let area_code = fastrand::u16(201..=989);
        // North America keeps 555-0100 to 555-0199 for fiction, in every area.
        let mut numbers = (101..).map(|line| format!("+1{area_code}5550{line}"));
        let sample = |name: &str, second: u64| {
            let sample = Sample::new(name).expect("the scenarios name only known events");
            let mut sample = sample
                .at(start + Duration::from_secs(second))
                .with("rehearsal", true);
            sample.event_id = format!("rehearsal_{}", Uuid::new_v4().simple());
            sample.account_id(MADE_UP_ACCOUNT)
        };

        let mut events = Vec::new();
        let mut messages = Vec::new();
        let mut consents = Vec::new();
        for ((status, steps), number) in LIVES.into_iter().zip(&mut numbers) {
            let id = Uuid::new_v4().to_string();
            let offset = rng.u64(..40);
            events.extend(steps.iter().map(|(second, status, channel)| {
                let sample = sample(&format!("message.{status}"), offset + second);
                sample.message_id(&id).contact(&number).channel(channel)
            }));
            messages.push((id, status));
        }
        for ((status, turns), number) in CONVERSATIONS.into_iter().zip(numbers) {
            let contact_id = Uuid::new_v4().to_string();
            let offset = rng.u64(..40);
            // A keyword's reply and its contact event share a message's id.
            for moment in turns.chunk_by(is_one_moment) {
                let message_id = Uuid::new_v4().to_string();
                events.extend(moment.iter().map(|&(second, name, text)| {
                    let sample = sample(name, offset + second).contact(&number).text(text);
                    match name {
                        REPLY => sample.message_id(&message_id),
                        _ => sample
                            .message_id(&message_id)
                            .with("contact_id", &*contact_id),
                    }
                }));
            }
            consents.extend(number.parse().ok().map(|number| (number, status)));
        }
        for name in [
            "templates.approved",
            "channel.activated",
            "link.clicked",
            "call.completed",
        ] {
            events.push(sample(name, rng.u64(..50)));
        }
        for _ in 0..2 {
            let mut unknown = sample("link.clicked", rng.u64(..50));
            unknown.envelope["field"] = "rehearsal".into();
            unknown.envelope["event"] = "rehearsal.unknown_family".into();
            unknown.envelope["payload"] =
                json!({ "rehearsal": true, "id": Uuid::new_v4().to_string() });
            events.push(unknown);
        }
        rng.shuffle(&mut events);
        Self {
            events,
            messages,
            consents,
        }
    }

    /// Every event once, in the order of its arrival.
    pub fn events(&self) -> &[Sample] {
        &self.events
    }

    /// Each message's id, and the status that it must end in.
    pub fn messages(&self) -> &[(String, MessageStatus)] {
        &self.messages
    }

    /// Each contact who writes, and the consent that they must end with.
    pub fn consents(&self) -> &[(PhoneNumber, ConsentStatus)] {
        &self.consents
    }
}
