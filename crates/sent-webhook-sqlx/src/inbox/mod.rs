mod admin;
mod batches;
mod commit;
mod entry;
mod prune;
mod ready;
mod recover;
mod replay;
mod writer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sent_webhook::{BoxError, Delivery, Outcome, Receiver, receiver::Endpoint};
use sent_webhook_tower::SentEndpoint;
use tokio::sync::watch;

pub use self::{
    admin::{Counts, ListFilter},
    entry::{Entry, JobId, JobState},
    recover::LoggedEvent,
    replay::ReplayFilter,
    writer::Pushed,
};
use self::{commit::Committer, ready::Health, writer::Writer};
use crate::{
    Error, Job, Pool, Worker,
    backend::{IfMissing, NewRow},
    deadline,
    executor::{Executor, Operation},
    ledger::Keeper,
    metrics, place, schema,
    scope::Scope,
    task::Task,
    time::CENTURY,
    triggers::TriggerWatch,
};

/// Deliveries that are safely stored, and the state of the work on each.
///
/// Clones are cheap, and share their commits. The [crate](crate) has an example.
#[derive(Clone, Debug)]
pub struct Inbox {
    pub(crate) executor: Executor,
    pub(crate) scope: Scope,
    pub(crate) purpose: Purpose,
    pub(crate) keeper: Keeper,
    pub(crate) upkeep: Arc<Task>,
    pub(crate) triggers: TriggerWatch,
    pub(crate) watching: Arc<Task>,
    writer: Writer,
    health: Arc<Health>,
    push_timeout: Duration,
    /// Wakes this process's workers, which would otherwise wait for their next poll.
    pub(crate) arrivals: watch::Sender<()>,
    /// Set once an ordered worker that claims ahead has started. A push that gives its rows their places holds
    /// the order's lock until it commits, which would slow a worker that claims often.
    pub(crate) pushes_give_places: Arc<AtomicBool>,
}

/// What the process is, by how it opened the inbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Service,
    Tool,
}

