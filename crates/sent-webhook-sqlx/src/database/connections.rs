//! Our own connections.
//!
//! sqlx's pool takes back a connection whose query was cancelled, and then waits on it with no
//! deadline. Here a connection goes back only when it is handed back, and is otherwise closed.

use std::{sync::Mutex, time::Duration};

use sqlx::{Connection as _, pool::PoolConnection};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::{
    deadline,
    driver::{ConnectionOf, Driver, Workload},
};
use crate::{
    error::{Error, Fault, Result},
    mutex::lock,
};

/// A connection that was idle for longer than this is tested before it is used.
const TEST_AFTER: Duration = Duration::from_secs(1);
/// Spare connections are closed after this long unused.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// The most connections that the request, worker, lookup, sending and maintenance workloads may each have out.
const ALLOWANCES: [u32; 5] = [4, 4, 4, 4, 2];

pub(super) struct Connections<D: Driver> {
    idle: Mutex<Idle<D>>,
    workloads: [Semaphore; 5],
    /// The limit on all workloads together.
    all: Semaphore,
    /// The limit on lookups, sending and maintenance, which can be slow. It leaves a connection each to
    /// requests and workers, if there are enough.
    background: Semaphore,
    last_warning: Mutex<Option<Instant>>,
}

struct Idle<D: Driver> {
    /// Requests have this one even if jobs use up the server's connections.
    reserved: Option<Unused<D>>,
    /// The most recently used is last.
    spare: Vec<Unused<D>>,
}

struct Unused<D: Driver> {
    connection: ConnectionOf<D>,
    since: Instant,
}

/// The right to have one connection out.
pub(super) struct Slot<'a> {
    _workload: SemaphorePermit<'a>,
    _background: Option<SemaphorePermit<'a>>,
    _all: SemaphorePermit<'a>,
}

impl<D: Driver> Connections<D> {
    pub(super) fn new(first: ConnectionOf<D>, limit: Option<u32>) -> Self {
        let limit = limit.unwrap_or(ALLOWANCES.iter().sum()) as usize;
        let first = Unused {
            connection: first,
            since: Instant::now(),
        };
        Self {
            idle: Mutex::new(Idle {
                reserved: Some(first),
                spare: Vec::new(),
            }),
            workloads: ALLOWANCES.map(|size| Semaphore::new(size as usize)),
            all: Semaphore::new(limit),
            background: Semaphore::new(limit.saturating_sub(2).max(1)),
            last_warning: Mutex::default(),
        }
    }

    pub(super) async fn slot(&self, workload: Workload) -> Result<Slot<'_>> {
        let closed = |_| Error::closed();
        let in_workload = self.workloads[workload as usize]
            .acquire()
            .await
            .map_err(closed)?;
        let mut in_background = None;
        if matches!(
            workload,
            Workload::Lookup | Workload::Sending | Workload::Maintenance
        ) {
            in_background = Some(self.background.acquire().await.map_err(closed)?);
        }
        Ok(Slot {
            _workload: in_workload,
            _background: in_background,
            _all: self.all.acquire().await.map_err(closed)?,
        })
    }

    pub(super) async fn take(&self, workload: Workload, driver: &D) -> Result<ConnectionOf<D>> {
        if let Some(Unused {
            mut connection,
            since,
        }) = self.take_idle(workload)
        {
            if !D::NETWORKED || since.elapsed() < TEST_AFTER {
                return Ok(connection);
            }
            if let Ok(Ok(())) = timeout(deadline::PING, connection.ping()).await {
                return Ok(connection);
            }
            self.discard_idle(workload);
        }
        driver
            .connect()
            .await
            .inspect_err(|error| self.warn_if_refused(error))
    }

    fn take_idle(&self, workload: Workload) -> Option<Unused<D>> {
        let mut idle = lock(&self.idle);
        if workload == Workload::Request {
            return idle.reserved.take().or_else(|| idle.spare.pop());
        }
        // Opening one more beside the reserved one would pass the limit.
        let is_at_limit = self.all.available_permits() == 0;
        idle.spare
            .pop()
            .or_else(|| idle.reserved.take_if(|_| is_at_limit))
    }

    /// The operation waits for a connection and may still succeed, so nothing else would say why it is slow.
    fn warn_if_refused(&self, error: &Error) {
        let mut last_warning = lock(&self.last_warning);
        let is_due = last_warning.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if D::NETWORKED && error.fault() == Fault::Busy && is_due {
            *last_warning = Some(Instant::now());
            tracing::warn!(%error, "the database refuses another connection");
        }
    }

    pub(super) fn put(&self, workload: Workload, connection: ConnectionOf<D>) {
        let mut idle = lock(&self.idle);
        let since = Instant::now();
        idle.spare
            .retain(|unused| since - unused.since < IDLE_TIMEOUT);
        let unused = Unused { connection, since };
        if workload == Workload::Request && idle.reserved.is_none() {
            idle.reserved = Some(unused);
        } else {
            idle.spare.push(unused);
        }
    }

    /// Whatever broke one connection has most likely broken its neighbours.
    pub(super) fn discard_idle(&self, workload: Workload) {
        let mut idle = lock(&self.idle);
        idle.spare.clear();
        if workload == Workload::Request {
            idle.reserved = None;
        }
    }

    /// Waits for the connections that are out, and closes all.
    pub(super) async fn close(&self) {
        for (workload, size) in self.workloads.iter().zip(ALLOWANCES) {
            let _all = workload.acquire_many(size).await;
            workload.close();
        }
        let all: Vec<_> = {
            let Idle { reserved, spare } = &mut *lock(&self.idle);
            spare.drain(..).chain(reserved.take()).collect()
        };
        for unused in all {
            unused.connection.close().await.ok();
        }
    }
}

/// A connection from the application's pool, which is closed unless it is handed back.
pub(super) struct Borrowed<D: Driver>(pub(super) Option<PoolConnection<D::Database>>);

impl<D: Driver> Borrowed<D> {
    pub(super) fn hand_back(mut self) {
        self.0 = None;
    }
}

impl<D: Driver> Drop for Borrowed<D> {
    fn drop(&mut self) {
        // SQLite's cannot hang, and one may be all that keeps an in-memory database alive.
        if D::NETWORKED {
            drop(self.0.take().map(PoolConnection::detach));
        }
    }
}
