use crate::{
    Error, ErrorKind, JobId, JobState,
    backend::{KeyBytes, Result},
};

/// Columns, by name. Read them with `get` and `optional`.
pub(crate) trait Row {
    fn boolean(&self, column: &str) -> Result<Option<bool>>;

    fn integer(&self, column: &str) -> Result<Option<i64>>;

    fn bytes(&self, column: &str) -> Result<Option<Vec<u8>>>;

    fn text(&self, column: &str) -> Result<Option<String>>;
}

impl dyn Row + '_ {
    pub(in crate::backend) fn optional<T: Column>(&self, column: &str) -> Result<Option<T>> {
        T::read(self, column)
    }

    pub(in crate::backend) fn get<T: Column>(&self, column: &str) -> Result<T> {
        let missing = || Error::new(ErrorKind::Database, format!("a row has no valid {column}"));
        self.optional(column)?.ok_or_else(missing)
    }

    /// Text that is kept in a column of bytes, since it may hold a NUL.
    pub(in crate::backend) fn utf8(&self, column: &str) -> Result<String> {
        let bytes: Vec<u8> = self.get(column)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

pub(in crate::backend) trait Column: Sized {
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

impl Column for JobId {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row.integer(column)?.map(Self))
    }
}

impl Column for JobState {
    fn read(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        row.text(column)?.as_deref().map(Self::read).transpose()
    }
}
