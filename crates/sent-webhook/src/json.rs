//! Reads JSON leniently. A member stays unparsed until it is asked for, so that one of the wrong
//! type costs only itself.

use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};

/// The members of one JSON object, in order.
#[derive(Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Object<'a> {
    /// Gives `None` if `json` is anything but one object.
    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Of several members with this name, the last counts.
    pub(crate) fn field(&self, name: &'static str) -> Field<'a> {
        let member = self.0.iter().rfind(|(key, _)| key == name);
        Field {
            name,
            json: member.map(|(_, json)| *json).filter(|json| *json != "null"),
        }
    }

    /// Each member with this name that is an object.
    pub(crate) fn objects(&self, name: &str) -> impl DoubleEndedIterator<Item = Self> {
        let members = self
            .0
            .iter()
            .filter(move |(key, json)| key == name && json.starts_with('{'));
        members.filter_map(|(_, json)| Self::parse(json))
    }

    /// Each member that is a string.
    pub(crate) fn strings(&self) -> impl Iterator<Item = (String, String)> {
        self.0
            .iter()
            .filter_map(|(key, json)| Some((key.to_string(), text(json)?.into_owned())))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((text(key.get()).unwrap_or_default(), value.get()));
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

/// One member's JSON. Absent and null are alike, and a value of the wrong type is logged.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    name: &'static str,
    json: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub(crate) fn is_present(self) -> bool {
        self.json.is_some()
    }

    pub(crate) fn get<T: FromField>(self) -> Option<T> {
        T::from_field(self)
    }

    pub(crate) fn text(self) -> Option<Cow<'a, str>> {
        self.read(text)
    }

    /// A field that the payload cannot do without. As a number, it still names the same thing.
    pub(crate) fn id(self) -> Option<String> {
        self.digits().filter(|id| !id.is_empty())
    }

    /// Text, or a whole number as its digits.
    pub(crate) fn digits(self) -> Option<String> {
        let number = |json: &'a str| json.parse::<i128>().is_ok().then_some(json.into());
        self.read(|json| text(json).or_else(|| number(json)))
            .map(Cow::into_owned)
    }

    pub(crate) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        self.read(|json| serde_json::from_str(json).ok())
    }

    fn read<T>(self, convert: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = convert(self.json?);
        if value.is_none() {
            warn(self.name);
        }
        value
    }
}

fn warn(field: &str) {
    tracing::warn!(field, "ignored a field of an unexpected type");
}

/// A type that a field can have.
pub(crate) trait FromField: Sized {
    fn from_field(field: Field) -> Option<Self>;
}

impl FromField for String {
    fn from_field(field: Field) -> Option<Self> {
        field.text().map(Cow::into_owned)
    }
}

impl FromField for Timestamp {
    fn from_field(field: Field) -> Option<Self> {
        field.read(|json| text(json)?.parse().ok())
    }
}

macro_rules! as_serde_reads_them {
    ($($type:ty),*) => {$(
        impl FromField for $type {
            fn from_field(field: Field) -> Option<Self> {
                field.parse()
            }
        }
    )*};
}

as_serde_reads_them!(bool, u16, u64, i32, i64, f64, Value, Map<String, Value>);
