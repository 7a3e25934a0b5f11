//! What a handler gets for a tracked message, and how that is stored as a job.

use sent_webhook::{
    dedupe::Key,
    ledger::{MessageState, PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use crate::{
    backend::{KeyBytes, NewRow, RowKeys},
    ledger::facts,
};

/// No delivery can have this signed id, since a verifier refuses a number between full stops.
const SIGNED_ID: &str = "outcome.1.job";

/// How a send ended. [`Ledger::track`](crate::Ledger::track) has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendOutcome {
    pub(super) verdict: Verdict,
    pub(super) message_id: String,
    pub(super) recipient: Option<PhoneNumber>,
    pub(super) reference: Option<String>,
    pub(super) state: Option<MessageState>,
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
    pub(crate) fn event_key(namespace: &str, message_key: KeyBytes) -> KeyBytes {
        let message = Key::from_bytes(message_key).to_string();
        *Key::of_event_key(&format!("\0outcome\0{namespace}"), &message).as_bytes()
    }

    /// The body is a JSON array, and a stored format. It is no event, so an older release's handlers
    /// make the job dead, where they would pass over an event that they do not know.
    pub(super) fn to_row(&self, namespace: &str) -> NewRow {
        let key = Self::event_key(namespace, facts::message_key(&self.message_id));
        NewRow {
            keys: RowKeys {
                event: key,
                signed: key,
            },
            namespace: namespace.to_owned(),
            event_id: None,
            signed_id: SIGNED_ID.to_owned(),
            body: facts::to_json(&[self]).into(),
            event: None,
            place: None,
        }
    }

    pub(crate) fn of_row(signed_id: &str, body: &[u8]) -> Option<Self> {
        if signed_id == SIGNED_ID {
            Self::of_body(body)
        } else {
            None
        }
    }

    /// A delivery's body can look the same, so this alone proves nothing.
    pub(crate) fn of_body(body: &[u8]) -> Option<Self> {
        let [outcome]: [Self; 1] = serde_json::from_slice(body).ok()?;
        Some(outcome)
    }
}
