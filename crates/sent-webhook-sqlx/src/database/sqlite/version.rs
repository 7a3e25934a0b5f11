//! Warns of a SQLite whose write-ahead log can corrupt the file when several connections write.
//!
//! The bundled one is newer, but an application can link another.

use sqlx::{SqliteConnection, query_scalar};

use crate::error::Result;

pub(super) async fn check(connection: &mut SqliteConnection) -> Result<()> {
    let version: String = query_scalar("SELECT sqlite_version()")
        .fetch_one(connection)
        .await?;
    if !is_safe(&version) {
        tracing::warn!(
            version,
            "this SQLite can corrupt a database that several connections write to: use 3.51.3 or later"
        );
    }
    Ok(())
}

fn is_safe(version: &str) -> bool {
    let parts = version.split('.').map(|part| part.parse().unwrap_or(0));
    parts.ge([3_u32, 51, 3])
}

#[test]
fn versions_are_compared_as_numbers() {
    assert!(
        ["3.51.3", "3.51.10", "3.100.0", "4.0.0"]
            .into_iter()
            .all(is_safe)
    );
    assert!(!["3.51.2", "3.9.9", "3.51"].into_iter().any(is_safe));
}
