//! Writes results and renewals, many to a statement.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{attempt::Attempt, run::Run};
use crate::{
    Error,
    backend::{Change, Fault, Transition},
    executor::{Access, Operation},
};

const MAX_BATCH_SIZE: usize = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// An attempt whose handler has ended.
pub(super) struct Ended {
    pub(super) attempt: Arc<Attempt>,
    pub(super) transition: Transition,
    pub(super) duration: Duration,
    /// A short outage need not repeat a job. After a lease's time it is repeated anyway.
    pub(super) give_up_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Applied {
    Yes,
    /// The lease is still ours, but another transaction has the row: most often the job's own.
    Locked,
    LeaseLost,
}

impl Run {
    /// Ends when every sender has gone and every result is recorded or given up.
    pub(super) async fn record_results(&self, mut results: mpsc::UnboundedReceiver<Ended>) {
        let mut waiting = Vec::new();
        loop {
            if waiting.is_empty() {
                if results.recv_many(&mut waiting, MAX_BATCH_SIZE).await == 0 {
                    return;
                }
            } else if let Ok(0) = timeout(RETRY_PAUSE, results.recv_many(&mut waiting, 1)).await {
                sleep(RETRY_PAUSE).await;
            }
            // Lets the handlers that are about to end join this batch.
            tokio::task::yield_now().await;
            waiting.extend(std::iter::from_fn(|| results.try_recv().ok()));

            let mut batches = Vec::new();
            while !waiting.is_empty() {
                batches.push(waiting.split_off(waiting.len().saturating_sub(MAX_BATCH_SIZE)));
            }
            while let Some(mut batch) = batches.pop() {
                match self.record(&mut batch).await {
                    // One row may be to blame. Halving finds it, and records the others.
                    Err(error) if error.fault() == Fault::Rejected && batch.len() > 1 => {
                        batches.extend([batch.split_off(batch.len() / 2), batch]);
                    }
                    recorded => waiting.extend(self.still_worth_trying(batch, recorded.err())),
                }
            }
        }
    }

    /// Leaves in `batch` the results that have to be tried again.
    async fn record(&self, batch: &mut Vec<Ended>) -> Result<(), Error> {
        let changes = batch
            .iter()
            .map(|ended| (&*ended.attempt, ended.transition.clone()));
        let applied = self.apply(Operation::JOBS, changes.collect()).await?;
        for (ended, applied) in std::mem::take(batch).into_iter().zip(applied) {
            match applied {
                Applied::Locked => batch.push(ended),
                _ => {
                    self.finish(
                        &ended,
                        (applied == Applied::Yes).then_some(&ended.transition),
                    );
                }
            }
        }
        Ok(())
    }

    fn finish(
        &self,
        Ended {
            attempt, duration, ..
        }: &Ended,
        recorded: Option<&Transition>,
    ) {
        attempt.span.in_scope(|| {
            self.worker
                .report(&attempt.entry, recorded, Some(*duration))
        });
        self.attempts.remove(attempt.lease);
    }

    fn still_worth_trying(&self, mut batch: Vec<Ended>, error: Option<Error>) -> Vec<Ended> {
        let now = Instant::now();
        for ended in batch.extract_if(.., |ended| ended.give_up_at <= now) {
            let error = error
                .as_ref()
                .map_or("its row is locked".to_owned(), Error::to_string);
            tracing::warn!(parent: &ended.attempt.span, error, "the worker failed to record a result");
            self.finish(&ended, None);
        }
        batch
    }

    pub(super) async fn renew_leases(&self) -> Infallible {
        let lease = self.worker.lease;
        let mut pause = lease / 3;
        loop {
            sleep(pause).await;
            let started = Instant::now();
            let mut attempts = self.attempts.all();
            // Most jobs end long before they need it.
            let threshold = started + lease - lease / 6;
            attempts.retain(|attempt| attempt.expires().is_some_and(|at| at < threshold));

            pause = lease / 3;
            for batch in attempts.chunks(MAX_BATCH_SIZE) {
                let changes = batch
                    .iter()
                    .map(|attempt| (&**attempt, Transition::Renew(lease)));
                match self
                    .apply(Operation::renewal(lease), changes.collect())
                    .await
                {
                    Ok(applied) => {
                        for (attempt, applied) in batch.iter().zip(applied) {
                            match applied {
                                Applied::Yes => attempt.extend(started + lease),
                                Applied::Locked => pause = lease / 12,
                                // The handler runs on, and its token fences it.
                                Applied::LeaseLost => attempt.lose(),
                            }
                        }
                    }
                    Err(error) => {
                        tracing::warn!(%error, "the worker failed to renew its leases");
                        pause = (lease / 30).min(Duration::from_millis(500));
                    }
                }
            }
        }
    }

    /// Says what became of each change, in order.
    async fn apply(
        &self,
        operation: Operation,
        changes: Vec<(&Attempt, Transition)>,
    ) -> Result<Vec<Applied>, Error> {
        let leases = Vec::from_iter(changes.iter().map(|(attempt, _)| attempt.lease));
        let live = changes
            .into_iter()
            .filter(|(attempt, _)| attempt.expires().is_some());
        let live = &Vec::from_iter(live.map(|(attempt, transition)| Change {
            lease: attempt.lease,
            transition,
        }));
        let executor = &self.worker.inbox.executor;
        let changed = HashSet::<_>::from_iter(executor.run(operation, |db| db.apply(live)).await?);
        let (changed, skipped): (HashSet<_>, HashSet<_>) = (live.iter())
            .map(|change| change.lease)
            .partition(|lease| changed.contains(&lease.id.0));

        let mut leased = HashSet::new();
        if !skipped.is_empty() {
            let tokens = &Vec::from_iter(skipped.iter().map(|lease| lease.token));
            let read = operation.access(Access::Read);
            leased.extend(executor.run(read, |db| db.leased(tokens)).await?);
        }
        let applied = leases.iter().map(|lease| match changed.contains(lease) {
            true => Applied::Yes,
            false if leased.contains(&(lease.id.0, lease.token)) => Applied::Locked,
            false => Applied::LeaseLost,
        });
        Ok(applied.collect())
    }
}
