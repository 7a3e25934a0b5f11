//! Notices when the triggers have not fired, and makes up for it.
//!
//! The ledger and ordered workers learn of a row only through a trigger. A restore of the tables
//! alone leaves the triggers out, which the catalogue shows. A copy can also switch them off for a
//! while, which only a sample of the rows shows.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::sleep;

use crate::{
    Error, ErrorKind,
    backend::{Access, Extension, Fault, Triggers},
    executor::{Executor, Operation},
    ledger::Keeper,
    mutex::lock,
    schema,
};

const INTERVAL: Duration = Duration::from_secs(20);

/// How many jobs at each end of the queue are looked for in the order tables. Those that are not
/// there never run, so they end up as the oldest.
const SAMPLE_SIZE: i64 = 250;

#[derive(Clone, Debug)]
pub(crate) struct TriggerWatch {
    executor: Executor,
    keeper: Keeper,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    missing: Mutex<Option<Missing>>,
    may_not_upgrade: AtomicBool,
}

/// Triggers that this process could not put back.
#[derive(Clone, Debug)]
struct Missing {
    extensions: Vec<Extension>,
    error: Error,
}

impl TriggerWatch {
    pub(crate) fn new(executor: Executor, keeper: Keeper) -> Self {
        Self {
            executor,
            keeper,
            shared: Arc::default(),
        }
    }

    pub(crate) async fn keep_watching(self) {
        loop {
            sleep(INTERVAL).await;
            let round = async {
                if self.check().await?.has_order() {
                    self.audit_order().await?;
                }
                self.keeper.audit().await
            };
            // Whatever keeps this from the database is logged by the work that it stops too.
            if let Err(error) = round.await {
                tracing::debug!(%error, "could not check the inbox's triggers");
            }
        }
    }

    /// Puts back the triggers that are missing. If it cannot, `require` fails from here on.
    pub(crate) async fn check(&self) -> Result<Triggers, Error> {
        let read = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.triggers()));
        let triggers = read.await?;
        let mut missing = None;
        if !triggers.broken().is_empty() {
            missing = self.restore(&triggers).await;
        } else if triggers.is_outdated() || triggers.has_strays() {
            self.upgrade(&triggers).await;
        }
        *lock(&self.shared.missing) = missing;
        Ok(triggers)
    }

    async fn restore(&self, triggers: &Triggers) -> Option<Missing> {
        let repair = self
            .executor
            .run(Operation::TRANSACTION, |db| Box::pin(schema::repair(db)));
        let Err(cause) = repair.await else {
            tracing::warn!(
                "put back the inbox's triggers, which were missing, and will go through its rows again"
            );
            return None;
        };
        let message = format!(
            "the inbox's triggers are missing or disabled, as after a restore, so the ledger and \
             ordered workers miss new rows. They could not be put back: {cause}. Run this as the \
             inbox's owner: {}",
            schema::on_one_line(&triggers.repair())
        );
        let error = Error::new(ErrorKind::Database, message);
        tracing::error!(%error, "the inbox is not ready");
        let extensions = triggers.broken();
        Some(Missing { extensions, error })
    }

    /// Nothing waits for this, so it is worth only a moment.
    async fn upgrade(&self, triggers: &Triggers) {
        if self.shared.may_not_upgrade.load(Ordering::Relaxed) {
            return;
        }
        let operation = Operation::QUICK.access(Access::Transaction);
        let repair = self
            .executor
            .run(operation, |db| Box::pin(schema::repair(db)));
        if let Err(error) = repair.await
            && error.fault() == Fault::Permanent
        {
            self.shared.may_not_upgrade.store(true, Ordering::Relaxed);
            let sql = schema::on_one_line(&triggers.repair());
            tracing::info!(%error, sql, "could not bring the inbox's triggers up to date: its owner can run this SQL");
        }
    }

    /// Fails if any trigger is missing. It looks again first, so that a repair by hand counts at once.
    pub(crate) async fn require_all(&self, read: Operation) -> Result<(), Error> {
        let Some(missing) = lock(&self.shared.missing).clone() else {
            return Ok(());
        };
        let triggers = self
            .executor
            .run(read, |db| Box::pin(db.triggers()))
            .await?;
        if !triggers.broken().is_empty() {
            return Err(missing.error);
        }
        *lock(&self.shared.missing) = None;
        Ok(())
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn are_missing(&self) -> bool {
        lock(&self.shared.missing).is_some()
    }

    /// Fails if the last check left the ledger without a trigger. It could then miss a STOP.
    pub(crate) fn require_for_ledger(&self) -> Result<(), Error> {
        match &*lock(&self.shared.missing) {
            Some(missing) if missing.extensions != [Extension::Order] => Err(missing.error.clone()),
            _ => Ok(()),
        }
    }

    /// If a job is in none of the order tables, has both them and the ledger go through the inbox again.
    pub(crate) async fn audit_order(&self) -> Result<(), Error> {
        let sample = self.executor.run(Operation::READ, |db| {
            Box::pin(db.has_unnoted_job(SAMPLE_SIZE))
        });
        if !sample.await? {
            return Ok(());
        }
        tracing::warn!(
            "some jobs were stored while the inbox's triggers were off: going through its rows again"
        );
        let restart = self.executor.run(Operation::TRANSACTION, |db| {
            Box::pin(async move {
                db.restart_backfill(Extension::Ledger).await?;
                db.restart_backfill(Extension::Order).await
            })
        });
        restart.await
    }
}
