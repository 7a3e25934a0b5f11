use async_trait::async_trait;
use jiff::Timestamp;
use sqlx::{
    AssertSqlSafe, Executor, PgConnection, Postgres, Row as _,
    postgres::{PgArguments, PgRow},
};

use crate::backend::{
    Dialect, Result,
    statement::{Parameter, Row, Statement, Statements, Value, Visitor},
};

type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

#[async_trait]
impl Statements for PgConnection {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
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
    let mut query = sqlx::query(statement.sql.text(Dialect::Postgres));
    for parameter in &statement.parameters {
        match parameter {
            Parameter::One(value) => query = bind(query, *value),
            Parameter::Ids(ids) => query = query.bind(ids),
            Parameter::Keys(keys) => query = query.bind(keys),
            Parameter::Rows { width, values } => {
                for index in 0..*width {
                    let column = values.iter().skip(index).step_by(*width);
                    query = bind_array(query, column.copied().collect());
                }
            }
        }
    }
    query
}

fn bind<'q>(query: Query<'q>, value: Value) -> Query<'q> {
    match value {
        Value::Boolean(value) => query.bind(value),
        Value::Integer(value) => query.bind(value),
        Value::Bytes(value) => query.bind(value),
        Value::Text(value) => query.bind(value),
        Value::Time(value) => query.bind(value.map(seconds)),
    }
}

/// A column's values are all of one type, so only one of these arrays gets any.
fn bind_array<'q>(query: Query<'q>, column: Vec<Value>) -> Query<'q> {
    let mut booleans = Vec::new();
    let mut integers = Vec::new();
    let mut bytes = Vec::new();
    let mut texts = Vec::new();
    let mut times = Vec::new();
    for value in &column {
        match *value {
            Value::Boolean(value) => booleans.push(value),
            Value::Integer(value) => integers.push(value),
            Value::Bytes(value) => bytes.push(value),
            Value::Text(value) => texts.push(value),
            Value::Time(value) => times.push(value.map(seconds)),
        }
    }
    match column.first() {
        Some(Value::Boolean(_)) => query.bind(booleans),
        Some(Value::Integer(_)) | None => query.bind(integers),
        Some(Value::Bytes(_)) => query.bind(bytes),
        Some(Value::Text(_)) => query.bind(texts),
        Some(Value::Time(_)) => query.bind(times),
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

impl Row for PgRow {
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
