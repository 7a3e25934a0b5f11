use jiff::Timestamp;
use serde_json::Value;

use super::family::{Family, Personal};

payload! {
    /// Something that a Sent Agent did. Sent has not published these events' names, so read
    /// [`Event::name`](super::Event::name). See [`Payload`](super::Payload) for an example.
    pub struct Agent(body) {
        /// The event's own id, which is the same on every delivery.
        pub event_id: Option<String>,
        /// Its place among the agent's events. It rises, with gaps: order by this, not by time.
        pub sequence: Option<i64>,
        /// When it happened, to the millisecond.
        pub occurred_at: Option<Timestamp>,
        /// The agent: `sent_agent_id` on message events.
        pub agent_id: Option<String>,
        /// The agent's name.
        pub agent_name: Option<String>,
        /// The agent's version.
        pub agent_version: Option<i32>,
        /// Who or what caused it.
        pub actor: Option<String>,
        /// The agent's conversation with this contact: `sent_instance_id` on message events.
        pub instance_id: Option<String>,
        /// The contact's id.
        pub contact_id: Option<String>,
        /// The contact's number.
        pub contact_phone_number: Option<String> = body.field("contact_phone_number").digits(),
        /// The details, whose form depends on the event.
        pub data: Option<Value>,
        /// The account that owns the agent.
        pub account_id: Option<String>,
    }
    safe to log: event_id, sequence, agent_id, instance_id, occurred_at;
}

impl Family for Agent {
    const NAME: &str = "agent";
    const KEEPS_ITS_SPELLING: bool = true;

    fn personal(&self) -> Personal<'_> {
        Personal {
            message_id: None,
            contact_id: self.contact_id.as_deref(),
            text: None,
        }
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn contact(&self) -> Option<&str> {
        self.contact_phone_number.as_deref()
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.occurred_at
    }
}
