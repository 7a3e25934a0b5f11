use jiff::Timestamp;
use serde_json::{Value, json, value::RawValue};

use super::{
    Channel,
    family::{Body, Declared, Family, Personal},
    key::filled,
};
use crate::json::{Field, Object};

payload! {
    /// A message that someone sent you. See [`Payload`](super::Payload) for an example.
    pub struct Inbound(body) {
        /// The contact who wrote: `from` in the older form.
        pub inbound_number: String = body.field("inbound_number").id().or_else(|| body.field("from").id())?,
        /// Your number: `to` in the older form.
        pub outbound_number: Option<String> = body.field("outbound_number").get().or_else(|| body.field("to").get()),
        /// The message's id, which the older form lacks.
        pub message_id: Option<String>,
        /// What they wrote.
        pub text: Option<String>,
        /// The channel that it came by.
        pub channel: Option<Channel>,
        /// When it reached Sent.
        pub received_at: Option<Timestamp>,
        /// When Sent last changed its record.
        pub updated_at: Option<Timestamp>,
        /// The account that received it.
        pub account_id: Option<String>,
        /// Its attachments.
        pub media: Vec<Media> = attachments(body.field("media")),
        /// The advert or post that led to it.
        pub referral: Option<Value>,
        /// The carrier, in the older form only.
        pub provider: Option<String>,
        /// The Sent Agent that received it.
        pub sent_agent_id: Option<String>,
        /// That agent's conversation with this contact.
        pub sent_instance_id: Option<String>,
        pub(super) emitted_at: Option<Timestamp> = body.emitted_at,
    }
    safe to log: message_id, channel, received_at;
}

impl Inbound {
    /// When the contact wrote it, by the first of the event's times that is present. A webhook
    /// that was retried arrives much later than this.
    pub fn written_at(&self) -> Option<Timestamp> {
        self.received_at.or(self.updated_at).or(self.emitted_at)
    }
}

payload! {
    /// An attachment of an [`Inbound`] message. See [`Payload`](super::Payload) for an example.
    pub struct Media(body) {
        /// Where to fetch it.
        pub url: Option<String>,
        /// Its media type.
        pub mime_type: Option<String>,
        /// Its size.
        pub size_bytes: Option<u64>,
        /// Its SHA-256.
        pub hash_sha256: Option<String>,
    }
    safe to log: mime_type;
}

fn attachments(field: Field) -> Vec<Media> {
    let items: Vec<&RawValue> = field.parse().unwrap_or_default();
    let attachment = |item: &RawValue| Media::read(&Body::of(&Object::parse(item.get())?));
    items.into_iter().filter_map(attachment).collect()
}

impl Family for Inbound {
    const NAME: &str = "message";

    fn personal(&self) -> Personal<'_> {
        Personal {
            message_id: self.message_id.as_deref(),
            contact_id: None,
            text: self.text.as_deref(),
        }
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn claims(body: &Body) -> bool {
        let is_received = |word: &str| word.eq_ignore_ascii_case("received");
        match (body.action, body.field("message_status")) {
            (Some(action), _) => is_received(action),
            (None, status) => match status.text() {
                Some(word) => is_received(word),
                None => body.field("text").is_present() || body.field("received_at").is_present(),
            },
        }
    }

    fn implied_action(&self) -> Option<&str> {
        Some("received")
    }

    fn contact(&self) -> Option<&str> {
        Some(&self.inbound_number)
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.received_at.or(self.updated_at)
    }

    fn identity(&self, _: Option<Timestamp>) -> Option<Value> {
        Some(json!([filled(&self.message_id)?]))
    }
}
