//! Which event a body describes. Users store these keys, so their derivation never changes.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Event;

impl Event {
    /// A text that is the same for every copy of this event, whichever webhook delivered it.
    ///
    /// | Family | Made from the event's name and |
    /// |---|---|
    /// | message status | `message_id`, `channel`, `updated_at`, `reason_code`, `scheduled_at` |
    /// | inbound | `message_id` |
    /// | template | `template_id`, `channel`, `language`, `status`, the envelope's time |
    /// | contact | `contact_id`, `message_id`, the envelope's time |
    /// | channel | `account_id`, `country`, `channel`, `number_type`, `updated_at` |
    /// | call | `call_id`, `recording_id`, `updated_at` |
    /// | link, agent, unknown, or the first field missing | the JSON, byte for byte |
    ///
    /// The envelope's time stands in for a missing `updated_at`. A key stays the same in later
    /// releases, and holds no NUL.
    ///
    /// ```
    /// use sent_webhook::Event;
    ///
    /// let compact = br#"{"event":"call.answered","payload":{"call_id":"c-1"}}"#;
    /// let other = br#"{ "event": "call.answered", "value": { "call_id": "c-1" } }"#;
    /// assert_eq!(Event::from_slice(compact)?.key(), Event::from_slice(other)?.key());
    /// # Ok::<(), sent_webhook::event::InvalidJson>(())
    /// ```
    pub fn key(&self) -> String {
        match self.payload().identity(self.timestamp()) {
            Some(fields) => json!([self.name(), fields]).to_string(),
            // A family that a later release types must keep this key.
            None => format!(
                "sha256:{}",
                BASE64_STANDARD.encode(Sha256::digest(self.json()))
            ),
        }
    }
}

pub(super) fn nanoseconds(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.as_nanosecond().to_string())
}

pub(super) fn filled(id: &Option<String>) -> Option<&str> {
    id.as_deref().filter(|id| !id.is_empty())
}

/// In one case, so that the key does not depend on which values have constants.
pub(super) fn folded(value: Option<&impl AsRef<str>>) -> Option<String> {
    value.map(|value| value.as_ref().to_ascii_lowercase())
}
