use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    Channel, ChannelStatus,
    family::{Family, Personal},
    key::{filled, folded, nanoseconds},
};

payload! {
    /// A step in registering a sender on a channel. See [`Payload`](super::Payload) for an example.
    pub struct ChannelChange(body) {
        /// The channel.
        pub channel: Channel = body.field("channel").get()?,
        /// Its status.
        pub status: Option<ChannelStatus>,
        /// The country, as a two-letter code.
        pub country: Option<String>,
        /// The kind of sender, such as `ALPHANUMERIC`.
        pub number_type: Option<String>,
        /// The number or name that messages come from.
        pub sender_value: Option<String>,
        /// Why, in words.
        pub reason: Option<String>,
        /// Why, as a code.
        pub reason_code: Option<String>,
        /// The details of the registration, which can include tax ids.
        pub compliance: Option<Map<String, Value>>,
        /// When it changed.
        pub updated_at: Option<Timestamp>,
        /// The account that owns it.
        pub account_id: Option<String>,
    }
    safe to log: channel, status, country, number_type, reason_code;
}

impl Family for ChannelChange {
    const NAME: &str = "channel";

    fn personal(&self) -> Personal<'_> {
        Personal::default()
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn implied_action(&self) -> Option<&str> {
        self.status.as_ref().map(ChannelStatus::as_str)
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.updated_at
    }

    fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
        Some(json!([
            filled(&self.account_id)?,
            self.country,
            folded(Some(&self.channel)),
            self.number_type,
            nanoseconds(self.updated_at.or(emitted_at)),
        ]))
    }
}
