use sent_webhook::dedupe::Key;

use crate::error::{Error, Result};

/// Columns, by name. Read them with `get`.
pub(crate) trait Row {
    fn boolean(&self, column: &str) -> Result<Option<bool>>;

    fn integer(&self, column: &str) -> Result<Option<i64>>;

    fn bytes(&self, column: &str) -> Result<Option<&[u8]>>;

    fn text(&self, column: &str) -> Result<Option<&str>>;
}

impl dyn Row + '_ {
    pub(crate) fn get<T: FromSql>(&self, column: &str) -> Result<T> {
        let value = T::from_sql(self, column)?;
        value.ok_or_else(|| Error::database(format!("a row has no valid {column}")))
    }

    /// Text that is kept in a column of bytes, since PostgreSQL's text cannot hold a NUL.
    pub(crate) fn utf8(&self, column: &str) -> Result<Option<String>> {
        let bytes = self.bytes(column)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub(crate) fn namespace(&self) -> Result<String> {
        Ok(self.utf8("namespace")?.unwrap_or_default())
    }
}

pub(crate) trait FromSql: Sized {
    /// Gives `None` for a null, or a value that is not of this type.
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>>;
}

impl<T: FromSql> FromSql for Option<T> {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        T::from_sql(row, column).map(Some)
    }
}

impl FromSql for bool {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.boolean(column)
    }
}

impl FromSql for i64 {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.integer(column)
    }
}

impl FromSql for u64 {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row
            .integer(column)?
            .and_then(|number| number.try_into().ok()))
    }
}

impl FromSql for Vec<u8> {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row.bytes(column)?.map(<[u8]>::to_vec))
    }
}

impl FromSql for Key {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        let bytes = row.bytes(column)?.and_then(|bytes| bytes.try_into().ok());
        Ok(bytes.map(Self::from_bytes))
    }
}

impl FromSql for String {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row.text(column)?.map(str::to_owned))
    }
}
