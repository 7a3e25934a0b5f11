use sqlx::{error::DatabaseError, sqlite::SqliteError};

use super::fault::Fault;

/// Goes by the primary result code.
pub(super) fn classify(error: &SqliteError) -> (Fault, Option<&'static str>) {
    let extended = error.code().and_then(|code| code.parse::<u16>().ok());
    match extended.map(|code| code & 0xff) {
        Some(5 | 6) => (
            Fault::Busy,
            Some("another transaction holds SQLite's write lock"),
        ),
        Some(8) => (
            Fault::Permanent,
            Some("the file and its folder must both be writable"),
        ),
        Some(10) => (
            Fault::Permanent,
            Some("the disk is full or failing, or the process has a limit on file size"),
        ),
        Some(14) => (
            Fault::Permanent,
            Some("check that its folder exists and is writable, and the limit on open files"),
        ),
        // A corrupt file, or one that is no database.
        Some(11 | 26) => (Fault::Permanent, None),
        _ => (Fault::Rejected, None),
    }
}
