//! What the family's other crates need from the core. It is no part of the public API.

#[cfg(feature = "phonenumber")]
pub use crate::phone::{
    listed::{Country, UnknownCountry, read_listed},
    mentions::{numbers_in, redact},
    plan::{has_known_country, is_possible, load_tables, usual_spelling},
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

/// If some client takes this parameter of a database's URL for a wish for TLS, a name for it that is safe
/// to show. The parameter itself can be part of a password.
pub fn wish_for_tls<'a>(name: &'a str, value: &str) -> Option<&'a str> {
    const WORDS: [&str; 5] = ["ssl", "tls", "encrypt", "channelbinding", "gssenc"];
    const REFUSALS: [&str; 8] = [
        "false", "0", "no", "off", "disable", "disabled", "allow", "prefer",
    ];
    let value = value.to_ascii_lowercase();
    // After a second `?` or a `;`, it has become part of another parameter.
    if let Some((_, mode)) = value.split_once("sslmode=") {
        return (!REFUSALS.contains(&mode)).then_some("sslmode");
    }
    let bare = name.to_ascii_lowercase().replace(['_', '-'], "");
    let is_about_tls = bare == "secure" || WORDS.iter().any(|word| bare.contains(word));
    if !is_about_tls || REFUSALS.contains(&&*value) {
        return None;
    }
    let is_word = bare.chars().all(|letter| letter.is_ascii_alphabetic());
    Some(if is_word { name } else { "sslmode" })
}
