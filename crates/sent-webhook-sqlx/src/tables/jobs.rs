//! What an operator does to jobs: counting, listing, running again and pruning.

use super::lanes;
use crate::{
    database::{Db, sql},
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

/// Newest first.
pub(crate) async fn list(db: &mut Db<'_>, page: &Page) -> Result<Vec<JobId>> {
    // With `state` in a range and in the order, only the index of states gives that order.
    let rows = match page.state {
        Some(_) => {
            "state >= :state AND (state, id) < (:state, :before) AND in_scope() ORDER BY state DESC, id DESC"
        }
        None => "id < :before AND in_scope() ORDER BY id DESC",
    };
    let on_sqlite = match page.state {
        Some(_) => "INDEXED BY sent_webhook_jobs_by_state WHERE state = :state AND",
        None => "WHERE",
    };
    sql(format!("SELECT id FROM sent_webhook_jobs WHERE {rows} LIMIT :limit"))
        .on_sqlite(format!(
            "SELECT id FROM sent_webhook_jobs {on_sqlite} id < :before AND in_scope() ORDER BY id DESC LIMIT :limit"
        ))
        .scope(&page.scope)
        .bind("state", page.state.map(JobState::as_str))
        .bind("before", page.before)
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
    pub(crate) finished_at: i64,
    pub(crate) received_at: i64,
}

/// The next of them, in the order in which they finished.
pub(crate) async fn finished(
    db: &mut Db<'_>,
    scope: &Scope,
    which: Finished,
    after: Option<FinishedJob>,
    limit: usize,
) -> Result<Vec<FinishedJob>> {
    sql("SELECT id, state_at, received_at FROM sent_webhook_jobs /* INDEXED BY sent_webhook_jobs_finished */
         WHERE state IN ('done', 'dead') AND state = :state AND state_at <= :until
           AND state_at >= :after AND (state_at > :after OR id > :after_id) AND in_scope()
         ORDER BY state_at, id LIMIT :limit")
    .scope(scope)
    .bind("state", which.state.as_str())
    .bind("until", which.until)
    .bind("after", after.map_or(i64::MIN, |job| job.finished_at))
    .bind("after_id", after.map_or(JobId(i64::MIN), |job| job.id))
    .bind("limit", limit)
    .fetch(db, |row| {
        Ok(FinishedJob {
            id: row.get("id")?,
            finished_at: row.get("state_at")?,
            received_at: row.get("received_at")?,
        })
    })
    .await
}

/// Makes jobs due now, with all their attempts, and returns how many. One that had finished becomes a
/// replay. It needs a transaction.
pub(crate) async fn requeue(db: &mut Db<'_>, ids: &[JobId], only: Option<Finished>) -> Result<u64> {
    let requeue = sql("UPDATE sent_webhook_jobs SET state = 'pending', state_at = now_ms(), attempts = 0, token = NULL,
             queue = CASE WHEN state IN ('done', 'dead') THEN 1 ELSE queue END
         WHERE id = ANY (:ids) AND (:state IS NULL OR (state = :state AND state_at <= :until))")
    .list("ids", ids.iter().copied())
    .bind("state", only.map(|only| only.state.as_str()))
    .bind("until", only.map(|only| only.until));
    let requeued = requeue.execute(db).await?;
    lanes::wake(db, ids).await?;
    Ok(requeued)
}

/// The job, with the other texts of its burst if it is in one.
pub(crate) async fn with_its_burst(db: &mut Db<'_>, id: JobId) -> Result<Vec<JobId>> {
    sql("SELECT :id AS id UNION SELECT id FROM sent_webhook_jobs
         WHERE lane = (SELECT lane FROM sent_webhook_jobs WHERE id = :id) AND (state = 'running' OR burst IS NOT NULL)
           AND burst = (SELECT burst FROM sent_webhook_jobs WHERE id = :id)")
    .bind("id", id)
    .fetch(db, |row| row.get("id"))
    .await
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
    const IS_STRANDED: &str =
        "(SELECT 1 FROM sent_webhook_lanes WHERE lane = jobs.lane) IS NULL AS is_stranded";
    sql(format!(
        "SELECT id, {IS_STRANDED} FROM sent_webhook_jobs AS jobs
         WHERE state <= :state AND (state, id) > (:state, :after) ORDER BY state, id LIMIT :limit"
    ))
    .on_sqlite(format!(
        "SELECT id, {IS_STRANDED} FROM sent_webhook_jobs AS jobs INDEXED BY sent_webhook_jobs_by_state
         WHERE state = :state AND id > :after ORDER BY id LIMIT :limit"
    ))
    .bind("state", state.as_str())
    .bind("after", after)
    .bind("limit", limit)
    .fetch(db, |row| Ok((row.get("id")?, row.get("is_stranded")?)))
    .await
}
