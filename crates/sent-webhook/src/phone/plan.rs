//! What depends on a country's numbering plan, from the tables of libphonenumber.
//!
//! It does not ask whether a number is valid, only whether its length is possible. The tables of valid numbers age, and leave
//! out fictional ones. It does not use the port's parser, which drops digits from some whole
//! numbers: it reads +7 812 123 4567 as +7 121234567.

use std::{collections::HashMap, error::Error, fmt, str::FromStr, sync::LazyLock};

use phonenumber::{Metadata, Type, metadata::DATABASE};

use super::{InvalidPhoneNumber, PhoneNumber, characters::without_decoration};

/// The kinds of number that can take a message.
const TYPES: [Type; 5] = [
    Type::Mobile,
    Type::FixedLine,
    Type::TollFree,
    Type::PersonalNumber,
    Type::Voip,
];

/// What the countries that share a country code have in common.
#[derive(Default)]
struct Plan {
    /// What is dialled before a number inside the country, such as the 0 of 07700 900142.
    trunk_prefix: Option<&'static str>,
    lengths: Vec<usize>,
    mobile_lengths: Vec<usize>,
    countries: Vec<&'static Metadata>,
}

static PLANS: LazyLock<HashMap<String, Plan>> = LazyLock::new(|| {
    let mut plans = HashMap::<String, Plan>::new();
    for country in DATABASE.iter() {
        let plan = plans.entry(country.country_code().to_string()).or_default();
        if plan.trunk_prefix.is_none() || country.is_main_country_for_code() {
            plan.trunk_prefix = country.national_prefix();
        }
        plan.countries.push(country);
        plan.mobile_lengths.extend(lengths(country, Type::Mobile));
        for kind in TYPES {
            plan.lengths.extend(lengths(country, kind));
        }
    }
    plans
});

fn lengths(country: &Metadata, kind: Type) -> impl Iterator<Item = usize> {
    let numbers = country.descriptors().get(kind);
    let lengths = numbers.map_or(&[][..], |numbers| numbers.possible_length());
    lengths.iter().copied().map(usize::from)
}

impl Plan {
    fn allows(&self, national: &str) -> bool {
        // Only a country with no trunk prefix, such as Italy, has numbers that start with a zero.
        let has_stray_zero = self.trunk_prefix.is_some() && national.starts_with('0');
        !has_stray_zero && self.lengths.contains(&national.len())
    }

    /// Where other numbers can be longer, a mobile with digits after it has a possible length too.
    fn is_mobile_and_more(&self, national: &str) -> bool {
        let starts_as = |kind| {
            let mut kinds = self
                .countries
                .iter()
                .filter_map(|country| country.descriptors().get(kind));
            kinds.any(|numbers| {
                let found = numbers.national_number().find(national);
                found.is_some_and(|found| found.start() == 0)
            })
        };
        self.mobile_lengths
            .iter()
            .all(|&length| length < national.len())
            && starts_as(Type::Mobile)
            && !starts_as(Type::FixedLine)
    }

    fn without_trunk_prefix<'a>(&self, national: &'a str) -> &'a str {
        let rest = self
            .trunk_prefix
            .and_then(|prefix| national.strip_prefix(prefix));
        match rest {
            Some(rest) if self.allows(rest) && !self.allows(national) => rest,
            _ => national,
        }
    }
}

/// A number's parts, with no trunk prefix between them.
struct Parts<'a> {
    code: &'a str,
    national: &'a str,
    plan: &'static Plan,
}

impl<'a> Parts<'a> {
    fn of(number: &'a PhoneNumber) -> Option<Self> {
        let digits = number.as_str().strip_prefix('+')?;
        let code = country_code(digits)?;
        let plan = PLANS.get(code)?;
        Some(Self {
            code,
            national: plan.without_trunk_prefix(digits.strip_prefix(code)?),
            plan,
        })
    }

    /// The national number as it is usually written, and then its other form if it has one. Three
    /// countries have changed how mobiles are dialled, and WhatsApp and SMS did not both follow.
    fn forms(&self) -> Vec<String> {
        let national = self.national;
        let pair = |usual: &str, other: &str| vec![usual.to_owned(), other.to_owned()];
        match (self.code, national.as_bytes()) {
            // Mexico's mobiles had a 1 before them.
            ("52", [b'2'..=b'9', ..]) if national.len() == 10 => {
                pair(national, &format!("1{national}"))
            }
            ("52", [b'1', b'2'..=b'9', ..]) if national.len() == 11 => {
                pair(&national[1..], national)
            }
            // Argentina's have a 9 before them, which is often left out.
            ("54", [b'1'..=b'3', ..]) if national.len() == 10 => {
                pair(&format!("9{national}"), national)
            }
            ("54", [b'9', b'1'..=b'3', ..]) if national.len() == 11 => {
                pair(national, &national[1..])
            }
            // Brazil's have gained a 9 after the area code.
            ("55", [_, _, b'6'..=b'9', ..]) if national.len() == 10 => {
                pair(&format!("{}9{}", &national[..2], &national[2..]), national)
            }
            ("55", [_, _, b'9', b'6'..=b'9', ..]) if national.len() == 11 => {
                pair(national, &format!("{}{}", &national[..2], &national[3..]))
            }
            _ => vec![national.to_owned()],
        }
    }

