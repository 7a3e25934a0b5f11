//! Opens the file, and shares its one write lock so that pushes come first.

use std::{sync::Arc, time::Duration};

use sqlx::{
    ConnectOptions, Connection, Executor, Sqlite, SqliteConnection, SqlitePool, query_scalar,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::{
    sync::{Mutex, RwLock},
    time::{sleep, timeout},
};

use super::{
    files::{self, Files},
    version,
};
use crate::{
    database::{
        deadline,
        driver::{Access, Driver, IfMissing, Opened, Workload},
    },
    error::{Error, ErrorKind, Fault, Result},
};

/// Reads the schema too, which is what opens the write-ahead log.
const FILE_NAME: &str = "SELECT file FROM pragma_database_list
                         WHERE name = 'main' AND (SELECT count(*) FROM sqlite_schema) >= 0";

/// A job gives way to pushes for no longer than this, since it may hold the lock that they need.
const MAX_YIELD_TO_PUSHES: Duration = Duration::from_millis(50);

pub(crate) struct SqliteDriver {
    options: SqliteConnectOptions,
    files: Files,
    /// Stays open, so that SQLite itself never deletes the write-ahead log, and closes last.
    anchor: Mutex<Option<SqliteConnection>>,
    /// SQLite's writers poll for its lock, so a busy one starves the rest. Ours queue here.
    write_lock: Mutex<()>,
    /// Lets only one writer that is not a push into that queue.
    background: Mutex<()>,
    /// Held for reading by each push.
    pushes: Arc<RwLock<()>>,
}

impl SqliteDriver {
    pub(crate) async fn open(url: &str, if_missing: IfMissing) -> Result<Opened<Self>> {
        let options = (url.parse::<SqliteConnectOptions>()?)
            .create_if_missing(if_missing == IfMissing::Create)
            .synchronous(SqliteSynchronous::Full)
            // A shared commit writes a hundred pages, so the default of 1000 checkpoints too often.
            .pragma("wal_autocheckpoint", "4000")
            // A long reader makes the log grow, and nothing else would cut it back. This is 32 MiB.
            .pragma("journal_size_limit", "33554432")
            // So that an erased or pruned body does not stay in the file's free space.
            .pragma("secure_delete", "ON")
            .busy_timeout(deadline::JOB_WRITE_LOCK);
        let file = options.get_filename();
        let cannot_open = |error: Error| match if_missing {
            IfMissing::Refuse if !file.exists() => Error::new(
                ErrorKind::NotFound,
                format!("cannot open {file:?}: {error}"),
            ),
            _ => error.context(format_args!("cannot open {file:?}")),
        };
        let creates_no_file = [":memory:", "mode=memory", "mode=ro"]
            .iter()
            .any(|word| url.contains(word));
        if if_missing == IfMissing::Create && !creates_no_file {
            files::create_private(file);
        }
        let opened = async {
            let mut anchor = options.connect().await?;
            if if_missing == IfMissing::Create {
                switch_to_wal(&mut anchor).await?;
            }
            version::check(&mut anchor).await?;
            let path: String = query_scalar(FILE_NAME).fetch_one(&mut anchor).await?;
            Ok((anchor, path))
        };
        let (anchor, path) = opened.await.map_err(cannot_open)?;

        // By its full path, in case the working directory changes.
        let options = options
            .filename(&path)
            .create_if_missing(false)
            .shared_cache(false);
        // Otherwise each large statement in a transaction keeps its undo log in a temporary file.
        let own = options.clone().pragma("temp_store", "MEMORY");
        let driver = Self {
            anchor: Mutex::new(Some(anchor)),
            ..Self::new(
                // The engine polls more often than SQLite would.
                own.clone().busy_timeout(Duration::ZERO),
                Files::watch(["", "-wal", "-shm"].map(|suffix| format!("{path}{suffix}"))),
            )
        };
        let first = own.connect().await?;
        let pool = driver.job_pool(options);
        Ok(Opened {
            driver,
            first: without_busy_timeout(first).await?,
            max_connections: None,
            pool,
        })
    }

    pub(crate) async fn for_pool(pool: &SqlitePool) -> Result<Self> {
        version::check(&mut *pool.acquire().await?).await?;
        let path: String = query_scalar(FILE_NAME).fetch_one(pool).await?;
        Ok(Self::new(
            (*pool.connect_options()).clone(),
            Files::watch([path]),
        ))
    }

    fn new(options: SqliteConnectOptions, files: Files) -> Self {
        Self {
            options,
            files,
            anchor: Mutex::default(),
            write_lock: Mutex::default(),
            background: Mutex::default(),
            pushes: Arc::default(),
        }
    }

    fn job_pool(&self, options: SqliteConnectOptions) -> SqlitePool {
        let pushes = Arc::clone(&self.pushes);
        SqlitePoolOptions::new()
            // No network can have dropped one of these connections.
            .test_before_acquire(false)
            .before_acquire(move |_, _| {
                let pushes = Arc::clone(&pushes);
                Box::pin(async move {
                    timeout(MAX_YIELD_TO_PUSHES, pushes.write()).await.ok();
                    Ok(true)
                })
            })
            .connect_lazy_with(options)
    }
}

impl Driver for SqliteDriver {
    type Database = Sqlite;

    const NETWORKED: bool = false;

    async fn connect(&self) -> Result<SqliteConnection> {
        self.files.check()?;
        Ok(self.options.connect().await?)
    }

    /// So that an erased or pruned body does not stay in the file's free space.
    async fn borrow(&self, connection: &mut SqliteConnection) -> Result<()> {
        connection.execute("PRAGMA secure_delete = ON").await?;
        Ok(())
    }

    fn begin(&self, access: Access) -> Option<&str> {
        // A deferred transaction fails midway if another writes before it does.
        matches!(access, Access::Atomic | Access::Transaction).then_some("BEGIN IMMEDIATE")
    }

    async fn announce(&self, workload: Workload) -> impl Send {
        match workload {
            Workload::Request => Some(self.pushes.read().await),
            _ => None,
        }
    }

    async fn turn(&self, workload: Workload, access: Access) -> impl Send {
        let background = match (workload, access) {
            (_, Access::Read) => return None,
            (Workload::Request, _) => None,
            _ => Some(self.background.lock().await),
        };
        Some((self.write_lock.lock().await, background))
    }

    fn check_storage(&self) -> Result<()> {
        self.files.check()
    }

    async fn retire(&self, _: &mut SqliteConnection) {}

    /// Leaves every commit in the main file, so that a copy of that file alone is whole.
    async fn close(&self) -> Result<()> {
        let Some(mut anchor) = self.anchor.lock().await.take() else {
            return Ok(());
        };
        // Another process may be using the log, and will then move the rest when it closes.
        anchor
            .execute("PRAGMA busy_timeout = 500; PRAGMA wal_checkpoint(TRUNCATE)")
            .await?;
        Ok(anchor.close().await?)
    }
}

async fn without_busy_timeout(mut connection: SqliteConnection) -> Result<SqliteConnection> {
    connection.execute("PRAGMA busy_timeout = 0").await?;
    Ok(connection)
}

/// The mode stays with the file. Unlike other writes, changing it does not wait for a second
/// process that is doing the same.
async fn switch_to_wal(connection: &mut SqliteConnection) -> Result<()> {
    loop {
        let mode = query_scalar::<_, String>("PRAGMA journal_mode = WAL");
        match mode.fetch_one(&mut *connection).await.map_err(Error::from) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                let message = "this SQLite database cannot keep a write-ahead log: name a file on \
                               a local disk, or a temporary file in tests";
                return Err(Error::new(ErrorKind::InvalidUrl, message));
            }
            Err(error) if error.fault() == Fault::Busy => sleep(Duration::from_millis(5)).await,
            Err(error) => return Err(error),
        }
    }
}
