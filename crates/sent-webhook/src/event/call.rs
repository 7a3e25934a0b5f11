use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Channel,
    family::{Family, Personal},
    key::nanoseconds,
};

payload! {
    /// A step in a call. The event's name says which. See [`Payload`](super::Payload) for an example.
    pub struct Call(body) {
        /// The call's id.
        pub call_id: String = body.field("call_id").id()?,
        /// Your number.
        pub number: Option<String>,
        /// The channel.
        pub channel: Option<Channel>,
        /// How the call is run: `inapp` or `agent`.
        pub mode: Option<String>,
        /// The voice agent on the call, as `agent_…`.
        pub agent_id: Option<String>,
        /// How long it lasted.
        pub duration_seconds: Option<u64>,
        /// What it cost. The exact digits are in [`Event::json`](super::Event::json).
        pub price: Option<f64>,
        /// Why it failed.
        pub reason: Option<String>,
        /// The recording's id.
        pub recording_id: Option<String>,
        /// When it changed.
        pub updated_at: Option<Timestamp>,
        /// The account that owns it.
        pub account_id: Option<String>,
    }
    safe to log: call_id, mode, duration_seconds, updated_at;
}

impl Family for Call {
    const NAME: &str = "call";

    fn personal(&self) -> Personal<'_> {
        Personal::default()
    }

    fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    fn occurred_at(&self) -> Option<Timestamp> {
        self.updated_at
    }

    fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
        Some(json!([
            self.call_id,
            self.recording_id,
            nanoseconds(self.updated_at.or(emitted_at))
        ]))
    }
}
