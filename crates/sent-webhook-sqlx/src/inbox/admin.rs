//! Counting, listing, running again and pruning.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::FromRow;

use super::{COLUMNS, Entry, Inbox, JobId, JobState, Scope, entry::time};
use crate::{
    Error,
    database::{BATCH, millis, on_pool, query},
};

/// How many rows are in each state. [`Entry`] has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Waiting for an attempt.
    pub pending: u64,
    /// Claimed by a worker.
    pub running: u64,
    /// Done, and not yet pruned.
    pub done: u64,
    /// Out of attempts.
    pub dead: u64,
    /// When the first pending job is due. A time well past means that no worker keeps up.
    pub next_due_at: Option<Timestamp>,
}

/// The rows for [`Inbox::list`]: by default, the newest 100. [`Entry`] has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct ListFilter {
    scope: Scope,
    state: Option<JobState>,
    before: i64,
    limit: u32,
}

impl Default for ListFilter {
    fn default() -> Self {
        Self {
            scope: Scope::default(),
            state: None,
            before: i64::MAX,
            limit: 100,
        }
    }
}

impl ListFilter {
    /// Only rows in this state.
    pub fn state(mut self, state: JobState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only rows of this namespace, and of the tenants under it.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.scope = Scope::of(&namespace.into());
        self
    }

    /// Only rows older than this one: give the last of one page to get the next.
    pub fn before(mut self, id: JobId) -> Self {
        self.before = id.0;
        self
    }

    /// At most this many rows. Each is read with its body.
    pub fn limit(mut self, rows: u32) -> Self {
        self.limit = rows;
        self
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Inbox {
    /// Counts the rows of every namespace. It takes longer as the inbox grows.
    pub async fn counts(&self) -> Result<Counts, Error> {
        const COUNT: &str =
            "SELECT state, count(*), min(state_at) FROM sent_webhook_inbox GROUP BY state";
        let rows: Vec<(String, i64, i64)> = on_pool!(&self.pool, |pool| sqlx::query_as(COUNT)
            .fetch_all(pool)
            .await?);
        let mut counts = Counts::default();
        for (state, count, earliest) in rows {
            *match JobState::read(&state)? {
                JobState::Pending => {
                    counts.next_due_at = Some(time(earliest));
                    &mut counts.pending
                }
                JobState::Running => &mut counts.running,
                JobState::Done => &mut counts.done,
                JobState::Dead => &mut counts.dead,
            } = count.unsigned_abs();
        }
        Ok(counts)
    }

    /// Lists rows, newest first.
    pub async fn list(&self, filter: &ListFilter) -> Result<Vec<Entry>, Error> {
        let ListFilter {
            scope,
            before,
            limit,
            ..
        } = filter;
        let state = filter.state.map(|state| format!("AND state = '{state}'"));
        let (within, state) = (scope.condition(), state.unwrap_or_default());
        let select = format!(
            "SELECT {COLUMNS} FROM sent_webhook_inbox
             WHERE {within} AND id < {before} {state} ORDER BY id DESC LIMIT {limit}"
        );
        self.entries(&select, scope).await
    }

    /// Reads one row.
    pub async fn get(&self, id: JobId) -> Result<Option<Entry>, Error> {
        let select = format!("SELECT {COLUMNS} FROM sent_webhook_inbox WHERE id = {id}");
        Ok(self.entries(&select, &Scope::default()).await?.pop())
    }

    async fn entries(&self, select: &str, scope: &Scope) -> Result<Vec<Entry>, Error> {
        let rows = on_pool!(&self.pool, |pool| {
            let select = scope
                .values()
                .iter()
                .fold(query!("{select}"), |q, value| q.bind(value));
            select
                .try_map(|row| FromRow::from_row(&row))
                .fetch_all(pool)
                .await?
        });
        rows.into_iter().map(Entry::read).collect()
    }

    /// Makes a row due now, with all its attempts ahead of it, whatever its state. Returns
    /// whether it exists.
    ///
    /// A done job repeats its effects. An attempt that is running can no longer complete it.
    pub async fn retry(&self, id: JobId) -> Result<bool, Error> {
        Ok(self.make_due(&format!("= {id}")).await? > 0)
    }

    /// Does that for every dead row of every namespace, and returns how many there were.
    pub async fn retry_dead(&self) -> Result<u64, Error> {
        // Only those that are dead now, or jobs that die as fast as they return would never end.
        let now = self.pool.dialect().now;
        let started: (i64,) = on_pool!(&self.pool, |pool| {
            query!("SELECT {now}")
                .try_map(|row| FromRow::from_row(&row))
                .fetch_one(pool)
                .await?
        });
        let dead = self.finished(JobState::Dead, &started.0.to_string(), &Scope::default());
        self.make_due(&dead).await
    }

    async fn make_due(&self, ids: &str) -> Result<u64, Error> {
        let now = self.pool.dialect().now;
        let update = format!(
            "UPDATE sent_webhook_inbox
             SET state = 'pending', state_at = {now}, attempts = 0, token = NULL WHERE id {ids}"
        );
        let changed = self.pool.in_batches(&update, &[]).await?;
        self.arrivals.send_replace(());
        Ok(changed)
    }

    /// Deletes the rows of every namespace that have been done for at least `age`, and returns
    /// how many. A worker does this for its own, after its retention.
    ///
    /// Their keys go with them, so a later copy of one of these events is stored as new.
    pub async fn prune(&self, age: Duration) -> Result<u64, Error> {
        self.delete(JobState::Done, age, &Scope::default()).await
    }

    /// Deletes the rows of every namespace that have been dead for at least `age`, and returns
    /// how many. Their events are lost.
    pub async fn prune_dead(&self, age: Duration) -> Result<u64, Error> {
        self.delete(JobState::Dead, age, &Scope::default()).await
    }

    pub(crate) async fn delete(
        &self,
        state: JobState,
        age: Duration,
        scope: &Scope,
    ) -> Result<u64, Error> {
        let until = format!("{} - {}", self.pool.dialect().now, millis(age));
        let old = self.finished(state, &until, scope);
        let delete = format!("DELETE FROM sent_webhook_inbox WHERE id {old}");
        self.pool.in_batches(&delete, scope.values()).await
    }

    /// Tests an id against one batch of the rows that reached `state` by the time `until`.
    fn finished(&self, state: JobState, until: &str, scope: &Scope) -> String {
        self.pool.dialect().among(&format!(
            "SELECT id FROM sent_webhook_inbox
             WHERE {} AND state = '{state}' AND state_at <= {until} ORDER BY state_at LIMIT {BATCH}",
            scope.condition()
        ))
    }
}
