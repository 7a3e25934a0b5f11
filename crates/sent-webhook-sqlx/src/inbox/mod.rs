//! The handle that users hold, and what an operator does through it.

mod admin;
#[cfg(feature = "metrics")]
mod gauges;
mod open;
mod prune;
mod ready;
mod recover;
mod replay;
mod tenants;

use std::{sync::Arc, time::Duration};

use sent_webhook::{Delivery, Outcome, Receiver, receiver::Endpoint};
use sent_webhook_tower::SentEndpoint;
use tokio::{sync::watch, time::Instant};

use self::ready::Health;
pub use self::{
    admin::{Counts, ListFilter},
    recover::LoggedEvent,
    replay::ReplayFilter,
};
use crate::{
    database::{Database, Operation, Pool, deadline},
    error::Error,
    facts::names::Names,
    gate::Gate,
    metrics,
    model::NewEvent,
    push::{Pushed, Writer},
    schema::Purpose,
    sweeper::Sweeper,
    task::Task,
    time::CENTURY,
};

/// Deliveries that are safely stored, and the state of the work on each.
///
/// Clones are cheap, and share their commits. The [crate](crate) has an example.
#[derive(Clone, Debug)]
pub struct Inbox {
    pub(crate) database: Database,
    pub(crate) names: Names,
    pub(crate) purpose: Purpose,
    pub(crate) gate: Gate,
    pub(crate) sweeper: Sweeper,
    /// Wakes this process's workers, which would otherwise wait for their next poll.
    pub(crate) arrivals: watch::Sender<()>,
    pub(crate) shared: Arc<Shared>,
    writer: Writer,
    push_timeout: Duration,
    runtime: tokio::runtime::Handle,
}

/// What the clones of one handle have in common. Its tasks stop when the last of them is dropped.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub(crate) sweeping: Task,
    upgrading: Task,
    health: Health,
}

impl Inbox {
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
        self.sweeper.progress = Some(Arc::new(hook));
        self
    }

    /// The pool, for transactions that [complete a job](crate::Job::commit).
    ///
    /// With [`connect`](Self::connect) it has 10 connections by default, and the inbox itself uses
    /// none of them. It drops those that a failover has left read-only. On PostgreSQL its
    /// transactions are `READ COMMITTED`, but behind a pooler they are whatever the server's default is.
    pub fn pool(&self) -> &Pool {
        self.database.pool()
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
        self.shared.sweeping.stop();
        self.shared.upgrading.stop();
        let (_, ()) = tokio::join!(
            self.record_receivers(Operation::QUICK),
            self.writer.close(deadline::CLOSE)
        );
        self.database.close(deadline::CLOSE).await
    }

    /// Stores a delivery, and returns once it is committed. Concurrent pushes share a commit.
    ///
    /// # Errors
    ///
    /// It may not be stored, so answer with a 5xx: the database failed or is slow, or about 4,000
    /// pushes or 64 MiB are already waiting. The cause is logged.
    pub async fn push(&self, delivery: &Delivery) -> Result<Pushed, Error> {
        let event = NewEvent::of_delivery(delivery);
        if let Some(receiver) = &event.receiver {
            self.names.note_push(receiver);
        }
        let pushed = self.push_event(event).await;
        pushed.inspect_err(|error| {
            let event_id = delivery.event_id();
            tracing::error!(%error, event_id, "the inbox failed to store a delivery");
        })
    }

    async fn push_event(&self, event: NewEvent) -> Result<Pushed, Error> {
        let started = Instant::now();
        let pushed = self.writer.push(event, self.push_timeout).await;
        let result = match pushed {
            Ok(Pushed::Stored) => "stored",
            Ok(Pushed::Duplicate) => "duplicate",
            Err(_) => "failed",
        };
        metrics::count_push(result, started.elapsed());
        self.shared.health.note(&pushed);
        pushed
    }

    /// The whole receiving side: a service that verifies each request, pushes it and answers.
    ///
    /// It answers 200 once the event is stored or is known to be a duplicate, and 503 if it may
    /// not be stored. The receiver's own dedupe store is not used. Give it to axum's
    /// `route_service`, to any tower stack, or to `sent_webhook_actix::endpoint`. The
    /// [crate](crate) has an example.
    pub fn endpoint(&self, receiver: Receiver) -> SentEndpoint {
        self.announce(&receiver);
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
}
