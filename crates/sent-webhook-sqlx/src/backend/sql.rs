//! What both dialects spell alike. Macros, so that each statement is one constant.

use sent_webhook::dedupe::Claim;

/// The columns of an [`EntryRow`](super::EntryRow).
macro_rules! entry_columns {
    () => {
        "id, state, state_at, attempts, last_error, received_at, namespace, event_id, signed_id, body, event_key"
    };
}

/// [`REPLAY_OFFSET`](super::REPLAY_OFFSET), in SQL.
macro_rules! replay_offset {
    () => {
        "10000000000000"
    };
}

/// Whether a row's error starts with the [`REPLAY_MARK`](super::REPLAY_MARK).
macro_rules! is_replay {
    () => {
        concat!(
            "((substr(last_error, 1, 1) = ",
            replay_mark!(),
            ") IS TRUE)"
        )
    };
}

/// A row's new error, which keeps the mark of a replay.
macro_rules! with_mark {
    ($error:expr) => {
        concat!(
            "CASE WHEN ",
            is_replay!(),
            " THEN ",
            marked!($error),
            " ELSE ",
            $error,
            " END"
        )
    };
}

/// The assignments that make a row due again.
macro_rules! requeued {
    () => {
        concat!(
            "state = 'pending', attempts = 0, token = NULL,
             state_at = ",
            now!(),
            " - CASE WHEN state IN ('done', 'dead') OR ",
            is_replay!(),
            "
                 THEN ",
            replay_offset!(),
            " ELSE 0 END,
             last_error = CASE WHEN state IN ('done', 'dead') AND NOT ",
            is_replay!(),
            "
                 THEN coalesce(",
            marked!("last_error"),
            ", ",
            replay_mark!(),
            ") ELSE last_error END"
        )
    };
}

/// The back of the queue that a pending row is in: that of live jobs, or that of replays.
macro_rules! turn {
    () => {
        concat!(
            now!(),
            " - CASE WHEN state_at < 0 THEN ",
            replay_offset!(),
            " ELSE 0 END"
        )
    };
}

/// Whether the contact of the job in the row `new` needs its next job chosen anew. It does not if
/// that is about to happen anyway, or if the chosen job still comes first: it then keeps its turn.
macro_rules! changes_the_choice {
    () => {
        "(new.is_running OR (
             SELECT due_at IS NULL OR (
                 job <> new.id
                 AND (SELECT position FROM sent_webhook_order WHERE id = chosen.job) < new.position
                 AND (SELECT state FROM sent_webhook_inbox WHERE id = chosen.job) = 'pending'
             )
             FROM sent_webhook_order_contacts AS chosen WHERE contact = new.contact
         ) IS NOT TRUE)"
    };
}

/// The earliest `state_at` of a group, with replays at their real times.
macro_rules! earliest {
    () => {
        concat!(
            "min(state_at + CASE WHEN state_at < 0 THEN ",
            replay_offset!(),
            " ELSE 0 END)"
        )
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
