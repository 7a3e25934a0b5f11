//! Reads a message's status.

use jiff::Timestamp;
use sent_webhook::{Event, event::MessageStatus};
use serde_json::{Value, json};

#[derive(Debug)]
pub enum Reading {
    NotFound,
    /// It has a status that no webhook reports, and that says nothing new.
    NoStatus,
    /// The event that Sent would have raised for its status.
    Status(Event),
}

/// Gives `None` for an id that Sent cannot have. It comes from a payload, and must not choose the path.
pub fn message_path(id: &str) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    (!id.is_empty() && id.chars().all(is_plain)).then(|| format!("/messages/{id}"))
}

/// `message` is the `data` of Sent's answer. Gives `None` if it holds no status.
pub fn reading(id: &str, message: &Value) -> Option<Reading> {
    let status = message["status"].as_str()?;
    let status = MessageStatus::from(status);
    if status == "PROCESSED" || status == "RECEIVED" {
        return Some(Reading::NoStatus);
    }
    let event = json!({
        "field": "message",
        "event": format!("message.{}", status.as_str().to_ascii_lowercase()),
        "payload": {
            "message_id": id,
            "message_status": status,
            "updated_at": reached_at(message, &status),
            "account_id": message["customer_id"],
            "outbound_number": message["phone"],
            "channel": message["channel"],
            "reason": message["reason"],
            "reason_code": message["reason_code"],
            "template_id": message["template_id"],
            "template_name": message["template_name"],
            "scheduled_at": message["scheduled_at"],
            "parent_message_id": message["parent_message_id"],
        },
    });
    Event::from_slice(event.to_string().as_bytes())
        .ok()
        .map(Reading::Status)
}

/// When the message last reached a status, by its own history and never by our clock. A webhook has
/// whole seconds, so a fraction here would beat a later status of the same second.
fn reached_at(message: &Value, status: &MessageStatus) -> Option<Timestamp> {
    let events = message["events"].as_array()?.iter();
    let alike = events.filter(|event| event["status"].as_str().is_some_and(|name| *status == name));
    let times = alike.filter_map(|event| event["timestamp"].as_str()?.parse::<Timestamp>().ok());
    Timestamp::from_second(times.max()?.as_second()).ok()
}
