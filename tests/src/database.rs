//! An empty database for each test, and plain SQL on it.

use std::{env, time::SystemTime};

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

impl Engine {
    /// Runs a test on a new database.
    pub async fn run(self, test: impl AsyncFnOnce(Database)) {
        in_time(test(Database::new(self).await)).await;
    }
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

    /// The same database, reached through PgBouncer in `SESSION` or `TRANSACTION` mode.
    #[must_use]
    pub fn behind_pooler(self, mode: &str) -> Self {
        let pooler = env::var(format!("TEST_PGBOUNCER_{mode}_URL")).unwrap();
        let url = format!("{pooler}/{}", self.name());
        Self { url, ..self }
    }

    /// Its file, on SQLite.
    pub fn file(&self) -> &str {
        self.url.trim_start_matches("sqlite:")
    }

    /// Its name on the server.
    pub fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    /// Creates a role that may use the tables that exist now and nothing else, and returns its URL.
    pub async fn least_privilege(&self) -> String {
        self.role_with("SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public")
            .await
    }

    /// Creates a role with these rights, written as after `GRANT`, and returns its URL.
    pub async fn role_with(&self, rights: &str) -> String {
        let role = format!("role_{:016x}", fastrand::u64(..));
        self.execute(&format!(
            "CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT {rights} TO {role}"
        ))
        .await;
        self.url.replace("//postgres@", &format!("//{role}@"))
    }

    /// Inserts jobs straight into the inbox, a second old, each with a body of 450 bytes and no contact.
    pub async fn fill(&self, rows: usize, state: &str) {
        let key = self.either("randomblob(16)", "uuid_send(gen_random_uuid())");
        let (none, body) = self.either(("x''", "zeroblob(450)"), ("''", "repeat('x', 450)::bytea"));
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() - 1000;
        let last = "SELECT CAST(coalesce(max(id), 0) AS TEXT) FROM sent_webhook_events";
        let last = self.texts(last).await.remove(0);
        self.execute(&format!(
            "{begin};
             WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
             INSERT INTO sent_webhook_events (received_at, origin, event_key, signed_key, namespace, signed_id, body)
             SELECT {at}, 'delivery', {key}, {key}, {none}, '', {body} FROM numbers;
             INSERT INTO sent_webhook_jobs (id, received_at, state_at, queue, bytes, state, lane, position, namespace, consumer)
             SELECT id, {at}, {at}, 0, 450, '{state}', event_key, {none}, {none}, {none}
             FROM sent_webhook_events WHERE id > {last} AND signed_id = '';
             INSERT INTO sent_webhook_lanes (lane, queue, ready_at, job, namespace, consumer)
             SELECT event_key, 0, {at}, id, {none}, {none}
             FROM sent_webhook_events WHERE id > {last} AND signed_id = '' AND '{state}' IN ('pending', 'running');
             COMMIT",
            begin = self.either("BEGIN IMMEDIATE", "BEGIN"),
        ))
        .await;
    }

    /// Changes jobs behind the library's back, as after `SET`, and has every lane ring.
    pub async fn set_jobs(&self, change: &str) {
        self.execute(&format!("UPDATE sent_webhook_jobs SET {change}"))
            .await;
        self.execute("UPDATE sent_webhook_lanes SET ready_at = 0")
            .await;
    }

    /// Makes every lease expire, as if its worker had died long ago.
    pub async fn expire_leases(&self) {
        self.set_jobs("state_at = 0 WHERE state = 'running'").await;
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

/// Fails a test that hangs.
pub async fn in_time(test: impl Future<Output = ()>) {
    let ended = tokio::time::timeout(std::time::Duration::from_secs(600), test).await;
    ended.expect("the test hung");
}

/// Runs each `async fn(Database)` that it is given on both databases.
#[macro_export]
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            $crate::test_on!(sqlite, $test);
            $crate::test_on!(postgres, $test);
        })*
    };
}

/// Runs each `async fn(Database)` that it is given on PostgreSQL.
#[macro_export]
macro_rules! on_postgres {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            $crate::test_on!(postgres, $test);
        })*
    };
}

/// One test of those.
#[macro_export]
macro_rules! test_on {
    (sqlite, $test:ident) => {
        #[tokio::test]
        async fn sqlite() {
            $crate::database::Engine::Sqlite.run(super::$test).await;
        }
    };
    (postgres, $test:ident) => {
        #[tokio::test]
        #[ignore = "needs PostgreSQL: run it under .ci/with-postgres"]
        async fn postgres() {
            $crate::database::Engine::Postgres.run(super::$test).await;
        }
    };
}

/// Runs each `async fn(Database)` that it is given through PgBouncer, in both its modes.
#[macro_export]
macro_rules! behind_poolers {
    ($($test:ident),* $(,)?) => {
        mod behind_poolers {
            $(mod $test {
                use $crate::database::{Database, Engine};

                #[tokio::test]
                #[ignore = "needs PgBouncer: run it under .ci/with-postgres"]
                async fn session_and_transaction() {
                    for mode in ["SESSION", "TRANSACTION"] {
                        let database = Database::new(Engine::Postgres).await.behind_pooler(mode);
                        $crate::database::in_time(super::super::$test(database)).await;
                    }
                }
            })*
        }
    };
}
