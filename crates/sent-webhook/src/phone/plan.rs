//! What depends on a country's numbering plan, from the tables of libphonenumber.
//!
//! A possible length is mostly enough. The patterns of valid numbers age, and leave out fictional ones, so they only
//! settle doubts.

use std::{collections::HashMap, sync::LazyLock};

use phonenumber::{Metadata, Type, metadata::DATABASE};

use super::PhoneNumber;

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
    // Only by their codes does the database give all the plans that are no country's, such as +881.
    for country in (1..1000)
        .filter_map(|code| DATABASE.by_code(&code))
        .flatten()
    {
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

    /// For each pattern of this kind that the number starts as, how many of its digits that takes.
    fn matches(&self, kind: Type, national: &str) -> impl Iterator<Item = usize> {
        let patterns = self
            .countries
            .iter()
            .filter_map(move |country| country.descriptors().get(kind));
        let found = patterns.filter_map(|numbers| numbers.national_number().find(national));
        found
            .filter(|found| found.start() == 0)
            .map(|found| found.end())
    }

    fn starts_as(&self, kind: Type, national: &str) -> bool {
        self.matches(kind, national).next().is_some()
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
pub(super) struct Parts<'a> {
    code: &'a str,
    national: &'a str,
    plan: &'static Plan,
}

impl<'a> Parts<'a> {
    pub(super) fn of(number: &'a PhoneNumber) -> Option<Self> {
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

    pub(super) fn is_possible(&self) -> bool {
        self.forms().iter().any(|form| self.plan.allows(form))
    }

    pub(super) fn has_a_mobiles_length(&self) -> bool {
        self.is_possible() && self.plan.mobile_lengths.contains(&self.national.len())
    }

    /// Whether the length of a number says little in its country.
    pub(super) fn has_many_lengths(&self) -> bool {
        self.plan
            .lengths
            .iter()
            .any(|&length| length != self.national.len())
    }

    pub(super) fn is_mobile(&self) -> bool {
        self.has_a_mobiles_length() && self.plan.starts_as(Type::Mobile, self.national)
    }

    /// Where other numbers can be longer, a mobile with digits after it has a possible length too.
    pub(super) fn is_mobile_and_more(&self) -> bool {
        self.forms().iter().all(|form| {
            self.plan
                .mobile_lengths
                .iter()
                .all(|&length| length < form.len())
                && self.plan.starts_as(Type::Mobile, form)
                && !self.plan.starts_as(Type::FixedLine, form)
        })
    }

    /// Whether a pattern of its country takes all its digits. The port's own check is content with the first ones.
    pub(super) fn is_valid(&self) -> bool {
        let fits = |form: &String| {
            let mut ends = TYPES
                .into_iter()
                .flat_map(|kind| self.plan.matches(kind, form));
            ends.any(|end| end == form.len())
        };
        self.forms().iter().any(fits)
    }

    /// Whether it has no mobile's length, and would with one digit more or less.
    pub(super) fn is_one_off_a_mobiles_length(&self) -> bool {
        let forms = self.forms();
        let distances = forms.iter().flat_map(|form| {
            let lengths = self.plan.mobile_lengths.iter();
            lengths.map(|length| length.abs_diff(form.len()))
        });
        distances.min() == Some(1)
    }

    pub(super) fn to_text(&self) -> String {
        format!("+{}{}", self.code, self.national)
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

/// Whether its country code exists.
pub fn has_known_country(number: &PhoneNumber) -> bool {
    Parts::of(number).is_some()
}

/// Loads the tables, which the first question would otherwise wait for.
pub fn load_tables() {
    LazyLock::force(&PLANS);
}

#[cfg(test)]
mod tests {
    use super::*;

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
