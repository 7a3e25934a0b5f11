//! The stored format. A change is a new entry at the end of each `migrations`, never an edit.

use sqlx::Executor;

use super::{Pool, on_pool};
use crate::{Error, ErrorKind};

pub(super) struct Statements {
    exists: &'static str,
    /// Keeps out a second process that is starting at the same time.
    lock: &'static str,
    /// The one at index `n` makes format version `n + 1`.
    migrations: &'static [&'static str],
}

#[cfg(feature = "sqlite")]
pub(super) const SQLITE: Statements = Statements {
    exists: "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'sent_webhook_schema')",
    // Beginning the transaction took the file's lock.
    lock: "SELECT 1",
    migrations: &[include_str!("sqlite_1.sql")],
};

#[cfg(feature = "postgres")]
pub(super) const POSTGRES: Statements = Statements {
    exists: "SELECT to_regclass('sent_webhook_schema') IS NOT NULL",
    // The number is "sent-web" in ASCII.
    lock: "SELECT pg_advisory_xact_lock(8315173732267550050)",
    migrations: &[include_str!("postgres_1.sql")],
};

const CREATE: &str = "CREATE TABLE IF NOT EXISTS sent_webhook_schema (version BIGINT PRIMARY KEY)";
const VERSION: &str = "SELECT coalesce(max(version), 0) FROM sent_webhook_schema";
const RECORD: &str = "INSERT INTO sent_webhook_schema (version) VALUES ($1)";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

impl Statements {
    /// The migrations that follow `version`, each with the version that it makes.
    fn after(&self, version: i64) -> Result<Vec<(i64, &'static str)>, Error> {
        let known = self.migrations.len() as i64;
        if version > known {
            let message = format!(
                "the database is in format version {version}, and this release of sent-webhook \
                 knows only up to {known}: upgrade sent-webhook"
            );
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        let all = (1..).zip(self.migrations.iter().copied());
        Ok(all.filter(|&(made, _)| made > version).collect())
    }
}

impl Pool {
    pub(crate) async fn migrate(&self, if_missing: IfMissing) -> Result<(), Error> {
        let dialect = self.dialect();
        let schema = &dialect.schema;
        on_pool!(self, |pool| {
            // A database that is up to date is only read, so its user needs no right to create.
            if sqlx::query_scalar(schema.exists).fetch_one(pool).await? {
                let version = sqlx::query_scalar(VERSION).fetch_one(pool).await?;
                if schema.after(version)?.is_empty() {
                    return Ok(());
                }
            }
            // Nor does a tool upgrade one, which the application could then no longer open.
            if if_missing == IfMissing::Refuse {
                let message = "the database has no inbox in this release's format";
                return Err(Error::new(ErrorKind::NotFound, message));
            }

            let mut transaction = pool.begin_with(dialect.begin).await?;
            transaction.execute(schema.lock).await?;
            transaction.execute(CREATE).await?;
            let version = sqlx::query_scalar(VERSION)
                .fetch_one(&mut *transaction)
                .await?;
            for (version, migration) in schema.after(version)? {
                transaction.execute(migration).await?;
                transaction
                    .execute(sqlx::query(RECORD).bind(version))
                    .await?;
            }
            Ok(transaction.commit().await?)
        })
    }
}
