use std::time::Duration;

use sqlx::{ConnectOptions, Connection};

use super::{IfMissing, Pool};
use crate::{Error, ErrorKind, error::within};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

impl Pool {
    /// Connects, and brings the schema up to date.
    pub(crate) async fn connect(url: &str, if_missing: IfMissing) -> Result<Self, Error> {
        let url = url.trim();
        // No message quotes the URL, which may hold a password.
        let pool = match url.split_once(':') {
            #[cfg(feature = "sqlite")]
            Some(("sqlite", _)) => within(CONNECT_TIMEOUT, sqlite(url, if_missing)).await,
            #[cfg(not(feature = "sqlite"))]
            Some(("sqlite", _)) => Err(invalid("this URL needs the crate's `sqlite` feature")),
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => within(CONNECT_TIMEOUT, postgres(url)).await,
            #[cfg(not(feature = "postgres"))]
            Some(("postgres" | "postgresql", _)) => {
                Err(invalid("this URL needs the crate's `postgres` feature"))
            }
            _ => Err(invalid(
                "a database URL starts with `sqlite:` or `postgres://`, as in sqlite:inbox.db",
            )),
        }?;
        pool.migrate(if_missing).await?;
        Ok(pool)
    }
}

fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidUrl, message)
}

#[cfg(feature = "sqlite")]
async fn sqlite(url: &str, if_missing: IfMissing) -> Result<Pool, Error> {
    use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};

    let options = (url.parse::<SqliteConnectOptions>()?)
        .create_if_missing(if_missing == IfMissing::Create)
        .synchronous(SqliteSynchronous::Full)
        // A shared commit writes a hundred pages, so the default of 1000 checkpoints too often.
        .pragma("wal_autocheckpoint", "4000")
        .busy_timeout(Duration::from_secs(30));
    let mut first = options.connect().await.map_err(|error| {
        let file = options.get_filename();
        let kind = match if_missing {
            IfMissing::Refuse if !file.exists() => ErrorKind::NotFound,
            _ => ErrorKind::Database,
        };
        Error::new(kind, format!("cannot open {file:?}: {error}"))
    })?;

    if if_missing == IfMissing::Create {
        switch_to_wal(&mut first).await?;
    }
    // No network can have dropped one of these connections.
    let pool = SqlitePoolOptions::new().test_before_acquire(false);
    let pool = pool.connect_with(options).await?;
    first.close().await?;
    Ok(pool.into())
}

/// The mode stays with the file. Unlike other writes, changing it does not wait for a second
/// process that is doing the same.
#[cfg(feature = "sqlite")]
async fn switch_to_wal(connection: &mut sqlx::SqliteConnection) -> Result<(), Error> {
    loop {
        let mode = sqlx::query_scalar::<_, String>("PRAGMA journal_mode = WAL");
        match mode.fetch_one(&mut *connection).await.map_err(Error::from) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                return Err(invalid(
                    "this SQLite database cannot keep a write-ahead log: name a file on a local \
                     disk, or a temporary file in tests",
                ));
            }
            Err(error) if error.is_sqlite_busy() => {
                tokio::time::sleep(Duration::from_millis(5)).await
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(feature = "postgres")]
async fn postgres(url: &str) -> Result<Pool, Error> {
    use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

    let options: PgConnectOptions = url.parse()?;
    // A pool would try a refused connection until it timed out, and then report only that.
    options.connect().await?.close().await?;
    // Short, so that a push is answered well inside Sent's timeout while the server is down.
    let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(5));
    Ok(pool.connect_lazy_with(options).into())
}
