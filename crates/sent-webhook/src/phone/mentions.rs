//! Finds the numbers that a text mentions, without taking a part of one number for another.

use super::{
    PhoneNumber, plan,
    scan::{Candidate, for_each_run, replace},
};

/// With no plus sign, this many digits could be a national number, such as `659-555-0142`.
const NATIONAL_DIGITS: usize = 10;

/// Everything in `text` that [`redact`] could take for a number.
pub fn numbers_in(text: &str) -> Vec<PhoneNumber> {
    let mut numbers = Vec::new();
    for_each_run(text, |run| {
        numbers.extend(run.candidates().iter().filter_map(number));
    });
    numbers
}

/// Puts a zero in place of the numbers that `is_erased` chooses, or gives `None` if there are none.
/// That leaves JSON valid, whether they were in a string or not.
pub fn redact(text: &str, is_erased: impl Fn(&PhoneNumber) -> bool) -> Option<String> {
    let mut places = Vec::new();
    for_each_run(text, |run| {
        let candidates = run.candidates();
        for (index, candidate) in candidates.iter().enumerate() {
            if number(candidate).is_some_and(|number| is_erased(&number))
                && starts_with_country_code(candidate)
                && !is_part_of_another(&candidates, index)
            {
                places.push(candidate.place.clone());
            }
        }
    });
    if places.is_empty() {
        return None;
    }
    Some(replace(text, &places, "0"))
}

fn number(candidate: &Candidate) -> Option<PhoneNumber> {
    if candidate.digits.starts_with('0') {
        return None;
    }
    Some(PhoneNumber(format!("+{}", candidate.digits)))
}

fn starts_with_country_code(candidate: &Candidate) -> bool {
    candidate.is_international
        || candidate.digits.len() > NATIONAL_DIGITS
        || candidate.first_group == candidate.digits.len()
        || plan::country_code(candidate.digits).map(str::len) == Some(candidate.first_group)
}

/// Whether a longer number could be meant, as `+1 659 555 0142` is around `6595550142`.
fn is_part_of_another(candidates: &[Candidate], index: usize) -> bool {
    // No more candidates than this can start within one number's length of another.
    const REACH: usize = 17 * 17;
    let inner = &candidates[index];
    let near = candidates.iter().skip(index.saturating_sub(REACH));
    near.take(2 * REACH).any(|outer| {
        outer.digits.len() > inner.digits.len()
            && outer.place.start <= inner.place.start
            && outer.place.end >= inner.place.end
            && starts_with_country_code(outer)
            && number(outer).is_some_and(|number| plan::is_possible(&number))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without(number: &str, text: &str) -> Option<String> {
        let spellings = number.parse::<PhoneNumber>().unwrap().spellings();
        redact(text, |number| spellings.contains(number))
    }

    #[test]
    fn a_number_is_found_however_it_is_spelled() {
        for (text, expected) in [
            (r#""+442079460958""#, r#""+0""#),
            (r#""\u002B\u0034\u00342079460958""#, r#""\u002B0""#),
            ("{\"from\":442079460958}", "{\"from\":0}"),
            ("ring +44 (0)20 7946-0958 at 5", "ring +0 at 5"),
            ("ring +44 020 7946 0958", "ring +0"),
            ("12 0044 20 7946 0958 34", "12 0 34"),
            ("4420 79460958", "0"),
            ("%2B442079460958@c.us", "%2B0@c.us"),
            ("４４２０７９４６０９５８, ٤٤٢٠٧٩٤٦٠٩٥٨", "0, 0"),
            ("+४४ २० ७९४६ ०९५८", "+0"),
        ] {
            let redacted = without("+442079460958", text);
            assert_eq!(redacted.as_deref(), Some(expected), "{text}");
        }
        for text in ["+65 9555 0142", "65 9555 0142", "6595550142"] {
            assert!(without("+6595550142", text).is_some(), "{text}");
        }
    }

    #[test]
    fn other_numbers_are_left_alone() {
        for (number, text) in [
            ("+6595550142", "+1 659 555 0142"),
            ("+6595550142", "+1 6595550142"),
            ("+6595550142", "001 659 555 0142"),
            ("+6595550142", "1-659-555-0142"),
            ("+6595550142", "(659) 555-0142"),
            ("+4930123456", "+49 30 123456 78"),
            ("+442079460958", "4420794609581"),
            ("+442079460958", "1442079460958"),
            ("+442079460958", "44, 2079460958"),
            ("+442079460958", r"\u12"),
            ("+442079460958", r"\u00é9"),
        ] {
            assert_eq!(without(number, text), None, "{text}");
        }
    }
}
