use std::{error::Error, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A phone number in E.164 form, which is how Sent writes them.
///
/// It can be parsed as people type it, but must start with `+` and its country code. A number
/// without one could belong to anybody, so it is refused and never looked up.
///
/// ```
/// use sent_webhook::ledger::PhoneNumber;
///
/// assert_eq!("+1 (555) 555-0142".parse::<PhoneNumber>()?.as_str(), "+15555550142");
/// assert!("(555) 555-0142".parse::<PhoneNumber>().is_err());
/// # Ok::<(), sent_webhook::ledger::InvalidPhoneNumber>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
        let text = text.trim();
        // `(0)` marks a digit that is dialled only inside the country.
        let text = text
            .strip_prefix("tel:")
            .unwrap_or(text)
            .replacen("(0)", "", 1);
        let number: String = text
            .chars()
            .filter(|&c| !is_decoration(c))
            .map(narrow)
            .collect();
        let digits = number.strip_prefix('+').unwrap_or(&number);
        let problem = if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            "a phone number is a + and digits, as in +15555550142"
        } else if !number.starts_with('+') || digits.starts_with('0') {
            "the phone number has no country code: start it with + and that code, as in +15555550142"
        } else if !(7..=15).contains(&digits.len()) {
            "a phone number has 7 to 15 digits, with its country code"
        } else {
            return Ok(Self(number));
        };
        Err(InvalidPhoneNumber(problem))
    }
}

/// Punctuation, quotes, and the invisible marks that come with a number copied from an address book.
fn is_decoration(c: char) -> bool {
    c.is_whitespace()
        || "()-./'\"\u{2212}\u{feff}".contains(c)
        || matches!(c, '\u{200b}'..='\u{2015}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// East Asian keyboards type full-width digits.
fn narrow(c: char) -> char {
    match c {
        '＋' | '０'..='９' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ => c,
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

/// Why text is no [`PhoneNumber`], which has an example. It holds none of the text.
#[derive(Clone, Debug)]
pub struct InvalidPhoneNumber(&'static str);

impl fmt::Display for InvalidPhoneNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for InvalidPhoneNumber {}
