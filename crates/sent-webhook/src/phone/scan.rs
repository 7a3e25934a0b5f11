//! Finds the runs of digits in JSON or in an error, and masks them for a log.

use std::ops::Range;

use super::{
    DIGITS, PhoneNumber,
    characters::{OPTIONAL_ZERO, is_separator, to_ascii},
};

/// The most separators between two groups of one number, as in `) ` or ` - `.
const MAX_GAP: usize = 3;
/// A number's digits, and a `00` before them.
const MAX_DIGITS: usize = *DIGITS.end() + 2;

/// Groups of digits with only separators between them.
#[derive(Default)]
pub(super) struct Run {
    has_plus: bool,
    /// The digits of all the groups, in ASCII.
    digits: String,
    groups: Vec<Group>,
}

struct Group {
    /// Where it is in the text.
    place: Range<usize>,
    /// Where it is in the run's digits.
    digits: Range<usize>,
}

/// Neighbouring groups that have as many digits as a number does.
pub(super) struct Candidate<'a> {
    pub(super) place: Range<usize>,
    /// Without the `00` that stands for a plus sign in many countries.
    pub(super) digits: &'a str,
    /// Whether a plus sign or `00` says that it starts with a country code.
    pub(super) is_international: bool,
    /// How many digits its first group has.
    #[cfg_attr(not(feature = "phonenumber"), expect(dead_code))]
    pub(super) first_group: usize,
}

impl Run {
    /// They can overlap, and come in the order of their starts.
    pub(super) fn candidates(&self) -> Vec<Candidate<'_>> {
        let mut candidates = Vec::new();
        for (index, first) in self.groups.iter().enumerate() {
            for last in &self.groups[index..] {
                let written = &self.digits[first.digits.start..last.digits.end];
                if written.len() > MAX_DIGITS {
                    break;
                }
                let digits = written.strip_prefix("00").unwrap_or(written);
                if DIGITS.contains(&digits.len()) {
                    candidates.push(Candidate {
                        place: first.place.start..last.place.end,
                        digits,
                        is_international: (index == 0 && self.has_plus) || digits != written,
                        first_group: first.digits.len(),
                    });
                }
            }
        }
        candidates
    }

    fn push(&mut self, digit: char, place: Range<usize>) {
        let index = self.digits.len();
        self.digits.push(digit);
        match self.groups.last_mut() {
            Some(group) if group.place.end == place.start => {
                group.place.end = place.end;
                group.digits.end += 1;
            }
            _ => self.groups.push(Group {
                place,
                digits: index..index + 1,
            }),
        }
    }

    fn drop_last_group(&mut self) {
        if let Some(group) = self.groups.pop() {
            self.digits.truncate(group.digits.start);
        }
    }
}

/// Calls `visit` with each run that is long enough to hold a number.
pub(super) fn for_each_run(text: &str, mut visit: impl FnMut(&Run)) {
    let mut run = Run::default();
    let mut gap = 0;
    let end = (text.len()..text.len(), '\n');
    for (place, c) in characters(text).chain([end]) {
        if c.is_ascii_digit() {
            run.push(c, place);
            gap = 0;
        } else if is_separator(c) && gap < MAX_GAP {
            if c == ')' && text[..place.end].ends_with(OPTIONAL_ZERO) {
                run.drop_last_group();
            }
            gap += 1;
        } else {
            if run.digits.len() >= *DIGITS.start() {
                visit(&run);
            }
            run.digits.clear();
            run.groups.clear();
            run.has_plus = c == '+';
            gap = 0;
        }
    }
}

/// Each character and its place, with JSON's escapes decoded and all digits in ASCII.
fn characters(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = text.get(start..)?;
        let first = rest.chars().next()?;
        let (c, length) = escape(rest).unwrap_or((first, first.len_utf8()));
        let place = start..start + length;
        start = place.end;
        Some((place, to_ascii(c)))
    })
}

/// The character that `text` starts with an escape of, and the escape's length.
fn escape(text: &str) -> Option<(char, usize)> {
    let rest = text.strip_prefix('\\')?;
    match rest.chars().next()? {
        c @ ('\\' | '/') => Some((c, 2)),
        'u' => {
            let code = u32::from_str_radix(rest.get(1..5)?, 16).ok()?;
            Some((char::from_u32(code).unwrap_or('?'), 6))
        }
        _ => None,
    }
}

/// Puts `with` in each place. They come in the order of their starts, and those that overlap are one.
pub(super) fn replace(text: &str, places: &[Range<usize>], with: &str) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut end = 0;
    for place in places {
        if place.start >= end {
            replaced.push_str(&text[end..place.start]);
            replaced.push_str(with);
        }
        end = end.max(place.end);
    }
    replaced + &text[end..]
}

/// Masks whatever is written as an international number, and `contact` with or without its country code.
pub fn mask_numbers(text: &str, contact: Option<&PhoneNumber>) -> String {
    let mut places = Vec::new();
    for_each_run(text, |run| {
        for candidate in run.candidates() {
            let is_contact = |contact: &PhoneNumber| {
                let national = candidate.digits.trim_start_matches('0');
                national.len() >= *DIGITS.start() && contact.as_str().ends_with(national)
            };
            if candidate.is_international || contact.is_some_and(is_contact) {
                places.push(candidate.place);
            }
        }
    });
    replace(text, &places, "[number]")
}

/// Masks every run that is long enough to hold a number, for when nobody knows whose to expect.
pub(crate) fn mask_long_runs(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut end = 0;
    for_each_run(text, |run| {
        for group in &run.groups {
            masked.push_str(&text[end..group.place.start]);
            masked.push_str(&"#".repeat(group.digits.len()));
            end = group.place.end;
        }
    });
    masked + &text[end..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_shows_no_number() {
        let contact = "+442079460958".parse().ok();
        for (text, expected) in [
            ("ring +1 (555) 555-0142.", "ring +[number]."),
            ("ring 020 7946 0958", "ring [number]"),
            ("row 12345678 failed", "row 12345678 failed"),
        ] {
            assert_eq!(mask_numbers(text, contact.as_ref()), expected);
        }
        assert_eq!(mask_long_runs("404: ٥٥٥-0142"), "404: ###-####");
    }
}
