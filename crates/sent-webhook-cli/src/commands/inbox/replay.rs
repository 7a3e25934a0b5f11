use anyhow::{Result, ensure};
use jiff::Timestamp;
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_sqlx::{Inbox, JobState, ReplayFilter};
use serde_json::json;

use crate::{
    args,
    output::{self, Format, count},
};

const LISTED: usize = 100;

/// Run finished jobs again, after the live ones. A done job repeats its effects
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook inbox replay --name message.failed --since 2d --dry-run
  sent-webhook inbox replay --contact +15555550142 --state dead --yes")]
pub(super) struct Args {
    /// Only these events or families, such as message.failed or contact
    #[arg(long, visible_alias = "event", value_name = "NAMES", value_delimiter = ',', value_parser = args::word)]
    name: Vec<String>,
    /// Only events stored since a time ago (2h), a date in UTC, or a time with its offset
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    since: Option<Timestamp>,
    /// Only events stored before this time
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    until: Option<Timestamp>,
    /// Only jobs in this state [default: both]
    #[arg(long, ignore_case = true)]
    state: Option<State>,
    /// Only this contact's events
    #[arg(long, value_name = "PHONE")]
    contact: Option<PhoneNumber>,
    /// Count the jobs that match, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    Done,
    Dead,
}

impl Args {
    pub(super) async fn run(self, inbox: &Inbox, format: Format) -> Result<()> {
        ensure!(
            self.since
                .zip(self.until)
                .is_none_or(|(since, until)| since < until),
            "--since must be earlier than --until"
        );
        let filter = self.filter();
        if self.dry_run {
            let ids = inbox.replay_dry_run(&filter).await?;
            let first: Vec<_> = ids.iter().take(LISTED).map(|&id| i64::from(id)).collect();
            let result = json!({ "matched": ids.len(), "replayed": 0, "ids": first });
            let jobs = count(ids.len() as u64, "job");
            return format.print(result, || {
                output::line(format_args!("{jobs} would run again."));
            });
        }
        if !self.yes {
            let jobs = count(inbox.replay_dry_run(&filter).await?.len() as u64, "job");
            output::confirm(format_args!(
                "Run {jobs} again? Those that are done repeat their effects."
            ))?;
        }
        let replayed = inbox.replay(&filter).await?;
        format.print(json!({ "matched": replayed, "replayed": replayed }), || {
            output::line(format_args!(
                "{} will run again, after the live ones.",
                count(replayed, "job")
            ));
        })
    }

    fn filter(&self) -> ReplayFilter {
        let mut filter = ReplayFilter::default();
        for name in &self.name {
            filter = filter.name(name);
        }
        if let Some(state) = self.state {
            filter = filter.state(match state {
                State::Done => JobState::Done,
                State::Dead => JobState::Dead,
            });
        }
        if let Some(since) = self.since {
            filter = filter.since(since);
        }
        if let Some(until) = self.until {
            filter = filter.until(until);
        }
        if let Some(contact) = &self.contact {
            filter = filter.contact(contact.clone());
        }
        filter
    }
}
