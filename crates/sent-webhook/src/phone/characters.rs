//! The characters that people write numbers with.

/// The zero of each script whose digits are in everyday use. The other nine follow it.
const ZEROS: [char; 20] = [
    '0', '\u{660}', '\u{6f0}', '\u{7c0}', '\u{966}', '\u{9e6}', '\u{a66}', '\u{ae6}', '\u{b66}',
    '\u{be6}', '\u{c66}', '\u{ce6}', '\u{d66}', '\u{de6}', '\u{e50}', '\u{ed0}', '\u{f20}',
    '\u{1040}', '\u{17e0}', '\u{ff10}',
];

/// Marks a digit that is dialled only inside the country.
pub(super) const OPTIONAL_ZERO: &str = "(0)";

/// The ASCII form of a digit or a plus sign of any script. Other characters stay as they are.
pub(super) fn to_ascii(c: char) -> char {
    if c.is_ascii() {
        return c;
    }
    if c == '＋' {
        return '+';
    }
    let digit = |zero: &char| char::from_digit(u32::from(c).checked_sub(u32::from(*zero))?, 10);
    ZEROS.iter().find_map(digit).unwrap_or(c)
}

/// What can stand between two groups of one number: spaces, punctuation, and the invisible marks
/// that come with a number copied from an address book.
pub(super) fn is_separator(c: char) -> bool {
    matches!(c, ' ' | '-' | '.' | '/' | '(' | ')')
        || matches!(c, '\u{a0}' | '\u{2212}' | '\u{3000}' | '\u{feff}')
        || matches!(c, '\u{2000}'..='\u{2015}' | '\u{202a}'..='\u{202f}' | '\u{2066}'..='\u{2069}')
}

/// A text that is meant to be one number, with only its plus sign and digits left if it is.
pub(super) fn without_decoration(text: &str) -> String {
    let text = text.trim();
    let text = text.strip_prefix("tel:").unwrap_or(text);
    let is_decoration = |c: char| is_separator(c) || c.is_whitespace() || matches!(c, '\'' | '"');
    text.replacen(OPTIONAL_ZERO, "", 1)
        .chars()
        .filter(|&c| !is_decoration(c))
        .map(to_ascii)
        .collect()
}
