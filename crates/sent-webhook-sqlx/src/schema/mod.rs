//! Creates the tables, and checks the stored format.

use crate::{
    database::{Database, Db, Dialect, Operation, sql},
    error::{Error, ErrorKind, Fault, Result},
    upgrade,
};

const FORMAT_VERSION: i64 = 2;

/// It names a column that the tables of an older format lack, and SQLite's scripts have no conditions.
const SQLITE_DUE_INDEX: &str = "CREATE INDEX IF NOT EXISTS sent_webhook_messages_by_due
    ON sent_webhook_messages (ledger_due_at) WHERE ledger_due_at IS NOT NULL";

impl Dialect {
    /// The name and SQL of each migration, for an application whose role may not change tables.
    ///
    /// Run each once, in this order. A migration creates the tables, or upgrades those of an earlier
    /// format, and running it again does no harm.
    ///
    /// ```
    /// use sent_webhook_sqlx::Dialect;
    ///
    /// for (name, sql) in Dialect::Postgres.migrations() {
    ///     println!("-- {name}\n{sql}");
    /// }
    /// ```
    pub fn migrations(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        [("format_2", self.script())].into_iter()
    }

    fn script(self) -> &'static str {
        match self {
            Self::Postgres => concat!(
                include_str!("../upgrade/postgres_before.sql"),
                include_str!("postgres.sql"),
                include_str!("../upgrade/postgres_after.sql"),
            ),
            Self::Sqlite => concat!(
                include_str!("sqlite.sql"),
                "\n-- The library upgrades an earlier format when it connects.\n",
                "INSERT INTO sent_webhook_schema SELECT 2 WHERE NOT EXISTS (SELECT 1 FROM sent_webhook_schema);\n",
            ),
        }
    }
}

/// Who opens the database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// It creates or upgrades the tables.
    Service,
    /// It changes no table, so that a newer command cannot stop an older service.
    Tool,
    /// Its one table is the same in every format.
    DedupeStore,
}

pub(crate) async fn prepare(database: &Database, purpose: Purpose) -> Result<()> {
    // A database that is up to date is only read, so its role needs no right to create.
    let found = database
        .run(Operation::READ, |db| Box::pin(version(db)))
        .await?;
    match (found, purpose) {
        (0, Purpose::Tool) => {
            return Err(Error::new(ErrorKind::NotFound, "the database has no inbox"));
        }
        (1, Purpose::Tool) => {
            let message = "the database is in an older format. Stop the services that use it, and run \
                           `sent-webhook inbox upgrade` or start them on this release";
            return Err(Error::new(ErrorKind::OlderFormat, message));
        }
        (0, _) => migrate(database, "create").await?,
        (1, Purpose::Service) => migrate(database, "upgrade").await?,
        (..=FORMAT_VERSION, _) => {}
        _ => {
            let message = format!(
                "the database is in format version {found}, and this release of sent-webhook \
                 knows only up to {FORMAT_VERSION}: upgrade sent-webhook"
            );
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
    }
    if database.dialect() == Dialect::Sqlite && purpose == Purpose::Service {
        database
            .run(Operation::WRITE, |db| db.run_script(SQLITE_DUE_INDEX))
            .await?;
    }
    Ok(())
}

/// 0 if there are no tables.
pub(crate) async fn version(db: &mut Db<'_>) -> Result<i64> {
    if !db.has_table("sent_webhook_schema").await? {
        return Ok(0);
    }
    let read = sql("SELECT coalesce(max(version), 0) AS version FROM sent_webhook_schema");
    read.fetch_one(db, |row| row.get("version")).await
}

async fn migrate(database: &Database, verb: &str) -> Result<()> {
    let migrated = database.run(Operation::MIGRATION, |db| {
        Box::pin(async move {
            let script = db.dialect().script();
            // Another process may just have.
            if db.dialect() == Dialect::Sqlite && version(db).await? == 1 {
                return upgrade::begin_on_sqlite(db, script).await;
            }
            db.run_script(script).await
        })
    });
    migrated.await.map_err(|error| match (error.fault(), database.dialect()) {
        (Fault::Permanent, Dialect::Postgres) => error.context(format_args!(
            "cannot {verb} the inbox's tables. If this role may not, have their owner run the SQL that \
             `sent-webhook inbox schema postgres` prints. The database said"
        )),
        _ => error.context(format_args!("cannot {verb} the inbox's tables")),
    })
}
