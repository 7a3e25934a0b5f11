//! Warns of a server that is too old, or allows too few connections.

use sqlx::{Executor, PgConnection, Row};

use crate::error::Result;

/// As `server_version_num` has it.
const MIN_VERSION: u32 = 120_000;

pub(super) fn check_version(connection: &PgConnection) {
    if let Some(version) = connection.server_version_num()
        && version < MIN_VERSION
    {
        tracing::warn!(
            version,
            "sent-webhook needs PostgreSQL 12 or later, and its statements fail on this server"
        );
    }
}

/// `wanted` is the most connections that this process may open.
pub(super) async fn check_connection_limit(
    connection: &mut PgConnection,
    wanted: u32,
) -> Result<()> {
    const SQL: &str = "
        SELECT least(nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) FROM pg_roles, pg_database
        WHERE rolname = session_user AND datname = current_database() AND NOT rolsuper";
    let Some(row) = connection.fetch_optional(SQL).await? else {
        return Ok(());
    };
    if let Some(limit) = row.try_get::<Option<i32>, _>(0)?
        && limit.unsigned_abs() < wanted
    {
        tracing::warn!(
            limit,
            wanted,
            "the CONNECTION LIMIT of this role or database is below what one process may open: \
             raise it, or add max-connections to the URL"
        );
    }
    Ok(())
}
