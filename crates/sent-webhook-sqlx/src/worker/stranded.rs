//! Wakes the jobs whose lanes are missing, as after a restore of only some tables.

use std::{convert::Infallible, time::Duration};

use tokio::time::sleep;

use crate::{
    database::Operation,
    error::Result,
    inbox::Inbox,
    model::{JobId, JobState},
    tables::{BATCH_SIZE, jobs, lanes},
};

/// While it finds nothing, it looks at one page of each state this often, so a large backlog costs no more than a small one.
const INTERVAL: Duration = Duration::from_secs(60);
const START: JobId = JobId(i64::MIN);

pub(super) struct Search<'a> {
    inbox: &'a Inbox,
    /// For each state, the last job that it has looked at.
    cursors: [(JobState, JobId); 2],
}

impl<'a> Search<'a> {
    pub(super) fn new(inbox: &'a Inbox) -> Self {
        Self {
            inbox,
            cursors: [(JobState::Pending, START), (JobState::Running, START)],
        }
    }

    pub(super) async fn keep_going(mut self) -> Infallible {
        loop {
            match self.next_pages().await {
                Ok(1..) => continue,
                Ok(0) => {}
                // Whatever keeps this from the database is logged by the claims.
                Err(error) => tracing::debug!(%error, "could not look for jobs that have no lane"),
            }
            sleep(INTERVAL).await;
        }
    }

    /// Returns how many it woke.
    pub(super) async fn whole_pass(mut self) -> Result<usize> {
        let mut woken = self.next_pages().await?;
        while self.cursors[0].1 != START {
            woken += self.next_pages().await?;
        }
        Ok(woken)
    }

    async fn next_pages(&mut self) -> Result<usize> {
        let database = &self.inbox.database;
        let mut stranded = Vec::new();
        for (state, cursor) in &mut self.cursors {
            let (state, after) = (*state, *cursor);
            let page = database.run(Operation::READ, |db| {
                Box::pin(jobs::check_lanes(db, state, after, BATCH_SIZE))
            });
            let page = page.await?;
            *cursor = page.get(BATCH_SIZE - 1).map_or(START, |&(id, _)| id);
            stranded.extend(
                page.iter()
                    .filter(|(_, is_stranded)| *is_stranded)
                    .map(|(id, _)| id),
            );
        }
        if !stranded.is_empty() {
            tracing::warn!(
                jobs = stranded.len(),
                "woke some jobs whose lanes were missing, as after a partial restore"
            );
            database
                .run(Operation::WRITE, |db| Box::pin(lanes::wake(db, &stranded)))
                .await?;
            self.inbox.arrivals.send_replace(());
        }
        Ok(stranded.len())
    }
}
