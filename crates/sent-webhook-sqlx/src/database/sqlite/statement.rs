//! Binds a list or a table as a JSON array of rows. Their bytes go into one blob beside it, and
//! the rows say where in that each value starts and how long it is.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Serialize;
use sqlx::{
    Arguments, AssertSqlSafe, Encode, Executor, Row as _, Sqlite, SqliteConnection,
    query::Query,
    sqlite::{SqliteArguments, SqliteRow},
};

use crate::{
    database::statement::{
        Dialect, Parameter, Row, Rows, Statement, Statements, Type, Value, Visitor,
    },
    error::Result,
};

const SPELLINGS: [(&str, &str); 12] = [
    ("now()", "datetime('now', 'subsec')"),
    ("now_ms()", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"),
    ("= ANY (ARRAY(", "IN (SELECT * FROM ("),
    ("= ANY (", "IN ("),
    // A writer has the whole database.
    ("FOR UPDATE SKIP LOCKED", ""),
    ("FOR UPDATE", ""),
    ("ctid", "rowid"),
    ("least(", "min("),
    ("IS DISTINCT FROM", "IS NOT"),
    // SQLite plans a statement again each time that a bare parameter of a `LIMIT` is bound.
    ("LIMIT :", "LIMIT +:"),
    ("/*", ""),
    ("*/", ""),
];

#[async_trait]
impl Statements for SqliteConnection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn run_script(&mut self, script: &str) -> Result<()> {
        self.execute(AssertSqlSafe(script)).await?;
        Ok(())
    }

    async fn execute_statement(&mut self, statement: &Statement<'_>) -> Result<u64> {
        Ok(query(statement)?.execute(self).await?.rows_affected())
    }

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()> {
        for row in query(statement)?.fetch_all(self).await? {
            visit(&row)?;
        }
        Ok(())
    }
}

fn query(statement: &Statement) -> Result<Query<'static, Sqlite, SqliteArguments>> {
    let mut binder = Binder::default();
    let text = statement.render(
        Dialect::Sqlite,
        &SPELLINGS,
        |name, parameter| match parameter {
            Parameter::One(_, value) => binder.value(value),
            Parameter::List(rows) => binder.select(rows),
            Parameter::Table(rows) => format!("({}) AS {name}", binder.select(rows)),
        },
    );
    match binder.error {
        Some(error) => Err(sqlx::Error::Encode(error).into()),
        None => Ok(sqlx::query_with(AssertSqlSafe(text), binder.arguments)),
    }
}

#[derive(Default)]
struct Binder {
    arguments: SqliteArguments,
    error: Option<sqlx::error::BoxDynError>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Cell<'a> {
    Null,
    Integer(i64),
    Text(&'a str),
    Time(String),
}

impl Binder {
    /// Returns the placeholder.
    fn add<'v>(&mut self, value: impl Encode<'v, Sqlite> + sqlx::Type<Sqlite> + 'v) -> String {
        self.error = self.error.take().or(self.arguments.add(value).err());
        format!("${}", self.arguments.len())
    }

    fn value(&mut self, value: &Value) -> String {
        match value {
            Value::Boolean(value) => self.add(*value),
            Value::Integer(value) => self.add(*value),
            Value::Text(text) => self.add(&**text),
            Value::Time(time) => self.add(datetime(*time)),
            Value::Null | Value::Key(_) | Value::Bytes(_) => self.add(value.as_bytes()),
        }
    }

    fn select(&mut self, rows: &Rows) -> String {
        // Any part of an empty blob would be null.
        let mut blob = vec![0];
        let mut table = Vec::with_capacity(rows.len());
        for index in 0..rows.len() {
            let mut cells = Vec::new();
            for column in &rows.columns {
                let value = &column.values[index];
                if column.of_type == Type::Bytes {
                    cells.push(Cell::Integer(blob.len() as i64 + 1));
                    blob.extend_from_slice(value.as_bytes().unwrap_or_default());
                }
                cells.push(cell(value));
            }
            table.push(cells);
        }
        // Nothing here is a map or a float, which are all that JSON can refuse.
        let json = self.add(serde_json::to_string(&table).unwrap_or_default());
        let blob = self.add(blob);

        let mut next = 0;
        let mut next_cell = || {
            next += 1;
            format!("value ->> {}", next - 1)
        };
        let columns = rows.columns.iter().map(|column| match column.of_type {
            Type::Bytes => format!(
                "substr({blob}, {}, {}) AS {}",
                next_cell(),
                next_cell(),
                column.name
            ),
            _ => format!("{} AS {}", next_cell(), column.name),
        });
        // Without the `LIMIT`, SQLite would write out a row's JSON again for each of its columns.
        format!(
            "SELECT {} FROM (SELECT value FROM json_each({json}) LIMIT -1 OFFSET 0)",
            columns.collect::<Vec<_>>().join(", ")
        )
    }
}

fn cell<'a>(value: &'a Value) -> Cell<'a> {
    match value {
        Value::Null => Cell::Null,
        Value::Boolean(value) => Cell::Integer((*value).into()),
        Value::Integer(value) => Cell::Integer(*value),
        Value::Key(key) => Cell::Integer(key.as_bytes().len() as i64),
        Value::Bytes(bytes) => Cell::Integer(bytes.len() as i64),
        Value::Text(text) => Cell::Text(text),
        Value::Time(time) => Cell::Time(datetime(*time)),
    }
}

/// As SQLite's `datetime('now', 'subsec')` writes it.
fn datetime(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

impl Row for SqliteRow {
    fn boolean(&self, column: &str) -> Result<Option<bool>> {
        Ok(self.try_get(column)?)
    }

    fn integer(&self, column: &str) -> Result<Option<i64>> {
        Ok(self.try_get(column)?)
    }

    fn bytes(&self, column: &str) -> Result<Option<&[u8]>> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: &str) -> Result<Option<&str>> {
        Ok(self.try_get(column)?)
    }
}
