//! What an operator does to jobs: counting, listing, running again and pruning.

use sent_webhook::dedupe::Key;

use super::{entries::Cursor, lanes, leases::UNDER_WAY};
use crate::{
    database::{Db, Dialect, sql},
    error::Result,
    model::{JobId, JobState},
    scope::Scope,
};

pub(crate) struct Count {
    pub(crate) state: JobState,
    pub(crate) rows: u64,
    pub(crate) earliest: i64,
}

pub(crate) async fn counts(db: &mut Db<'_>, scope: &Scope) -> Result<Vec<Count>> {
    sql("SELECT state, count(*) AS count, min(state_at) AS earliest FROM sent_webhook_jobs WHERE in_scope() GROUP BY state")
        .scope(scope)
        .fetch(db, |row| {
            Ok(Count {
                state: row.get("state")?,
                rows: row.get("count")?,
                earliest: row.get("earliest")?,
            })
        })
        .await
}

#[derive(Clone, Debug)]
pub(crate) struct Page {
    pub(crate) scope: Scope,
    pub(crate) state: Option<JobState>,
    pub(crate) before: JobId,
    pub(crate) limit: i64,
}

/// The end of a query for the jobs in one state that meet `condition`, in the cursor's order. It names the
/// cursor's id as `:from`.
pub(super) fn in_state(
    dialect: Dialect,
    state: JobState,
    cursor: Cursor,
    condition: &str,
) -> String {
    let name = state.as_str();
    let (beyond, direction, within) = match cursor {
        Cursor::After(_) => (">", "ASC", "<="),
        Cursor::Before(_) => ("<", "DESC", ">="),
    };
    match (state, dialect) {
        // There are few, and leaving them out of the index of states makes each lease cheaper.
        (JobState::Running, _) => format!(
            "FROM sent_webhook_jobs /* INDEXED BY sent_webhook_jobs_under_way */
             WHERE {UNDER_WAY} AND state || '' = 'running' AND id + 0 {beyond} :from
               AND {condition} ORDER BY id + 0 {direction}"
        ),
        (_, Dialect::Sqlite) => format!(
            "FROM sent_webhook_jobs INDEXED BY sent_webhook_jobs_by_state
             WHERE state <> 'running' AND state = '{name}' AND id {beyond} :from AND {condition} ORDER BY id {direction}"
        ),
        // With `state` in a range and in the order, only the index of states gives that order.
        (_, Dialect::Postgres) => format!(
            "FROM sent_webhook_jobs
             WHERE state <> 'running' AND state {within} '{name}' AND (state, id) {beyond} ('{name}', :from)
               AND {condition} ORDER BY state {direction}, id {direction}"
        ),
    }
}

/// Newest first.
pub(crate) async fn list(db: &mut Db<'_>, page: &Page) -> Result<Vec<JobId>> {
    let rows = match page.state {
        Some(state) => in_state(
            db.dialect(),
            state,
            Cursor::Before(page.before),
            "in_scope()",
        ),
        None => {
            "FROM sent_webhook_jobs WHERE id < :from AND in_scope() ORDER BY id DESC".to_owned()
        }
    };
    sql(format!("SELECT id {rows} LIMIT :limit"))
        .scope(&page.scope)
        .bind("from", page.before)
        .bind("limit", page.limit)
        .fetch(db, |row| row.get("id"))
        .await
}

