//! Writes the jobs' results, many to a statement.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, MutexGuard, mpsc, oneshot},
    task::{JoinSet, yield_now},
    time::{Instant, sleep_until, timeout_at},
};
use tracing::{Instrument, Span};

use super::{
    Worker,
    apply::{Applied, MAX_BATCH_SIZE, apply},
    attempt::Attempt,
    held::{Hold, Ready},
    shared::Shared,
};
use crate::{
    Error, JobState,
    backend::{ClaimedRow, Fault, Transition},
    executor::Operation,
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Smaller batches cost more in commits than writing them side by side gains.
const MIN_SIDE_BY_SIDE: usize = 64;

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
    /// Takes the successor back to the job's task.
    reply: oneshot::Sender<Ready>,
}

impl Ended {
    fn finish(self, worker: &Worker, successor: Option<ClaimedRow>) {
        if let Some(ran) = &self.ran {
            ran.report(worker, Some(&self.transition));
        }
        if let Some(row) = successor {
            let ready = Ready {
                hold: self.hold.pass_to(&row, self.at + worker.lease),
                contents: row.contents,
            };
            self.reply.send(ready).ok();
        } else if let JobState::Done | JobState::Dead = self.transition.state() {
            self.hold.pass_on();
        }
    }

    fn give_up(self, worker: &Worker) {
        if let Some(ran) = &self.ran {
            ran.report(worker, None);
        }
    }
}

/// Takes results for [`Results`] to write.
#[derive(Clone)]
pub(super) struct Recorder(mpsc::UnboundedSender<Ended>);

pub(super) struct Results(Mutex<mpsc::UnboundedReceiver<Ended>>);

/// The sole right to take results.
type Receiver<'a> = MutexGuard<'a, mpsc::UnboundedReceiver<Ended>>;

/// The channel is bounded by how many jobs a worker may hold.
pub(super) fn channel() -> (Recorder, Results) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Recorder(sender), Results(Mutex::new(receiver)))
}

impl Recorder {
    /// Once that is written, the receiver gets the job's successor if it has been leased.
    pub(super) fn record(
        &self,
        hold: Hold,
        transition: Transition,
        ran: Option<Ran>,
    ) -> oneshot::Receiver<Ready> {
        let (reply, successor) = oneshot::channel();
        let ended = Ended {
            hold,
            transition,
            ran,
            at: Instant::now(),
            reply,
        };
        self.0.send(ended).ok();
        successor
    }
}

impl Results {
    /// Ends when every recorder has gone and every result is written or given up.
    pub(super) async fn write_all(self, shared: &Arc<Shared>) {
        let worker = &shared.worker;
        if worker.prefetch == 0 {
            return self.keep_writing(worker, MAX_BATCH_SIZE).await;
        }
        // In order, these commits lease most of the jobs too, so two halves are written side by side.
        let half = shared.capacity.half();
        let results = Arc::new(self);
        let mut writers = JoinSet::new();
        for _ in 0..2 {
            let results = Arc::clone(&results);
            let shared = Arc::clone(shared);
            let write = async move { results.keep_writing(&shared.worker, half).await };
            writers.spawn(write.in_current_span());
        }
        writers.join_all().await;
    }

    /// It takes up to `limit` new results at a time.
    async fn keep_writing(&self, worker: &Worker, limit: usize) {
        let mut waiting = Vec::new();
        loop {
            let receiver = self.receive(&mut waiting, limit).await;
            if waiting.is_empty() {
                return;
            }
            // While a few results are written, the next ones gather for one commit.
            let _receiver = receiver.filter(|_| waiting.len() < MIN_SIDE_BY_SIDE.min(limit));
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

    /// Adds the new results to those that wait for another try. It gives the receiver if it has taken any.
    async fn receive(&self, waiting: &mut Vec<Ended>, limit: usize) -> Option<Receiver<'_>> {
        if waiting.is_empty() {
            return self.take(waiting, limit).await;
        }
        let retry_at = Instant::now() + RETRY_PAUSE;
        let receiver = timeout_at(retry_at, self.take(waiting, limit)).await.ok()?;
        if receiver.is_none() {
            sleep_until(retry_at).await;
        }
        receiver
    }

    /// Gives `None` once every recorder has gone.
    async fn take(&self, waiting: &mut Vec<Ended>, limit: usize) -> Option<Receiver<'_>> {
        let mut receiver = self.0.lock().await;
        let mut taken = receiver.recv_many(waiting, limit).await;
        if taken == 0 {
            return None;
        }
        while taken < limit {
            // Lets the handlers that are about to end join this batch.
            yield_now().await;
            if receiver.is_empty() {
                break;
            }
            taken += receiver.recv_many(waiting, limit - taken).await;
        }
        Some(receiver)
    }
}

/// Leaves in `batch` the results that have to be tried again.
async fn write(worker: &Worker, batch: &mut Vec<Ended>) -> Result<(), Error> {
    let changes: Vec<_> = batch
        .iter()
        .map(|ended| (&*ended.hold.job, &ended.transition))
        .collect();
    let answers = apply(worker, Operation::JOBS, &changes).await?;
    for (ended, applied) in std::mem::take(batch).into_iter().zip(answers) {
        match applied {
            Applied::Yes { successor } => ended.finish(worker, successor),
            Applied::LeaseLost => ended.give_up(worker),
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
        ended.give_up(worker);
    }
}
