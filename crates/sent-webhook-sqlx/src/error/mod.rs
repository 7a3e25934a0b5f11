mod fault;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::{borrow::Cow, fmt, time::Duration};

use http::StatusCode;

pub(crate) use self::fault::Fault;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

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
    fault: Fault,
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
    /// [`Inbox::open`](crate::Inbox::open) found a database that has yet to be
    /// [upgraded](crate::Inbox::upgrade).
    OlderFormat,
    /// The database failed, or cannot be reached.
    Database,
    /// The database did not answer in time. What was asked may still take effect.
    TimedOut,
    /// Too many pushes are waiting.
    Overloaded,
    /// The job is no longer this attempt's, so the transaction was rolled back.
    LeaseLost,
    /// The ledger was asked about text that is no phone number, or has no country code.
    InvalidPhoneNumber,
    /// The answer would leave out stored events, since the database is being upgraded or a new
    /// ledger is still reading the inbox.
    LedgerBehind,
    /// A message cannot be [tracked](crate::Ledger::track) or waited for as it was given.
    InvalidTracking,
    /// The call is for one tenant, and the handle covers several.
    AmbiguousNamespace,
    /// The handle's namespace has had no delivery and was not [added](crate::Inbox::add_tenant), so it may be mistyped.
    UnknownNamespace,
    /// A [keyword](crate::Ledger::set_keyword) or a saved opt-out cannot be taken as it was given.
    InvalidConsent,
    /// A message cannot be sent as it was given.
    InvalidSend,
    /// The outbox has another recipient, content or channel under that reference.
    ReferenceInUse,
    /// No send has that reference, or it was withdrawn.
    NoSuchSend,
    /// The API key, the base URL or the profile is missing or malformed.
    InvalidApiSettings,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            fault: Fault::Permanent,
        }
    }

    /// `cause` is the last thing that went wrong while waiting, if anything did.
    pub(crate) fn timed_out(limit: Duration, cause: Option<&Self>) -> Self {
        let message = match cause.filter(|cause| cause.kind != ErrorKind::TimedOut) {
            Some(cause) => format!("gave up on the database after {limit:.1?}: {cause}"),
            None => format!("the database did not answer in {limit:.1?}"),
        };
        Self {
            fault: Fault::Unavailable,
            ..Self::new(ErrorKind::TimedOut, message)
        }
    }

    pub(crate) fn database(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Database, message)
    }

    /// Like a row that the database refuses, it need not stop the others of its batch.
    pub(crate) fn unreadable() -> Self {
        Self {
            fault: Fault::Rejected,
            ..Self::database("a row of the ledger cannot be read")
        }
    }

    pub(crate) fn runtime_gone() -> Self {
        Self::database("the Tokio runtime that opened the database has stopped")
    }

    pub(crate) fn closed() -> Self {
        Self::database("the database has been closed")
    }

    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        Self {
            message: format!("{context}: {self}").into(),
            ..self
        }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn fault(&self) -> Fault {
        self.fault
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later, with nothing mended: the database was busy, slow or
    /// out of reach.
    pub fn is_transient(&self) -> bool {
        match self.kind {
            ErrorKind::TimedOut | ErrorKind::Overloaded | ErrorKind::LedgerBehind => true,
            _ => matches!(self.fault, Fault::Busy | Fault::Locked | Fault::Unavailable),
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(source: sqlx::Error) -> Self {
        let kind = match source {
            sqlx::Error::Configuration(_) => ErrorKind::InvalidUrl,
            sqlx::Error::PoolTimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::Database,
        };
        let (fault, advice) = fault::classify(&source);
        let message = match advice {
            Some(advice) => format!("{source} ({advice})"),
            None => source.to_string(),
        };
        Self {
            fault,
            ..Self::new(kind, message)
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

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

// With no `source`, because PostgreSQL's detail can quote the row, body and all.
impl std::error::Error for Error {}
