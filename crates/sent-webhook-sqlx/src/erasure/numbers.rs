//! Finds phone numbers in JSON or in an error, however they are spelled.

use std::{collections::VecDeque, ops::Range};

const DIGITS: Range<usize> = 7..16;
/// The most punctuation between two groups of one number, as in `) ` or ` - `.
const MAX_GAP: usize = 3;

/// Calls `found` with the place and the digits of everything that could be a number with its
/// country code. That is any run of whole groups of digits, so the places can overlap.
pub(super) fn for_each(text: &str, mut found: impl FnMut(Range<usize>, &str)) {
    // The last digits of this run, each with its place and whether it starts a group.
    let mut run = VecDeque::<(char, usize, bool)>::new();
    let (mut gap, mut end, mut digits) = (MAX_GAP, 0, String::new());
    for (place, c) in characters(text).chain([(text.len()..text.len(), '\n')]) {
        if c.is_ascii_digit() {
            let starts_group = gap > 0 || run.is_empty();
            if run.len() == DIGITS.end + 2 {
                run.pop_front();
            }
            run.push_back((c, place.start, starts_group));
            (gap, end) = (0, place.end);
            continue;
        }
        if gap == 0 && run.len() >= DIGITS.start {
            for (index, &(_, start, _)) in run.iter().enumerate().filter(|(_, digit)| digit.2) {
                digits.clear();
                digits.extend(run.range(index..).map(|digit| digit.0));
                // `00` stands for the plus sign in many countries.
                let digits = digits.strip_prefix("00").unwrap_or(&digits);
                if DIGITS.contains(&digits.len()) {
                    found(start..end, digits);
                }
            }
        }
        // `(0)` marks a digit that is dialled only inside the country.
        if c == ')'
            && text
                .get(..place.end)
                .is_some_and(|before| before.ends_with("(0)"))
        {
            run.pop_back();
        }
        gap += 1;
        if gap > MAX_GAP
            || !matches!(
                c,
                ' ' | '-' | '.' | '/' | '(' | ')' | '\u{a0}' | '\u{2000}'..='\u{202f}'
            )
        {
            run.clear();
        }
    }
}

/// Each character and its place, with `\u` escapes decoded and full-width digits made narrow.
fn characters(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (at, text.get(at..)?);
        let first = rest.chars().next()?;
        let escaped = rest
            .strip_prefix("\\u")
            .and_then(|rest| u32::from_str_radix(rest.get(..4)?, 16).ok());
        let (c, length) = match escaped {
            Some(code) => (char::from_u32(code).unwrap_or('?'), 6),
            None if rest.starts_with("\\\\") => ('\\', 2),
            None if rest.starts_with("\\/") => ('/', 2),
            None => (first, first.len_utf8()),
        };
        at += length;
        let narrow = char::from_digit(u32::from(c).wrapping_sub('０'.into()), 10);
        Some((start..at, narrow.unwrap_or(c)))
    })
}

/// Puts a zero in place of the erased numbers. That leaves JSON valid, in a string or not.
pub(super) fn redact(text: &str, is_erased: impl Fn(&str) -> bool) -> Option<String> {
    replace(text, "0", |_, digits| is_erased(digits))
}

/// Replaces the numbers that `is_wanted` chooses, or gives `None` if there are none.
pub(crate) fn replace(
    text: &str,
    with: &str,
    is_wanted: impl Fn(Range<usize>, &str) -> bool,
) -> Option<String> {
    let mut places = Vec::<Range<usize>>::new();
    for_each(text, |mut place, digits| {
        if is_wanted(place.clone(), digits) {
            while let Some(earlier) = places.pop_if(|earlier| earlier.end > place.start) {
                place.start = place.start.min(earlier.start);
            }
            places.push(place);
        }
    });
    let last = places.last()?.end;
    let starts = std::iter::once(0).chain(places.iter().map(|place| place.end));
    let kept = starts
        .zip(&places)
        .flat_map(|(start, place)| [&text[start..place.start], with]);
    Some(kept.chain([&text[last..]]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_however_it_is_spelled() {
        let redacted = |text| replace(text, "0", |_, digits| digits == "442079460958");
        for (text, expected) in [
            (r#""+442079460958""#, r#""+0""#),
            (r#""\u002B\u0034\u00342079460958""#, r#""\u002B0""#),
            ("{\"from\":442079460958}", "{\"from\":0}"),
            ("ring +44 (0)20 7946-0958 at 5", "ring +0 at 5"),
            ("12 0044 20 7946 0958 34", "12 0 34"),
            (
                "%2B442079460958@c.us, ４４２０７９４６０９５８",
                "%2B0@c.us, 0",
            ),
        ] {
            assert_eq!(redacted(text).as_deref(), Some(expected), "{text}");
        }
        for text in [
            "4420794609581",
            "1442079460958",
            "44, 2079460958",
            "",
            r"\u12",
            r"\u00é9",
        ] {
            assert_eq!(redacted(text), None, "{text}");
        }
    }
}
