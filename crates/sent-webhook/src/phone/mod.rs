//! All that the crates know about phone numbers: how people write them, how to find them in a
//! text, and which spellings lead to one line.

mod characters;
#[cfg(feature = "phonenumber")]
pub(crate) mod listed;
#[cfg(feature = "phonenumber")]
pub(crate) mod mentions;
#[cfg(feature = "phonenumber")]
pub(crate) mod plan;
pub(crate) mod scan;

use std::{error::Error, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// How many digits a number has, with its country code.
const DIGITS: std::ops::RangeInclusive<usize> = 7..=15;

/// A phone number in E.164 form, which is how Sent writes them.
///
/// It can be parsed as people type it, but must start with `+` and its country code. A number
/// without one could belong to anybody, so it is refused and never looked up. `Debug` leaves the
/// digits out, and `Display` has them.
///
/// ```
/// use sent_webhook::ledger::PhoneNumber;
///
/// assert_eq!("+1 (555) 555-0142".parse::<PhoneNumber>()?.as_str(), "+15555550142");
/// assert!("(555) 555-0142".parse::<PhoneNumber>().is_err());
/// # Ok::<(), sent_webhook::ledger::InvalidPhoneNumber>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PhoneNumber(String);

impl PhoneNumber {
    /// Reads a number from an event, where digits with no `+` still start with a country code.
    pub fn from_payload(text: &str) -> Option<Self> {
        text.parse().or_else(|_| format!("+{text}").parse()).ok()
    }

    /// The `+` and the digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PhoneNumber {
    type Err = InvalidPhoneNumber;

    fn from_str(text: &str) -> Result<Self, InvalidPhoneNumber> {
        let number = characters::without_decoration(text);
        let digits = number.strip_prefix('+').unwrap_or(&number);
        let problem = if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            "a phone number is a + and digits, as in +15555550142"
        } else if !number.starts_with('+') || digits.starts_with('0') {
            "the phone number has no country code: start it with + and that code, as in +15555550142"
        } else if !DIGITS.contains(&digits.len()) {
            "a phone number has 7 to 15 digits, with its country code"
        } else {
            return Ok(Self(number));
        };
        Err(InvalidPhoneNumber(problem))
    }
}

impl TryFrom<String> for PhoneNumber {
    type Error = InvalidPhoneNumber;

    fn try_from(text: String) -> Result<Self, InvalidPhoneNumber> {
        text.parse()
    }
}

impl AsRef<str> for PhoneNumber {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for PhoneNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for PhoneNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[number]")
    }
}

/// Why text is no [`PhoneNumber`], which has an example. It holds none of the text.
#[derive(Clone, Debug)]
pub struct InvalidPhoneNumber(&'static str);

impl fmt::Display for InvalidPhoneNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for InvalidPhoneNumber {}
