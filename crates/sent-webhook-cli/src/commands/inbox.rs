use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use sent_webhook_sqlx::{Entry, Inbox, JobId, JobState, ListFilter};
use serde_json::{Value, json};

use crate::{
    Exit, args,
    database::DatabaseArgs,
    output::{self, Cell, Format, Tone, count, excerpt, or_dash, time},
};

/// Inspect and repair a durable inbox, on SQLite or PostgreSQL
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    database: DatabaseArgs,

    /// Only this namespace, and the tenants under it [default: all]
    #[arg(long, global = true, display_order = 98)]
    namespace: Option<String>,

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
    Show { id: JobId },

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
        let all = self.database.open().await?;
        let inbox = self
            .namespace
            .as_ref()
            .map_or_else(|| all.clone(), |name| all.in_namespace(name));
        match self.command {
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
                filter = before.into_iter().fold(filter, ListFilter::before);
                list(&inbox.list(&filter).await?, limit, format)?;
            }
            Command::Show { id } => show(&find(&inbox, id).await?, format)?,
            Command::Retry { ids, dead } => {
                // All are looked up first, so that a mistyped id changes nothing.
                for &id in &ids {
                    find(&inbox, id).await?;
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
                    let place = match &self.namespace {
                        Some(name) => format!("the namespace {name:?}"),
                        None => "every namespace".to_owned(),
                    };
                    output::confirm(format_args!(
                        "Dead jobs were never handled. Delete them, in {place}?"
                    ))?;
                }
                let deleted = match dead {
                    true => inbox.prune_dead(older_than).await?,
                    false => inbox.prune(older_than).await?,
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

async fn stats(inbox: &Inbox, format: Format) -> Result<()> {
    let counts = inbox.counts().await?;
    let result = json!({
        "pending": counts.pending, "running": counts.running, "done": counts.done, "dead": counts.dead,
        "next_due_at": exact(counts.next_due_at),
    });
    format.print(result, || {
        let dead = if counts.dead > 0 {
            Tone::Bad
        } else {
            Tone::Plain
        };
        output::fields([
            ("pending", counts.pending.into()),
            ("running", counts.running.into()),
            ("done", counts.done.into()),
            ("dead", Cell::toned(dead, counts.dead)),
            ("next due", time(counts.next_due_at).into()),
        ]);
    })
}

fn exact(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}

fn name(entry: &Entry) -> Option<&str> {
    entry.event().ok().map(|event| event.name())
}

fn state(entry: &Entry) -> Cell {
    let tone = match entry.state() {
        JobState::Done => Tone::Good,
        JobState::Dead => Tone::Bad,
        _ => Tone::Plain,
    };
    Cell::toned(tone, entry.state())
}

fn summary(entry: &Entry) -> Value {
    json!({
        "id": i64::from(entry.id()), "state": entry.state().as_str(), "name": name(entry),
        "event_id": entry.event_id(), "namespace": entry.namespace(), "attempts": entry.attempts(),
        "received_at": exact(Some(entry.received_at())), "due_at": exact(entry.due_at()),
        "finished_at": exact(entry.finished_at()), "last_error": entry.last_error(),
        "recovered": entry.is_recovered(),
    })
}

fn list(entries: &[Entry], limit: u32, format: Format) -> Result<()> {
    format.print(Value::from_iter(entries.iter().map(summary)), || {
        let rows = entries.iter().map(|entry| {
            [
                entry.id().into(),
                time(Some(entry.received_at())).into(),
                or_dash(name(entry).map(excerpt)).into(),
                state(entry),
                entry.attempts().into(),
                or_dash(entry.last_error().map(excerpt)).into(),
            ]
        });
        output::table(
            ["ID", "RECEIVED", "EVENT", "STATE", "ATTEMPTS", "LAST ERROR"],
            rows,
        );
        if let Some(last) = entries.get(limit as usize - 1) {
            output::note(format_args!(
                "There may be more: add --before {}.",
                last.id()
            ));
        }
    })
}

fn show(entry: &Entry, format: Format) -> Result<()> {
    let body = String::from_utf8_lossy(entry.body());
    let event: Option<Value> = entry
        .event()
        .ok()
        .and_then(|event| crate::json::lossy(event.json()));
    let mut result = summary(entry);
    (result["event"], result["body"]) = (json!(event), json!(body));
    format.print(result, || {
        output::fields([
            ("id", entry.id().into()),
            ("event", or_dash(name(entry)).into()),
            ("event id", or_dash(entry.event_id()).into()),
            (
                "namespace",
                or_dash(Some(entry.namespace()).filter(|name| !name.is_empty())).into(),
            ),
            ("state", state(entry)),
            ("recovered", entry.is_recovered().into()),
            ("attempts", entry.attempts().into()),
            ("received", time(Some(entry.received_at())).into()),
            ("due", time(entry.due_at()).into()),
            ("finished", time(entry.finished_at()).into()),
            ("last error", or_dash(entry.last_error()).into()),
        ]);
        event
            .as_ref()
            .map_or_else(|| output::line(&body), output::pretty);
    })
}
