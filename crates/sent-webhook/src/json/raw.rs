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
            let key = match read_value(key.get()) {
                Json::Text(key) => key,
                other => other.text().unwrap_or_default().to_owned().into(),
            };
            members.push((key, read_value(value.get())));
        }
        Ok(Object(members))
    }
}

pub(super) fn read_value(json: &str) -> Json<'_> {
    match json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        None if json == "null" => Json::Null,
        None => Json::Raw(json.into()),
        Some(text) if !text.contains('\\') => Json::Text(text.into()),
        Some(_) => serde_json::Deserializer::from_str(json)
            .deserialize_bytes(Lossy)
            .unwrap_or(Json::Raw(json.into())),
    }
}

/// Reads a string as bytes. Read as text, half a surrogate pair would be an error, and cutting a
/// message at a fixed length can leave one.
struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = Json<'static>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Json<'static>, E> {
        Ok(match String::from_utf8_lossy(bytes) {
            Cow::Borrowed(text) => Json::Text(text.to_owned().into()),
            Cow::Owned(text) => Json::Damaged(text),
        })
    }
}
