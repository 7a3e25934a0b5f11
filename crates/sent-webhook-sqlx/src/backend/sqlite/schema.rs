use async_trait::async_trait;
use sqlx::{Executor, SqliteConnection, query_scalar};

use crate::Dialect;
use crate::backend::{
    Extension, Extensions, Result, Schema,
    sql::{CREATE_VERSIONS, READ_VERSION},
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
            self.execute(Dialect::Sqlite.format_1()).await?;
        }
        self.format_version().await
    }

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn install(&mut self, extension: Extension) -> Result<()> {
        if self.installed(extension).await?.is_none() {
            self.execute(Dialect::Sqlite.script(extension)).await?;
        }
        Ok(())
    }

    async fn now(&mut self) -> Result<i64> {
        Ok(query_scalar(concat!("SELECT ", now!()))
            .fetch_one(self)
            .await?)
    }
}
