//! What a handler gets for a send or a tracked message. Its JSON is a stored format.

use sent_webhook::{
    dedupe::Key,
    ledger::{MessageState, PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{NewEvent, Origin, SendReason};

/// How a send ended. [`Ledger::track`](crate::Ledger::track) has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SendOutcome {
    pub(crate) verdict: Verdict,
    pub(crate) message_id: String,
    pub(crate) recipient: Option<PhoneNumber>,
    pub(crate) reference: Option<String>,
    pub(crate) state: Option<MessageState>,
    /// `None` for a message that was only tracked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) send: Option<SendDetails>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SendDetails {
    pub(crate) reason: Option<SendReason>,
    pub(crate) is_reply: bool,
}

impl SendOutcome {
    /// Whether it arrived.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Why a send from the outbox was not delivered, or why its fate is unknown. It is `None` if Sent
    /// has only been silent, and for a message that was [tracked](crate::Ledger::track).
    pub fn reason(&self) -> Option<&SendReason> {
        self.send.as_ref()?.reason.as_ref()
    }

    /// Whether it was the outbox's reply to a text.
    pub fn is_reply(&self) -> bool {
        self.send.as_ref().is_some_and(|send| send.is_reply)
    }

    /// The reference that it was sent or tracked with.
    pub fn reference(&self) -> Option<&str> {
        self.reference.as_deref()
    }

    /// The id of the message that was tracked or waited for, even if it was a resend that arrived.
    /// For a send, it is that of the step that decided, and is empty if Sent gave that step no id.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// Who it was sent to. A send or a tracked message always has one.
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

    /// The same for the outcome of the send that has this job.
    pub(crate) fn event_key_of_send(job: Key) -> Key {
        Key::of_event_key("\0outcome of a send", &job.to_string())
    }

    pub(crate) fn to_job(&self, namespace: &str, key: Key) -> NewEvent {
        let contact = self.recipient().map(PhoneNumber::as_str);
        NewEvent::own(Origin::Outcome, namespace, key, contact, self)
    }
}
