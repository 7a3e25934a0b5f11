use anyhow::Result;
use sent_webhook_sqlx::Dialect;
use serde_json::{Value, json};

use crate::{
    Exit,
    output::{self, Format},
};

/// Print the SQL that creates or upgrades the tables, for your own migrations. It opens no database
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sent-webhook inbox schema postgres > migrations/0007_sent_webhook.sql")]
pub(super) struct Args {
    #[arg(ignore_case = true)]
    database: Database,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Database {
    #[value(alias = "postgresql")]
    Postgres,
    Sqlite,
}

impl Args {
    pub(super) fn run(&self, format: Format) -> Result<Exit> {
        let dialect = match self.database {
            Database::Postgres => Dialect::Postgres,
            Database::Sqlite => Dialect::Sqlite,
        };
        let migrations: Vec<_> = dialect.migrations().collect();
        let result: Value = migrations
            .iter()
            .map(|(name, sql)| json!({ "name": name, "sql": sql }))
            .collect();
        format.print(result, || {
            for (name, sql) in &migrations {
                output::verbatim(&format!("-- sent-webhook: {name}\n{sql}"));
            }
        })?;
        Ok(Exit::Success)
    }
}
