use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Channel, MessageStatus,
    family::{Body, Family, Personal},
    key::{folded, nanoseconds},
};

payload! {
    /// A change in the status of a message that you sent. See [`Payload`](super::Payload) for an example.
    pub struct Message(body) {
        /// The id that Sent's API gave the message.
        pub message_id: String = body.field("message_id").id()?,
        /// The new status.
        pub status: MessageStatus = status(body)?,
        /// The channel of this attempt.
        pub channel: Option<Channel>,
        /// When the status changed, to the second.
        pub updated_at: Option<Timestamp>,
        /// The account that sent it.
        pub account_id: Option<String>,
        /// The recipient.
        pub outbound_number: Option<String>,
        /// The template's id.
        pub template_id: Option<String>,
        /// The template's name.
        pub template_name: Option<String>,
        /// The RCS sender. It is not a Sent Agent.
        pub agent_id: Option<String>,
        /// The text, cut at 3,072 characters.
        pub body: Option<String>,
        /// Why it failed or was stopped, in words.
        pub reason: Option<String>,
        /// Why it failed or was stopped, as a code.
        pub reason_code: Option<String>,
        /// Why it is held. Sent has not published the values.
        pub schedule_reason: Option<String>,
        /// When a held message will go out, or would have if it is cancelled.
        pub scheduled_at: Option<Timestamp>,
        /// For a resend, the first message of its chain.
        pub parent_message_id: Option<String>,
        /// The Sent Agent that sent it.
        pub sent_agent_id: Option<String>,
        /// That agent's conversation with this contact.
        pub sent_instance_id: Option<String>,
        pub(super) emitted_at: Option<Timestamp> = body.emitted_at,
    }
    safe to log: message_id, status, channel, updated_at, reason_code;
}

fn status(body: &Body) -> Option<MessageStatus> {
    // A name that we do not know need not be a status at all.
    let named = || {
        body.action
            .map(MessageStatus::from)
            .filter(MessageStatus::is_known)
    };
    body.field("message_status").get().or_else(named)
}

impl Family for Message {
    const NAME: &str = "message";

    fn personal(&self) -> Personal<'_> {
        Personal {
            message_id: Some(&self.message_id),
            contact_id: None,
            text: self.body.as_deref(),
        }
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn implied_action(&self) -> Option<&str> {
        Some(self.status.as_str())
    }

    fn contact(&self) -> Option<&str> {
        self.outbound_number.as_deref()
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.updated_at
    }

    fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
        Some(json!([
            self.message_id,
            folded(self.channel.as_ref()),
            nanoseconds(self.updated_at.or(emitted_at)),
            self.reason_code,
            nanoseconds(self.scheduled_at),
        ]))
    }
}
