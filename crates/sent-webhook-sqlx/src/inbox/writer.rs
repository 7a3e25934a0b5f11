//! Group commit. One task writes whatever is waiting, so a lone push is not delayed, and the
//! pushes that arrive during one commit share the next.

use std::{sync::Arc, time::Duration};

use sent_webhook::{Delivery, dedupe::Key};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::insert::insert;
use crate::{Error, ErrorKind, Pool, error::within};

const QUEUE_BYTES: u32 = 64 * 1024 * 1024;
/// Counted for each push besides its body, for the request that waits on it.
const PUSH_BYTES: usize = 16 * 1024;
const MOST_IN_A_COMMIT: usize = 256;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

/// What became of a push. Either way the event is stored, so answer with a 2xx.
///
/// [`Worker`](crate::Worker) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pushed {
    /// It is a new job.
    Stored,
    /// The inbox already had one of its keys.
    Duplicate,
}

#[derive(Clone, Debug)]
pub(super) struct Writer {
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<Push>,
    room: Arc<Semaphore>,
}

struct Push {
    delivery: Delivery,
    keys: [Key; 2],
    reply: oneshot::Sender<Result<Pushed, Error>>,
    _room: OwnedSemaphorePermit,
}

impl Writer {
    /// The task ends when the last clone is dropped and the queue is written.
    pub(super) fn spawn(pool: Pool, arrivals: watch::Sender<()>) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MOST_IN_A_COMMIT).await > 0 {
                let shared = batch.len() > 1;
                commit(&pool, std::mem::take(&mut batch)).await;
                arrivals.send_replace(());
                if shared {
                    // Under load, lets the tasks that are ready to push join the next commit.
                    tokio::task::yield_now().await;
                }
            }
        });
        let room = Arc::new(Semaphore::new(QUEUE_BYTES as usize));
        Self { queue, room }
    }

    pub(super) async fn push(&self, delivery: &Delivery) -> Result<Pushed, Error> {
        let size = u32::try_from(delivery.body().len() + PUSH_BYTES).unwrap_or(u32::MAX);
        let room = Arc::clone(&self.room).try_acquire_many_owned(size.min(QUEUE_BYTES));
        let overloaded = |_| Error::new(ErrorKind::Overloaded, "too many pushes are waiting");
        let (keys, (reply, pushed)) = (delivery.keys(), oneshot::channel());
        let push = Push {
            _room: room.map_err(overloaded)?,
            delivery: delivery.clone(),
            keys: [keys.event(), keys.signed()],
            reply,
        };
        self.queue.send(push).map_err(|_| Error::runtime_gone())?;
        pushed.await.map_err(|_| Error::runtime_gone())?
    }
}

async fn commit(pool: &Pool, mut batch: Vec<Push>) {
    // In one order everywhere, or two receivers with the same events would deadlock.
    batch.sort_by_key(|push| push.keys[0]);
    let mut batches = vec![batch];
    while let Some(mut batch) = batches.pop() {
        let rows = Vec::from_iter(batch.iter().map(|push| (&push.delivery, push.keys)));
        let mut inserted = within(COMMIT_TIMEOUT, insert(pool, &rows)).await;
        if batch.len() > 1 && inserted.as_ref().is_err_and(Error::may_be_one_rows) {
            // One row may be to blame. Halving finds it, and stores the others.
            batches.extend([batch.split_off(batch.len() / 2), batch]);
            continue;
        }
        for Push { keys, reply, .. } in batch {
            let pushed = match inserted.as_mut().map(|inserted| inserted.remove(&keys)) {
                Ok(true) => Ok(Pushed::Stored),
                Ok(false) => Ok(Pushed::Duplicate),
                Err(error) => Err(error.clone()),
            };
            // If the request has gone, Sent's retry will be a duplicate.
            reply.send(pushed).ok();
        }
    }
}
