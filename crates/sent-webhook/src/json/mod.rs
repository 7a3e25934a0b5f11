//! Reads JSON leniently. A member gets its type only when it is asked for, so that one of the wrong
//! type costs only itself.

mod field;
mod plain;
mod raw;
pub(crate) mod value;

use std::borrow::Cow;

pub(crate) use self::field::{Field, FromField};

/// The members of one JSON object, in order.
#[derive(Clone, Default)]
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

#[derive(Clone)]
enum Json<'a> {
    Null,
    Text(Cow<'a, str>),
    /// A string with half a surrogate pair, which has been replaced.
    Damaged(String),
    /// An envelope's payload, when it was read in the same pass.
    Object(Object<'a>),
    /// Any other value, as JSON.
    Raw(Cow<'a, str>),
}

impl Json<'_> {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Damaged(text) => Some(text),
            _ => None,
        }
    }
}

impl<'a> Object<'a> {
    /// Gives `None` if `json` is anything but one object.
    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        plain::read(json).or_else(|| raw::read(json))
    }

    /// Of several members with this name, the last counts.
    pub(crate) fn field(&self, name: &'static str) -> Field<'_> {
        Field::new(
            name,
            self.0
                .iter()
                .rfind(|(key, _)| key == name)
                .map(|(_, json)| json),
        )
    }

    /// Each member with this name that is an object.
    pub(crate) fn objects(
        &self,
        name: &str,
    ) -> impl DoubleEndedIterator<Item = Cow<'_, Object<'_>>> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .filter_map(|(_, json)| match json {
                Json::Object(object) => Some(Cow::Borrowed(object)),
                Json::Raw(json) => Object::parse(json).map(Cow::Owned),
                _ => None,
            })
    }

    /// Each member that is a string.
    pub(crate) fn strings(&self) -> impl Iterator<Item = (String, String)> {
        self.0
            .iter()
            .filter_map(|(key, json)| Some((key.to_string(), json.text()?.to_owned())))
    }
}
