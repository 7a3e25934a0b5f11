//! Every change that a worker makes to a row. After the claim, each is fenced by its token.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use sqlx::{FromRow, Row};

use super::Worker;
use crate::{
    Entry, Error, JobId, JobState, Pool,
    database::{BATCH, Dialect, millis, on_pool, query},
    error::within,
    inbox::{COLUMNS, Columns},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const LAPSED: &str = "the lease ended with no result: the worker died, or lost the database";

/// One attempt's hold on a row.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub(super) id: JobId,
    pub(super) token: i64,
}

/// Tests an id against the first rows that are due in `state` and meet `condition`.
fn due(worker: &Worker, state: JobState, condition: &str, limit: &str) -> String {
    let dialect = worker.inbox.pool().dialect();
    dialect.among(&format!(
        "SELECT id FROM sent_webhook_inbox
         WHERE {} AND state = '{state}' AND state_at <= {} AND {condition}
         ORDER BY state_at, id LIMIT {limit}",
        worker.scope.condition(),
        dialect.now,
    ))
}

fn other_than<'a>(held: impl Iterator<Item = &'a JobId>) -> String {
    format!(
        "id NOT IN (0{})",
        String::from_iter(held.map(|id| format!(", {id}")))
    )
}

/// Claims pending jobs that are due, or running ones whose leases have ended and that are not `held`.
pub(super) async fn claim(
    worker: &Worker,
    state: JobState,
    most: usize,
    held: impl Iterator<Item = &JobId>,
) -> Result<Vec<(Entry, Lease)>, Error> {
    let (pool, scope) = (worker.inbox.pool(), worker.scope.values());
    let (condition, error) = match state {
        JobState::Running => (
            format!(
                "attempts < {} AND {}",
                worker.max_attempts,
                other_than(held)
            ),
            Some(LAPSED.as_bytes()),
        ),
        _ => ("TRUE".to_owned(), None),
    };
    let ids = due(
        worker,
        state,
        &condition,
        &most.min(BATCH as usize).to_string(),
    );
    let (now, lease) = (pool.dialect().now, millis(worker.lease));
    // Each `RandomState` has its own key, seeded by the operating system.
    let token = RandomState::new().hash_one(()).cast_signed();

    let claimed = async {
        Ok(on_pool!(pool, |pool| {
            let update = query!(
                "UPDATE sent_webhook_inbox
                 SET state = 'running', state_at = {now} + {lease}, attempts = attempts + 1,
                     token = ${}, last_error = coalesce(${}, last_error)
                 WHERE id {ids} RETURNING {COLUMNS}",
                scope.len() + 1,
                scope.len() + 2,
            );
            let update = scope
                .iter()
                .fold(update, |update, value| update.bind(value));
            let update = update.bind(token).bind(error);
            update
                .try_map(|row| Columns::from_row(&row))
                .fetch_all(pool)
                .await?
        }))
    };
    let mut rows = within(TIMEOUT, claimed).await?;
    rows.sort_unstable_by_key(|row| row.0);
    let job = |entry: Entry| {
        let id = entry.id();
        (entry, Lease { id, token })
    };
    rows.into_iter()
        .map(|row| Entry::read(row).map(job))
        .collect()
}

/// Ends the jobs whose last attempt never reported back.
pub(super) async fn bury(worker: &Worker, held: impl Iterator<Item = &JobId>) -> Result<(), Error> {
    let (pool, scope) = (worker.inbox.pool(), worker.scope.values());
    let spent = format!(
        "attempts >= {} AND {}",
        worker.max_attempts,
        other_than(held)
    );
    let (ids, now) = (
        due(worker, JobState::Running, &spent, &BATCH.to_string()),
        pool.dialect().now,
    );
    let buried = async {
        Ok(on_pool!(pool, |pool| {
            let update = query!(
                "UPDATE sent_webhook_inbox
                 SET state = 'dead', state_at = {now}, token = NULL, last_error = ${}
                 WHERE id {ids} RETURNING id",
                scope.len() + 1,
            );
            let update = scope
                .iter()
                .fold(update, |update, value| update.bind(value));
            let update = update.bind(LAPSED.as_bytes());
            update
                .try_map(|row| Row::try_get(&row, 0))
                .fetch_all(pool)
                .await?
        }))
    };
    for job in within::<Vec<i64>>(TIMEOUT, buried).await? {
        tracing::error!(job, error = LAPSED, "a job is dead");
    }
    Ok(())
}

/// Completes the row with id `$1`, if token `$2` still holds it.
pub(super) fn completion(dialect: &Dialect) -> String {
    format!(
        "UPDATE sent_webhook_inbox SET state = 'done', state_at = {}, token = NULL
         WHERE id = $1 AND token = $2",
        dialect.now
    )
}

/// Each returns whether the lease was still held.
impl Lease {
    pub(super) async fn complete(self, pool: &Pool) -> Result<bool, Error> {
        self.update(pool, &completion(pool.dialect()), None).await
    }

    pub(super) async fn renew(self, pool: &Pool, lease: Duration) -> Result<bool, Error> {
        let update = format!(
            "UPDATE sent_webhook_inbox SET state_at = {} + {} WHERE id = $1 AND token = $2",
            pool.dialect().now,
            millis(lease),
        );
        self.update(pool, &update, None).await
    }

    /// With no delay, the job is dead.
    pub(super) async fn fail(
        self,
        pool: &Pool,
        error: &str,
        delay: Option<Duration>,
    ) -> Result<bool, Error> {
        let state = delay.map_or(JobState::Dead, |_| JobState::Pending);
        let update = format!(
            "UPDATE sent_webhook_inbox
             SET state = '{state}', state_at = {} + $3, token = NULL, last_error = $4
             WHERE id = $1 AND token = $2",
            pool.dialect().now,
        );
        self.update(pool, &update, Some((delay.unwrap_or_default(), error)))
            .await
    }

    async fn update(
        self,
        pool: &Pool,
        update: &str,
        failure: Option<(Duration, &str)>,
    ) -> Result<bool, Error> {
        let held = async {
            Ok(on_pool!(pool, |pool| {
                let mut update = query!("{update}").bind(self.id.0).bind(self.token);
                if let Some((delay, error)) = failure {
                    update = update.bind(millis(delay)).bind(error.as_bytes());
                }
                update.execute(pool).await?.rows_affected() > 0
            }))
        };
        within(TIMEOUT, held).await
    }
}
