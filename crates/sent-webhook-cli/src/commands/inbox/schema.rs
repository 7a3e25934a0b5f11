use anyhow::Result;
use clap::builder::PossibleValuesParser;
use sent_webhook_sqlx::Dialect;
use serde_json::{Value, json};

use crate::{
    Exit,
    output::{self, Format},
};

/// Print the SQL that creates the tables, for your own migrations. It opens no database
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook inbox schema postgres > migrations/0007_sent_webhook.sql
  sent-webhook inbox schema sqlite --only inbox,prunes")]
pub(super) struct Args {
    #[arg(ignore_case = true)]
    database: Database,
    /// Only these migrations [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = names())]
    only: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Database {
    #[value(alias = "postgresql")]
    Postgres,
    Sqlite,
}

fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(Dialect::Sqlite.migrations().map(|(name, _)| name))
}

impl Args {
    pub(super) fn run(&self, format: Format) -> Result<Exit> {
        let dialect = match self.database {
            Database::Postgres => Dialect::Postgres,
            Database::Sqlite => Dialect::Sqlite,
        };
        let is_wanted = |(name, _): &(&str, &str)| {
            self.only.is_empty() || self.only.iter().any(|only| only == name)
        };
        let migrations: Vec<_> = dialect.migrations().filter(is_wanted).collect();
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