impl Inbox {
    /// Connects to `sqlite:inbox.db` or `postgres://user@host/database`, and creates the SQLite
    /// file and the tables if they are missing.
    ///
    /// # Errors
    ///
    /// The URL is wrong, the database cannot be reached, or a later release has written to it.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::new(schema::connect(url, IfMissing::Create).await?)
            .repaired()
            .await
    }

    /// Connects to an inbox that exists, and neither creates nor upgrades it: for tools that inspect one.
    /// Its ledger raises no outcomes, unless you run a worker.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), or there is no inbox.
    pub async fn open(url: &str) -> Result<Self, Error> {
        Ok(Self {
            purpose: Purpose::Tool,
            ..Self::new(schema::connect(url, IfMissing::Refuse).await?)
        })
    }

    /// Uses the application's pool, and creates the tables if they are missing.
    ///
    /// Pushes and workers then share the pool with the application, so a pool that is used up
    /// holds pushes back. On SQLite, a push is as durable as the pool's commits: set WAL and
    /// `synchronous = FULL`, as [`connect`](Self::connect) does.
    ///
    /// # Errors
    ///
    /// The database cannot be reached, or a later release has written to it.
    pub async fn from_pool(pool: impl Into<Pool>) -> Result<Self, Error> {
        Self::new(schema::adopt(pool.into()).await?)
            .repaired()
            .await
    }

    fn new(executor: Executor) -> Self {
        metrics::register();
        let arrivals = watch::Sender::new(());
        let keeper = Keeper::new(executor.clone(), arrivals.clone());
        Self {
            writer: Writer::spawn(Committer::new(
                executor.clone(),
                arrivals.clone(),
                keeper.clone(),
            )),
            triggers: TriggerWatch::new(executor.clone(), keeper.clone()),
            watching: Arc::default(),
            keeper,
            upkeep: Arc::default(),
            executor,
            health: Arc::default(),
            scope: Scope::default(),
            purpose: Purpose::Service,
            push_timeout: Duration::from_secs(4),
            arrivals,
            pushes_give_places: Arc::default(),
        }
    }

    /// Mends what a restore can leave wrong.
    async fn repaired(self) -> Result<Self, Error> {
        // New ids could start again below the stored ones, where nothing conflicts. A role that
        // may not prevent that is told so by the first push that meets a conflict.
        let advanced = self
            .executor
            .run(Operation::QUICK, |db| Box::pin(db.advance_ids()));
        advanced.await.ok();
        self.watch_triggers().await?;
        Ok(self)
    }

    /// Checks them now, and from now on.
    pub(crate) async fn watch_triggers(&self) -> Result<(), Error> {
        self.triggers.check().await?;
        self.watching.start(self.triggers.clone().keep_watching());
        Ok(())
    }

    /// How long a push waits for its commit (default: 4 s). Keep it under Sent's timeout, which
    /// can be as short as 5 s.
    #[must_use]
    pub fn push_timeout(mut self, timeout: Duration) -> Self {
        self.push_timeout = timeout.min(CENTURY);
        self
    }

    /// Calls `hook` with the number of rows that a long task has just dealt with, for a progress
    /// bar. Those tasks are erasing and exporting, and opening, rebuilding, recording in and
    /// keeping up a ledger that comes from this handle. The hook must not block.
    #[must_use]
    pub fn on_progress(mut self, hook: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.keeper.progress = Some(Arc::new(hook));
        self
    }

    /// A handle that sees only this namespace, and the tenants under it.
    ///
    /// That applies to its counts, listings, retries, pruning and workers. A push still goes to
    /// its delivery's own namespace.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// let inbox = sent_webhook_sqlx::Inbox::open("sqlite:inbox.db").await?;
    /// let billing = inbox.in_namespace("billing");
    /// println!("{} of {} run again", billing.retry_dead().await?, inbox.counts().await?.dead);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            scope: Scope::of(namespace),
            ..self.clone()
        }
    }

    /// The pool, for transactions that [complete a job](Job::commit).
    ///
    /// With [`connect`](Self::connect) it has 10 connections by default, and the inbox itself uses
    /// none of them. It drops those that a failover has left read-only. On PostgreSQL its
    /// transactions are `READ COMMITTED`, but behind a pooler they are whatever the server's default is.
    pub fn pool(&self) -> &Pool {
        self.executor.pool()
    }

    /// Closes the database, for this handle and all its clones. [`serve`](Self::serve) calls it.
    ///
    /// On SQLite, every commit is then in the main file. A pool given to
    /// [`from_pool`](Self::from_pool) stays open.
    ///
    /// # Errors
    ///
    /// SQLite could not move its write-ahead log into the main file. Nothing is lost while the
    /// two stay together.
    pub async fn close(&self) -> Result<(), Error> {
        self.upkeep.stop();
        self.watching.stop();
        self.writer.close(deadline::CLOSE).await;
        self.executor.close(deadline::CLOSE).await
    }

    /// Stores a delivery, and returns once it is committed. Concurrent pushes share a commit.
    ///
    /// # Errors
    ///
    /// It may not be stored, so answer with a 5xx: the database failed or is slow, or about 4,000
    /// pushes or 64 MiB are already waiting. The cause is logged.
    pub async fn push(&self, delivery: &Delivery) -> Result<Pushed, Error> {
        let pushed = self.push_row(NewRow::new(delivery)).await;
        pushed.inspect_err(|error| {
            let event_id = delivery.event_id();
            tracing::error!(%error, event_id, "the inbox failed to store a delivery");
        })
    }

    async fn push_row(&self, mut row: NewRow) -> Result<Pushed, Error> {
        if self.pushes_give_places.load(Relaxed) {
            row.place = place::of_push(&row);
        }
        let pushed = metrics::measure_push(self.writer.push(row, self.push_timeout)).await;
        self.health.note(&pushed);
        pushed
    }

    /// The whole receiving side: a service that verifies each request, pushes it and answers.
    ///
    /// It answers 200 once the event is stored or is known to be a duplicate, and 503 if it may
    /// not be stored. The receiver's own dedupe store is not used. Give it to axum's
    /// `route_service`, to any tower stack, or to `sent_webhook_actix::endpoint`. The
    /// [crate](crate) has an example.
    pub fn endpoint(&self, receiver: Receiver) -> SentEndpoint {
        let inbox = self.clone();
        let push = move |delivery: Delivery| {
            let inbox = inbox.clone();
            async move {
                match inbox.push(&delivery).await {
                    Ok(Pushed::Stored) => Outcome::Handled,
                    Ok(Pushed::Duplicate) => Outcome::Duplicate,
                    Err(_) => Outcome::Failed,
                }
            }
        };
        Endpoint::new(receiver, push).into()
    }

    /// A worker that runs `handler` on each job. `Ok` completes the job. After an error or a
    /// panic, it is tried again.
    pub fn worker<F, Fut, E>(&self, handler: F) -> Worker
    where
        F: Fn(Job) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Worker::new(self.clone(), move |job| {
            let work = handler(job);
            Box::pin(async move { work.await.map_err(Into::into) })
        })
    }
}
