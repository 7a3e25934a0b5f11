//! Reads a number as it stands in a list, which may leave its country code out.

use std::{cmp::Ordering, error::Error, fmt, str::FromStr};

use phonenumber::{Metadata, metadata::DATABASE};

use super::{
    InvalidPhoneNumber, PhoneNumber,
    characters::without_decoration,
    plan::{Parts, is_possible},
};

const AMBIGUOUS: InvalidPhoneNumber = InvalidPhoneNumber(
    "it may or may not start with a country code: write it with + and that code",
);

/// `country` is that of the numbers that have no country code.
///
/// # Errors
///
/// The text is no number, could be either of two, or no number in its country has that many digits.
pub fn read_listed(
    text: &str,
    country: Option<Country>,
) -> Result<PhoneNumber, InvalidPhoneNumber> {
    let written = without_decoration(text);
    let is_national = !written.is_empty() && written.bytes().all(|byte| byte.is_ascii_digit());
    let mut number: PhoneNumber = match country {
        Some(country) if is_national => country.international(&written, text.trim() == written)?,
        _ => text.parse()?,
    };
    if fit(&number) < Fit::Mobile {
        number = by_national_rules(None, number.as_str()).unwrap_or(number);
    }
    let Some(parts) = Parts::of(&number) else {
        return Err(InvalidPhoneNumber("no country has this country code"));
    };
    if !parts.is_possible() {
        return Err(InvalidPhoneNumber(
            "no number in its country has this many digits",
        ));
    }
    if parts.is_mobile_and_more() {
        return Err(InvalidPhoneNumber(
            "more digits follow a whole mobile number",
        ));
    }
    // Where lengths vary, a mistyped mobile has a possible length too. Only the patterns can tell.
    let text = parts.to_text();
    let lacks_last_digit = || {
        format!("{text}0")
            .parse()
            .is_ok_and(|longer| is_valid_mobile(&longer))
    };
    if (parts.is_one_off_a_mobiles_length() || lacks_last_digit()) && !parts.is_valid() {
        return Err(InvalidPhoneNumber(
            "no number in its country starts so and has this many digits",
        ));
    }
    text.parse()
}

fn is_valid_mobile(number: &PhoneNumber) -> bool {
    Parts::of(number).is_some_and(|parts| parts.is_mobile() && parts.is_valid())
}

/// As libphonenumber reads it, with each country's rules for prefixes. That counts only if it finds a valid
/// number, since the port drops digits from some whole ones: it reads +7 812 123 4567 as +7 121234567.
fn by_national_rules(country: Option<Country>, text: &str) -> Option<PhoneNumber> {
    let id = country.and_then(|country| country.0.id().parse().ok());
    let number = phonenumber::parse(id, text).ok()?;
    number.is_valid().then(|| number.to_string().parse().ok())?
}

