//! Connects, and creates or upgrades the tables.

use std::{sync::Arc, time::Duration};

use sent_webhook::internal::load_tables;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::Inbox;
use crate::{
    database::{Database, IfMissing, Operation, Pool},
    error::Error,
    facts::names::Names,
    gate::Gate,
    metrics,
    push::{Committer, Writer},
    schema::{self, Purpose},
    sweeper::Sweeper,
    tables::events,
    upgrade,
};

/// A small database is upgraded by the time that connecting returns.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(1);

impl Inbox {
    /// Connects to `sqlite:inbox.db` or `postgres://user@host/database`, and creates the SQLite
    /// file and the tables if they are missing.
    ///
    /// It starts to [upgrade](Self::upgrade) a database in an earlier format, and goes on with that in the background.
    ///
    /// # Errors
    ///
    /// The URL is wrong, the database cannot be reached, or a later release has written to it.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::new(
            Database::connect(url, IfMissing::Create).await?,
            Purpose::Service,
        )
        .await
    }

    /// Connects to an inbox that exists, and neither creates nor upgrades it: for tools that inspect one.
    /// Its ledger does no work in the background, and raises no outcomes unless you run a worker.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), or there is no inbox, or it is in an earlier format.
    pub async fn open(url: &str) -> Result<Self, Error> {
        Self::new(
            Database::connect(url, IfMissing::Refuse).await?,
            Purpose::Tool,
        )
        .await
    }

    /// Uses the application's pool, and creates or upgrades the tables as [`connect`](Self::connect) does.
    ///
    /// Pushes and workers then share the pool with the application, so a pool that is used up
    /// holds pushes back. On SQLite, a push is as durable as the pool's commits: set WAL and
    /// `synchronous = FULL`, as [`connect`](Self::connect) does.
    ///
    /// # Errors
    ///
    /// The database cannot be reached, or a later release has written to it.
    pub async fn from_pool(pool: impl Into<Pool>) -> Result<Self, Error> {
        Self::new(Database::adopt(pool.into()).await?, Purpose::Service).await
    }

    /// Upgrades an inbox to this release's format, and returns when that is complete. Processes of
    /// earlier releases can no longer use it then.
    ///
    /// `on_progress` gets the number of rows in each batch. If this is interrupted, it or any service
    /// goes on from there. Meanwhile pushes are stored, and everything else waits or fails with
    /// [`LedgerBehind`](crate::ErrorKind::LedgerBehind).
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect), or there is no inbox, or a stored row cannot be read.
    pub async fn upgrade(
        url: &str,
        on_progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let database = Database::connect(url, IfMissing::Refuse).await?;
        match schema::prepare(&database, Purpose::Tool).await {
            Err(error) if error.kind() == crate::error::ErrorKind::OlderFormat => {
                schema::prepare(&database, Purpose::Service).await?;
            }
            checked => checked?,
        }
        let inbox = Self::new(database, Purpose::Tool)
            .await?
            .on_progress(on_progress);
        upgrade::finish(&inbox.sweeper).await?;
        inbox.close().await
    }

    async fn new(database: Database, purpose: Purpose) -> Result<Self, Error> {
        schema::prepare(&database, purpose).await?;
        if purpose == Purpose::Service {
            // A push needs them, to find its contact's lane.
            tokio::task::spawn_blocking(load_tables).await.ok();
        }
        metrics::register();
        let arrivals = watch::Sender::new(());
        let sweeper = Sweeper::new(database.clone(), arrivals.clone());
        let committer = Committer::new(
            database.clone(),
            arrivals.clone(),
            sweeper.settings().await?,
        );
        let inbox = Self {
            gate: Gate::new(database.clone()),
            database,
            names: Names::default(),
            runtime: tokio::runtime::Handle::current(),
            purpose,
            sweeper,
            arrivals,
            shared: Arc::default(),
            writer: Writer::spawn(committer),
            push_timeout: Duration::from_secs(4),
        };
        if purpose == Purpose::Service {
            inbox.mend().await?;
        }
        Ok(inbox)
    }

    /// Deals with what a restore or an upgrade has left to do.
    async fn mend(&self) -> Result<(), Error> {
        // New ids could start again below the stored ones, where nothing conflicts. A role that
        // may not prevent that is told so by the first push that meets a conflict.
        let advanced = self
            .database
            .run(Operation::QUICK, |db| Box::pin(events::advance_ids(db)));
        advanced.await.ok();

        let is_unfinished = self
            .database
            .run(Operation::READ, |db| Box::pin(upgrade::is_unfinished(db)));
        if is_unfinished.await? {
            let upgrade = upgrade::keep_trying(self.sweeper.clone(), self.gate.clone());
            let (sender, has_ended) = oneshot::channel();
            self.shared.upgrading.start(async move {
                upgrade.await;
                sender.send(()).ok();
            });
            timeout(UPGRADE_PATIENCE, has_ended).await.ok();
        }
        Ok(())
    }
}
