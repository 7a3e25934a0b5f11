//! What a handler gets for a tracked message, and how that is stored as a job.

use sent_webhook::{
    dedupe::{Key, Keys},
    ledger::{MessageState, PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{NewEvent, Origin, Place, json, keys};

/// How a send ended. [`Ledger::track`](crate::Ledger::track) has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendOutcome {
    pub(crate) verdict: Verdict,
    pub(crate) message_id: String,
    pub(crate) recipient: Option<PhoneNumber>,
    pub(crate) reference: Option<String>,
    pub(crate) state: Option<MessageState>,
}

impl SendOutcome {
    /// Whether it arrived.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The [reference](crate::Tracking::reference) that it was tracked with.
    pub fn reference(&self) -> Option<&str> {
        self.reference.as_deref()
    }

    /// The id of the message that was tracked or waited for, even if it was a resend that arrived.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Who it was sent to. A tracked message always has one.
    pub fn recipient(&self) -> Option<&PhoneNumber> {
        self.recipient.as_ref()
    }

    /// What was known of the message at the verdict, such as why it failed. A tracked message always
    /// has one.
    pub fn state(&self) -> Option<&MessageState> {
        self.state.as_ref()
    }

    /// The event key of a message's job. It is the same after a restore, and so is the job's idempotency key.
    pub(crate) fn event_key(namespace: &str, message_key: Key) -> Key {
        Key::of_event_key(&format!("\0outcome\0{namespace}"), &message_key.to_string())
    }

    /// The body is a stored format. It is an array, so that nothing reads it as an event.
    pub(crate) fn to_job(&self, namespace: &str) -> NewEvent {
        let key = Self::event_key(namespace, keys::message(&self.message_id));
        let contact = self.recipient().map(PhoneNumber::as_str);
        NewEvent {
            keys: Keys::new(key, key),
            origin: Origin::Outcome,
            namespace: namespace.to_owned(),
            event_id: None,
            signed_id: "outcome.1.job".to_owned(),
            body: json::write(&[self]).into(),
            event: None,
            receiver: None,
            delivery_keys: None,
            place: Place::at(namespace, contact, key, jiff::Timestamp::now()),
        }
    }

    pub(crate) fn of_body(body: &[u8]) -> Option<Self> {
        let [outcome]: [Self; 1] = serde_json::from_slice(body).ok()?;
        Some(outcome)
    }
}
