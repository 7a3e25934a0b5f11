//! Reads any JSON object, even one with half a surrogate pair, a huge number or deep nesting.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Json, Object};

pub(super) fn read(json: &str) -> Option<Object<'_>> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let object = deserializer.deserialize_map(Members).ok()?;
    deserializer.end().ok().map(|()| object)
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let value = match value.get() {
                "null" => Json::Null,
                json => text(json).map_or(Json::Raw(json.into()), Json::Text),
            };
            members.push((text(key.get()).unwrap_or_default(), value));
        }
        Ok(Object(members))
    }
}

/// The text of a valid JSON value, if that is a string.
fn text(json: &str) -> Option<Cow<'_, str>> {
    let inner = json.strip_prefix('"')?.strip_suffix('"')?;
    match inner.contains('\\') {
        false => Some(inner.into()),
        true => serde_json::Deserializer::from_str(json)
            .deserialize_bytes(Lossy)
            .ok()
            .map(Cow::Owned),
    }
}

/// Reads a string as bytes. Read as text, half a surrogate pair would be an error, and cutting a
/// message at a fixed length can leave one.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
