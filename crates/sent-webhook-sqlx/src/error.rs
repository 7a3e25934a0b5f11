use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use http::StatusCode;

/// Why the inbox or the store failed. It never holds a password or a body.
///
/// As a [`StatusCode`] it is 503, so that `?` in a handler makes Sent try again.
///
/// ```
/// use sent_webhook_sqlx::{ErrorKind, Inbox};
///
/// # #[tokio::main] async fn main() {
/// let error = Inbox::connect("mysql://localhost/app").await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidUrl);
/// # }
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<Arc<sqlx::Error>>,
}

/// The cause of an [`Error`], which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The URL names no database that this build can use.
    InvalidUrl,
    /// [`Inbox::open`](crate::Inbox::open) found no inbox.
    NotFound,
    /// A later release has written to the database, in a format that this one does not know.
    NewerFormat,
    /// The database failed, or cannot be reached.
    Database,
    /// The database did not answer in time. What was asked may still take effect.
    TimedOut,
    /// Too many pushes are waiting.
    Overloaded,
    /// The job is no longer this attempt's, so the transaction was rolled back.
    LeaseLost,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    pub(crate) fn runtime_gone() -> Self {
        let message = "the Tokio runtime that opened the database has stopped";
        Self::new(ErrorKind::Database, message)
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The database's own code, if it answered: a SQLSTATE, or SQLite's number.
    fn code(&self) -> Option<Cow<'_, str>> {
        self.source.as_deref()?.as_database_error()?.code()
    }

    fn sqlite_code(&self) -> Option<u16> {
        // Every SQLSTATE has five characters, and no code of SQLite's does.
        let extended: u16 = self.code().filter(|code| code.len() < 5)?.parse().ok()?;
        Some(extended & 0xff)
    }

    pub(crate) fn is_sqlite_busy(&self) -> bool {
        self.sqlite_code() == Some(5)
    }

    /// Whether the database refused a statement for what may have been one row of it.
    pub(crate) fn may_be_one_rows(&self) -> bool {
        const SQLITE_READONLY_OR_IOERR: [u16; 2] = [8, 10];
        // The connection, a read-only server, the login, the server's resources, or its shutdown.
        const SQLSTATE_CLASSES: [&str; 5] = ["08", "25", "28", "53", "57"];
        match (self.sqlite_code(), self.code()) {
            (Some(code), _) => !self.is_sqlite_busy() && !SQLITE_READONLY_OR_IOERR.contains(&code),
            (None, Some(code)) => !SQLSTATE_CLASSES.iter().any(|class| code.starts_with(class)),
            (None, None) => false,
        }
    }
}

/// A connection that the network has dropped would otherwise be waited on for good.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.map_err(|_| {
        let message = format!("the database did not answer in {limit:?}");
        Error::new(ErrorKind::TimedOut, message)
    })?
}

impl From<sqlx::Error> for Error {
    fn from(source: sqlx::Error) -> Self {
        let kind = match source {
            sqlx::Error::Configuration(_) => ErrorKind::InvalidUrl,
            sqlx::Error::PoolTimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::Database,
        };
        Self {
            kind,
            message: source.to_string().into(),
            source: Some(Arc::new(source)),
        }
    }
}

impl From<Error> for StatusCode {
    fn from(_: Error) -> Self {
        Self::SERVICE_UNAVAILABLE
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// Not derived, and with no `source`: PostgreSQL's detail can quote the row, body and all.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}
