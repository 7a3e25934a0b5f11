//! What the family's other crates need from the core. It is no part of the public API.

#[cfg(feature = "phonenumber")]
pub use crate::phone::{
    listed::{Country, UnknownCountry, read_listed},
    mentions::{numbers_in, redact},
    plan::{is_possible, load_tables, usual_spelling},
};
use crate::{Delivery, Event, dedupe::Key};
pub use crate::{
    delivery::text_key,
    event::{
        family::Personal,
        made_up::{CHECK_ACCOUNT, CHECK_FAMILY, MADE_UP_ACCOUNT, account_id, is_check},
        names::NAMES,
    },
    json::value::json_value,
    ledger::{
        consent::latest_of_each_kind,
        consent_event::{ERASED, REFUSAL_CODE, anonymous, stated_time, undated, with_subject},
        message::with_recipient,
        outcome::{Forecast, Heard, Terms, forecast},
    },
    phone::scan::mask_numbers,
    receiver::description::Description as ReceiverDescription,
};

/// What ties an event to a person, besides their number.
pub fn personal(event: &Event) -> Personal<'_> {
    event.payload().personal()
}

/// The key of what was signed, even where it is not among the delivery's two.
pub fn signed_key(delivery: &Delivery) -> Key {
    delivery.signed_key()
}

/// Whether a parameter of a database's URL is one that some client takes for a wish for TLS. Its name is
/// then safe to show, and no part of a password.
pub fn asks_for_tls(name: &str, value: &str) -> bool {
    const NAMES: [&str; 16] = [
        "ssl",
        "sslmode",
        "sslenabled",
        "sslca",
        "sslcert",
        "sslrootcert",
        "sslcacerts",
        "sslcertreqs",
        "usessl",
        "requiressl",
        "tls",
        "tlsmode",
        "usetls",
        "encrypt",
        "secure",
        "channelbinding",
    ];
    const REFUSALS: [&str; 8] = [
        "false", "0", "no", "off", "disable", "disabled", "allow", "prefer",
    ];
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    NAMES.contains(&&*name) && !REFUSALS.contains(&&*value.to_ascii_lowercase())
}
