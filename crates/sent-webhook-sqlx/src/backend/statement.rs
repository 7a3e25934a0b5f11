//! A statement with its parameters, and the rows that it gives, for either database.
//!
//! A list is one parameter: an array on PostgreSQL, and a JSON array on SQLite, with bytes in hex.
//! So each statement is prepared once, whatever the size of its batch.

use async_trait::async_trait;
use jiff::Timestamp;

use super::{Backend, KeyBytes, Result};
use crate::{Error, ErrorKind, scope::Scope};

/// One statement, as each database spells it.
#[derive(Clone, Copy)]
pub(crate) struct Sql {
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(super) postgres: &'static str,
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
    pub(super) sqlite: &'static str,
}

impl Sql {
    pub(super) const fn both(text: &'static str) -> Self {
        Self {
            postgres: text,
            sqlite: text,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Boolean(bool),
    Integer(Option<i64>),
    Bytes(Option<&'a [u8]>),
    Text(Option<&'a str>),
    /// Unix seconds for PostgreSQL's `to_timestamp`, and text for SQLite.
    Time(Option<Timestamp>),
}

pub(super) enum Parameter<'a> {
    One(Value<'a>),
    Ids(&'a [i64]),
    Keys(&'a [KeyBytes]),
    /// An array for each column on PostgreSQL, and one JSON array of rows on SQLite.
    Rows {
        width: usize,
        values: Vec<Value<'a>>,
    },
}

#[must_use]
pub(crate) struct Statement<'a> {
    pub(super) sql: Sql,
    pub(super) parameters: Vec<Parameter<'a>>,
}

pub(super) fn statement<'a>(sql: Sql) -> Statement<'a> {
    Statement {
        sql,
        parameters: Vec::new(),
    }
}

impl<'a> Statement<'a> {
    pub(super) fn bind(self, value: impl Into<Value<'a>>) -> Self {
        self.with(Parameter::One(value.into()))
    }

    pub(super) fn bind_ids(self, ids: &'a [i64]) -> Self {
        self.with(Parameter::Ids(ids))
    }

    pub(super) fn bind_keys(self, keys: &'a [KeyBytes]) -> Self {
        self.with(Parameter::Keys(keys))
    }

    /// Binds three parameters: the namespace, and the half-open range of its tenants' names. All
    /// are null for every namespace.
    pub(super) fn bind_scope(self, scope: &'a Scope) -> Self {
        let [namespace, from, to] = scope.bounds();
        self.bind(namespace).bind(from).bind(to)
    }

    /// The same, for a table whose namespaces are text.
    pub(super) fn bind_text_scope(self, scope: &'a Scope) -> Self {
        let [namespace, from, to] = scope.text_bounds();
        self.bind(namespace).bind(from).bind(to)
    }

    /// These have to be the last parameters. With no rows, the statement is not run.
    pub(super) fn bind_rows<const WIDTH: usize>(
        self,
        rows: impl IntoIterator<Item = [Value<'a>; WIDTH]>,
    ) -> Self {
        self.with(Parameter::Rows {
            width: WIDTH,
            values: rows.into_iter().flatten().collect(),
        })
    }

    fn with(mut self, parameter: Parameter<'a>) -> Self {
        self.parameters.push(parameter);
        self
    }

    fn has_no_rows(&self) -> bool {
        matches!(self.parameters.last(), Some(Parameter::Rows { values, .. }) if values.is_empty())
    }

    /// Returns how many rows it changed.
    pub(super) async fn execute(self, db: &mut (dyn Backend + '_)) -> Result<u64> {
        if self.has_no_rows() {
            return Ok(0);
        }
        db.execute_statement(&self).await
    }

    pub(super) async fn fetch<T: Send>(
        self,
        db: &mut (dyn Backend + '_),
        mut read: impl FnMut(&dyn Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        if !self.has_no_rows() {
            let mut keep = |row: &dyn Row| read(row).map(|value| values.push(value));
            db.for_each_row(&self, &mut keep).await?;
        }
        Ok(values)
    }

    /// For a statement that always gives a row.
    pub(super) async fn fetch_one<T: Send>(
        self,
        db: &mut (dyn Backend + '_),
        read: impl FnMut(&dyn Row) -> Result<T> + Send,
    ) -> Result<T> {
        let row = self.fetch(db, read).await?.pop();
        row.ok_or_else(|| sqlx::Error::RowNotFound.into())
    }
}

pub(crate) type Visitor<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<()> + Send);

#[async_trait]
pub(crate) trait Statements {
    async fn execute_statement(&mut self, statement: &Statement<'_>) -> Result<u64>;

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()>;
}

/// Columns, by name. Read them with `get` and `optional`.
pub(crate) trait Row {
    fn boolean(&self, column: &str) -> Result<Option<bool>>;

    fn integer(&self, column: &str) -> Result<Option<i64>>;

    fn bytes(&self, column: &str) -> Result<Option<Vec<u8>>>;

    fn text(&self, column: &str) -> Result<Option<String>>;
}

impl dyn Row + '_ {
    pub(super) fn optional<T: Column>(&self, column: &str) -> Result<Option<T>> {
        T::read(self, column)
    }

    pub(super) fn get<T: Column>(&self, column: &str) -> Result<T> {
        let missing = || Error::new(ErrorKind::Database, format!("a row has no valid {column}"));
        self.optional(column)?.ok_or_else(missing)
    }

    /// Text that is kept in a column of bytes, since it may hold a NUL.
    pub(super) fn utf8(&self, column: &str) -> Result<String> {
        let bytes: Vec<u8> = self.get(column)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

pub(super) trait Column: Sized {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>>;
}

impl Column for bool {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.boolean(column)
    }
}

impl Column for i64 {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.integer(column)
    }
}

impl Column for Vec<u8> {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.bytes(column)
    }
}

impl Column for KeyBytes {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row.bytes(column)?.and_then(|bytes| bytes.try_into().ok()))
    }
}

impl Column for String {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.text(column)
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
