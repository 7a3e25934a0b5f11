use jiff::Timestamp;

use crate::{JobId, backend::KeyBytes};

/// A parameter, or one cell of a list of rows.
#[derive(Clone, Copy)]
pub(in crate::backend) enum Value<'a> {
    Boolean(bool),
    Integer(Option<i64>),
    Bytes(Option<&'a [u8]>),
    Text(Option<&'a str>),
    /// Unix seconds for PostgreSQL's `to_timestamp`, and text for SQLite.
    Time(Option<Timestamp>),
}

impl From<JobId> for Value<'_> {
    fn from(id: JobId) -> Self {
        id.0.into()
    }
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i64> for Value<'_> {
    fn from(value: i64) -> Self {
        Self::Integer(Some(value))
    }
}

impl From<Option<i64>> for Value<'_> {
    fn from(value: Option<i64>) -> Self {
        Self::Integer(value)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(Some(value))
    }
}

impl<'a> From<Option<&'a [u8]>> for Value<'a> {
    fn from(value: Option<&'a [u8]>) -> Self {
        Self::Bytes(value)
    }
}

impl<'a> From<&'a KeyBytes> for Value<'a> {
    fn from(value: &'a KeyBytes) -> Self {
        Self::Bytes(Some(value))
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<Option<&'a str>> for Value<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(value)
    }
}

impl From<Timestamp> for Value<'_> {
    fn from(value: Timestamp) -> Self {
        Some(value).into()
    }
}

impl From<Option<Timestamp>> for Value<'_> {
    fn from(value: Option<Timestamp>) -> Self {
        // An event can state any time, and neither database takes all that jiff does.
        const YEAR_1: Timestamp = Timestamp::constant(-62_135_596_800, 0);
        Self::Time(value.map(|time| time.max(YEAR_1)))
    }
}
