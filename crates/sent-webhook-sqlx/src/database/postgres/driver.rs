//! Connects directly or through a pooler.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::{server, url};
use crate::{
    database::{
        deadline,
        driver::{Access, Driver, Opened, Workload},
    },
    error::Result,
};

/// What our statements run under, whatever the server's or the role's defaults are.
const SETTINGS: [(&str, &str); 8] = [
    // It outlasts a claim's hold on a lane. After that, waiting would only tie up a connection.
    ("lock_timeout", "100ms"),
    ("statement_timeout", "5min"),
    // A process that is frozen in mid-transaction must lose its lanes well within a push's timeout.
    ("idle_in_transaction_session_timeout", "1s"),
    // A queue's statistics are always stale, and every statement has an index that is right.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    // The settings above inflate the costs that would trigger it.
    ("jit", "off"),
];

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const READ_COMMITTED: [(&str, &str); 1] = [("default_transaction_isolation", "read committed")];

/// How many connections a process opens at most, unless its URL says otherwise, and how many of
/// those are for jobs.
const CONNECTIONS: u32 = 24;
const JOB_CONNECTIONS: u32 = 10;

#[derive(Clone, Copy, PartialEq)]
enum Session {
    /// The session is ours alone. It starts with the settings, and keeps prepared statements.
    Own,
    /// The session may be others' too, so nothing may outlast a transaction.
    Shared,
}

pub(crate) struct PostgresDriver {
    options: PgConnectOptions,
    session: Session,
    begin_with_settings: String,
}

impl PostgresDriver {
    pub(crate) async fn open(url: &str) -> Result<Opened<Self>> {
        let url = url::parse(url)?;
        Self::open_parsed(&url)
            .await
            .map_err(|error| url.explain(error))
    }

    async fn open_parsed(url: &url::Parsed) -> Result<Opened<Self>> {
        // PgBouncer refuses this parameter, and it only matters before PostgreSQL 12.
        let options = url.options.clone().extra_float_digits(None);
        let mut own_session = None;
        if url.caches_statements {
            own_session = Self::open_own_session(&options).await?;
        }
        let (driver, mut first) = match own_session {
            Some(opened) => opened,
            None => {
                let driver =
                    Self::new(options.clone().statement_cache_capacity(0), Session::Shared);
                let first = driver.connect().await?;
                (driver, first)
            }
        };

        let all = url.max_connections.unwrap_or(CONNECTIONS);
        let for_jobs = match all.checked_sub(CONNECTIONS) {
            Some(extra) => JOB_CONNECTIONS + extra,
            None => (all * JOB_CONNECTIONS / CONNECTIONS).max(1),
        };
        server::check_version(&first);
        let job_options = match driver.session {
            Session::Own => {
                server::check_connection_limit(&mut first, all).await?;
                // `job.commit` needs it, whatever the server's default is.
                options.options(READ_COMMITTED)
            }
            Session::Shared => driver.options.clone(),
        };
        Ok(Opened {
            pool: job_pool(job_options, driver.session, for_jobs),
            max_connections: Some(all - for_jobs),
            driver,
            first,
        })
    }

    /// Gives `None` behind a pooler, which refuses or ignores settings in the start-up message.
    async fn open_own_session(options: &PgConnectOptions) -> Result<Option<(Self, PgConnection)>> {
        let options = options.clone().options(SETTINGS).options(READ_COMMITTED);
        let mut connection = match options.connect().await {
            Ok(connection) => connection,
            Err(sqlx::Error::Database(error)) if error.message().contains("parameter") => {
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let shown = connection.fetch_one("SHOW lock_timeout").await?;
        if shown.try_get::<&str, _>(0)? == SETTINGS[0].1 {
            return Ok(Some((Self::new(options, Session::Own), connection)));
        }
        connection.close().await?;
        Ok(None)
    }

    pub(crate) async fn for_pool(pool: &PgPool) -> Result<Self> {
        server::check_version(&*pool.acquire().await?);
        Ok(Self::new(
            (*pool.connect_options()).clone(),
            Session::Shared,
        ))
    }

    fn new(options: PgConnectOptions, session: Session) -> Self {
        let settings = SETTINGS.map(|(name, value)| format!("; SET LOCAL {name} = '{value}'"));
        Self {
            options,
            session,
            begin_with_settings: format!("{BEGIN}{}", settings.concat()),
        }
    }
}

impl Driver for PostgresDriver {
    type Database = Postgres;

    const NETWORKED: bool = true;

    async fn connect(&self) -> Result<PgConnection> {
        Ok(self.options.connect().await?)
    }

    /// Each transaction brings its own settings.
    async fn borrow(&self, _: &mut PgConnection) -> Result<()> {
        Ok(())
    }

    fn begin(&self, access: Access) -> Option<&str> {
        match self.session {
            Session::Own => (access == Access::Transaction).then_some(BEGIN),
            Session::Shared => Some(&self.begin_with_settings),
        }
    }

    async fn announce(&self, _: Workload) -> impl Send {}

    async fn turn(&self, _: Workload, _: Access) -> impl Send {}

    fn check_storage(&self) -> Result<()> {
        Ok(())
    }

    async fn retire(&self, connection: &mut PgConnection) {
        if self.session == Session::Shared {
            is_writable(connection, self.session).await.ok();
        }
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// A pool that drops connections which have gone silent or, after a failover, read-only.
fn job_pool(options: PgConnectOptions, session: Session, size: u32) -> PgPool {
    let idle_timeout = match session {
        Session::Own => Duration::from_secs(600),
        // Behind a pooler in session mode, an idle connection is one that a push cannot have.
        Session::Shared => Duration::from_secs(5),
    };
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(deadline::JOB_CONNECTION)
        .idle_timeout(idle_timeout)
        // sqlx's own check has no deadline.
        .test_before_acquire(false)
        .before_acquire(move |connection, metadata| {
            let just_checked = metadata.idle_for < Duration::from_millis(100);
            Box::pin(async move { Ok(just_checked || is_writable(connection, session).await?) })
        })
        .after_release(move |connection, _| Box::pin(is_writable(connection, session)))
        .connect_lazy_with(options)
}

async fn is_writable(connection: &mut PgConnection, session: Session) -> sqlx::Result<bool> {
    let check = match session {
        Session::Own => "SELECT current_setting('transaction_read_only') = 'off'",
        // Closing our connection would leave the pooler's open, to be handed out again.
        Session::Shared => {
            "SELECT CASE current_setting('transaction_read_only') WHEN 'off' THEN true
                    ELSE NOT pg_terminate_backend(pg_backend_pid()) END"
        }
    };
    match timeout(deadline::JOB_CONNECTION_TEST, connection.fetch_one(check)).await {
        Ok(row) => row?.try_get(0),
        Err(_) => Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())),
    }
}
