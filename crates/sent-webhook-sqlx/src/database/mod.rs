//! Runs one operation at a time: takes a connection, applies the deadline, and deals with the
//! error. A connection that timed out, was cancelled midway or has turned read-only is closed.

mod connections;
pub(crate) mod deadline;
mod driver;
mod engine;
mod operation;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;
mod transaction;

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout};

use self::engine::Engine;
#[cfg(feature = "postgres")]
use self::postgres::PostgresDriver;
#[cfg(feature = "sqlite")]
use self::sqlite::SqliteDriver;
pub(crate) use self::{
    driver::{Access, IfMissing},
    operation::Operation,
    statement::{Db, FromSql, Row, Rows, Statement, ToSql, Type, Value, sql},
};
pub use self::{pool::Pool, statement::Dialect, transaction::JobTransaction};
use crate::error::{Error, ErrorKind, Result};

const MAX_PAUSE: Duration = Duration::from_millis(100);

/// An operation's statements. `'a` is the lifetime of what they borrow besides the connection.
type Work<'w, 'a, T> = &'w (dyn for<'c> Fn(&'c mut Db<'a>) -> BoxFuture<'c, Result<T>> + Sync + 'w);

#[derive(Clone)]
pub(crate) struct Database {
    engine: Arc<AnyEngine>,
    pool: Pool,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each database")]
enum AnyEngine {
    #[cfg(feature = "sqlite")]
    Sqlite(Engine<SqliteDriver>),
    #[cfg(feature = "postgres")]
    Postgres(Engine<PostgresDriver>),
}

impl Database {
    pub(crate) async fn connect(url: &str, if_missing: IfMissing) -> Result<Self> {
        // An env file's quotes reach the process under some container tools.
        let url = url.trim().trim_matches(['"', '\'']);
        let connected = timeout(deadline::CONNECT, Self::open(url, if_missing)).await;
        connected.map_err(|_| Error::timed_out(deadline::CONNECT, None))?
    }

    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    async fn open(url: &str, if_missing: IfMissing) -> Result<Self> {
        // No message quotes the URL, which may hold a password.
        let problem = match url.split_once(':') {
            #[cfg(feature = "sqlite")]
            Some(("sqlite", _)) => {
                let opened = SqliteDriver::open(url, if_missing).await?;
                let pool = opened.pool.clone();
                return Ok(Self::new(AnyEngine::Sqlite(Engine::new(opened)), pool));
            }
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => "this URL needs the crate's `sqlite` feature",
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => {
                let opened = PostgresDriver::open(url).await?;
                let pool = opened.pool.clone();
                return Ok(Self::new(AnyEngine::Postgres(Engine::new(opened)), pool));
            }
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => "this URL needs the crate's `postgres` feature",
            _ => "a database URL starts with `sqlite:` or `postgres://`, as in sqlite:inbox.db",
        };
        Err(Error::new(ErrorKind::InvalidUrl, problem))
    }

    /// Runs everything on the application's pool.
    pub(crate) async fn adopt(pool: Pool) -> Result<Self> {
        let engine = match pool.clone() {
            #[cfg(feature = "sqlite")]
            Pool::Sqlite(pool) => {
                AnyEngine::Sqlite(Engine::on_pool(SqliteDriver::for_pool(&pool).await?, pool))
            }
            #[cfg(feature = "postgres")]
            Pool::Postgres(pool) => AnyEngine::Postgres(Engine::on_pool(
                PostgresDriver::for_pool(&pool).await?,
                pool,
            )),
        };
        Ok(Self::new(engine, pool))
    }

    fn new(engine: AnyEngine, pool: impl Into<Pool>) -> Self {
        Self {
            engine: Arc::new(engine),
            pool: pool.into(),
        }
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match &*self.engine {
            #[cfg(feature = "sqlite")]
            AnyEngine::Sqlite(_) => Dialect::Sqlite,
            #[cfg(feature = "postgres")]
            AnyEngine::Postgres(_) => Dialect::Postgres,
        }
    }

    /// Pauses after one batch of a long task, if its writes hold up everyone else's. Other processes
    /// poll for SQLite's lock, so it has to be free for a good part of the time.
    pub(crate) async fn give_way(&self, batch_started: Instant) {
        if self.dialect() == Dialect::Sqlite {
            sleep(batch_started.elapsed().min(MAX_PAUSE)).await;
        }
    }

    /// `work` may be called several times, as the operation's rules for retries say.
    pub(crate) fn run<'a, T: Send + 'a>(
        &'a self,
        operation: Operation,
        work: impl for<'c> Fn(&'c mut Db<'a>) -> BoxFuture<'c, Result<T>> + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<T>> {
        Box::pin(async move {
            match &*self.engine {
                #[cfg(feature = "sqlite")]
                AnyEngine::Sqlite(engine) => engine.run(operation, &work).await,
                #[cfg(feature = "postgres")]
                AnyEngine::Postgres(engine) => engine.run(operation, &work).await,
            }
        })
    }

    /// Waits for connections that are in use for no longer than `patience`.
    pub(crate) async fn close(&self, patience: Duration) -> Result<()> {
        match &*self.engine {
            #[cfg(feature = "sqlite")]
            AnyEngine::Sqlite(engine) => engine.close(patience).await,
            #[cfg(feature = "postgres")]
            AnyEngine::Postgres(engine) => engine.close(patience).await,
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(f)
    }
}
