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

macro_rules! replay_mark {
    () => {
        "decode('ff', 'hex')"
    };
}

macro_rules! marked {
    ($error:expr) => {
        concat!("(", replay_mark!(), " || ", $error, ")")
    };
}

/// Inserts the rows that [`inbox::bind_rows`] has bound. Its first condition makes this one commit
/// durable on a server whose commits are not.
macro_rules! insert_rows {
    ($and:literal) => {
        concat!(
            "INSERT INTO sent_webhook_inbox (state, state_at, received_at,
                 event_key, signed_key, namespace, consumer, body, signed_id, event_id)
             SELECT 'pending', ", now!(), ", ", now!(), ", * FROM unnest($1, $2, $3, $4, $5, $6, $7)
             WHERE (SELECT CASE current_setting('synchronous_commit')
                 WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END) ",
             $and, " ON CONFLICT DO NOTHING RETURNING event_key, signed_key"
        )
    };
}

mod driver;
mod fault;
mod inbox;
mod jobs;
mod ledger;
mod order;
mod schema;
mod statement;
mod url;

pub(crate) use self::driver::PostgresDriver;
pub(super) use self::fault::classify;

type QueryAs<'q, T> = sqlx::query::QueryAs<'q, sqlx::Postgres, T, sqlx::postgres::PgArguments>;

survey!(sqlx::PgConnection);

extensions! {
    sqlx::PgConnection,
    has_table: "SELECT to_regclass('sent_webhook_extensions') IS NOT NULL"
}

dedupe_table! {
    sqlx::PgConnection,
    prune: concat!(
        "DELETE FROM sent_webhook_dedupe WHERE key = ANY (ARRAY(
             SELECT key FROM sent_webhook_dedupe WHERE expires_at <= ", now!(), "
             ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
         ))"
    )
}
