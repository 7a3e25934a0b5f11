//! PostgreSQL.
//!
//! The statements assume the planner settings in [`driver`], and avoid joins: with stale
//! statistics, a join is what lets the planner read a whole table for a few rows.

/// The database's clock, in Unix milliseconds. As a subquery it is computed once.
macro_rules! now {
    () => {
        "(SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint)"
    };
}

mod driver;
mod fault;
mod inbox;
mod jobs;
mod schema;
mod url;

pub(crate) use self::driver::PostgresDriver;
pub(super) use self::fault::classify;

dedupe_table! {
    sqlx::PgConnection,
    prune: concat!(
        "DELETE FROM sent_webhook_dedupe WHERE key = ANY (ARRAY(
             SELECT key FROM sent_webhook_dedupe WHERE expires_at <= ", now!(), "
             ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
         ))"
    )
}
