//! Compares JSON by its value.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use sent_webhook::internal::json_value;
use serde_json::Value;

/// The same for two texts of one value, however each was serialised: in any order of keys, with
/// any escapes, with `1.0` for `1`, and with nulls written or left out. It is valid only within
/// one run of the command.
pub(crate) fn fingerprint(json: &[u8]) -> Option<i64> {
    let mut hasher = DefaultHasher::new();
    hash(&json_value(json)?, &mut hasher);
    Some(hasher.finish().cast_signed())
}

fn hash(value: &Value, hasher: &mut DefaultHasher) {
    std::mem::discriminant(value).hash(hasher);
    match value {
        Value::Number(number) => number.as_f64().map(|n| (n + 0.0).to_bits()).hash(hasher),
        Value::Array(items) => {
            items.len().hash(hasher);
            for item in items {
                hash(item, hasher);
            }
        }
        Value::Object(fields) => {
            let fields: BTreeMap<_, _> = fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .collect();
            fields.len().hash(hasher);
            for (name, value) in fields {
                name.hash(hasher);
                hash(value, hasher);
            }
        }
        // Half a surrogate pair is replaced by one of these or by three, depending on the reader.
        Value::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            text.replace("\u{fffd}\u{fffd}\u{fffd}", "\u{fffd}")
                .hash(hasher);
        }
        other => other.hash(hasher),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_goes_by_the_value_and_not_its_spelling() {
        let of = |json: &str| fingerprint(json.as_bytes()).unwrap();
        let plain = of(r#"{"a":"+1 \ud83d","b":[1,0.5],"c":{}}"#);
        assert_eq!(
            plain,
            of(r#"{ "c": {"d": null}, "b": [1.0, 5e-1], "a": "\u002B1 \uFFFD" }"#)
        );
        for other in [
            r#"{"a":"+1 ","b":[1,0.5],"c":{}}"#,
            r#"{"a":"+1 \ud83d","b":[0.5,1],"c":{}}"#,
            r#"{"a":"+1 \ud83d","b":["1",0.5],"c":{}}"#,
            r#"{"a":"+1 \ud83d","b":[1,0.5]}"#,
        ] {
            assert_ne!(plain, of(other), "{other}");
        }
    }
}
