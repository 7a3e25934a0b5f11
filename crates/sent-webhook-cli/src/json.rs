//! JSON that `serde_json::Value` alone would refuse, and comparing JSON by its value.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{Deserialize, Deserializer, de::Visitor};
use serde_json::{Value, value::RawValue};

const MAX_DEPTH: usize = 64;

/// Parses JSON in which half a surrogate pair becomes U+FFFD, and a number that is out of range
/// becomes a string.
pub(crate) fn lossy(json: &str) -> Option<Value> {
    let repaired = || Some(repair(serde_json::from_str(json).ok()?, MAX_DEPTH));
    json.parse().ok().or_else(repaired)
}

fn repair(raw: &RawValue, depth: usize) -> Value {
    let json = raw.get();
    let parts = || {
        let depth = depth.checked_sub(1)?;
        Some(match json.as_bytes().first()? {
            b'"' => serde_json::from_str::<Text>(json).ok()?.0.into(),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                items.into_iter().map(|item| repair(item, depth)).collect()
            }
            b'{' => {
                let fields: BTreeMap<Text, &RawValue> = serde_json::from_str(json).ok()?;
                let fields = fields.into_iter();
                fields
                    .map(|(name, value)| (name.0, repair(value, depth)))
                    .collect()
            }
            _ => json.parse().ok()?,
        })
    };
    parts().unwrap_or_else(|| json.into())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Text(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        // The three bytes of a surrogate are three errors to UTF-8, and one character to JSON.
        let text = String::from_utf8_lossy(bytes);
        Ok(Self(text.replace("\u{fffd}\u{fffd}\u{fffd}", "\u{fffd}")))
    }
}

/// The same for two texts of one value, however each was serialised: in any order of keys, with
/// any escapes, with `1.0` for `1`, and with nulls written or left out. It is valid only within
/// one run of the command.
pub(crate) fn fingerprint(json: &str) -> Option<i64> {
    let mut hasher = DefaultHasher::new();
    hash(&lossy(json)?, &mut hasher);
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
        other => other.hash(hasher),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_goes_by_the_value_and_not_its_spelling() {
        let of = |json| fingerprint(json).unwrap();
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
        assert_eq!(lossy("[1e999]").unwrap()[0], "1e999");
        assert!(lossy(&format!("{}1{}", "[".repeat(9999), "]".repeat(9999))).is_some());
        assert_eq!(lossy("{"), None);
    }
}
