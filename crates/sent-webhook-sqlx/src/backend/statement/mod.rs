//! A statement with its parameters, and the rows that it gives, for either database.
//!
//! A list is one parameter: an array on PostgreSQL, and a JSON array on SQLite, with bytes in hex.
//! So each statement is prepared once, whatever the size of its batch.
//!
//! One function in the statements is ours: `now_ms()` stands for the database's clock, in Unix
//! milliseconds.

mod row;
mod value;

use async_trait::async_trait;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

pub(crate) use self::row::Row;
pub(super) use self::value::Value;
use super::{Backend, Dialect, KeyBytes, Result};
use crate::scope::Scope;

/// One statement, as each database spells it.
#[derive(Clone, Copy)]
pub(crate) struct Sql {
    pub(super) postgres: &'static str,
    pub(super) sqlite: &'static str,
}

/// For a database that needs no statement. It is not sent.
pub(super) const NOTHING: &str = "";

impl Sql {
    pub(super) const fn both(text: &'static str) -> Self {
        Self {
            postgres: text,
            sqlite: text,
        }
    }

    fn spelling(self, dialect: Dialect) -> &'static str {
        match dialect {
            Dialect::Postgres => self.postgres,
            Dialect::Sqlite => self.sqlite,
        }
    }

    /// The text to send.
    pub(super) fn text(self, dialect: Dialect) -> SqlStr {
        let text = self.spelling(dialect);
        let text = match dialect {
            // As a subquery, the time is computed once.
            Dialect::Postgres => text.replace(
                "now_ms()",
                "(SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint)",
            ),
            // SQLite plans a statement again each time that a bare parameter of a `LIMIT` is bound.
            Dialect::Sqlite => text
                .replace("now_ms()", "CAST(unixepoch('subsec') * 1000 AS INTEGER)")
                .replace("LIMIT $", "LIMIT +$"),
        };
        AssertSqlSafe(text).into_sql_str()
    }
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

    /// One parameter on SQLite, and `WIDTH` of them on PostgreSQL. A statement is not run if its last
    /// parameter is these rows, and there are none.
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

    fn is_idle(&self, dialect: Dialect) -> bool {
        let has_no_rows = matches!(self.parameters.last(), Some(Parameter::Rows { values, .. }) if values.is_empty());
        has_no_rows || self.sql.spelling(dialect) == NOTHING
    }

    /// Returns how many rows it changed.
    pub(super) async fn execute(self, db: &mut (dyn Backend + '_)) -> Result<u64> {
        if self.is_idle(db.dialect()) {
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
        if !self.is_idle(db.dialect()) {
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
    fn dialect(&self) -> Dialect;

    /// Runs any number of statements that have no parameters.
    async fn run_script(&mut self, script: &str) -> Result<()>;

    async fn execute_statement(&mut self, statement: &Statement<'_>) -> Result<u64>;

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()>;
}

impl dyn Backend + '_ {
    pub(super) async fn run_own_script(&mut self, script: Sql) -> Result<()> {
        match script.spelling(self.dialect()) {
            NOTHING => Ok(()),
            script => self.run_script(script).await,
        }
    }
}
