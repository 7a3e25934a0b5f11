//! Connects directly or through a pooler.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::url;
use crate::{
    backend::{Driver, Result},
    executor::{Access, Lane},
};

/// What our statements run under, whatever the server's or the role's defaults are.
const SETTINGS: [(&str, &str); 8] = [
    // The executor tries again. Waiting on the server would tie up a connection.
    ("lock_timeout", "20ms"),
    ("statement_timeout", "5min"),
    // A process that is frozen in mid-transaction must not keep its locks.
    ("idle_in_transaction_session_timeout", "10s"),
    // A queue's statistics are always stale, and every statement has an index that is right.
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_sort", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    // The settings above inflate the costs that would trigger it.
    ("jit", "off"),
];

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// Returns the driver, a first connection of its own, and a pool for jobs.
    pub(crate) async fn open(url: &str) -> Result<(Self, PgConnection, PgPool)> {
        let url = url::parse(url)?;
        // PgBouncer refuses this parameter, and it only matters before PostgreSQL 12.
        let options = url.options.clone().extra_float_digits(None);
        let opened = async {
            if url.caches_statements
                && let Some((driver, connection)) = Self::open_own_session(&options).await?
            {
                return Ok((driver, connection, job_pool(options, Session::Own)));
            }
            let options = options.statement_cache_capacity(0);
            let driver = Self::new(options.clone(), Session::Shared);
            let connection = driver.connect().await?;
            Ok((driver, connection, job_pool(options, Session::Shared)))
        };
        opened.await.map_err(|error| url.explain(error))
    }

    /// Gives `None` behind a pooler, which refuses or ignores settings in the start-up message.
    async fn open_own_session(options: &PgConnectOptions) -> Result<Option<(Self, PgConnection)>> {
        let isolation = [("default_transaction_isolation", "read committed")];
        let options = options.clone().options(SETTINGS).options(isolation);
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

    pub(crate) fn for_pool(pool: &PgPool) -> Self {
        Self::new((*pool.connect_options()).clone(), Session::Shared)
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

    async fn announce(&self, _: Lane) -> impl Send {}

    async fn turn(&self, _: Lane, _: Access) -> impl Send {}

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
fn job_pool(options: PgConnectOptions, session: Session) -> PgPool {
    PgPoolOptions::new()
        .acquire_timeout(Duration::from_secs(5))
        // Behind a pooler in session mode, an idle connection is one that a push cannot have.
        .idle_timeout(Duration::from_secs(if session == Session::Own {
            600
        } else {
            5
        }))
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
    match timeout(HEALTH_CHECK_TIMEOUT, connection.fetch_one(check)).await {
        Ok(row) => row?.try_get(0),
        Err(_) => Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())),
    }
}