    fn is_possible(&self) -> bool {
        self.forms().iter().any(|form| self.plan.allows(form))
    }
}

pub(super) fn country_code(digits: &str) -> Option<&str> {
    let mut starts = (1..=3).filter_map(|length| digits.get(..length));
    starts.find(|code| PLANS.contains_key(*code))
}

impl PhoneNumber {
    /// Every number that leads to the same line, this one included, with the usual spelling first.
    /// It needs the `phonenumber` feature.
    ///
    /// People write a trunk prefix after the country code, and mobiles in Mexico, Argentina and
    /// Brazil have two forms each.
    ///
    /// ```
    /// use sent_webhook::ledger::PhoneNumber;
    ///
    /// let typed: PhoneNumber = "+44 07700 900142".parse()?;
    /// assert_eq!(typed.spellings()[0].as_str(), "+447700900142");
    /// # Ok::<(), sent_webhook::ledger::InvalidPhoneNumber>(())
    /// ```
    pub fn spellings(&self) -> Vec<Self> {
        let Some(parts) = Parts::of(self).filter(Parts::is_possible) else {
            return vec![self.clone()];
        };
        let mut spellings = Vec::new();
        for form in parts.forms() {
            spellings.extend(format!("+{}{form}", parts.code).parse());
            if let Some(prefix) = parts.plan.trunk_prefix {
                let dialled = format!("{prefix}{form}");
                if parts.plan.without_trunk_prefix(&dialled) == form {
                    spellings.extend(format!("+{}{dialled}", parts.code).parse());
                }
            }
        }
        if !spellings.contains(self) {
            spellings.push(self.clone());
        }
        spellings
    }
}

/// The first of a number's spellings, which they all share.
pub fn usual_spelling(number: &PhoneNumber) -> PhoneNumber {
    let first = number.spellings().into_iter().next();
    first.unwrap_or_else(|| number.clone())
}

/// Whether its country code exists, and has numbers of this length.
pub fn is_possible(number: &PhoneNumber) -> bool {
    Parts::of(number).is_some_and(|parts| parts.is_possible())
}

/// Loads the tables, which the first question would otherwise wait for.
pub fn load_tables() {
    LazyLock::force(&PLANS);
}

/// Reads a number from a list, where `country` is that of the numbers that have no country code.
///
/// # Errors
///
/// The text is no number, or no number in its country has that many digits.
pub fn read_listed(
    text: &str,
    country: Option<Country>,
) -> Result<PhoneNumber, InvalidPhoneNumber> {
    let written = without_decoration(text);
    let is_national = !written.is_empty() && written.bytes().all(|byte| byte.is_ascii_digit());
    let number = match country {
        Some(country) if is_national => country.international(&written)?.parse()?,
        _ => text.parse()?,
    };
    let Some(parts) = Parts::of(&number) else {
        return Err(InvalidPhoneNumber("no country has this country code"));
    };
    if !parts.is_possible() {
        return Err(InvalidPhoneNumber(
            "no number in its country has this many digits",
        ));
    }
    if parts
        .forms()
        .iter()
        .all(|form| parts.plan.is_mobile_and_more(form))
    {
        return Err(InvalidPhoneNumber(
            "more digits follow a whole mobile number",
        ));
    }
    format!("+{}{}", parts.code, parts.national).parse()
}

