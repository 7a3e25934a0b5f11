//! Gets one batch of pushes stored, and keeps a push that cannot be from holding up the others.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use sent_webhook::dedupe::Keys;
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, watch},
    time::{Instant, sleep},
};

use super::batch;
use crate::{
    database::{Access, Database, Operation},
    error::{Error, ErrorKind, Fault},
    model::{NewEvent, Settings},
    mutex::lock,
    tables::{events, settings},
    time::millis,
    upgrade,
};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_REPAIRS: usize = 2;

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

/// The latest result of a push: none yet, a failure that may still be overcome, or its end.
type Progress = Option<Result<Pushed, Error>>;

pub(super) struct Push {
    row: NewEvent,
    deadline: Instant,
    /// When a try began that may have stored it, though no answer came.
    uncertain_since: Option<Instant>,
    progress: watch::Sender<Progress>,
    _room: OwnedSemaphorePermit,
}

impl Push {
    pub(super) fn new(
        row: NewEvent,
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

pub(crate) struct Committer {
    database: Database,
    arrivals: watch::Sender<()>,
    /// As they were last read. A push that finds them changed stores nothing.
    settings: std::sync::Mutex<Arc<Settings>>,
    /// Pushes that wait for another transaction take turns, and so use one connection in all.
    blocked: Mutex<()>,
}

impl Committer {
    pub(crate) fn new(database: Database, arrivals: watch::Sender<()>, settings: Settings) -> Self {
        Self {
            database,
            arrivals,
            settings: Arc::new(settings).into(),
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

    /// Another receiver is in the middle of storing a copy of this event, or a slow claim has its lane.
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

    /// An event that is neither stored nor a copy has met changed settings or, after a restore, an id
    /// that is in use.
    async fn store(&self, operation: Operation, batch: &mut Vec<Push>) -> Result<(), Error> {
        let mut repaired = Ok(());
        let mut repairs = 0;
        loop {
            let settings = Arc::clone(&lock(&self.settings));
            let inserted = self.insert(operation, &settings, batch).await;
            // The tables that an upgrade leaves behind can be dropped at any time.
            let may_lack_a_table = |error: &Error| {
                settings.is_upgrading && matches!(error.fault(), Fault::Permanent | Fault::Rejected)
            };
            if inserted
                .as_ref()
                .is_err_and(|error| !may_lack_a_table(error))
            {
                return inserted;
            }
            self.answer_copies(operation, batch).await?;
            if batch.is_empty() {
                return Ok(());
            }
            if self.read_settings(operation).await? != settings.revision {
                continue;
            }
            inserted?;
            repairs += 1;
            if repairs > MAX_REPAIRS {
                repaired?;
                return Err(Error::database(
                    "the database discarded the row though it has neither of its keys: look for a trigger, \
                     rule or unique index that was added to sent_webhook_events",
                ));
            }
            repaired = self
                .database
                .run(operation, |db| Box::pin(events::advance_ids(db)))
                .await;
        }
    }

    /// Returns their revision.
    async fn read_settings(&self, operation: Operation) -> Result<Option<i64>, Error> {
        let read = self.database.run(operation.access(Access::Read), |db| {
            Box::pin(settings::read(db))
        });
        let settings = read.await?;
        let revision = settings.revision;
        *lock(&self.settings) = Arc::new(settings);
        Ok(revision)
    }

    async fn insert(
        &self,
        operation: Operation,
        settings: &Settings,
        batch: &mut Vec<Push>,
    ) -> Result<(), Error> {
        if settings.has_older_rows {
            self.answer_copies_of_old_events(operation, settings, batch)
                .await?;
        }
        let rows: Vec<_> = batch.iter().map(|push| &push.row).collect();
        let stored = self.database.run(operation.access(Access::Atomic), |db| {
            Box::pin(batch::store(db, settings, &rows))
        });
        let mut stored: HashSet<_> = stored.await?.into_iter().collect();
        let has_stored_any = !stored.is_empty();
        for push in batch.extract_if(.., |push| stored.remove(&push.row.keys.event())) {
            push.succeed(Pushed::Stored);
        }
        if has_stored_any {
            self.arrivals.send_replace(());
        }
        Ok(())
    }

    async fn answer_copies_of_old_events(
        &self,
        operation: Operation,
        settings: &Settings,
        batch: &mut Vec<Push>,
    ) -> Result<(), Error> {
        let events: Vec<_> = batch.iter().map(|push| &push.row).collect();
        if !settings.is_upgrading && events.iter().all(|event| event.delivery_keys.is_none()) {
            return Ok(());
        }
        let read = self.database.run(operation.access(Access::Read), |db| {
            Box::pin(upgrade::are_stored(db, settings, &events))
        });
        let mut are_stored = read.await?.into_iter();
        for push in batch.extract_if(.., |_| are_stored.next() == Some(true)) {
            push.succeed(Pushed::Duplicate);
        }
        Ok(())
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
        let keys = keys_of(batch);
        let read = operation.access(Access::Read);
        let ages = self
            .database
            .run(read, |db| Box::pin(events::find_copies(db, &keys)));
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

fn keys_of(batch: &[Push]) -> Vec<Keys> {
    batch.iter().map(|push| push.row.keys).collect()
}
