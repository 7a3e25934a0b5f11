//! Typed events.
//!
//! Any JSON object parses, since Sent adds families, names, values and fields without notice.
//! An optional field of the wrong type becomes `None`, with a warning in the log. Every value is
//! untrusted input. [`Event`] has an example.

#[macro_use]
pub(crate) mod family;

mod agent;
mod call;
mod channel;
mod contact;
mod envelope;
mod inbound;
mod key;
mod link;
pub(crate) mod made_up;
mod message;
pub(crate) mod names;
mod open_sets;
mod order;
mod payload;
mod template;

use std::{error::Error, fmt, sync::Arc};

use bytes::Bytes;
use bytestring::ByteString;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use self::envelope::Envelope;
pub use self::{
    agent::Agent,
    call::Call,
    channel::ChannelChange,
    contact::Contact,
    inbound::{Inbound, Media},
    link::Link,
    message::Message,
    open_sets::{Channel, ChannelStatus, MessageStatus, TemplateStatus},
    payload::Payload,
    template::Template,
};
use crate::json::Object;

/// Something that happened at Sent.
///
/// Clones are cheap. `Debug` shows the name and time, and no phone number or text. Its serde form
/// is the original JSON, and works with `serde_json` only.
///
/// ```
/// use sent_webhook::{Event, Payload, event::MessageStatus};
///
/// let event = Event::from_slice(br#"{
///     "field": "message",
///     "payload": { "message_id": "m-1", "message_status": "FAILED", "reason": "No route" }
/// }"#)?;
///
/// assert_eq!(event.name(), "message.failed");
/// match event.payload() {
///     Payload::Message(message) if message.status == MessageStatus::FAILED => {
///         assert_eq!(message.reason.as_deref(), Some("No route"));
///     }
///     other => panic!("unexpected: {other:?}"),
/// }
/// # Ok::<(), sent_webhook::event::InvalidJson>(())
/// ```
#[derive(Clone)]
pub struct Event(Arc<Inner>);

struct Inner {
    json: ByteString,
    name: String,
    timestamp: Option<Timestamp>,
    request_id: Option<String>,
    payload: Payload,
    is_incomplete: bool,
}

impl Event {
    /// Parses a stored body. This verifies nothing.
    ///
    /// # Errors
    ///
    /// The bytes are no JSON object.
    pub fn from_slice(body: &[u8]) -> Result<Self, InvalidJson> {
        Self::from_bytes(Bytes::copy_from_slice(body))
    }

    pub(crate) fn from_bytes(body: Bytes) -> Result<Self, InvalidJson> {
        let json = text_of(body)?;
        let Envelope {
            name,
            timestamp,
            request_id,
            payload,
        } = Envelope::read(&object_of(&json)?);
        if payload.is_none() {
            tracing::warn!(
                event = name,
                "a known event lacks a required field, so it is not typed"
            );
        }

        Ok(Self(Arc::new(Inner {
            json,
            name,
            timestamp,
            request_id,
            is_incomplete: payload.is_none(),
            payload: payload.unwrap_or(Payload::Unknown),
        })))
    }

    /// The name, such as `message.delivered`.
    ///
    /// Where the body has none, it is derived from the family and the status. Failing that it is
    /// the family alone, or `unknown`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What happened.
    pub fn payload(&self) -> &Payload {
        &self.0.payload
    }

    /// Whether the event is of a known family but lacks that family's required field, such as a
    /// reply with no number. Its payload is then [`Unknown`](Payload::Unknown).
    pub fn is_incomplete(&self) -> bool {
        self.0.is_incomplete
    }

    /// The other party's number: a message's recipient, whoever wrote or opted out, or the
    /// contact that an agent is talking to.
    pub fn contact(&self) -> Option<&str> {
        self.payload().contact().filter(|number| !number.is_empty())
    }

    /// When it happened, with any fraction of a second: the payload's own time, else the envelope's.
    pub fn occurred_at(&self) -> Option<Timestamp> {
        self.payload().occurred_at().or(self.timestamp())
    }

    /// When Sent emitted the event, to the second. One form of envelope has no time.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.0.timestamp
    }

    /// The API request that led to the event. It is not the event's id.
    pub fn request_id(&self) -> Option<&str> {
        self.0.request_id.as_deref()
    }

    /// The original JSON, with every field that [`payload`](Self::payload) does not type.
    pub fn json(&self) -> &str {
        &self.0.json
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("name", &self.name())
            .field("timestamp", &self.timestamp())
            .finish_non_exhaustive()
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(self.json()).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        Self::from_slice(raw.get().as_bytes()).map_err(de::Error::custom)
    }
}

/// A body that is no JSON object. The error holds none of its text.
///
/// ```
/// let error = sent_webhook::Event::from_slice(b"[]").unwrap_err();
/// assert_eq!(error.to_string(), "the body is not a JSON object");
/// ```
#[derive(Clone, Debug)]
pub struct InvalidJson(Fault);

#[derive(Clone, Debug)]
enum Fault {
    NotUtf8,
    NotAnObject,
    Syntax { line: usize, column: usize },
}

/// A body as text, without a byte order mark.
pub(crate) fn text_of(mut body: Bytes) -> Result<ByteString, InvalidJson> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    if body.starts_with(BOM) {
        body = body.split_off(BOM.len());
    }
    ByteString::try_from(body).map_err(|_| InvalidJson(Fault::NotUtf8))
}

pub(crate) fn object_of(json: &str) -> Result<Object<'_>, InvalidJson> {
    Object::parse(json).ok_or_else(|| InvalidJson::of(json))
}

impl InvalidJson {
    fn of(json: &str) -> Self {
        Self(match serde_json::from_str::<de::IgnoredAny>(json) {
            Ok(_) => Fault::NotAnObject,
            Err(error) => Fault::Syntax {
                line: error.line(),
                column: error.column(),
            },
        })
    }
}

impl fmt::Display for InvalidJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Fault::NotUtf8 => f.write_str("the body is not UTF-8"),
            Fault::NotAnObject => f.write_str("the body is not a JSON object"),
            Fault::Syntax { line, column } => {
                write!(f, "the body is not JSON, at line {line}, column {column}")
            }
        }
    }
}

impl Error for InvalidJson {}
