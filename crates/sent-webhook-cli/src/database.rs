//! Finds the inbox, for the commands that use one.

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use sent_webhook_sqlx::{ErrorKind, Inbox, Ledger};

use crate::output;

#[derive(clap::Args)]
pub(crate) struct DatabaseArgs {
    /// The database, with no password [default: DATABASE_URL, else sqlite:inbox.db]
    #[arg(long, global = true, value_name = "URL", value_parser = database_url, display_order = 99)]
    database_url: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct ScopeArgs {
    #[command(flatten)]
    pub(crate) database: DatabaseArgs,

    /// Only this namespace, and the tenants under it [default: all]
    #[arg(long, global = true, display_order = 98)]
    pub(crate) namespace: Option<String>,
}

impl ScopeArgs {
    /// The handle for `--namespace`. It fails for a known name that is written differently.
    pub(crate) async fn narrow(&self, all: &Inbox) -> Result<Inbox> {
        let Some(namespace) = &self.namespace else {
            return Ok(all.clone());
        };
        let inbox = all.in_namespace(namespace);
        inbox.refuse_misspelt_name().await.map_err(in_flags)?;
        Ok(inbox)
    }

    /// Any other unknown name may be a new tenant's, whose empty answer is true.
    pub(crate) async fn warn_if_unknown(&self, ledger: &Ledger) -> Result<()> {
        let Some(namespace) = &self.namespace else {
            return Ok(());
        };
        if !ledger
            .in_namespace(namespace)
            .namespaces()
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let known = ledger.namespaces().await?;
        let is_alike = |other: &&String| other.rsplit('/').next() == namespace.rsplit('/').next();
        if let Some(other) = known.iter().find(is_alike).or(known.first()) {
            output::warning(format_args!(
                "the namespace {:?} has had no events, while others have, such as {:?}",
                output::excerpt(namespace),
                output::excerpt(other)
            ));
        }
        Ok(())
    }
}

impl DatabaseArgs {
    fn url(&self) -> String {
        let from_env = || env::var("DATABASE_URL").ok().filter(|url| !url.is_empty());
        let url = self.database_url.clone().or_else(from_env);
        url.unwrap_or_else(|| "sqlite:inbox.db".to_owned())
    }

    pub(crate) async fn open(&self) -> Result<Inbox> {
        match Inbox::open(&self.url()).await {
            Err(error) if error.kind() == ErrorKind::OlderFormat => Err(error.into()),
            opened => opened.context("cannot open the inbox (set DATABASE_URL or --database-url)"),
        }
    }

    /// A receiver need have no database at all, and then it has no ledger.
    pub(crate) async fn has_ledger(&self) -> Result<bool> {
        match Inbox::open(&self.url()).await {
            Err(error)
                if self.database_url.is_none()
                    && [ErrorKind::NotFound, ErrorKind::InvalidUrl].contains(&error.kind()) =>
            {
                Ok(false)
            }
            opened => Ok(opened?.has_ledger().await?),
        }
    }

    /// Returns how many rows that took.
    pub(crate) async fn upgrade(&self) -> Result<u64> {
        let progress = output::progress("upgrading the database", None);
        let bar = progress.clone();
        let upgraded = Inbox::upgrade(&self.url(), move |rows| bar.inc(rows)).await;
        upgraded.context("cannot upgrade the inbox, and it is safe to run this again")?;
        Ok(progress.position())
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

/// The library's errors name its own ways out. This names the command's.
pub(crate) fn in_flags(error: sent_webhook_sqlx::Error) -> anyhow::Error {
    let mut text = error.to_string();
    for (library, command) in [
        (
            "call `add_tenant` first",
            "give `ledger record` the flag --new-namespace",
        ),
        ("`in_namespace`, `for_tenant` or `for_job`", "--namespace"),
        ("`for_tenant` or `for_job`", "--namespace"),
        ("this handle", "this command"),
        (
            "`for_tenant`, or use `for_all_tenants`",
            "--namespace, or give --all-namespaces",
        ),
    ] {
        text = text.replace(library, command);
    }
    anyhow::Error::msg(text)
}