/// The jobs that ended in this state, no later than this time.
#[derive(Clone, Copy)]
pub(crate) struct Finished {
    pub(crate) state: JobState,
    pub(crate) until: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct FinishedJob {
    pub(crate) id: JobId,
    pub(crate) received_at: i64,
}

/// The next of them, oldest first. It gives none only at the end.
pub(crate) async fn finished(
    db: &mut Db<'_>,
    scope: &Scope,
    which: Finished,
    mut after: JobId,
    limit: usize,
) -> Result<Vec<FinishedJob>> {
    let rows = in_state(db.dialect(), which.state, Cursor::After(after), "true");
    loop {
        let mut found = Vec::new();
        // A job cannot have finished before it was received, so the search ends at a page of newer ones.
        let mut has_old_jobs = false;
        let page = sql(format!("SELECT id, received_at, state_at <= :until AND in_scope() AS is_wanted {rows} LIMIT :limit"))
            .scope(scope)
            .bind("until", which.until)
            .bind("from", after)
            .bind("limit", limit)
            .fetch(db, |row| {
                let job = FinishedJob {
                    id: row.get("id")?,
                    received_at: row.get("received_at")?,
                };
                after = job.id;
                has_old_jobs |= job.received_at <= which.until;
                if row.get("is_wanted")? {
                    found.push(job);
                }
                Ok(())
            });
        page.await?;
        if !found.is_empty() || !has_old_jobs {
            return Ok(found);
        }
    }
}

/// Makes jobs due now, with all their attempts, and returns how many. One that had finished becomes a
/// replay. It passes over sends, and needs a transaction.
///
/// A text takes the rest of its burst along. In another burst, it would be answered again.
pub(crate) async fn requeue(db: &mut Db<'_>, ids: &[JobId], only: Option<Finished>) -> Result<u64> {
    let others = sql("SELECT id FROM sent_webhook_jobs /* INDEXED BY sent_webhook_jobs_by_burst */
         WHERE burst > 0 AND burst = ANY (ARRAY(SELECT burst FROM sent_webhook_jobs WHERE id = ANY (:ids)))")
    .list("ids", ids.iter().copied());
    let mut all = others.fetch(db, |row| row.get("id")).await?;
    all.extend(ids);

    let requeue = sql("UPDATE sent_webhook_jobs SET state = 'pending', state_at = now_ms(), attempts = 0, token = NULL,
             queue = CASE WHEN state IN ('done', 'dead') THEN 1 ELSE queue END
         WHERE id = ANY (:ids) AND queue < 2 AND (:state IS NULL OR (state = :state AND state_at <= :until))")
    .list("ids", all.iter().copied())
    .bind("state", only.map(|only| only.state.as_str()))
    .bind("until", only.map(|only| only.until));
    let requeued = requeue.execute(db).await?;
    lanes::wake(db, &all).await?;
    Ok(requeued)
}

/// Makes the jobs of these sends due now. It needs a transaction.
///
/// It writes a running one too, so that it waits for a transaction that is putting the job to sleep.
pub(crate) async fn wake_sends(db: &mut Db<'_>, ids: &[JobId]) -> Result<()> {
    sql("UPDATE sent_webhook_jobs SET state_at = CASE state WHEN 'pending' THEN least(state_at, now_ms()) ELSE state_at END
         WHERE id = ANY (:ids) AND queue >= 2 AND state || '' IN ('pending', 'running')")
    .list("ids", ids.iter().copied())
    .run(db)
    .await?;
    lanes::wake(db, ids).await
}

/// Ends the jobs of sends, by their event keys, which are also their lanes. It needs a transaction.
pub(crate) async fn cancel_sends(db: &mut Db<'_>, keys: &[Key]) -> Result<()> {
    sql("UPDATE sent_webhook_jobs SET state = 'done', state_at = now_ms(), token = NULL
         WHERE id = ANY (ARRAY(SELECT id FROM sent_webhook_events WHERE event_key = ANY (:keys))) AND state || '' <> 'done'")
    .list("keys", keys)
    .run(db)
    .await?;
    lanes::delete(db, keys).await
}

/// Deletes those of the jobs that are still finished, with their events. It needs a transaction.
pub(crate) async fn delete(db: &mut Db<'_>, ids: &[JobId], only: Finished) -> Result<u64> {
    let jobs = sql("DELETE FROM sent_webhook_jobs
         WHERE id = ANY (:ids) AND state || '' = :state AND state_at <= :until RETURNING id")
    .list("ids", ids.iter().copied())
    .bind("state", only.state.as_str())
    .bind("until", only.until);
    let deleted: Vec<JobId> = jobs.fetch(db, |row| row.get("id")).await?;
    let events = sql("DELETE FROM sent_webhook_events WHERE id = ANY (:ids)").list("ids", deleted);
    events.execute(db).await
}

/// The next jobs in this state, each with whether its lane is missing, as after a partial restore.
pub(crate) async fn check_lanes(
    db: &mut Db<'_>,
    state: JobState,
    after: JobId,
    limit: usize,
) -> Result<Vec<(JobId, bool)>> {
    let rows = in_state(db.dialect(), state, Cursor::After(after), "true");
    sql(format!(
        "SELECT id, (SELECT 1 FROM sent_webhook_lanes WHERE lane = sent_webhook_jobs.lane) IS NULL AS is_stranded
         {rows} LIMIT :limit"
    ))
    .bind("from", after)
    .bind("limit", limit)
    .fetch(db, |row| Ok((row.get("id")?, row.get("is_stranded")?)))
    .await
}
