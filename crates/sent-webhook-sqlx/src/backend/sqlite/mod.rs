//! SQLite.
//!
//! The statements name their indexes, so that no `ANALYZE` can change a plan, and take lists as
//! JSON arrays, so that each is prepared once whatever the batch's size.

/// The database's clock, in Unix milliseconds.
macro_rules! now {
    () => {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    };
}

macro_rules! replay_mark {
    () => {
        "x'ff'"
    };
}

macro_rules! marked {
    ($error:expr) => {
        concat!("CAST(", replay_mark!(), " || ", $error, " AS BLOB)")
    };
}

mod driver;
mod files;
mod inbox;
mod jobs;
mod ledger;
mod order;
mod schema;
mod statement;

pub(crate) use self::driver::SqliteDriver;
pub(super) use self::driver::classify;

survey!(sqlx::SqliteConnection);

extensions! {
    sqlx::SqliteConnection,
    has_table: "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'sent_webhook_extensions')"
}

dedupe_table! {
    sqlx::SqliteConnection,
    prune: concat!(
        "DELETE FROM sent_webhook_dedupe WHERE key IN (
             SELECT key FROM sent_webhook_dedupe WHERE expires_at <= ", now!(), "
             ORDER BY expires_at LIMIT $1
         )"
    )
}

/// A list for `json_each`.
fn json_array(numbers: &[i64]) -> String {
    serde_json::Value::from(numbers).to_string()
}
