mod person;
mod replay;
mod schema;
mod view;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use sent_webhook_sqlx::{Entry, Inbox, JobId, JobState, ListFilter};
use serde_json::json;

use self::view::{list, show, stats};
use crate::{
    Exit, args,
    database::ScopeArgs,
    output::{self, Format, count},
};

/// Inspect and repair a durable inbox, on SQLite or PostgreSQL
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scope: ScopeArgs,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Count the jobs in each state
    #[command(after_help = "Example:\n  sent-webhook inbox stats --database-url sqlite:inbox.db")]
    Stats,

    /// List jobs, newest first
    #[command(after_help = "Example:\n  sent-webhook inbox list --state dead")]
    List {
        /// Only jobs in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// Only jobs older than this one, for the next page
        #[arg(long, value_name = "ID")]
        before: Option<JobId>,
        /// At most this many, up to 1000
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },

    /// Show a job and its event
    #[command(after_help = "Example:\n  sent-webhook inbox show 42")]
    Show {
        id: JobId,
    },

    /// Run jobs again, whatever their state. A done job repeats its effects
    #[command(
        after_help = "Examples:\n  sent-webhook inbox retry 42 43\n  sent-webhook inbox retry --dead"
    )]
    Retry {
        #[arg(
            value_name = "ID",
            required_unless_present = "dead",
            conflicts_with = "dead"
        )]
        ids: Vec<JobId>,
        /// Every dead job
        #[arg(long)]
        dead: bool,
    },

    Replay(replay::Args),
    /// Delete old done jobs. A later copy of a deleted event counts as new
    #[command(
        after_help = "Examples:\n  sent-webhook inbox prune\n  sent-webhook inbox prune --dead --older-than 30d"
    )]
    Prune {
        /// Only those that finished at least this long ago
        #[arg(long, value_name = "TIME", default_value = "7d", value_parser = args::duration)]
        older_than: Duration,
        /// Delete dead jobs in place of done ones. Their events are lost
        #[arg(long)]
        dead: bool,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    Erase(person::Erase),
    Export(person::Export),
    Schema(schema::Args),
    /// Upgrade the database to this release's format. Services of earlier releases can no longer use it
    #[command(after_help = "Example:\n  sent-webhook inbox upgrade")]
    Upgrade,
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Pending,
    Running,
    Done,
    Dead,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        if let Command::Schema(args) = &self.command {
            return args.run(format);
        }
        if let Command::Upgrade = self.command {
            let rows = self.scope.database.upgrade().await?;
            let print = || output::line("The database is in this release's format.");
            format.print(json!({ "rows": rows }), print)?;
            return Ok(Exit::Success);
        }
        let all = self.scope.database.open().await?;
        let inbox = self.scope.narrow(&all).await?;
        // Opening the ledger would switch it on.
        if self.scope.namespace.is_some() && all.has_ledger().await? {
            self.scope.warn_if_unknown(&all.ledger().await?).await?;
        }
        match self.command {
            Command::Schema(_) | Command::Upgrade => {}
            Command::Replay(args) => args.run(&inbox, format).await?,
            Command::Erase(args) => args.run(&inbox, format).await?,
            Command::Export(args) => args.run(&inbox, format).await?,
            Command::Stats => stats(&inbox, format).await?,
            Command::List {
                state,
                before,
                limit,
            } => {
                let mut filter = ListFilter::default().limit(limit);
                if let Some(state) = state {
                    filter = filter.state(match state {
                        State::Pending => JobState::Pending,
                        State::Running => JobState::Running,
                        State::Done => JobState::Done,
                        State::Dead => JobState::Dead,
                    });
                }
                if let Some(before) = before {
                    filter = filter.before(before);
                }
                list(&inbox.list(&filter).await?, limit, format)?;
            }
            Command::Show { id } => show(&find(&inbox, id).await?, format)?,
            Command::Retry { ids, dead } => {
                // All are looked up first, so that a mistyped id changes nothing.
                for &id in &ids {
                    if find(&inbox, id).await?.send_reference().is_some() {
                        bail!(
                            "job {id} is a send, which is tried until it expires and never runs again"
                        );
                    }
                }
                let mut retried = if dead { inbox.retry_dead().await? } else { 0 };
                for id in ids {
                    retried += u64::from(inbox.retry(id).await?);
                }
                let print =
                    || output::line(format_args!("Made {} due now.", count(retried, "job")));
                format.print(json!({ "retried": retried }), print)?;
            }
            Command::Prune {
                older_than,
                dead,
                yes,
            } => {
                if dead && !yes {
                    let place = match &self.scope.namespace {
                        Some(name) => format!("the namespace {name:?}"),
                        None => "every namespace".to_owned(),
                    };
                    output::confirm(format_args!(
                        "Dead jobs were never handled. Delete them, in {place}?"
                    ))?;
                }
                let deleted = if dead {
                    inbox.prune_dead(older_than).await?
                } else {
                    inbox.prune(older_than).await?
                };
                let print = || output::line(format_args!("Deleted {}.", count(deleted, "job")));
                format.print(json!({ "deleted": deleted }), print)?;
            }
        }
        Ok(Exit::Success)
    }
}

async fn find(inbox: &Inbox, id: JobId) -> Result<Entry> {
    match inbox.get(id).await? {
        Some(entry) => Ok(entry),
        None => bail!("the inbox has no job {id}"),
    }
}
