use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Channel,
    family::{Body, Family, Personal},
    key::{filled, nanoseconds},
};

payload! {
    /// A change of consent, or a keyword. See [`Payload`](super::Payload) for an example.
    pub struct Contact(body) {
        /// Whether the contact is opted out after this event.
        pub opt_out: bool = opt_out(body)?,
        /// The contact's id.
        pub contact_id: Option<String>,
        /// How Sent learned of it, such as `INBOUND_KEYWORD`.
        pub source: Option<String>,
        /// The contact's number.
        pub from: Option<String> = body.field("from").digits(),
        /// Your number. RCS has none.
        pub to: Option<String>,
        /// What they wrote.
        pub text: Option<String>,
        /// The channel that it came by.
        pub channel: Option<Channel>,
        /// The message that carried the keyword.
        pub message_id: Option<String>,
        /// The template involved.
        pub template_id: Option<String>,
        /// The RCS sender. It is not a Sent Agent.
        pub agent_id: Option<String>,
        /// The account that owns the contact.
        pub account_id: Option<String>,
        pub(super) emitted_at: Option<Timestamp> = body.emitted_at,
    }
    safe to log: contact_id, opt_out, source, channel, message_id;
}

fn opt_out(body: &Body) -> Option<bool> {
    let named = match body.action {
        Some(action) if action.eq_ignore_ascii_case("opt_out") => Some(true),
        Some(action) if action.eq_ignore_ascii_case("opt_in") => Some(false),
        _ => None,
    };
    body.field("opt_out").get().or(named)
}

impl Family for Contact {
    const NAME: &str = "contact";

    fn personal(&self) -> Personal<'_> {
        Personal {
            message_id: self.message_id.as_deref(),
            contact_id: self.contact_id.as_deref(),
            text: self.text.as_deref(),
        }
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn implied_action(&self) -> Option<&str> {
        Some(if self.opt_out { "opt_out" } else { "opt_in" })
    }

    fn contact(&self) -> Option<&str> {
        self.from.as_deref()
    }

    fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
        Some(json!([
            filled(&self.contact_id)?,
            self.message_id,
            nanoseconds(emitted_at)
        ]))
    }
}
