//! A statement with its parameters, for either database.
//!
//! A statement is written once, as PostgreSQL spells it, with these additions:
//!
//! | Written | Means |
//! |---|---|
//! | `:name` | a value |
//! | `= ANY (:name)` | is one of a list |
//! | `FROM :name` | a table of [`Rows`], under that name |
//! | `now_ms()` | the database's clock, in Unix milliseconds |
//! | `in_scope()` | the row's `namespace` is in the [`Scope`] |
//! | `/* INDEXED BY x */` | words that only SQLite gets |
//!
//! A list or a table takes the same parameters whatever its size, so each statement is prepared once.
//! `sqlite/statement.rs` has the few words that SQLite spells differently.

mod row;
mod value;

use std::borrow::Cow;

use async_trait::async_trait;

pub(crate) use self::{
    row::{FromSql, Row},
    value::{Rows, ToSql, Type, Value},
};
use crate::{error::Result, scope::Scope};

/// A kind of database. [`migrations`](Self::migrations) gives the SQL that creates our tables in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// SQLite.
    Sqlite,
}

/// A connection to either database.
pub(crate) type Db<'a> = dyn Statements + 'a;

pub(crate) type Visitor<'a> = &'a mut (dyn FnMut(&dyn Row) -> Result<()> + Send);

#[async_trait]
pub(crate) trait Statements: Send {
    fn dialect(&self) -> Dialect;

    /// Runs any number of statements, exactly as they are written.
    async fn run_script(&mut self, script: &str) -> Result<()>;

    async fn execute_statement(&mut self, statement: &Statement<'_>) -> Result<u64>;

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()>;
}

pub(super) enum Parameter<'a> {
    #[cfg_attr(
        not(feature = "postgres"),
        allow(dead_code, reason = "SQLite needs no type")
    )]
    One(Type, Value<'a>),
    List(Rows<'a>),
    Table(Rows<'a>),
}

#[must_use]
pub(crate) struct Statement<'a> {
    text: Cow<'static, str>,
    /// For a statement that SQLite needs in another shape.
    sqlite_text: Option<Cow<'static, str>>,
    parameters: Vec<(&'static str, Parameter<'a>)>,
    is_scoped: bool,
    runs_if_empty: bool,
}

/// The text must be made of constants. Values are bound.
pub(crate) fn sql<'a>(text: impl Into<Cow<'static, str>>) -> Statement<'a> {
    Statement {
        text: text.into(),
        sqlite_text: None,
        parameters: Vec::new(),
        is_scoped: false,
        runs_if_empty: false,
    }
}

impl<'a> Statement<'a> {
    pub(crate) fn on_sqlite(mut self, text: impl Into<Cow<'static, str>>) -> Self {
        self.sqlite_text = Some(text.into());
        self
    }

    pub(crate) fn bind<T: ToSql<'a>>(self, name: &'static str, value: T) -> Self {
        self.with(name, Parameter::One(T::TYPE, value.to_sql()))
    }

    pub(crate) fn list(
        self,
        name: &'static str,
        values: impl IntoIterator<Item: ToSql<'a>>,
    ) -> Self {
        self.with(
            name,
            Parameter::List(Rows::default().column("item", values)),
        )
    }

    pub(crate) fn table(self, name: &'static str, rows: Rows<'a>) -> Self {
        self.with(name, Parameter::Table(rows))
    }

    /// For a table whose namespaces are bytes.
    pub(crate) fn scope(self, scope: &Scope) -> Self {
        self.with_bounds(scope.bounds().map(|bounds| bounds.map(String::into_bytes)))
    }

    /// For a table whose namespaces are text.
    pub(crate) fn text_scope(self, scope: &Scope) -> Self {
        self.with_bounds(scope.bounds())
    }

    fn with_bounds(mut self, bounds: Option<[impl ToSql<'a>; 3]>) -> Self {
        let Some([namespace, first_tenant, after_tenants]) = bounds else {
            return self;
        };
        self.is_scoped = true;
        self.bind("scope", namespace)
            .bind("first_tenant", first_tenant)
            .bind("after_tenants", after_tenants)
    }

    fn with(mut self, name: &'static str, parameter: Parameter<'a>) -> Self {
        self.parameters.push((name, parameter));
        self
    }

    /// Gives the text with `spellings` replaced, and with what `expand` writes for each parameter.
    /// That is called once for each that the text names.
    pub(super) fn render(
        &self,
        dialect: Dialect,
        spellings: &[(&str, &str)],
        mut expand: impl FnMut(&str, &Parameter<'a>) -> String,
    ) -> String {
        const IN_SCOPE: &str =
            "(namespace = :scope OR (namespace >= :first_tenant AND namespace < :after_tenants))";
        let text = match (dialect, &self.sqlite_text) {
            (Dialect::Sqlite, Some(text)) => text,
            _ => &self.text,
        };
        let mut text = text.replace("in_scope()", if self.is_scoped { IN_SCOPE } else { "true" });
        for (written, spelt) in spellings {
            if text.contains(written) {
                text = text.replace(written, spelt);
            }
        }

        let mut expanded = vec![None; self.parameters.len()];
        let mut pieces = text.split(':');
        let mut rendered = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
            let name = &piece[..piece.len() - rest.len()];
            if let Some(index) = self.parameters.iter().position(|(own, _)| *own == name) {
                let expand = || expand(name, &self.parameters[index].1);
                rendered.push_str(expanded[index].get_or_insert_with(expand));
                rendered.push_str(rest);
            } else {
                rendered.push(':');
                rendered.push_str(piece);
            }
        }
        rendered
    }

    /// Otherwise a statement is not sent if it has lists or tables, and all are empty.
    pub(crate) fn even_if_empty(mut self) -> Self {
        self.runs_if_empty = true;
        self
    }

    fn is_idle(&self) -> bool {
        let mut sizes = self
            .parameters
            .iter()
            .filter_map(|(_, parameter)| match parameter {
                Parameter::List(rows) | Parameter::Table(rows) => Some(rows.len()),
                Parameter::One(..) => None,
            });
        !self.runs_if_empty && sizes.next() == Some(0) && sizes.all(|size| size == 0)
    }

    /// Returns how many rows it changed.
    pub(crate) async fn execute(self, db: &mut Db<'_>) -> Result<u64> {
        if self.is_idle() {
            return Ok(0);
        }
        db.execute_statement(&self).await
    }

    pub(crate) async fn run(self, db: &mut Db<'_>) -> Result<()> {
        self.execute(db).await.map(drop)
    }

    pub(crate) async fn fetch<T: Send>(
        self,
        db: &mut Db<'_>,
        mut read: impl FnMut(&dyn Row) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let mut values = Vec::new();
        if !self.is_idle() {
            let mut keep = |row: &dyn Row| read(row).map(|value| values.push(value));
            db.for_each_row(&self, &mut keep).await?;
        }
        Ok(values)
    }

    /// For a statement that always gives a row.
    pub(crate) async fn fetch_one<T: Send>(
        self,
        db: &mut Db<'_>,
        read: impl FnMut(&dyn Row) -> Result<T> + Send,
    ) -> Result<T> {
        let row = self.fetch(db, read).await?.pop();
        row.ok_or_else(|| sqlx::Error::RowNotFound.into())
    }
}

impl Db<'_> {
    pub(crate) async fn has_table(&mut self, name: &str) -> Result<bool> {
        sql("SELECT to_regclass(:name) IS NOT NULL AS is_there")
            .on_sqlite("SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = :name) AS is_there")
            .bind("name", name)
            .fetch_one(self, |row| row.get("is_there"))
            .await
    }
}
