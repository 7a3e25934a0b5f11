//! What the command's terminal shows. The JSON of these is the command's output.

use std::collections::BTreeMap;

use sent_webhook::{
    event::{Channel, MessageStatus},
    ledger::PhoneNumber,
};
use serde::Serialize;

/// Something that has just happened.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "the fields have the names that Sent gives them"
)]
pub enum Activity {
    /// A message was accepted.
    Send {
        message_id: String,
        to: PhoneNumber,
        text: Option<String>,
        template: Option<String>,
        parameters: BTreeMap<String, String>,
    },
    Status {
        message_id: String,
        to: PhoneNumber,
        status: MessageStatus,
        channel: Channel,
        reason_code: Option<&'static str>,
    },
    /// A contact wrote.
    Inbound {
        message_id: String,
        from: PhoneNumber,
        text: String,
    },
    /// One attempt to deliver an event ended.
    Delivery {
        webhook_id: String,
        event: String,
        event_id: String,
        attempt: u32,
        /// `None` if no answer came.
        http_status: Option<u16>,
        answer: String,
        next: Next,
    },
    /// A webhook was switched off for failing.
    Disabled { webhook_id: String },
    /// An event was neither sent nor logged, since its webhook is off.
    Lost { webhook_id: String, event: String },
    /// Events left a log unsent, since their receiver was too far behind.
    Forgotten { events: usize },
    /// The API answered with an error.
    Refused {
        request: String,
        http_status: u16,
        message: String,
    },
}

/// What follows an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// It succeeded.
    Done,
    /// Another attempt.
    Retry,
    /// The event is lost.
    GiveUp,
}
