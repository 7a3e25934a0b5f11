//! Group commit. One task writes whatever is waiting, so a lone push is not delayed, and the
//! pushes that arrive during one commit share the next.

use std::{collections::HashSet, sync::Arc, time::Duration};

use sent_webhook::{Delivery, dedupe::Keys};
use sqlx::QueryBuilder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::scope::consumer;
use crate::{Error, ErrorKind, Pool, database::on_pool, error::within};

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
    keys: Keys,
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
                commit(&pool, std::mem::take(&mut batch)).await;
                arrivals.send_replace(());
            }
        });
        let room = Arc::new(Semaphore::new(QUEUE_BYTES as usize));
        Self { queue, room }
    }

    pub(super) async fn push(&self, delivery: &Delivery) -> Result<Pushed, Error> {
        let size = u32::try_from(delivery.body().len() + PUSH_BYTES).unwrap_or(u32::MAX);
        let room = Arc::clone(&self.room).try_acquire_many_owned(size.min(QUEUE_BYTES));
        let overloaded = |_| Error::new(ErrorKind::Overloaded, "too many pushes are waiting");
        let (reply, pushed) = oneshot::channel();
        let push = Push {
            _room: room.map_err(overloaded)?,
            delivery: delivery.clone(),
            keys: delivery.keys(),
            reply,
        };
        self.queue.send(push).map_err(|_| Error::runtime_gone())?;
        pushed.await.map_err(|_| Error::runtime_gone())?
    }
}

async fn commit(pool: &Pool, mut batch: Vec<Push>) {
    // In one order everywhere, or two receivers with the same events would deadlock.
    batch.sort_by_key(|push| push.keys.event());
    let mut batches = vec![batch];
    while let Some(mut batch) = batches.pop() {
        let mut inserted = within(COMMIT_TIMEOUT, insert(pool, &batch)).await;
        if batch.len() > 1
            && inserted
                .as_ref()
                .is_err_and(|error| error.refusal().is_some())
        {
            // One row may be to blame. Halving finds it, and stores the others.
            batches.extend([batch.split_off(batch.len() / 2), batch]);
            continue;
        }
        for Push { keys, reply, .. } in batch {
            let keys = (
                keys.event().as_bytes().into(),
                keys.signed().as_bytes().into(),
            );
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

/// Returns the keys of the rows that are new.
async fn insert(pool: &Pool, batch: &[Push]) -> Result<HashSet<(Vec<u8>, Vec<u8>)>, Error> {
    let now = pool.dialect().now;
    on_pool!(pool, |pool| {
        let mut insert = QueryBuilder::new(
            "INSERT INTO sent_webhook_inbox (state, state_at, received_at, event_key, signed_key,
                 namespace, consumer, event_id, signed_id, body) ",
        );
        insert.push_values(batch, |mut row, Push { delivery, keys, .. }| {
            row.push("'pending'")
                .push(now)
                .push(now)
                .push_bind(&keys.event().as_bytes()[..])
                .push_bind(&keys.signed().as_bytes()[..])
                .push_bind(delivery.namespace().as_bytes())
                .push_bind(consumer(delivery.namespace()).as_bytes())
                .push_bind(delivery.event_id())
                .push_bind(delivery.signed_id())
                .push_bind(&delivery.body()[..]);
        });
        insert.push(" ON CONFLICT DO NOTHING RETURNING event_key, signed_key");
        let inserted = insert.build_query_as().fetch_all(pool).await?;
        Ok(inserted.into_iter().collect())
    })
}
