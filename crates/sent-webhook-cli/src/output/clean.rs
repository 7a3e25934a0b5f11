//! Keeps secrets out of the output, and other people's text from steering the terminal.

use std::{
    fmt::{Display, Write},
    sync::{LazyLock, Mutex, PoisonError},
};

use regex_lite::{Captures, Regex};
use serde_json::Value;

const REDACTED: &str = "[redacted]";
const EXCERPT_CHARS: usize = 200;

static CONCEALED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A signing secret, perhaps with JSON's escapes in it, or the password of a URL.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"(whsec_)(?:[\w+/=-]|\\u00\w\w|\\/){8,}|(://[^/\s:@]*:)[^/\s]+(@)|(password=)[^&\s']+";
    Regex::new(pattern).expect("the pattern is a constant")
});

/// Keeps a secret out of all later output, even where it has no prefix to be known by.
pub(crate) fn conceal(secret: &str) {
    let secret = secret.trim_start_matches("whsec_").trim_end_matches('=');
    // Anything shorter would match ordinary words.
    if secret.len() >= 8 {
        let mut concealed = CONCEALED.lock().unwrap_or_else(PoisonError::into_inner);
        concealed.push(secret.to_owned());
    }
}

pub(crate) fn signing_secret_in(text: &str) -> Option<&str> {
    let mut found = SECRET.find_iter(text).map(|found| found.as_str());
    found.find(|found| found.starts_with("whsec_"))
}

/// A database's password is often written with no encoding, and so may hold any delimiter.
static DATABASE_PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)(postgres(?:ql)?://[^:/?\s]*:)(?:\d+/[^\s@?]*\?\w+=\S*|(.+)@)";
    Regex::new(pattern).expect("the pattern is a constant")
});

pub(crate) fn has_password(url: &str) -> bool {
    redact(url) != url
}

fn redact(text: &str) -> String {
    let text = DATABASE_PASSWORD.replace_all(text, |found: &Captures| match found.get(2) {
        Some(_) => format!("{}{REDACTED}@", &found[1]),
        // A port and a query, in which an `@` ends no password.
        None => found[0].to_owned(),
    });
    let text = SECRET.replace_all(&text, format!("${{1}}${{2}}${{4}}{REDACTED}${{3}}"));
    let concealed = CONCEALED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut text = text.into_owned();
    for secret in concealed.iter() {
        text = text.replace(secret, REDACTED);
    }
    text
}

/// Controls, line separators, and the marks that reorder text.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub(super) fn clean(text: impl Display) -> String {
    escape(&redact(&text.to_string()))
}

/// The start of a long text. It is redacted first, since half a secret would not be recognised.
pub(crate) fn excerpt(text: &str) -> String {
    let text = redact(text.trim());
    match text.char_indices().nth(EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// One line of JSON, with the same values as `value` apart from its secrets.
pub(super) fn json(value: Value) -> String {
    let mut text = String::new();
    for c in redact_strings(value).to_string().chars() {
        if steers(c) {
            write!(text, "\\u{:04x}", u32::from(c)).unwrap_or_default();
        } else {
            text.push(c);
        }
    }
    text
}

fn redact_strings(value: Value) -> Value {
    match value {
        Value::String(text) => redact(&text).into(),
        Value::Array(items) => items.into_iter().map(redact_strings).collect(),
        Value::Object(fields) => {
            let redacted = |(name, value): (String, _)| (redact(&name), redact_strings(value));
            fields.into_iter().map(redacted).collect()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_and_passwords_are_redacted_and_other_text_is_not() {
        conceal("whsec_YmFyZSBzZWNyZXQ=");
        for (text, expected) in [
            (
                r#""whsec_ab+/cd\u002Bef==", ok"#,
                r#""whsec_[redacted]", ok"#,
            ),
            ("key YmFyZSBzZWNyZXQ", "key [redacted]"),
            (
                "postgres://app:p@ss@db/app",
                "postgres://app:[redacted]@db/app",
            ),
            (
                "postgres://app:a/b#c d@e/f@db/app",
                "postgres://app:[redacted]@db/app",
            ),
            (
                "postgres://db:5432/app?user=a@b",
                "postgres://db:5432/app?user=a@b",
            ),
            ("?password=hunter2&x=1", "?password=[redacted]&x=1"),
            (
                "drop whsec_ at http://h:80/a@b",
                "drop whsec_ at http://h:80/a@b",
            ),
        ] {
            assert_eq!(clean(text), expected);
        }
        assert!(!excerpt(&format!("{}YmFyZSBzZWNyZXQ", "x".repeat(190))).contains("YmFy"));
    }

    #[test]
    fn controls_become_text_and_json_keeps_its_value() {
        let text = "é\x1b[2J\r\n\u{9b}\u{202e}🎉";
        assert_eq!(clean(text), r"é\u{1b}[2J\r\n\u{9b}\u{202e}🎉");
        let line = json(json!({ text: [text] }));
        assert!(!line.contains(steers));
        assert_eq!(line.parse::<Value>().unwrap(), json!({ text: [text] }));
    }
}
