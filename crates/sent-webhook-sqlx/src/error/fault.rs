//! What a database's error means.

/// What an error means for the operation and its connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The database has no room for a writer or a connection just now. Nothing was changed.
    Busy,
    /// Another transaction holds something that the statement needs. Nothing was changed.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Locked,
    /// The connection is of no further use, and the statement may have taken effect.
    Unavailable,
    /// The statement was refused, perhaps for just one of its rows.
    Rejected,
    /// Trying again at once would not help.
    Permanent,
}

/// An error's fault, and advice where the database's own words do not name the cause.
pub(super) fn classify(error: &sqlx::Error) -> (Fault, Option<&'static str>) {
    use sqlx::Error::{Database, Io, PoolTimedOut, Protocol, WorkerCrashed};
    match error {
        Io(_) | Protocol(_) | WorkerCrashed => (Fault::Unavailable, None),
        PoolTimedOut => (Fault::Busy, None),
        Database(error) => {
            #[cfg(feature = "postgres")]
            if let Some(error) = error.try_downcast_ref() {
                return super::postgres::classify(error);
            }
            #[cfg(feature = "sqlite")]
            if let Some(error) = error.try_downcast_ref() {
                return super::sqlite::classify(error);
            }
            (Fault::Permanent, None)
        }
        _ => (Fault::Permanent, None),
    }
}