/// A country, by its two-letter code.
#[derive(Clone, Copy)]
pub struct Country(&'static Metadata);

impl Country {
    /// Whether its numbers start with the same country code.
    pub fn shares_code_with(self, other: Self) -> bool {
        self.0.country_code() == other.0.country_code()
    }

    /// The number that these digits stand for, if they were written down in this country. They are
    /// bare if no bracket or space shows how they were meant.
    fn international(self, digits: &str, is_bare: bool) -> Result<PhoneNumber, InvalidPhoneNumber> {
        let exit_code = self
            .0
            .international_prefix()
            .and_then(|code| code.find(digits));
        if let Some(exit_code) = exit_code.filter(|code| code.start() == 0) {
            return format!("+{}", &digits[exit_code.end()..]).parse();
        }
        let code = self.0.country_code().to_string();
        let mut national = format!("+{code}{digits}").parse::<PhoneNumber>();
        let has_own_code = digits.starts_with(&code);
        if !has_own_code && let Some(number) = by_national_rules(Some(self), digits) {
            national = Ok(number);
        }
        // A spreadsheet drops the plus sign, but a national number can start with the same digits.
        let Ok(with_plus) = format!("+{digits}").parse::<PhoneNumber>() else {
            return national;
        };
        let Ok(national) = national else {
            return if has_own_code {
                Ok(with_plus)
            } else {
                Err(AMBIGUOUS)
            };
        };
        let only_fits_with_plus = is_valid_mobile(&with_plus)
            && !Parts::of(&national).is_some_and(|parts| parts.is_valid());
        if !has_own_code {
            let has_trunk_prefix = self
                .0
                .national_prefix()
                .is_some_and(|prefix| digits.starts_with(prefix));
            let could_be_foreign =
                is_bare && Parts::of(&with_plus).is_some_and(|parts| parts.is_mobile());
            let is_clear = Parts::of(&national).is_some_and(|parts| {
                let fits = parts.is_mobile() || !(parts.has_many_lengths() || could_be_foreign);
                (fits && !only_fits_with_plus) || (has_trunk_prefix && parts.is_possible())
            });
            return if is_clear || fit(&with_plus) < Fit::Mobile {
                Ok(national)
            } else {
                Err(AMBIGUOUS)
            };
        }
        match fit(&with_plus).cmp(&fit(&national)) {
            Ordering::Greater => Ok(with_plus),
            Ordering::Equal if only_fits_with_plus => Ok(with_plus),
            Ordering::Equal
                if is_possible(&with_plus) && !with_plus.spellings().contains(&national) =>
            {
                Err(AMBIGUOUS)
            }
            _ => Ok(national),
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

fn fit(number: &PhoneNumber) -> Fit {
    match Parts::of(number) {
        Some(parts) if parts.has_a_mobiles_length() => Fit::Mobile,
        Some(parts) if parts.is_possible() => Fit::Possible,
        _ => Fit::Impossible,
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
            ("8 029 491-19-11", "BY", "+375294911911"),
            ("+375 8 029 491-19-11", "US", "+375294911911"),
            ("011 15-2345-6789", "AR", "+5491123456789"),
            ("0 15 11 98765-4321", "BR", "+5511987654321"),
            ("06 20 123 4567", "HU", "+36201234567"),
            ("812 123 4567", "RU", "+78121234567"),
            ("15112345678", "DE", "+4915112345678"),
            ("(659) 555-0142", "US", "+16595550142"),
            ("31612345678", "NL", "+31612345678"),
            ("+881612345678", "US", "+881612345678"),
            ("+870301234567", "US", "+870301234567"),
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
            ("447700900142", "DE", "may or may not"),
            ("4520123456", "US", "may or may not"),
            ("6581234567", "US", "may or may not"),
            ("33612345678", "DE", "may or may not"),
            ("12025550143", "AT", "may or may not"),
            ("61412345678", "NL", "may or may not"),
            ("41781234567", "BR", "may or may not"),
            ("+44770090014", "US", "this many digits"),
            ("07700 90014", "GB", "this many digits"),
            ("+91987654321", "US", "this many digits"),
            ("+861381234567", "US", "this many digits"),
            ("+3161234567", "US", "this many digits"),
            ("+316123456789", "US", "this many digits"),
            ("+491511234567", "US", "this many digits"),
            ("+1555555014", "US", "this many digits"),
            ("1.55556E+10", "US", "a + and digits"),
        ] {
            let error = read_listed(text, country.parse().ok()).unwrap_err();
            assert!(error.to_string().contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn every_countrys_example_landline_is_read() {
        for metadata in DATABASE.iter() {
            let landlines = metadata.descriptors().fixed_line();
            if let Some(example) = landlines.and_then(|landlines| landlines.example()) {
                let number = format!("+{}{example}", metadata.country_code());
                assert!(read_listed(&number, None).is_ok(), "{number}");
            }
        }
    }

    #[test]
    fn every_countrys_example_mobile_is_read_in_its_national_form() {
        for metadata in DATABASE.iter().filter(|metadata| metadata.id().len() == 2) {
            let Some(example) = metadata
                .descriptors()
                .mobile()
                .and_then(|mobile| mobile.example())
            else {
                continue;
            };
            let expected = format!("+{}{example}", metadata.country_code());
            let national = format!(
                "{}{example}",
                metadata.national_prefix().unwrap_or_default()
            );
            let read = read_listed(&national, Some(Country(metadata)));
            assert_eq!(
                read.as_ref().map(PhoneNumber::as_str).ok(),
                Some(&*expected),
                "{}",
                metadata.id()
            );
        }
    }
}
