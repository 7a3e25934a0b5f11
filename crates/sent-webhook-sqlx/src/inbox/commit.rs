//! Gets one batch of pushes stored, and keeps a push that cannot be from holding up the others.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, watch},
    time::{Instant, sleep},
};

use super::Pushed;
use crate::{
    Error, ErrorKind,
    backend::{Access, Fault, NewRow, RowKeys, Tables},
    executor::{Executor, Operation},
    ledger::{Batch, Keeper},
    time::millis,
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The latest result of a push: none yet, a failure that may still be overcome, or its end.
type Progress = Option<Result<Pushed, Error>>;

pub(super) struct Push {
    row: NewRow,
    deadline: Instant,
    /// When a try began that may have stored it, though no answer came.
    uncertain_since: Option<Instant>,
    progress: watch::Sender<Progress>,
    _room: OwnedSemaphorePermit,
}

impl Push {
    pub(super) fn new(
        row: NewRow,
        deadline: Instant,
        room: OwnedSemaphorePermit,
    ) -> (Self, watch::Receiver<Progress>) {
        let (progress, receiver) = watch::channel(None);
        let push = Self {
            row,
            deadline,
            uncertain_since: None,
            progress,
            _room: room,
        };
        (push, receiver)
    }

    /// If the request has gone, Sent's retry will be a duplicate.
    fn succeed(self, pushed: Pushed) {
        self.progress.send_replace(Some(Ok(pushed)));
    }

    /// A timeout says less than whatever went wrong before it.
    fn note(&self, error: &Error) {
        if error.kind() != ErrorKind::TimedOut || self.progress.borrow().is_none() {
            self.progress.send_replace(Some(Err(error.clone())));
        }
    }
}

pub(super) struct Committer {
    executor: Executor,
    arrivals: watch::Sender<()>,
    keeper: Keeper,
    /// Pushes that wait for another transaction take turns, and so use one connection in all.
    blocked: Mutex<()>,
}

impl Committer {
    pub(super) fn new(executor: Executor, arrivals: watch::Sender<()>, keeper: Keeper) -> Self {
        Self {
            executor,
            arrivals,
            keeper,
            blocked: Mutex::default(),
        }
    }

    /// Ends when the batch is stored or refused, or has been handed on to other tasks.
    pub(super) fn commit(self: Arc<Self>, mut batch: Vec<Push>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut pause = Duration::ZERO;
            while let Err(fault) = self.try_commit(&mut batch).await {
                match fault {
                    Fault::Unavailable => sleep(std::mem::replace(&mut pause, RETRY_PAUSE)).await,
                    // One row may be to blame, or another receiver has the same events in another
                    // order. Halving finds the row, and stores the others.
                    Fault::Locked | Fault::Rejected if batch.len() > 1 => {
                        tokio::spawn(Arc::clone(&self).commit(batch.split_off(batch.len() / 2)));
                        tokio::spawn(self.commit(batch));
                        return;
                    }
                    Fault::Locked => {
                        tokio::spawn(self.wait_for_lock(batch));
                        return;
                    }
                    _ => return,
                }
            }
        })
    }

    /// Most often, another receiver is in the middle of storing a copy of this event.
    async fn wait_for_lock(self: Arc<Self>, mut batch: Vec<Push>) {
        loop {
            let turn = self.blocked.lock().await;
            let Err(Fault::Locked | Fault::Unavailable) = self.try_commit(&mut batch).await else {
                return;
            };
            drop(turn);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Leaves in `batch` the pushes that failed, each with the error noted.
    async fn try_commit(&self, batch: &mut Vec<Push>) -> Result<(), Fault> {
        let started = Instant::now();
        batch.retain(|push| push.deadline > started);
        let Some(deadline) = batch.iter().map(|push| push.deadline).max() else {
            return Ok(());
        };
        // A first try gets half the time, so that a stalled connection leaves time for another.
        let is_first = batch.iter().all(|push| push.uncertain_since.is_none());
        let left = deadline - started;
        let operation = Operation::push(if is_first { left / 2 } else { left }, left);

        let stored = self.store(operation, batch).await;
        stored.map_err(|error| {
            for push in batch {
                push.note(&error);
                if error.fault() == Fault::Unavailable {
                    push.uncertain_since.get_or_insert(started);
                }
            }
            error.fault()
        })
    }

    async fn store(&self, operation: Operation, batch: &mut Vec<Push>) -> Result<(), Error> {
        let mut repaired = Ok(());
        // A conflict on anything but the keys is most likely an id that a restore has reused.
        for is_last in [false, false, true] {
            self.insert(operation, batch).await?;
            self.answer_copies(operation, batch).await?;
            if batch.is_empty() {
                return Ok(());
            }
            if !is_last {
                repaired = self
                    .executor
                    .run(operation, |db| Box::pin(db.advance_ids()))
                    .await;
            }
        }
        repaired?;
        let message = "the database discarded the row though it has neither of its keys: look for \
                       a trigger, rule or unique index that was added to sent_webhook_inbox";
        Err(Error::new(ErrorKind::Database, message))
    }

    async fn insert(&self, operation: Operation, batch: &mut Vec<Push>) -> Result<(), Error> {
        let rows = &rows_of(batch);
        let inserted = match self.insert_with_facts(operation, rows).await? {
            Some(inserted) => inserted,
            None => self.executor.run(operation, |db| db.insert(rows)).await?,
        };
        let any = !inserted.is_empty();
        let mut inserted: HashSet<_> = inserted.into_iter().collect();
        // Of two copies in one batch, only the first is new.
        let is_new = |push: &mut Push| inserted.remove(&push.row.keys);
        for push in batch.extract_if(.., is_new) {
            push.succeed(Pushed::Stored);
        }
        if any {
            self.arrivals.send_replace(());
        }
        Ok(())
    }

    /// Gives `None` if the rows are to be stored alone. The ledger's trigger then notes them, and
    /// they are folded in later.
    async fn insert_with_facts(
        &self,
        operation: Operation,
        rows: &[&NewRow],
    ) -> Result<Option<Vec<RowKeys>>, Error> {
        let read = operation.access(Access::Read);
        let inserted = async {
            let tables = self.keeper.recent_rights(read).await?.writable;
            if tables == Tables::None {
                return Ok(None);
            }
            let batch = Batch::new(rows);
            let write = operation.access(batch.access());
            let insert = self
                .executor
                .run(write, |db| Box::pin(batch.insert(db, tables)));
            insert.await.map(Some)
        };
        match inserted.await {
            Err(error) if matches!(error.fault(), Fault::Permanent | Fault::Rejected) => {
                tracing::warn!(%error, "could not store events with their ledger facts, so trying without");
                self.keeper.doubt_rights();
                Ok(None)
            }
            inserted => inserted,
        }
    }

    /// A push is a duplicate only if one of its keys is seen in the table.
    async fn answer_copies(
        &self,
        operation: Operation,
        batch: &mut Vec<Push>,
    ) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let rows = &rows_of(batch);
        let read = operation.access(Access::Read);
        let ages = self.executor.run(read, |db| Box::pin(db.find_copies(rows)));
        let mut ages = ages.await?.into_iter();
        for push in std::mem::take(batch) {
            match (ages.next().flatten(), push.uncertain_since) {
                (None, _) => batch.push(push),
                // The row is no older than the try whose answer was lost, so it is that try's.
                (Some(age), Some(since)) if age <= millis(since.elapsed()) + 1 => {
                    self.arrivals.send_replace(());
                    push.succeed(Pushed::Stored);
                }
                (Some(_), _) => push.succeed(Pushed::Duplicate),
            }
        }
        Ok(())
    }
}

fn rows_of(batch: &[Push]) -> Vec<&NewRow> {
    batch.iter().map(|push| &push.row).collect()
}
