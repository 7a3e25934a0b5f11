//! What one process knows about the database's ledger, and how it takes its turn at the upkeep.

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

use super::outcomes::Waiters;
use crate::{
    Error,
    backend::{Arrears, Backend, Fact, FactKind, Rights, Tables},
    executor::{Executor, Operation},
    mutex::lock,
    scope::Scope,
};

/// How soon a process notices that another has created a ledger. Until then, its rows wait in the
/// backlog, where lookups find them.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Forgetting them all costs only another check of each.
const MAX_CHECKED_NAMESPACES: usize = 10_000;

const PAGE_SIZE: i64 = 2000;

type Progress = Arc<dyn Fn(u64) + Send + Sync>;

/// Every inbox has one, whether or not it has opened the ledger.
#[derive(Clone)]
pub(crate) struct Keeper {
    pub(super) executor: Executor,
    pub(crate) progress: Option<Progress>,
    /// Wakes this process's workers.
    pub(super) arrivals: watch::Sender<()>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    rights: Mutex<KnownRights>,
    /// Held for a step and the pause after it, so that two tasks cannot fill each other's pauses.
    turn: tokio::sync::Mutex<()>,
    /// The namespaces that have had events, or a warning that they have not.
    checked_namespaces: Mutex<HashSet<String>>,
    /// The rows in the audit's last sample. Reading one again would repeat its warnings.
    audited: Mutex<HashSet<i64>>,
    waiters: Waiters,
}

#[derive(Clone, Copy, Default)]
struct KnownRights {
    rights: Rights,
    /// `None` if they are in doubt.
    read_at: Option<Instant>,
}

impl Keeper {
    pub(crate) fn new(executor: Executor, arrivals: watch::Sender<()>) -> Self {
        Self {
            executor,
            arrivals,
            progress: None,
            shared: Arc::default(),
        }
    }

    /// Asks the database.
    pub(crate) async fn rights(&self) -> Result<Rights, Error> {
        self.read_rights(Operation::READ).await
    }

    /// Asks the database unless the last answer is recent, or could not be better.
    pub(crate) async fn recent_rights(&self, read: Operation) -> Result<Rights, Error> {
        let KnownRights { rights, read_at } = *lock(&self.shared.rights);
        match read_at {
            Some(at) if rights.writable == Tables::Reports || at.elapsed() < RECHECK_INTERVAL => {
                Ok(rights)
            }
            _ => self.read_rights(read).await,
        }
    }

    /// The last answer, however old.
    pub(super) fn known_rights(&self) -> Rights {
        lock(&self.shared.rights).rights
    }

    /// For after an error, which may mean that the tables or the rights on them have changed.
    pub(crate) fn doubt_rights(&self) {
        lock(&self.shared.rights).read_at = None;
    }

    async fn read_rights(&self, read: Operation) -> Result<Rights, Error> {
        let rights = self.executor.run(read, |db| Box::pin(db.ledger_rights()));
        let rights = rights.await?;
        let read_at = Some(Instant::now());
        *lock(&self.shared.rights) = KnownRights { rights, read_at };
        Ok(rights)
    }

    /// The tables that this role may write and the work that they show, or `None` if it may write none.
    pub(super) async fn work_left(&self) -> Result<Option<(Tables, Arrears)>, Error> {
        let tables = self.recent_rights(Operation::READ).await?.writable;
        if tables == Tables::None {
            return Ok(None);
        }
        Ok(Some((tables, self.arrears(tables).await?)))
    }

    pub(super) async fn arrears(&self, tables: Tables) -> Result<Arrears, Error> {
        let arrears = self
            .executor
            .run(Operation::READ, move |db| Box::pin(db.arrears(tables)));
        arrears.await
    }

    /// Runs one batch of upkeep in a transaction, while no other process runs any.
    pub(crate) async fn step<'a, T: Send + 'a>(
        &'a self,
        work: impl for<'c> Fn(&'c mut (dyn Backend + 'a)) -> BoxFuture<'c, Result<T, Error>>
        + Send
        + Sync
        + 'a,
    ) -> Result<T, Error> {
        let _turn = self.shared.turn.lock().await;
        let work = Arc::new(work);
        let started = Instant::now();
        let step = self.executor.run(Operation::TRANSACTION, move |db| {
            let work = Arc::clone(&work);
            Box::pin(async move {
                db.lock_ledger().await?;
                work(db).await
            })
        });
        let value = step.await?;
        self.executor.give_way(started).await;
        Ok(value)
    }

    /// Reads the whole ledger, by key.
    pub(crate) async fn for_each_fact(
        &self,
        scope: &Scope,
        kind: FactKind,
        mut visit: impl FnMut(&Fact) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut after = Fact::default();
        loop {
            let page = self.executor.run(Operation::SCAN, |db| {
                Box::pin(db.facts_after(scope, kind, &after, PAGE_SIZE))
            });
            let mut page = page.await?;
            page.iter().try_for_each(&mut visit)?;
            self.report(page.len());
            match page.pop() {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    /// Tells the user's hook that a long task has dealt with this many more rows.
    pub(crate) fn report(&self, rows: usize) {
        if let Some(progress) = &self.progress {
            progress(rows as u64);
        }
    }

    pub(super) fn waiters(&self) -> &Waiters {
        &self.shared.waiters
    }

    pub(super) fn not_yet_audited(&self, ids: &[i64]) -> Vec<i64> {
        let audited = lock(&self.shared.audited);
        ids.iter()
            .copied()
            .filter(|id| !audited.contains(id))
            .collect()
    }

    pub(super) fn mark_audited(&self, ids: Vec<i64>) {
        *lock(&self.shared.audited) = ids.into_iter().collect();
    }

    pub(super) fn has_checked(&self, namespace: &str) -> bool {
        lock(&self.shared.checked_namespaces).contains(namespace)
    }

    /// Returns whether it is the first to.
    pub(super) fn mark_checked(&self, namespace: &str) -> bool {
        let mut checked = lock(&self.shared.checked_namespaces);
        if checked.len() == MAX_CHECKED_NAMESPACES {
            checked.clear();
        }
        checked.insert(namespace.to_owned())
    }
}

impl fmt::Debug for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keeper")
            .field("rights", &self.known_rights())
            .finish_non_exhaustive()
    }
}
