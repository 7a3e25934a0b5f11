//! The hashes under which messages and contacts are stored, so that an id of any length or content
//! fits an index. They can never change, since an erased person's are all that is left of them.

use std::borrow::Cow;

use sent_webhook::{dedupe::Key, ledger::PhoneNumber};

/// A UUID is the same id in either case.
pub(super) fn plain_message_id(id: &str) -> Cow<'_, str> {
    let id = id.trim();
    let is_uuid_byte = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    if id.len() == 36 && id.bytes().all(is_uuid_byte) {
        id.to_ascii_lowercase().into()
    } else {
        id.into()
    }
}

pub(crate) fn message(id: &str) -> Key {
    Key::of_event_key("message", &plain_message_id(id))
}

pub(crate) fn number(number: &PhoneNumber) -> Key {
    Key::of_event_key("number", number.as_str())
}

pub(crate) fn contact(contact_id: &str) -> Key {
    Key::of_event_key("contact", contact_id)
}
