//! Runs operations on one kind of database.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection as _};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Operation, Work,
    connections::{Borrowed, Connections},
    driver::{Access, ConnectionOf, Driver, Opened, Workload},
    operation::Retry,
};
use crate::error::{Error, Fault, Result};

pub(super) struct Engine<D: Driver> {
    driver: D,
    /// The jobs' pool, or the application's.
    pool: sqlx::Pool<D::Database>,
    /// `None` when everything runs on the application's pool.
    own: Option<Connections<D>>,
}

impl<D: Driver> Engine<D> {
    pub(super) fn new(opened: Opened<D>) -> Self {
        Self {
            driver: opened.driver,
            pool: opened.pool,
            own: Some(Connections::new(opened.first, opened.max_connections)),
        }
    }

    pub(super) fn on_pool(driver: D, pool: sqlx::Pool<D::Database>) -> Self {
        Self {
            driver,
            pool,
            own: None,
        }
    }

    pub(super) async fn run<'a, T>(
        &self,
        operation: Operation,
        work: Work<'_, 'a, T>,
    ) -> Result<T> {
        let started = Instant::now();
        let mut cause = None;
        let tries = async {
            let _announced = self.driver.announce(operation.workload).await;
            let mut reconnected = false;
            loop {
                let error = match self.try_once(operation, work).await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
                match (error.fault(), operation.retry) {
                    (Fault::Busy, _) | (Fault::Locked, Retry::WhenLocked | Retry::Idempotent) => {
                        cause = Some(error);
                        sleep(Self::pause(operation.workload, started.elapsed())).await;
                    }
                    (Fault::Unavailable, Retry::Idempotent) if !reconnected => {
                        reconnected = true;
                        cause = Some(error);
                    }
                    _ => return Err(error),
                }
            }
        };
        let result = timeout_at(started + operation.timeout, tries).await;
        result.unwrap_or_else(|_| {
            let cause = self.used_up_pool().or(cause);
            Err(Error::timed_out(operation.timeout, cause.as_ref()))
        })
    }

    fn used_up_pool(&self) -> Option<Error> {
        let size = self.pool.options().get_max_connections();
        let is_used_up =
            self.own.is_none() && self.pool.size() == size && self.pool.num_idle() == 0;
        is_used_up.then(|| {
            Error::database(format!(
                "all {size} connections of the pool that was given to `from_pool` are in use. While \
                 you hold a transaction, use `within`, which needs no second connection"
            ))
        })
    }

    /// Grows with the time already spent waiting.
    fn pause(workload: Workload, waited: Duration) -> Duration {
        match workload {
            _ if D::NETWORKED => (waited / 2).min(Duration::from_millis(250)),
            // Another process frees SQLite's lock only for moments, and a push must catch one.
            Workload::Request => Duration::ZERO,
            _ => (waited / 8).min(Duration::from_millis(10)),
        }
        .max(Duration::from_micros(100))
    }

    async fn try_once<'a, T>(&self, operation: Operation, work: Work<'_, 'a, T>) -> Result<T> {
        let result = match &self.own {
            Some(own) => self.try_on_own(own, operation, work).await,
            None => self.try_on_pool(operation, work).await,
        };
        if operation.access != Access::Read {
            tracing::trace!(is_ok = result.is_ok(), "ended a write");
            self.driver.check_storage()?;
        }
        result
    }

    async fn try_on_own<'a, T>(
        &self,
        own: &Connections<D>,
        operation: Operation,
        work: Work<'_, 'a, T>,
    ) -> Result<T> {
        let _slot = own.slot(operation.workload).await?;
        let result = Self::unless_silent(operation, async {
            let mut connection = own.take(operation.workload, &self.driver).await?;
            let result = self.execute(&mut connection, operation, work).await;
            if !is_unavailable(&result) {
                own.put(operation.workload, connection);
            }
            result
        });
        let result = result.await;
        if is_unavailable(&result) {
            own.discard_idle(operation.workload);
        }
        result
    }

    async fn try_on_pool<'a, T>(&self, operation: Operation, work: Work<'_, 'a, T>) -> Result<T> {
        let mut borrowed = Borrowed::<D>(None);
        let connection = borrowed.0.insert(self.pool.acquire().await?);
        let result = Self::unless_silent(operation, async {
            if operation.access != Access::Read {
                self.driver.borrow(connection).await?;
            }
            self.execute(connection, operation, work).await
        });
        let result = result.await;
        if !is_unavailable(&result) {
            borrowed.hand_back();
        }
        result
    }

    async fn unless_silent<T>(
        operation: Operation,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = if D::NETWORKED {
            operation.try_timeout
        } else {
            operation.timeout
        };
        let result = timeout(limit, work).await;
        result.unwrap_or_else(|_| Err(Error::timed_out(limit, None)))
    }

    async fn execute<'a, T>(
        &self,
        connection: &mut ConnectionOf<D>,
        operation: Operation,
        work: Work<'_, 'a, T>,
    ) -> Result<T> {
        let _turn = self.driver.turn(operation.workload, operation.access).await;
        let result = match self.driver.begin(operation.access) {
            Some(begin) => in_transaction::<D, T>(connection, begin, work).await,
            None => work(connection).await,
        };
        if is_unavailable(&result) {
            self.driver.retire(connection).await;
        }
        result
    }

    /// The application's pool is left open.
    pub(super) async fn close(&self, patience: Duration) -> Result<()> {
        if let Some(own) = &self.own {
            let closed = timeout(patience, async {
                tokio::join!(own.close(), self.pool.close())
            });
            if closed.await.is_err() {
                tracing::warn!("closing the database while some connections are still in use");
            }
        }
        self.driver.close().await
    }
}

async fn in_transaction<'a, D: Driver, T>(
    connection: &mut ConnectionOf<D>,
    begin: &str,
    work: Work<'_, 'a, T>,
) -> Result<T> {
    let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
    let result = work(&mut *transaction).await;
    match result {
        Ok(_) => transaction.commit().await?,
        // Now, and not at the connection's next use, which could be minutes away.
        Err(_) => drop(transaction.rollback().await),
    }
    result
}

fn is_unavailable<T>(result: &Result<T>) -> bool {
    matches!(result, Err(error) if error.fault() == Fault::Unavailable)
}
