//! Writes the jobs' results, many to a statement.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tracing::Span;

use super::{
    Worker,
    apply::{Applied, MAX_BATCH_SIZE, apply},
    attempt::Attempt,
    held::Hold,
};
use crate::{
    Error, JobState,
    backend::{Fault, Transition},
    executor::Operation,
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// An attempt whose handler has ended.
pub(super) struct Ran {
    pub(super) attempt: Arc<Attempt>,
    pub(super) duration: Duration,
}

impl Ran {
    /// `recorded` is the change that the database took, if it took one.
    pub(super) fn report(&self, worker: &Worker, recorded: Option<&Transition>) {
        let _entered = self.attempt.span.enter();
        worker.report(&self.attempt.entry, recorded, Some(self.duration));
    }
}

struct Ended {
    hold: Hold,
    transition: Transition,
    /// `None` for a job that never started.
    ran: Option<Ran>,
    at: Instant,
}

impl Ended {
    fn finish(self, worker: &Worker, is_recorded: bool) {
        let recorded = is_recorded.then_some(&self.transition);
        if let Some(ran) = &self.ran {
            ran.report(worker, recorded);
        }
        if let Some(JobState::Done | JobState::Dead) = recorded.map(Transition::state) {
            self.hold.pass_on();
        }
    }
}

/// Takes results for [`Results`] to write.
#[derive(Clone)]
pub(super) struct Recorder(mpsc::UnboundedSender<Ended>);

pub(super) struct Results(mpsc::UnboundedReceiver<Ended>);

/// The channel is bounded by how many jobs a worker may hold.
pub(super) fn channel() -> (Recorder, Results) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Recorder(sender), Results(receiver))
}

impl Recorder {
    pub(super) fn record(&self, hold: Hold, transition: Transition, ran: Option<Ran>) {
        let at = Instant::now();
        self.0
            .send(Ended {
                hold,
                transition,
                ran,
                at,
            })
            .ok();
    }
}

impl Results {
    /// Ends when every recorder has gone and every result is written or given up.
    pub(super) async fn write_all(mut self, worker: &Worker) {
        let mut waiting = Vec::new();
        while self.receive(&mut waiting).await {
            let mut batches = Vec::new();
            while !waiting.is_empty() {
                batches.push(waiting.split_off(waiting.len().saturating_sub(MAX_BATCH_SIZE)));
            }
            while let Some(mut batch) = batches.pop() {
                match write(worker, &mut batch).await {
                    // One row may be to blame. Halving finds it, and records the others.
                    Err(error) if error.fault() == Fault::Rejected && batch.len() > 1 => {
                        let second_half = batch.split_off(batch.len() / 2);
                        batches.extend([second_half, batch]);
                    }
                    written => {
                        give_up_on_old(worker, &mut batch, written.err());
                        waiting.extend(batch);
                    }
                }
            }
        }
    }

    /// Adds the new results to those that wait for another try. Returns whether there are any.
    async fn receive(&mut self, waiting: &mut Vec<Ended>) -> bool {
        if waiting.is_empty() {
            self.0.recv_many(waiting, MAX_BATCH_SIZE).await;
        } else if let Ok(0) = timeout(RETRY_PAUSE, self.0.recv_many(waiting, 1)).await {
            sleep(RETRY_PAUSE).await;
        }
        // Lets the handlers that are about to end join this batch.
        tokio::task::yield_now().await;
        while let Ok(ended) = self.0.try_recv() {
            waiting.push(ended);
        }
        !waiting.is_empty()
    }
}

/// Leaves in `batch` the results that have to be tried again.
async fn write(worker: &Worker, batch: &mut Vec<Ended>) -> Result<(), Error> {
    let changes: Vec<_> = batch
        .iter()
        .map(|ended| (&*ended.hold.job, &ended.transition))
        .collect();
    let answers = apply(&worker.inbox.executor, Operation::JOBS, &changes).await?;
    for (ended, applied) in std::mem::take(batch).into_iter().zip(answers) {
        match applied {
            Applied::Yes => ended.finish(worker, true),
            Applied::LeaseLost => ended.finish(worker, false),
            Applied::Locked => batch.push(ended),
        }
    }
    Ok(())
}

/// A short outage need not repeat a job. After a lease's time it is repeated anyway.
fn give_up_on_old(worker: &Worker, batch: &mut Vec<Ended>, error: Option<Error>) {
    for ended in batch.extract_if(.., |ended| ended.at.elapsed() >= worker.lease) {
        let error = error
            .as_ref()
            .map_or("its row is locked".to_owned(), Error::to_string);
        let span = ended
            .ran
            .as_ref()
            .map_or_else(Span::current, |ran| ran.attempt.span.clone());
        tracing::warn!(parent: &span, error, "the worker failed to record a result");
        ended.finish(worker, false);
    }
}
