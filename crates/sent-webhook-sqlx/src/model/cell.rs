//! Text as the tables for SQL hold it. PostgreSQL's text cannot have a NUL, nor its indexes a long value.

use sent_webhook::{dedupe::Key, ledger::PhoneNumber};

use super::keys;
use crate::scope::Scope;

/// Any four fit one entry of an index.
const MAX_BYTES: usize = 500;

/// A text that is cut ends in its hash, so that two which differ still do.
pub(crate) fn text(text: &str) -> String {
    let cell = text.replace('\0', "\u{fffd}");
    if cell.len() <= MAX_BYTES {
        return cell;
    }
    let end = format!("…{}", Key::of_event_key("cell", text));
    let start = cell.floor_char_boundary(MAX_BYTES - end.len());
    format!("{}{end}", &cell[..start])
}

pub(crate) fn message_id(id: &str) -> String {
    text(&keys::plain_message_id(id))
}

pub(crate) fn contact(recipient: &str) -> String {
    match PhoneNumber::from_payload(recipient) {
        Some(number) => number.to_string(),
        None => text(recipient),
    }
}

pub(crate) fn scope(scope: &Scope) -> Scope {
    let namespace = scope.namespace().map(text);
    namespace.as_deref().map(Scope::of).unwrap_or_default()
}
