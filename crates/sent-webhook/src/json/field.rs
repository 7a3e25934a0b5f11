use jiff::Timestamp;
use serde::{
    Deserialize,
    de::value::{BorrowedStrDeserializer, Error},
};
use serde_json::{Map, Value};

use super::{Json, Object};

/// One member of an object. Absent and null are alike, and a value of the wrong type is logged.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    name: &'static str,
    json: Option<&'a Json<'a>>,
}

impl<'a> Field<'a> {
    pub(super) fn new(name: &'static str, json: Option<&'a Json<'a>>) -> Self {
        Self {
            name,
            json: json.filter(|json| !matches!(json, Json::Null)),
        }
    }

    pub(crate) fn is_present(self) -> bool {
        self.json.is_some()
    }

    pub(crate) fn get<T: FromField>(self) -> Option<T> {
        T::from_field(self)
    }

    pub(crate) fn text(self) -> Option<&'a str> {
        self.read(Json::text)
    }

    /// A field that the payload cannot do without. As a number, it still names the same thing.
    pub(crate) fn id(self) -> Option<String> {
        self.digits().filter(|id| !id.is_empty())
    }

    /// Text, or a whole number as its digits.
    pub(crate) fn digits(self) -> Option<String> {
        self.read(|json| match json {
            Json::Raw(number) if number.parse::<i128>().is_ok() => Some(String::from(&**number)),
            other => other.text().map(str::to_owned),
        })
    }

    pub(crate) fn object(self) -> Option<Object<'a>> {
        self.read(|json| match json {
            Json::Raw(json) => Object::parse(json),
            _ => None,
        })
    }

    pub(crate) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        self.read(|json| match json {
            Json::Text(text) => T::deserialize(BorrowedStrDeserializer::<Error>::new(text)).ok(),
            Json::Raw(json) => serde_json::from_str(json).ok(),
            _ => None,
        })
    }

    fn read<T>(self, convert: impl FnOnce(&'a Json<'a>) -> Option<T>) -> Option<T> {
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
        field.text().map(str::to_owned)
    }
}

impl FromField for Timestamp {
    fn from_field(field: Field) -> Option<Self> {
        field.read(|json| json.text()?.parse().ok())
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
