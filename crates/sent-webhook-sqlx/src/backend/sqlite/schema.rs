use async_trait::async_trait;
use sqlx::{AssertSqlSafe, Executor, SqliteConnection, query_scalar};

use crate::backend::{
    Extension, Extensions, Result, Schema,
    sql::{CREATE_VERSIONS, READ_VERSION, RECORD_VERSION},
};

#[async_trait]
impl Schema for SqliteConnection {
    async fn format_version(&mut self) -> Result<i64> {
        const EXISTS: &str =
            "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'sent_webhook_schema')";
        match query_scalar(EXISTS).fetch_one(&mut *self).await? {
            true => Ok(query_scalar(READ_VERSION).fetch_one(self).await?),
            false => Ok(0),
        }
    }

    async fn create_tables(&mut self) -> Result<i64> {
        self.execute(CREATE_VERSIONS).await?;
        if self.format_version().await? == 0 {
            self.execute(include_str!("format_1.sql")).await?;
            self.execute(RECORD_VERSION).await?;
        }
        self.format_version().await
    }

    fn script(&self, extension: Extension) -> String {
        extension.script(match extension {
            Extension::Ledger => include_str!("ledger_1.sql"),
            Extension::Order => include_str!("order_1.sql"),
        })
    }

    async fn install(&mut self, extension: Extension) -> Result<()> {
        if self.installed(extension).await?.is_none() {
            let script = self.script(extension);
            self.execute(AssertSqlSafe(script)).await?;
        }
        Ok(())
    }

    async fn now(&mut self) -> Result<i64> {
        Ok(query_scalar(concat!("SELECT ", now!()))
            .fetch_one(self)
            .await?)
    }
}
