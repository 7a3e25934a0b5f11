//! The keys of the dedupe store. `expires_at + 0` keeps the planner on the primary key.

use std::time::Duration;

use sent_webhook::dedupe::{Claim, Key};

use crate::{
    database::{Db, sql},
    error::Result,
    time::millis,
};

/// In one order everywhere, so that two transactions cannot deadlock over them.
fn sorted_keys(claim: &Claim) -> [Key; 2] {
    let mut keys = [claim.keys().event(), claim.keys().signed()];
    keys.sort_unstable();
    keys
}

/// Whether a live key of the claim is completed. `None` if neither key is live.
pub(crate) async fn is_completed(db: &mut Db<'_>, claim: &Claim) -> Result<Option<bool>> {
    let read = sql(
        "SELECT token IS NULL AS is_completed FROM sent_webhook_dedupe
         WHERE key = ANY (:keys) AND expires_at + 0 > now_ms()",
    )
    .list("keys", sorted_keys(claim));
    let live = read.fetch(db, |row| row.get("is_completed")).await?;
    Ok(live.into_iter().max())
}

/// Takes each key that is free or already this claim's, and returns how many.
pub(crate) async fn take(db: &mut Db<'_>, claim: &Claim) -> Result<u64> {
    set(db, claim, Some(claim.token().cast_signed()), claim.lease()).await
}

/// Completes both keys, whoever holds them.
pub(crate) async fn complete(db: &mut Db<'_>, claim: &Claim) -> Result<()> {
    set(db, claim, None, claim.retention()).await.map(drop)
}

async fn set(
    db: &mut Db<'_>,
    claim: &Claim,
    token: Option<i64>,
    lifetime: Duration,
) -> Result<u64> {
    let [first, second] = sorted_keys(claim);
    sql("INSERT INTO sent_webhook_dedupe AS held (key, other_key, token, expires_at)
         VALUES (:first, :second, :token, now_ms() + :lifetime), (:second, :first, :token, now_ms() + :lifetime)
         ON CONFLICT (key) DO UPDATE SET
             other_key = excluded.other_key, token = excluded.token, expires_at = excluded.expires_at
         WHERE excluded.token IS NULL OR held.token = excluded.token OR held.expires_at <= now_ms()")
    .bind("first", first)
    .bind("second", second)
    .bind("token", token)
    .bind("lifetime", millis(lifetime))
    .execute(db)
    .await
}

pub(crate) async fn release(db: &mut Db<'_>, claim: &Claim) -> Result<()> {
    // One at a time, since a `DELETE` locks its rows in no set order.
    for key in sorted_keys(claim) {
        let release = sql("DELETE FROM sent_webhook_dedupe WHERE key = :key AND token = :token")
            .bind("key", key)
            .bind("token", claim.token().cast_signed());
        release.run(db).await?;
    }
    Ok(())
}

/// Deletes a completed key, and the one that was completed with it.
pub(crate) async fn forget(db: &mut Db<'_>, key: Key) -> Result<bool> {
    let forget = sql("WITH found AS (
             SELECT key, other_key FROM sent_webhook_dedupe WHERE key = :key AND token IS NULL AND expires_at + 0 > now_ms()
         )
         DELETE FROM sent_webhook_dedupe
         WHERE token IS NULL AND key IN ((SELECT key FROM found), (SELECT other_key FROM found))")
    .bind("key", key);
    Ok(forget.execute(db).await? > 0)
}

pub(crate) async fn prune(db: &mut Db<'_>, limit: usize) -> Result<u64> {
    sql("DELETE FROM sent_webhook_dedupe WHERE key = ANY (ARRAY(
             SELECT key FROM sent_webhook_dedupe WHERE expires_at <= now_ms()
             ORDER BY expires_at LIMIT :limit FOR UPDATE SKIP LOCKED
         ))")
    .bind("limit", limit)
    .execute(db)
    .await
}
