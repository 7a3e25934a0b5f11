//! Goes through the finished rows in batches. It reads with no lock, so passing over other
//! namespaces' rows holds up no push.

use std::time::Duration;

use tokio::time::Instant;

use super::{Inbox, JobState, admin::BATCH_SIZE};
use crate::{
    Error,
    backend::{Finished, Position},
    executor::Operation,
    time::{millis, share_the_lock},
};

pub(super) struct Batches<'a> {
    inbox: &'a Inbox,
    rows: Finished,
    /// `None` after the last page.
    after: Option<Position>,
    /// When the last batch was handed out.
    started: Option<Instant>,
}

pub(super) struct Batch {
    /// It is never empty.
    pub(super) ids: Vec<i64>,
    /// When the newest of its rows finished.
    pub(super) finished_at: i64,
}

impl Inbox {
    /// The rows that have been in this state for at least `age`.
    pub(super) async fn finished(&self, state: JobState, age: Duration) -> Result<Finished, Error> {
        let now = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.now()))
            .await?;
        let until = now - millis(age);
        Ok(Finished { state, until })
    }

    pub(super) fn batches(&self, rows: Finished) -> Batches<'_> {
        Batches {
            inbox: self,
            rows,
            after: Some(Position::START),
            started: None,
        }
    }
}

impl Batches<'_> {
    pub(super) async fn next(&mut self) -> Result<Option<Batch>, Error> {
        let Self { inbox, rows, .. } = *self;
        while let Some(after) = self.after {
            if let Some(started) = self.started.take() {
                share_the_lock(started).await;
            }
            let page = inbox.executor.run(Operation::READ, move |db| {
                Box::pin(db.finished(&inbox.scope, rows, after, BATCH_SIZE))
            });
            let mut page = page.await?;
            let is_full = page.len() as i64 == BATCH_SIZE;
            self.after = page.last().filter(|_| is_full).map(|row| row.position);
            page.retain(|row| row.is_in_scope);
            if let Some(last) = page.last() {
                self.started = Some(Instant::now());
                let finished_at = last.position.state_at;
                let ids = page.iter().map(|row| row.position.id).collect();
                return Ok(Some(Batch { ids, finished_at }));
            }
        }
        Ok(None)
    }
}
