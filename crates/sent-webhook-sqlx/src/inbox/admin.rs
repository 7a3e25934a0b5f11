//! Counting, listing and running again.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::Inbox;
use crate::{
    database::Operation,
    error::Error,
    gate::Need,
    model::{Entry, JobId, JobState},
    scope::Scope,
    tables::{
        self,
        entries::{self, Cursor},
        jobs::{self, Finished, FinishedJob, Page},
        settings,
    },
    time::{millis, timestamp},
};

/// Rows changed by one statement, so that it never holds SQLite's one lock for long.
pub(super) const BATCH_SIZE: usize = 250;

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
            before: JobId(i64::MAX),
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
        self.0.before = id;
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
        let scope = &self.scope().await?;
        self.gate.wait(Need::Inbox).await?;
        let rows = self
            .database
            .run(Operation::SCAN, |db| Box::pin(jobs::counts(db, scope)));
        let mut counts = Counts::default();
        for count in rows.await? {
            match count.state {
                JobState::Pending => {
                    counts.pending = count.rows;
                    counts.next_due_at = Some(timestamp(count.earliest));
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
        let scope = &self.scope().await?;
        let Some(scope) = scope.intersect(&filter.0.scope) else {
            return Ok(Vec::new());
        };
        let page = &Page {
            scope,
            ..filter.0.clone()
        };
        self.gate.wait(Need::Inbox).await?;
        let ids = self
            .database
            .run(Operation::SCAN, |db| Box::pin(jobs::list(db, page)));
        let mut entries = self.entries(&ids.await?).await?;
        entries.retain(|entry| page.state.is_none_or(|state| entry.state() == state));
        entries.sort_by_key(|entry| Reverse(entry.id()));
        Ok(entries)
    }

    /// Reads one row.
    pub async fn get(&self, id: JobId) -> Result<Option<Entry>, Error> {
        let scope = &self.scope().await?;
        self.gate.wait(Need::Inbox).await?;
        let entry = self.entries(&[id]).await?.pop();
        Ok(entry.filter(|entry| scope.covers(entry.namespace())))
    }

    /// Reads every row after this one, oldest first.
    pub(crate) async fn for_each_entry(
        &self,
        mut after: JobId,
        mut visit: impl FnMut(Entry),
    ) -> Result<(), Error> {
        let scope = &self.scope().await?;
        self.gate.wait(Need::Inbox).await?;
        loop {
            let page = self.database.run(Operation::SCAN, move |db| {
                Box::pin(entries::page(
                    db,
                    scope,
                    Cursor::After(after),
                    tables::BATCH_SIZE,
                ))
            });
            let page = page.await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            after = last.id();
            self.sweeper.report(page.len());
            for entry in page {
                visit(entry);
            }
        }
    }

    pub(crate) async fn entries(&self, ids: &[JobId]) -> Result<Vec<Entry>, Error> {
        let mut all = Vec::with_capacity(ids.len());
        for ids in ids.chunks(tables::BATCH_SIZE) {
            all.extend(
                self.database
                    .run(Operation::READ, |db| Box::pin(entries::read(db, ids)))
                    .await?,
            );
        }
        Ok(all)
    }

    /// The database's clock, in Unix milliseconds.
    pub(crate) async fn now(&self) -> Result<i64, Error> {
        self.database
            .run(Operation::READ, |db| Box::pin(settings::now(db)))
            .await
    }

    /// Makes a row due now, with all its attempts ahead of it, whatever its state. Returns
    /// whether it did: it passes over a send. A text runs again with the rest of its burst.
    ///
    /// A done or dead job becomes a [replay](Self::replay), and a done one repeats its effects. An
    /// attempt that is running can no longer complete it.
    pub async fn retry(&self, id: JobId) -> Result<bool, Error> {
        if self.get(id).await?.is_none() {
            return Ok(false);
        }
        Ok(self.requeue(&[id], None).await? > 0)
    }

    /// Does that for every dead row, and returns how many there were.
    pub async fn retry_dead(&self) -> Result<u64, Error> {
        // Only those that are dead now, or jobs that die as fast as they return would never end.
        let dead = self.finished(JobState::Dead, Duration::ZERO).await?;
        let mut total = 0;
        let mut batch = self.next_finished(dead, &[]).await?;
        while !batch.is_empty() {
            let ids: Vec<_> = batch.iter().map(|job| job.id).collect();
            total += self.requeue(&ids, Some(dead)).await?;
            batch = self.next_finished(dead, &batch).await?;
        }
        Ok(total)
    }

    pub(super) async fn requeue(
        &self,
        ids: &[JobId],
        only: Option<Finished>,
    ) -> Result<u64, Error> {
        let started = Instant::now();
        let requeued = self.database.run(Operation::TRANSACTION, |db| {
            Box::pin(jobs::requeue(db, ids, only))
        });
        let requeued = requeued.await?;
        self.arrivals.send_replace(());
        self.database.give_way(started).await;
        Ok(requeued)
    }

    /// The jobs that have been in this state for at least `age`.
    pub(super) async fn finished(&self, state: JobState, age: Duration) -> Result<Finished, Error> {
        self.gate.wait(Need::Inbox).await?;
        let until = self.now().await? - millis(age);
        Ok(Finished { state, until })
    }

    /// The batch after `previous`. It reads with no lock, so passing over other namespaces' rows holds up no push.
    pub(super) async fn next_finished(
        &self,
        which: Finished,
        previous: &[FinishedJob],
    ) -> Result<Vec<FinishedJob>, Error> {
        let scope = &self.scope().await?;
        let after = previous.last().map_or(JobId(i64::MIN), |job| job.id);
        let read = self.database.run(Operation::SCAN, |db| {
            Box::pin(jobs::finished(db, scope, which, after, BATCH_SIZE))
        });
        read.await
    }
}
