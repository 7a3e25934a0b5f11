use std::{collections::BTreeMap, fmt};

use bytes::Bytes;
use bytestring::ByteString;
use jiff::Timestamp;

use crate::{
    event::{InvalidJson, object_of, text_of},
    json::Object,
};

/// What Sent asks about a call. The [module](super) has an example.
///
/// Any JSON object parses, since Sent may add types, kinds and fields. `Debug` shows no phone
/// number or digits, though that of its [`kind`](Self::kind) does.
#[derive(Clone)]
pub struct Question {
    json: ByteString,
    name: String,
    call_id: String,
    number: String,
    timestamp: Option<Timestamp>,
    kind: QuestionKind,
}

/// What a [`Question`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuestionKind {
    /// A call is starting: `call.request`.
    Request(CallRequest),
    /// A menu has ended: `call.input`.
    Input(CallInput),
    /// A type that this release does not know. It still needs an answer.
    Unknown,
}

/// A call that is starting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallRequest {
    /// Which way it goes, if Sent said so in a word that this release knows.
    pub direction: Option<Direction>,
    /// Who is calling.
    pub from: Party,
    /// Who is being called.
    pub to: Party,
    /// Whether this is Sent's test, with no call behind it. Answer as usual, and skip side effects.
    pub test: bool,
}

/// The end of a menu. `Debug` leaves out the digits and the cookies, which can hold a PIN.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallInput {
    /// The keys that were pressed. It is empty if the menu timed out.
    pub digits: String,
    /// Every cookie that your answers have set on this call.
    pub cookies: BTreeMap<String, String>,
}

impl fmt::Debug for CallInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallInput").finish_non_exhaustive()
    }
}

/// Which way a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// To your number.
    Inbound,
    /// From a user of your app.
    Outbound,
}

/// One end of a call. `Debug` leaves out a number.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Party {
    /// A user of your app, by identity.
    User(String),
    /// A phone, by number.
    Number(String),
    /// A conference, by name.
    Conference(String),
    /// A caller who withheld their number.
    Anonymous,
    /// A kind that this release does not know, or a party that lacks its field.
    Unknown,
}

impl fmt::Debug for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(identity) => f.debug_tuple("User").field(identity).finish(),
            Self::Number(_) => f.debug_tuple("Number").finish_non_exhaustive(),
            Self::Conference(name) => f.debug_tuple("Conference").field(name).finish(),
            Self::Anonymous => f.write_str("Anonymous"),
            Self::Unknown => f.write_str("Unknown"),
        }
    }
}

impl Question {
    /// Parses a body. This verifies nothing.
    ///
    /// # Errors
    ///
    /// The bytes are no JSON object.
    pub fn from_slice(body: &[u8]) -> Result<Self, InvalidJson> {
        Self::from_bytes(Bytes::copy_from_slice(body))
    }

    pub(super) fn from_bytes(body: Bytes) -> Result<Self, InvalidJson> {
        let json = text_of(body)?;
        let object = object_of(&json)?;
        let text = |name| object.field(name).digits().unwrap_or_default();
        let name = text("type");
        let kind = match &*name.to_ascii_lowercase() {
            "call.request" => QuestionKind::Request(CallRequest {
                direction: match &*text("direction").to_ascii_lowercase() {
                    "inbound" => Some(Direction::Inbound),
                    "outbound" => Some(Direction::Outbound),
                    _ => None,
                },
                from: party(object.field("from").object()).unwrap_or(Party::Unknown),
                to: party(object.field("to").object()).unwrap_or(Party::Unknown),
                test: object.field("test").get().unwrap_or(false),
            }),
            "call.input" => QuestionKind::Input(CallInput {
                digits: text("digits"),
                cookies: object
                    .field("cookies")
                    .object()
                    .unwrap_or_default()
                    .strings()
                    .collect(),
            }),
            _ => QuestionKind::Unknown,
        };
        Ok(Self {
            json: json.clone(),
            name,
            call_id: text("callId"),
            number: text("number"),
            timestamp: object.field("timestamp").get(),
            kind,
        })
    }

    /// What it is about.
    pub fn kind(&self) -> &QuestionKind {
        &self.kind
    }

    /// Its type, such as `call.request`. This and the next two are empty if the question lacks them.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The call, which is `call_id` in its webhooks. One call can bring many questions.
    pub fn call_id(&self) -> &str {
        &self.call_id
    }

    /// Your number.
    pub fn number(&self) -> &str {
        &self.number
    }

    /// When Sent asked.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.timestamp
    }

    /// The original JSON, with every field that is not typed.
    pub fn json(&self) -> &str {
        &self.json
    }
}

fn party(object: Option<Object>) -> Option<Party> {
    let object = object?;
    match &*object.field("kind").text()?.to_ascii_lowercase() {
        "user" => object.field("identity").id().map(Party::User),
        "number" => object.field("number").id().map(Party::Number),
        "conference" => object.field("name").id().map(Party::Conference),
        "anonymous" => Some(Party::Anonymous),
        _ => None,
    }
}

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Question")
            .field("name", &self.name)
            .field("call_id", &self.call_id)
            .finish_non_exhaustive()
    }
}
