//! Binds a list as an array, and a table as an array for each column.

use async_trait::async_trait;
use sqlx::{
    Arguments, AssertSqlSafe, Encode, Executor, PgConnection, Postgres, Row as _,
    postgres::{PgArguments, PgHasArrayType, PgRow},
    query::Query,
};

use crate::{
    database::statement::{
        Dialect, Parameter, Row, Rows, Statement, Statements, Type, Value, Visitor,
    },
    error::Result,
};

/// As a subquery, the time is computed once.
const SPELLINGS: [(&str, &str); 1] = [(
    "now_ms()",
    "(SELECT CAST(extract(epoch FROM statement_timestamp()) * 1000 AS bigint))",
)];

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
        Ok(query(statement)?.execute(self).await?.rows_affected())
    }

    async fn for_each_row(&mut self, statement: &Statement<'_>, visit: Visitor<'_>) -> Result<()> {
        for row in query(statement)?.fetch_all(self).await? {
            visit(&row)?;
        }
        Ok(())
    }
}

fn query(statement: &Statement) -> Result<Query<'static, Postgres, PgArguments>> {
    let mut binder = Binder::default();
    let text = statement.render(Dialect::Postgres, &SPELLINGS, |name, parameter| {
        binder.expand(name, parameter)
    });
    match binder.error {
        Some(error) => Err(sqlx::Error::Encode(error).into()),
        None => Ok(sqlx::query_with(AssertSqlSafe(text), binder.arguments)),
    }
}

#[derive(Default)]
struct Binder {
    arguments: PgArguments,
    error: Option<sqlx::error::BoxDynError>,
}

#[derive(Clone, Copy)]
enum Shape {
    Value,
    Array,
}

impl Binder {
    fn expand(&mut self, name: &str, parameter: &Parameter) -> String {
        match parameter {
            Parameter::One(of_type, value) => {
                let placeholder = self.bind(*of_type, Shape::Value, std::slice::from_ref(value));
                converted(*of_type, &placeholder)
            }
            Parameter::List(rows) => self.arrays(rows),
            Parameter::Table(rows) => {
                let arrays = self.arrays(rows);
                let names: Vec<_> = rows.columns.iter().map(|column| column.name).collect();
                let cells = rows.columns.iter().map(|column| {
                    format!(
                        "{} AS {}",
                        converted(column.of_type, column.name),
                        column.name
                    )
                });
                format!(
                    "(SELECT {} FROM unnest({arrays}) AS cells ({})) AS {name}",
                    cells.collect::<Vec<_>>().join(", "),
                    names.join(", ")
                )
            }
        }
    }

    fn arrays(&mut self, rows: &Rows) -> String {
        let columns = rows.columns.iter();
        let arrays = columns.map(|column| self.bind(column.of_type, Shape::Array, &column.values));
        arrays.collect::<Vec<_>>().join(", ")
    }

    /// Returns the placeholder.
    fn bind(&mut self, of_type: Type, shape: Shape, values: &[Value]) -> String {
        match of_type {
            Type::Boolean => self.add(shape, values, |value| match value {
                Value::Boolean(value) => Some(*value),
                _ => None,
            }),
            Type::Integer => self.add(shape, values, |value| match value {
                Value::Integer(value) => Some(*value),
                _ => None,
            }),
            Type::Bytes => self.add(shape, values, Value::as_bytes),
            Type::Text => self.add(shape, values, |value| match value {
                Value::Text(text) => Some(&**text),
                _ => None,
            }),
            Type::Time => self.add(shape, values, |value| match value {
                Value::Time(time) => Some(time.as_millisecond() as f64 / 1000.0),
                _ => None,
            }),
        }
        format!("${}", self.arguments.len())
    }

    fn add<'v, 'a, T>(
        &mut self,
        shape: Shape,
        values: &'v [Value<'a>],
        read: impl Fn(&'v Value<'a>) -> Option<T>,
    ) where
        T: Encode<'v, Postgres> + sqlx::Type<Postgres> + PgHasArrayType + 'v,
    {
        let mut values = values.iter().map(read);
        let added = match shape {
            Shape::Value => self.arguments.add(values.next().flatten()),
            Shape::Array => self.arguments.add(values.collect::<Vec<_>>()),
        };
        self.error = self.error.take().or(added.err());
    }
}

/// A time is sent as Unix seconds.
fn converted(of_type: Type, value: &str) -> String {
    match of_type {
        Type::Time => format!("to_timestamp({value})"),
        _ => value.to_owned(),
    }
}

impl Row for PgRow {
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
