use jiff::Timestamp;

use super::{
    Channel,
    family::{Family, Personal},
};

payload! {
    /// A use, or the end, of a tracked link. See [`Payload`](super::Payload) for an example.
    pub struct Link(body) {
        /// The eight characters of the short URL.
        pub record_id: String = body.field("record_id").id()?,
        /// `url` or `file`.
        pub link_kind: Option<String>,
        /// The message that carried it.
        pub message_id: Option<String>,
        /// That message's channel.
        pub channel: Option<Channel>,
        /// When it happened.
        pub occurred_at: Option<Timestamp>,
        /// Sent's guess at what made the request: `likely_human`, `provider`, `bot` or `unknown`.
        pub traffic_class: Option<String>,
        /// The kind of device.
        pub device: Option<String>,
        /// The browser.
        pub browser: Option<String>,
        /// The country that the request came from.
        pub access_country: Option<String>,
        /// How the request ended.
        pub access_outcome: Option<String>,
        /// The host that referred it.
        pub referrer_host: Option<String>,
        /// Its HTTP method.
        pub request_method: Option<String>,
        /// The HTTP status that it got.
        pub status_code: Option<u16>,
        /// How much of a file was sent.
        pub bytes_served: Option<u64>,
        /// The link's reference key.
        pub reference_key: Option<String>,
        /// The customer that owns the link.
        pub customer_id: Option<String>,
        /// The sender profile that owns the link.
        pub sender_profile_id: Option<String>,
    }
    safe to log: link_kind, message_id, channel, occurred_at;
}

impl Family for Link {
    const NAME: &str = "link";

    fn personal(&self) -> Personal<'_> {
        Personal {
            message_id: self.message_id.as_deref(),
            contact_id: None,
            text: None,
        }
    }

    fn account_id(&self) -> Option<&str> {
        None
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.occurred_at
    }
}
