//! The keys of the dedupe store.

use std::time::Duration;

use sent_webhook::dedupe::{Claim, Key};

use super::{
    Backend, KeyBytes, Result,
    statement::{Sql, statement},
};
use crate::time::millis;

/// In one order everywhere, so that two transactions cannot deadlock over them.
fn sorted_keys(claim: &Claim) -> [KeyBytes; 2] {
    let mut keys = [claim.keys().event(), claim.keys().signed()].map(|key| *key.as_bytes());
    keys.sort_unstable();
    keys
}

// `expires_at + 0` keeps the planner on the primary key.
impl dyn Backend + '_ {
    /// Whether a live key of the claim is completed. `None` if neither key is live.
    pub(crate) async fn keys_completed(&mut self, claim: &Claim) -> Result<Option<bool>> {
        const SQL: Sql = Sql::both(
            "SELECT token IS NULL AS is_completed FROM sent_webhook_dedupe
             WHERE key IN ($1, $2) AND expires_at + 0 > now_ms()",
        );
        let [first, second] = sorted_keys(claim);
        let read = statement(SQL).bind(&first).bind(&second);
        let live = read.fetch(self, |row| row.get("is_completed")).await?;
        Ok(live.into_iter().max())
    }

    /// Takes each key that is free or already this claim's, and returns how many.
    pub(crate) async fn take_keys(&mut self, claim: &Claim) -> Result<u64> {
        self.set_keys(claim, Some(claim.token().cast_signed()), claim.lease())
            .await
    }

    /// Completes both keys, whoever holds them.
    pub(crate) async fn complete_keys(&mut self, claim: &Claim) -> Result<()> {
        self.set_keys(claim, None, claim.retention())
            .await
            .map(drop)
    }

    async fn set_keys(
        &mut self,
        claim: &Claim,
        token: Option<i64>,
        lifetime: Duration,
    ) -> Result<u64> {
        const SQL: Sql = Sql::both(
            "INSERT INTO sent_webhook_dedupe AS held (key, other_key, token, expires_at)
             VALUES ($1, $2, $3, now_ms() + $4), ($2, $1, $3, now_ms() + $4)
             ON CONFLICT (key) DO UPDATE SET
                 other_key = excluded.other_key, token = excluded.token, expires_at = excluded.expires_at
             WHERE excluded.token IS NULL OR held.token = excluded.token OR held.expires_at <= now_ms()",
        );
        let [first, second] = sorted_keys(claim);
        let set = statement(SQL)
            .bind(&first)
            .bind(&second)
            .bind(token)
            .bind(millis(lifetime));
        set.execute(self).await
    }

    pub(crate) async fn release_keys(&mut self, claim: &Claim) -> Result<()> {
        const SQL: Sql = Sql::both("DELETE FROM sent_webhook_dedupe WHERE key = $1 AND token = $2");
        // One at a time, since a `DELETE` locks its rows in no set order.
        for key in sorted_keys(claim) {
            let release = statement(SQL).bind(&key).bind(claim.token().cast_signed());
            release.execute(self).await?;
        }
        Ok(())
    }

    /// Deletes a completed key, and the one that was completed with it.
    pub(crate) async fn forget_key(&mut self, key: Key) -> Result<bool> {
        const SQL: Sql = Sql::both(
            "WITH found AS (
                 SELECT key, other_key FROM sent_webhook_dedupe
                 WHERE key = $1 AND token IS NULL AND expires_at + 0 > now_ms()
             )
             DELETE FROM sent_webhook_dedupe
             WHERE token IS NULL AND key IN ((SELECT key FROM found), (SELECT other_key FROM found))",
        );
        Ok(statement(SQL).bind(key.as_bytes()).execute(self).await? > 0)
    }

    pub(crate) async fn prune_keys(&mut self, limit: i64) -> Result<u64> {
        const SQL: Sql = Sql {
            postgres: "
                DELETE FROM sent_webhook_dedupe WHERE key = ANY (ARRAY(
                    SELECT key FROM sent_webhook_dedupe WHERE expires_at <= now_ms()
                    ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
                ))",
            sqlite: "
                DELETE FROM sent_webhook_dedupe WHERE key IN (
                    SELECT key FROM sent_webhook_dedupe WHERE expires_at <= now_ms() ORDER BY expires_at LIMIT $1
                )",
        };
        statement(SQL).bind(limit).execute(self).await
    }
}
