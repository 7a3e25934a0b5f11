use sqlx::postgres::PgDatabaseError;

use super::fault::Fault;

const SHARED_SESSION: &str = "a pooler in transaction mode cannot keep prepared statements: add \
                              statement-cache-capacity=0 to the URL";

const TOO_MANY_CONNECTIONS: &str = "raise the CONNECTION LIMIT or the server's max_connections, or \
                                    open fewer by adding max-connections to the URL";

/// Goes by the SQLSTATE, or by its class.
pub(super) fn classify(error: &PgDatabaseError) -> (Fault, Option<&'static str>) {
    match (error.code(), error.code().get(..2).unwrap_or_default()) {
        ("55P03", _) => (Fault::Locked, Some("another transaction holds the lock")),
        // A serialisation failure, or a deadlock.
        ("40001" | "40P01", _) => (Fault::Locked, None),
        ("53300", _) => (Fault::Busy, Some(TOO_MANY_CONNECTIONS)),
        ("25006", _) => (
            Fault::Unavailable,
            Some("the server is a standby, or is set to be read-only"),
        ),
        ("42P05" | "26000", _) => (Fault::Unavailable, Some(SHARED_SESSION)),
        // A cancelled statement, or a session that was idle in its transaction for too long.
        ("57014" | "25P03", _) => (Fault::Unavailable, None),
        // The connection, or the server's shutdown.
        (_, "08" | "57") => (Fault::Unavailable, None),
        ("42P01", _) => (
            Fault::Permanent,
            Some("the tables were dropped, or are not on the search_path"),
        ),
        // The transaction's state, the login, the database, rights, resources or the system.
        (_, "25" | "28" | "3D" | "42" | "53" | "58") => (Fault::Permanent, None),
        _ => (Fault::Rejected, None),
    }
}
