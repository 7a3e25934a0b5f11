use async_trait::async_trait;
use sqlx::{Executor, PgConnection, query_scalar};

use crate::Dialect;
use crate::backend::{
    Extension, Extensions, Result, Schema,
    sql::{CREATE_VERSIONS, READ_VERSION},
};

/// Keeps out a second process that is changing the schema. The number is "sent-web" in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(8315173732267550050)";

#[async_trait]
impl Schema for PgConnection {
    async fn format_version(&mut self) -> Result<i64> {
        const EXISTS: &str = "SELECT to_regclass('sent_webhook_schema') IS NOT NULL";
        match query_scalar(EXISTS).fetch_one(&mut *self).await? {
            true => Ok(query_scalar(READ_VERSION).fetch_one(self).await?),
            false => Ok(0),
        }
    }

    async fn create_tables(&mut self) -> Result<i64> {
        self.execute(LOCK).await?;
        self.execute(CREATE_VERSIONS).await?;
        if self.format_version().await? == 0 {
            self.execute(Dialect::Postgres.format_1()).await?;
        }
        self.format_version().await
    }

    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn install(&mut self, extension: Extension) -> Result<()> {
        self.execute(LOCK).await?;
        // Takes in the catalogue's changes from while we waited, which that lock does not.
        self.execute("LOCK sent_webhook_schema IN ACCESS SHARE MODE")
            .await?;
        if self.installed(extension).await?.is_none() {
            if let Some(lock) = outwait_autovacuum(extension) {
                self.execute(lock).await?;
            }
            self.execute(Dialect::Postgres.script(extension)).await?;
        }
        Ok(())
    }

    async fn now(&mut self) -> Result<i64> {
        Ok(query_scalar(concat!("SELECT ", now!()))
            .fetch_one(self)
            .await?)
    }
}

/// Creating a trigger has to wait for autovacuum, which gives way only after `deadlock_timeout`.
/// So this first takes autovacuum's own lock, which holds up no push and can be waited for longer.
fn outwait_autovacuum(extension: Extension) -> Option<&'static str> {
    match extension {
        Extension::Prunes | Extension::Erasures => None,
        Extension::Ledger | Extension::Order => Some(
            "SET LOCAL lock_timeout = '3s';
             LOCK sent_webhook_inbox IN SHARE UPDATE EXCLUSIVE MODE;
             SET LOCAL lock_timeout = '20ms'",
        ),
        Extension::Reports => Some(
            "SET LOCAL lock_timeout = '3s';
             LOCK sent_webhook_inbox, sent_webhook_ledger IN SHARE UPDATE EXCLUSIVE MODE;
             SET LOCAL lock_timeout = '20ms'",
        ),
    }
}
