//! Group commit. One task takes whatever is waiting, so a lone push is not delayed, and the
//! pushes that arrive during one commit share the next.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc},
    time::{Instant, timeout, timeout_at},
};

use super::commit::{Committer, Push, Pushed};
use crate::{
    error::{Error, ErrorKind},
    model::NewEvent,
};

const QUEUE_BYTES: u32 = 64 * 1024 * 1024;
/// Counted for each push besides its body, for the request that waits on it.
const PUSH_BYTES: usize = 16 * 1024;
const MAX_BATCH_SIZE: usize = 256;
/// After this long, later pushes stop waiting for a commit and take another connection.
const SLOW_COMMIT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub(crate) struct Writer {
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<Push>,
    room: Arc<Semaphore>,
}

impl Writer {
    /// The task ends when the last clone is dropped and the queue is written.
    pub(crate) fn spawn(committer: Committer) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        let committer = Arc::new(committer);
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MAX_BATCH_SIZE).await > 0 {
                let shared = batch.len() > 1;
                let mut commit = Arc::clone(&committer).commit(std::mem::take(&mut batch));
                if timeout(SLOW_COMMIT, &mut commit).await.is_err() {
                    tokio::spawn(commit);
                }
                if shared {
                    // Under load, lets the tasks that are ready to push join the next commit.
                    tokio::task::yield_now().await;
                }
            }
        });
        let room = Arc::new(Semaphore::new(QUEUE_BYTES as usize));
        Self { queue, room }
    }

    pub(crate) async fn push(&self, row: NewEvent, limit: Duration) -> Result<Pushed, Error> {
        let room = self.reserve(size(&row))?;
        let deadline = Instant::now() + limit;
        let (push, mut progress) = Push::new(row, deadline, room);
        self.queue.send(push).map_err(|_| Error::runtime_gone())?;

        // The last result to be sent stands, once the committer has dropped the push.
        let ended = async { while progress.changed().await.is_ok() {} };
        let in_time = timeout_at(deadline, ended).await.is_ok() && Instant::now() < deadline;
        match (progress.borrow().clone(), in_time) {
            (Some(Ok(pushed)), _) => Ok(pushed),
            (Some(Err(error)), true) => Err(error),
            (None, true) => Err(Error::runtime_gone()),
            (last, false) => Err(Error::timed_out(limit, last.and_then(Result::err).as_ref())),
        }
    }

    /// Fails as a push of an ordinary size would, if too many are waiting.
    pub(crate) fn check_room(&self) -> Result<(), Error> {
        self.reserve(2 * PUSH_BYTES as u32).map(drop)
    }

    fn reserve(&self, bytes: u32) -> Result<OwnedSemaphorePermit, Error> {
        Arc::clone(&self.room)
            .try_acquire_many_owned(bytes)
            .map_err(|error| match error {
                TryAcquireError::Closed => Error::closed(),
                _ => Error::new(ErrorKind::Overloaded, "too many pushes are waiting"),
            })
    }

    /// Refuses new pushes, once those that are waiting have ended or `patience` has run out.
    pub(crate) async fn close(&self, patience: Duration) {
        let _all = timeout(patience, self.room.acquire_many(QUEUE_BYTES)).await;
        self.room.close();
    }
}

fn size(row: &NewEvent) -> u32 {
    let bytes = u32::try_from(row.body.len() + PUSH_BYTES);
    bytes.unwrap_or(u32::MAX).min(QUEUE_BYTES)
}
