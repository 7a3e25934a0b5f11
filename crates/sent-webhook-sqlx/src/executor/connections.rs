//! The executor's own connections.
//!
//! sqlx's pool takes back a connection whose query was cancelled, and then waits on it with no
//! deadline. Here a connection goes back only when it is handed back, and is otherwise closed.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use sqlx::{Connection as _, pool::PoolConnection};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};

use super::Lane;
use crate::{
    Error,
    backend::{Connection, Driver, Result},
};

/// A connection that was idle for longer than this is tested before it is used.
const TEST_AFTER: Duration = Duration::from_secs(1);
const TEST_TIMEOUT: Duration = Duration::from_millis(500);
/// Spare connections are closed after this long unused.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most connections that the request, worker, lookup and maintenance lanes may each have out.
const LANE_SIZES: [u32; 4] = [4, 4, 4, 2];

pub(super) struct Connections<D: Driver> {
    idle: Mutex<Idle<D>>,
    lanes: [Semaphore; 4],
}

/// Each with the time when it was last used.
struct Idle<D: Driver> {
    /// Only requests take this one, so they have it even if jobs use up the server's connections.
    reserved: Option<(Connection<D>, Instant)>,
    /// The most recently used is last.
    spare: Vec<(Connection<D>, Instant)>,
}

impl<D: Driver> Connections<D> {
    pub(super) fn new(first: Connection<D>) -> Self {
        Self {
            idle: Mutex::new(Idle {
                reserved: Some((first, Instant::now())),
                spare: Vec::new(),
            }),
            lanes: LANE_SIZES.map(|size| Semaphore::new(size as usize)),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Idle<D>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hold the slot for as long as a connection is out.
    pub(super) async fn slot(&self, lane: Lane) -> Result<SemaphorePermit<'_>> {
        self.lanes[lane as usize]
            .acquire()
            .await
            .map_err(|_| Error::closed())
    }

    pub(super) async fn take(&self, lane: Lane, driver: &D) -> Result<Connection<D>> {
        let newest = {
            let mut idle = self.idle();
            let reserved = idle.reserved.take_if(|_| lane == Lane::Request);
            reserved.or_else(|| idle.spare.pop())
        };
        if let Some((mut connection, since)) = newest {
            if !D::NETWORKED || since.elapsed() < TEST_AFTER {
                return Ok(connection);
            }
            if let Ok(Ok(())) = timeout(TEST_TIMEOUT, connection.ping()).await {
                return Ok(connection);
            }
            self.discard_idle(lane);
        }
        driver.connect().await
    }

    pub(super) fn put(&self, lane: Lane, connection: Connection<D>) {
        let (mut idle, now) = (self.idle(), Instant::now());
        idle.spare.retain(|(_, since)| now - *since < IDLE_TIMEOUT);
        match &mut idle.reserved {
            reserved @ None if lane == Lane::Request => *reserved = Some((connection, now)),
            _ => idle.spare.push((connection, now)),
        }
    }

    /// Whatever broke one connection has most likely broken its neighbours.
    pub(super) fn discard_idle(&self, lane: Lane) {
        let mut idle = self.idle();
        idle.spare.clear();
        idle.reserved.take_if(|_| lane == Lane::Request);
    }

    /// Waits for the connections that are out, and closes all.
    pub(super) async fn close(&self) {
        for (lane, size) in self.lanes.iter().zip(LANE_SIZES) {
            let _all = lane.acquire_many(size).await;
            lane.close();
        }
        let all = {
            let Idle { reserved, spare } = &mut *self.idle();
            Vec::from_iter(spare.drain(..).chain(reserved.take()))
        };
        for (connection, _) in all {
            connection.close().await.ok();
        }
    }
}

/// A connection from the application's pool, which is closed unless it is handed back.
pub(super) struct Borrowed<D: Driver>(pub(super) Option<PoolConnection<D::Database>>);

impl<D: Driver> Drop for Borrowed<D> {
    fn drop(&mut self) {
        // SQLite's cannot hang, and one may be all that keeps an in-memory database alive.
        if D::NETWORKED {
            drop(self.0.take().map(PoolConnection::detach));
        }
    }
}
