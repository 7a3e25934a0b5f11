//! Keeps anything from answering or acting on less than was stored.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{
    database::{Database, Db, Operation},
    error::{Error, ErrorKind, Result},
    mutex::lock,
    tables::settings,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

/// What has to be whole. Once it is, it stays so.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    /// No upgrade is under way.
    Inbox,
    /// Nor is a new ledger still reading the inbox.
    Ledger,
}

#[derive(Clone, Debug)]
pub(crate) struct Gate {
    database: Database,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    is_open: [AtomicBool; 2],
    /// Why this process cannot go on with the upgrade.
    obstacle: Mutex<Option<Error>>,
}

impl Gate {
    pub(crate) fn new(database: Database) -> Self {
        Self {
            database,
            shared: Arc::default(),
        }
    }

    pub(crate) fn set_obstacle(&self, obstacle: Option<Error>) {
        *lock(&self.shared.obstacle) = obstacle;
    }

    /// Fails at once, so it is safe inside a transaction of the user's.
    pub(crate) async fn check(&self, db: &mut Db<'_>, need: Need) -> Result<()> {
        let is_open = &self.shared.is_open[need as usize];
        if is_open.load(Relaxed) {
            return Ok(());
        }
        let settings = settings::read(db).await?;
        let is_folding = settings.refold.is_some_and(|refold| refold.is_first);
        let cause = match (lock(&self.shared.obstacle).as_ref(), need) {
            (Some(error), _) if settings.is_upgrading => {
                format!("the database's upgrade has stopped: {error}")
            }
            _ if settings.is_upgrading => {
                "the database is being upgraded. If no service is doing that, run `sent-webhook inbox upgrade`".to_owned()
            }
            (_, Need::Ledger) if is_folding => {
                "the new ledger has yet to read the whole inbox: open it in a process that may write to it".to_owned()
            }
            _ => {
                is_open.store(true, Relaxed);
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::LedgerBehind, cause))
    }

    /// Waits for a while before it fails, unless the upgrade has stopped.
    pub(crate) async fn wait(&self, need: Need) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.shared.is_open[need as usize].load(Relaxed) {
            let checked = self
                .database
                .run(Operation::LOOKUP, |db| Box::pin(self.check(db, need)));
            let Err(error) = checked.await else {
                break;
            };
            let is_hopeless = lock(&self.shared.obstacle).is_some() || Instant::now() >= deadline;
            if is_hopeless || error.kind() != ErrorKind::LedgerBehind {
                return Err(error);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
