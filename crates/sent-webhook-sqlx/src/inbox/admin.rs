//! Counting, listing and running again.

use std::time::Duration;

use jiff::Timestamp;

use super::{Entry, Inbox, JobId, JobState};
use crate::{
    Error,
    backend::{Finished, Page},
    executor::Operation,
    scope::Scope,
};

/// Rows changed by one statement, so that it never holds SQLite's one lock for long.
pub(super) const BATCH_SIZE: i64 = 250;

/// How many rows are in each state. [`Entry`] has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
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
pub struct ListFilter(Page);

impl Default for ListFilter {
    fn default() -> Self {
        Self(Page {
            scope: Scope::default(),
            state: None,
            before: i64::MAX,
            limit: 100,
        })
    }
}

impl ListFilter {
    /// Only rows in this state.
    pub fn state(mut self, state: JobState) -> Self {
        self.0.state = Some(state);
        self
    }

    /// Only rows of this namespace, and of the tenants under it.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.0.scope = Scope::of(&namespace.into());
        self
    }

    /// Only rows older than this one: give the last of one page to get the next.
    pub fn before(mut self, id: JobId) -> Self {
        self.0.before = id.0;
        self
    }

    /// At most this many rows. Each is read with its body.
    pub fn limit(mut self, rows: u32) -> Self {
        self.0.limit = rows.into();
        self
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Inbox {
    /// Counts the rows. It takes longer as the inbox grows.
    ///
    /// This and the methods below cover every namespace, unless the handle came from
    /// [`in_namespace`](Self::in_namespace).
    pub async fn counts(&self) -> Result<Counts, Error> {
        let rows = self
            .executor
            .run(Operation::SCAN, |db| Box::pin(db.counts(&self.scope)));
        let mut counts = Counts::default();
        for count in rows.await? {
            match count.state {
                JobState::Pending => {
                    counts.pending = count.rows;
                    counts.next_due_at = Some(count.earliest);
                }
                JobState::Running => counts.running = count.rows,
                JobState::Done => counts.done = count.rows,
                JobState::Dead => counts.dead = count.rows,
            }
        }
        Ok(counts)
    }

    /// Lists rows, newest first.
    pub async fn list(&self, filter: &ListFilter) -> Result<Vec<Entry>, Error> {
        let Some(scope) = self.scope.intersect(&filter.0.scope) else {
            return Ok(Vec::new());
        };
        let page = &Page {
            scope,
            ..filter.0.clone()
        };
        // No index has a state's rows in the order of their ids. A common state fills the page
        // from the newest rows, and a rare one has few rows to sort.
        let window = page.state.map_or(i64::MAX, |_| page.limit * 4 + 1000);
        let by_age = self
            .executor
            .run(Operation::SCAN, |db| Box::pin(db.ids_by_age(page, window)));
        let mut ids = by_age.await?;
        if let Some(state) = page.state
            && (ids.len() as i64) < page.limit
        {
            let by_state = self
                .executor
                .run(Operation::SCAN, |db| Box::pin(db.ids_by_state(page, state)));
            ids = by_state.await?;
        }
        let mut entries = self.entries(&ids).await?;
        entries.retain(|entry| page.state.is_none_or(|state| entry.state() == state));
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.id()));
        Ok(entries)
    }

    /// Reads one row.
    pub async fn get(&self, id: JobId) -> Result<Option<Entry>, Error> {
        let entry = self.entries(&[id.0]).await?.pop();
        Ok(entry.filter(|entry| self.scope.covers(entry.namespace())))
    }

    /// The rows after the last of `previous`, oldest first, until there are none.
    pub(crate) async fn scan(&self, previous: &[Entry]) -> Result<Vec<Entry>, Error> {
        let after = previous.last().map_or(i64::MIN, |entry| entry.id().0);
        let rows = self.executor.run(Operation::SCAN, |db| {
            Box::pin(db.scan(&self.scope, after, BATCH_SIZE))
        });
        Ok(rows.await?.into_iter().map(Entry::new).collect())
    }

    pub(crate) async fn entries(&self, ids: &[i64]) -> Result<Vec<Entry>, Error> {
        let operation = if ids.len() > 1000 {
            Operation::SCAN
        } else {
            Operation::READ
        };
        let rows = self
            .executor
            .run(operation, |db| Box::pin(db.entries(ids)))
            .await?;
        Ok(rows.into_iter().map(Entry::new).collect())
    }

    /// Makes a row due now, with all its attempts ahead of it, whatever its state. Returns
    /// whether it exists.
    ///
    /// A done or dead job becomes a [replay](Self::replay), and a done one repeats its effects. An
    /// attempt that is running can no longer complete it.
    pub async fn retry(&self, id: JobId) -> Result<bool, Error> {
        Ok(self.get(id).await?.is_some() && self.requeue(&[id.0], None).await? > 0)
    }

    /// Does that for every dead row, and returns how many there were.
    pub async fn retry_dead(&self) -> Result<u64, Error> {
        // Only those that are dead now, or jobs that die as fast as they return would never end.
        let rows = self.finished(JobState::Dead, Duration::ZERO).await?;
        let mut batches = self.batches(rows);
        let mut total = 0;
        while let Some(batch) = batches.next().await? {
            total += self.requeue(&batch.ids, Some(rows)).await?;
        }
        Ok(total)
    }

    pub(super) async fn requeue(&self, ids: &[i64], only: Option<Finished>) -> Result<u64, Error> {
        let requeued = self
            .executor
            .run(Operation::WRITE, |db| Box::pin(db.requeue(ids, only)));
        let requeued = requeued.await?;
        self.arrivals.send_replace(());
        Ok(requeued)
    }
}
