//! An empty database for each test, and plain SQL on it.

use std::env;

use sqlx::{AnyPool, AssertSqlSafe, Row, any::AnyPoolOptions};
use tempfile::TempDir;

/// Which database a test runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    /// A file in a temporary folder.
    Sqlite,
    /// A new database on the server at `TEST_POSTGRES_URL`.
    Postgres,
}

/// A database that nothing has opened yet.
#[derive(Debug)]
pub struct Database {
    /// Which kind it is.
    pub engine: Engine,
    /// Its URL.
    pub url: String,
    /// Connections apart from the product's.
    pub pool: AnyPool,
    _folder: TempDir,
}

impl Database {
    /// Makes one.
    pub async fn new(engine: Engine) -> Self {
        sqlx::any::install_default_drivers();
        let folder = tempfile::tempdir().unwrap();
        let url = match engine {
            Engine::Sqlite => format!("sqlite:{}/test.db", folder.path().display()),
            Engine::Postgres => {
                let server =
                    env::var("TEST_POSTGRES_URL").expect("run this under .ci/with-postgres");
                let admin = AnyPool::connect(&format!("{server}/postgres"))
                    .await
                    .unwrap();
                let name = format!("test_{:016x}", fastrand::u64(..));
                let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")));
                create.execute(&admin).await.unwrap();
                admin.close().await;
                format!("{server}/{name}")
            }
        };
        Self {
            engine,
            pool: AnyPoolOptions::new().connect_lazy(&url).unwrap(),
            url,
            _folder: folder,
        }
    }

    /// Picks this engine's spelling.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        match self.engine {
            Engine::Sqlite => sqlite,
            Engine::Postgres => postgres,
        }
    }

    /// Runs statements.
    pub async fn execute(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&self.pool)
            .await
            .unwrap();
    }

    /// The first column of a query, as text.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql))
            .fetch_all(&self.pool)
            .await;
        rows.unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// The number of rows in `rows`, which may have a `WHERE`.
    pub async fn count(&self, rows: &str) -> usize {
        let count = format!("SELECT CAST(count(*) AS TEXT) FROM {rows}");
        self.texts(&count).await[0].parse().unwrap()
    }
}

/// Runs each `async fn(Database)` that it is given on both databases.
#[macro_export]
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            use $crate::database::{Database, Engine};

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::new(Engine::Sqlite).await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run it under .ci/with-postgres"]
            async fn postgres() {
                super::$test(Database::new(Engine::Postgres).await).await;
            }
        })*
    };
}
