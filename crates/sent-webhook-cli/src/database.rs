//! Finds the inbox, for the commands that use one.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use sent_webhook_sqlx::Inbox;

use crate::output;

#[derive(clap::Args)]
pub(crate) struct DatabaseArgs {
    /// The database, with no password [default: DATABASE_URL, else sqlite:inbox.db]
    #[arg(long, global = true, value_name = "URL", value_parser = database_url, display_order = 99)]
    database_url: Option<String>,
}

impl DatabaseArgs {
    pub(crate) async fn open(&self) -> Result<Inbox> {
        let from_env = || env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
        let url = self.database_url.clone().or_else(from_env);
        let inbox = Inbox::open(url.as_deref().unwrap_or("sqlite:inbox.db")).await;
        inbox.context("cannot open the inbox (set DATABASE_URL or --database-url)")
    }
}

fn database_url(text: &str) -> Result<String> {
    ensure!(
        !output::has_password(text),
        "other users can read arguments, so put a URL with a password in DATABASE_URL"
    );
    Ok(if Path::new(text).is_file() {
        format!("sqlite:{text}")
    } else {
        text.to_owned()
    })
}
