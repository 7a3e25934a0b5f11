use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use sqlx::{
    AssertSqlSafe, Executor, Row as _, Sqlite, SqliteConnection,
    sqlite::{SqliteArguments, SqliteRow},
};

use crate::backend::{
    Dialect, Result,
    statement::{Parameter, Row, Statement, Statements, Value, Visitor},
};

type Query<'q> = sqlx::query::Query<'q, Sqlite, SqliteArguments>;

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
        Ok(query(statement).execute(self).await?.rows_affected())
    }

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()> {
        for row in query(statement).fetch_all(self).await? {
            visit(&row)?;
        }
        Ok(())
    }
}

fn query(statement: &Statement) -> Query<'static> {
    let mut query = sqlx::query(statement.sql.text(Dialect::Sqlite));
    for parameter in &statement.parameters {
        query = match parameter {
            Parameter::One(Value::Boolean(value)) => query.bind(value),
            Parameter::One(Value::Integer(value)) => query.bind(value),
            Parameter::One(Value::Bytes(value)) => query.bind(value),
            Parameter::One(Value::Text(value)) => query.bind(value),
            Parameter::One(Value::Time(value)) => query.bind(value.map(datetime)),
            Parameter::Ids(ids) => query.bind(json_array(ids.iter())),
            Parameter::Keys(keys) => query.bind(json_array(keys.iter().map(Value::from))),
            Parameter::Rows { width, values } => query.bind(json_array(values.chunks(*width))),
        };
    }
    query
}

fn json_array(items: impl Iterator<Item: Serialize>) -> String {
    // Nothing here is a map or a float, which are all that JSON can refuse.
    serde_json::to_string(&items.collect::<Vec<_>>()).unwrap_or_default()
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Boolean(value) => value.serialize(serializer),
            Self::Integer(value) => value.serialize(serializer),
            Self::Bytes(value) => value.map(hex::encode).serialize(serializer),
            Self::Text(value) => value.serialize(serializer),
            Self::Time(value) => value.map(datetime).serialize(serializer),
        }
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

    fn bytes(&self, column: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: &str) -> Result<Option<String>> {
        Ok(self.try_get(column)?)
    }
}