/// A country, by its two-letter code.
#[derive(Clone, Copy)]
pub struct Country(&'static Metadata);

impl Country {
    /// The international form of digits that were written down in this country.
    fn international(self, digits: &str) -> Result<String, InvalidPhoneNumber> {
        let exit_code = self
            .0
            .international_prefix()
            .and_then(|code| code.find(digits));
        if let Some(exit_code) = exit_code.filter(|code| code.start() == 0) {
            return Ok(format!("+{}", &digits[exit_code.end()..]));
        }
        let code = self.0.country_code().to_string();
        let as_national = format!("+{code}{digits}");
        if !digits.starts_with(&code) {
            return Ok(as_national);
        }
        // A spreadsheet drops the plus sign, but a national number can start with the same digits.
        let with_plus = format!("+{digits}");
        match fit(&with_plus).cmp(&fit(&as_national)) {
            std::cmp::Ordering::Greater => Ok(with_plus),
            std::cmp::Ordering::Equal if are_two_lines(&with_plus, &as_national) => {
                Err(InvalidPhoneNumber(
                    "it may or may not start with the country code: write it with + and that code",
                ))
            }
            _ => Ok(as_national),
        }
    }
}

/// How well a reading of some digits fits its country's plan.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Impossible,
    Possible,
    Mobile,
}

fn fit(number: &str) -> Fit {
    let Ok(number) = number.parse() else {
        return Fit::Impossible;
    };
    let Some(parts) = Parts::of(&number).filter(Parts::is_possible) else {
        return Fit::Impossible;
    };
    if parts.plan.mobile_lengths.contains(&parts.national.len()) {
        Fit::Mobile
    } else {
        Fit::Possible
    }
}

fn are_two_lines(a: &str, b: &str) -> bool {
    match (a.parse::<PhoneNumber>(), b.parse()) {
        (Ok(a), Ok(b)) => is_possible(&a) && !a.spellings().contains(&b),
        _ => false,
    }
}

impl FromStr for Country {
    type Err = UnknownCountry;

    fn from_str(text: &str) -> Result<Self, UnknownCountry> {
        let id = text.trim().to_ascii_uppercase();
        let id = if id == "UK" { "GB" } else { &id };
        let country = DATABASE.by_id(id).filter(|_| id.len() == 2);
        country.map(Self).ok_or(UnknownCountry)
    }
}

impl fmt::Debug for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.id())
    }
}

/// Text that names no [`Country`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct UnknownCountry;

impl fmt::Display for UnknownCountry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("give a country's two-letter code, such as US or GB")
    }
}

impl Error for UnknownCountry {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_numbers_are_read_as_their_country_writes_them() {
        for (text, country, expected) in [
            ("+44 07700 900142", "US", "+447700900142"),
            ("07700 900142", "uk", "+447700900142"),
            ("7700900142", "GB", "+447700900142"),
            ("447700900142", "GB", "+447700900142"),
            ("001 555 555 0142", "DE", "+15555550142"),
            ("4915112345678", "DE", "+4915112345678"),
            ("1 (555) 555-0142", "US", "+15555550142"),
            ("011 44 7700 900142", "US", "+447700900142"),
            ("02 1234 5678", "IT", "+390212345678"),
            ("392 123 4567", "IT", "+393921234567"),
            ("030 12345678 90", "DE", "+49301234567890"),
            ("+7 812 123 4567", "US", "+78121234567"),
            ("8 812 123 4567", "RU", "+78121234567"),
            ("91234 56789", "IN", "+919123456789"),
            ("+52 1 555 555 0142", "US", "+5215555550142"),
        ] {
            let number = read_listed(text, country.parse().ok());
            assert_eq!(number.unwrap().as_str(), expected, "{text}");
        }
        for (text, country, cause) in [
            ("+15555551026\t1", "US", "this many digits"),
            ("555-0142", "US", "this many digits"),
            ("+49 151 12345678 1", "US", "more digits follow"),
            ("+999 555 0142", "US", "no country has"),
            ("493012345", "DE", "may or may not"),
            ("1.55556E+10", "US", "a + and digits"),
        ] {
            let error = read_listed(text, country.parse().ok()).unwrap_err();
            assert!(error.to_string().contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn all_spellings_of_a_line_agree_on_its_spellings() {
        let mut rng = fastrand::Rng::with_seed(16);
        let mut codes: Vec<_> = PLANS.keys().collect();
        codes.sort();
        for code in codes {
            for _ in 0..200 {
                let national: String = (0..rng.usize(6..13)).map(|_| rng.digit(10)).collect();
                let number: PhoneNumber = format!("+{code}{national}").parse().unwrap();
                let spellings = number.spellings();
                assert!(spellings.contains(&number));
                for other in &spellings {
                    assert_eq!(other.spellings(), spellings, "{number}");
                }
            }
        }
    }

    #[test]
    fn some_mobiles_have_two_forms() {
        for (other, usual) in [
            ("+5215555550142", "+525555550142"),
            ("+541155550142", "+5491155550142"),
            ("+551185550142", "+5511985550142"),
            ("+390212345678", "+390212345678"),
        ] {
            assert_eq!(usual_spelling(&other.parse().unwrap()).as_str(), usual);
        }
    }
}
