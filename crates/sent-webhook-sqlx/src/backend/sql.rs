//! What both dialects spell alike. Macros, so that each statement is one constant.

use sent_webhook::dedupe::Claim;

/// The columns of an [`EntryRow`](super::EntryRow).
macro_rules! entry_columns {
    () => {
        "id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, body"
    };
}

/// Whether a row is in the scope that [`scoped!`] has bound.
macro_rules! in_scope {
    () => {
        "($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))"
    };
}

/// Binds a scope as `$1` to `$3`.
macro_rules! scoped {
    ($query:expr, $scope:expr) => {{
        let [namespace, from, to] = $scope.bounds();
        $query.bind(namespace).bind(from).bind(to)
    }};
}

pub(super) const CREATE_VERSIONS: &str =
    "CREATE TABLE IF NOT EXISTS sent_webhook_schema (version BIGINT PRIMARY KEY)";
pub(super) const READ_VERSION: &str = "SELECT coalesce(max(version), 0) FROM sent_webhook_schema";
pub(super) const RECORD_VERSION: &str = "INSERT INTO sent_webhook_schema (version) VALUES (1)";

/// In one order everywhere, so that two transactions cannot deadlock over them.
pub(super) fn sorted_keys(claim: &Claim) -> [[u8; 16]; 2] {
    let mut keys = [claim.keys().event(), claim.keys().signed()].map(|key| *key.as_bytes());
    keys.sort_unstable();
    keys
}

/// Implements [`DedupeTable`](super::DedupeTable), whose SQL differs only in the dialect's `now!`
/// and in how it prunes.
macro_rules! dedupe_table {
    ($connection:ty, prune: $prune:expr) => {
        const _: () = {
            use sent_webhook::dedupe::{Claim, Key};
            use sqlx::{query, query_scalar};
            use $crate::{
                backend::{DedupeTable, Result, sql::sorted_keys},
                time::millis,
            };

            macro_rules! upsert {
                () => {
                    concat!(
                        "INSERT INTO sent_webhook_dedupe AS held (key, other_key, token, expires_at)
                         VALUES ($1, $2, $3, ", now!(), " + $4), ($2, $1, $3, ", now!(), " + $4)
                         ON CONFLICT (key) DO UPDATE SET other_key = excluded.other_key,
                             token = excluded.token, expires_at = excluded.expires_at"
                    )
                };
            }

            #[async_trait::async_trait]
            impl DedupeTable for $connection {
                async fn keys_completed(&mut self, claim: &Claim) -> Result<Option<bool>> {
                    const SQL: &str = concat!(
                        "SELECT token IS NULL FROM sent_webhook_dedupe
                         WHERE key IN ($1, $2) AND expires_at + 0 > ", now!()
                    );
                    let [a, b] = sorted_keys(claim);
                    let live = query_scalar::<_, bool>(SQL).bind(&a[..]).bind(&b[..]);
                    Ok(live.fetch_all(self).await?.into_iter().max())
                }

                async fn take_keys(&mut self, claim: &Claim) -> Result<u64> {
                    const SQL: &str = concat!(
                        upsert!(), " WHERE held.token = excluded.token OR held.expires_at <= ", now!()
                    );
                    let [a, b] = sorted_keys(claim);
                    let take = query(SQL).bind(&a[..]).bind(&b[..]);
                    let take = take.bind(claim.token().cast_signed()).bind(millis(claim.lease()));
                    Ok(take.execute(self).await?.rows_affected())
                }

                async fn complete_keys(&mut self, claim: &Claim) -> Result<()> {
                    let [a, b] = sorted_keys(claim);
                    let keep = query(upsert!()).bind(&a[..]).bind(&b[..]);
                    let keep = keep.bind(None::<i64>).bind(millis(claim.retention()));
                    keep.execute(self).await?;
                    Ok(())
                }

                async fn release_keys(&mut self, claim: &Claim) -> Result<()> {
                    const SQL: &str = "DELETE FROM sent_webhook_dedupe WHERE key = $1 AND token = $2";
                    // One at a time, since a `DELETE` locks its rows in no set order.
                    for key in sorted_keys(claim) {
                        let free = query(SQL).bind(&key[..]).bind(claim.token().cast_signed());
                        free.execute(&mut *self).await?;
                    }
                    Ok(())
                }

                async fn forget_key(&mut self, key: Key) -> Result<bool> {
                    const SQL: &str = concat!(
                        "WITH found AS (
                             SELECT key, other_key FROM sent_webhook_dedupe
                             WHERE key = $1 AND token IS NULL AND expires_at + 0 > ", now!(), "
                         )
                         DELETE FROM sent_webhook_dedupe WHERE token IS NULL
                         AND key IN ((SELECT key FROM found), (SELECT other_key FROM found))"
                    );
                    let deleted = query(SQL).bind(&key.as_bytes()[..]).execute(self).await?;
                    Ok(deleted.rows_affected() > 0)
                }

                async fn prune_keys(&mut self, limit: i64) -> Result<u64> {
                    Ok(query($prune).bind(limit).execute(self).await?.rows_affected())
                }
            }
        };
    };
}
