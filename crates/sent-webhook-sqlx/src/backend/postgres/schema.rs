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
