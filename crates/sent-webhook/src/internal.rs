//! What the family's other crates need from the core. It is no part of the public API.

use crate::Event;
#[cfg(feature = "phonenumber")]
pub use crate::phone::{
    mentions::{numbers_in, redact},
    plan::{Country, UnknownCountry, is_possible, load_tables, read_listed, usual_spelling},
};
pub use crate::{
    event::{family::Personal, names::NAMES},
    json::value::json_value,
    ledger::{
        consent::latest_of_each_kind,
        consent_event::{ERASED, REFUSAL_CODE, anonymous, with_subject},
        message::with_recipient,
        outcome::{Forecast, Heard, Terms, forecast},
    },
    phone::scan::mask_numbers,
};

/// What ties an event to a person, besides their number.
pub fn personal(event: &Event) -> Personal<'_> {
    event.payload().personal()
}

/// The Sent account that an event comes from.
pub fn account_id(event: &Event) -> Option<&str> {
    event.payload().account_id().filter(|id| !id.is_empty())
}
