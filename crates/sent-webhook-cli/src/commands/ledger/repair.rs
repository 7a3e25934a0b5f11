//! Asks Sent's read API about the messages whose ending never arrived.

use std::{collections::VecDeque, pin::pin, time::Duration};

use anyhow::{Error, Result};
use clap::value_parser;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use sent_webhook::ledger::MessageState;
use sent_webhook_sqlx::{Ledger, UnfinishedFilter};
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    Exit,
    api::{Api, ApiArgs, InternalError, KeyRefused, LongWait, Reading},
    args,
    output::{self, Format, count, excerpt},
};

const CONCURRENCY: usize = 8;
/// Of those that cannot be one message's fault.
const MAX_FAILURES_IN_A_ROW: u32 = 10;

/// Ask Sent about each message that has failed or has no ending status, and record what it says
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook ledger repair --dry-run
  sent-webhook ledger repair --older-than 10m

It needs SENT_API_KEY. It finds what the delivery log never had, such as the statuses from while a
webhook was switched off. No handler runs for those, but a tracked message gets its outcome.
It can be stopped and run again. It exits 1 if Sent could not be asked about some message.")]
pub(super) struct Args {
    /// Only those whose status is at least this old
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = args::duration)]
    older_than: Duration,

    /// Failed messages are always included, since a reroute may have delivered them
    #[arg(long = "include-failed", hide = true)]
    _include_failed: bool,

    /// Ask Sent, but record nothing
    #[arg(long)]
    dry_run: bool,

    /// Requests a second. Sent allows an account 166, which your own sends need too
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=160))]
    rate: u32,

    #[command(flatten)]
    pub(super) api: ApiArgs,
}

#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    unfinished: usize,
    /// In a dry run, nothing is.
    repaired: usize,
    /// Those of which Sent has a later status.
    outdated: usize,
    unchanged: usize,
    not_found: usize,
    failed: usize,
}

impl Args {
    pub(super) async fn run(self, api: &Api, ledger: &Ledger, format: Format) -> Result<Exit> {
        let messages = self.unfinished(ledger).await?;
        let mut report = Report {
            dry_run: self.dry_run,
            unfinished: messages.len(),
            ..Report::default()
        };
        let progress = output::progress("asking Sent", Some(messages.len()));
        let mut pace = interval(Duration::from_secs(1) / self.rate);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let ticks = stream::poll_fn(|context| pace.poll_tick(context).map(Some));
        let read = async |known: MessageState| {
            let reading = api.message(known.message_id()).await;
            (known, reading)
        };
        // The first goes alone, since ten refusals lock a key.
        let mut messages = messages.into_iter();
        let first = stream::iter(messages.next()).then(read);
        let others = stream::iter(messages)
            .zip(ticks)
            .map(|(known, _)| read(known));

        let mut readings = pin!(first.chain(others.buffer_unordered(CONCURRENCY)));
        let mut failures_in_a_row = 0;
        while let Some((known, reading)) = readings.next().await {
            progress.inc(1);
            match reading {
                Ok(reading) => {
                    failures_in_a_row = 0;
                    self.take(ledger, reading, &mut report).await?;
                }
                Err(error) => {
                    failures_in_a_row += u32::from(!error.is::<InternalError>());
                    if ends_the_run(&error) || failures_in_a_row == MAX_FAILURES_IN_A_ROW {
                        let repaired = count(report.repaired, "message");
                        return Err(error.context(format!("stopped after repairing {repaired}")));
                    }
                    report.failed += 1;
                    output::warning(format_args!("{}: {error:#}", excerpt(known.message_id())));
                }
            }
        }
        drop(progress);

        if report.not_found > 0 && report.not_found == report.unfinished {
            output::warning(
                "Sent knows none of these messages: check SENT_API_KEY, and give a sender profile's \
                 messages its --profile-id",
            );
        }
        format.print(&report, || report.print())?;
        Ok(Exit::success_if(report.failed == 0))
    }

    async fn unfinished(&self, ledger: &Ledger) -> Result<Vec<MessageState>> {
        let _progress = output::progress("reading the ledger", None);
        let until = Timestamp::now().saturating_sub(self.older_than)?;
        let filter = UnfinishedFilter::until(until)
            .include_failed()
            .limit(usize::MAX);
        let oldest = ledger.unfinished(&filter).await?.oldest;
        // From both ends in turn, so that a run of bad rows of one age cannot end it before the others.
        let mut left: VecDeque<_> = oldest.into_iter().map(|(message, _)| message).collect();
        let mut messages = Vec::with_capacity(left.len());
        while let Some(oldest) = left.pop_front() {
            messages.push(oldest);
            messages.extend(left.pop_back());
        }
        Ok(messages)
    }

    /// The core's merge decides which status is later, so an answer from Sent's cache undoes nothing.
    async fn take(&self, ledger: &Ledger, reading: Reading, report: &mut Report) -> Result<()> {
        let event = match reading {
            Reading::NotFound => {
                report.not_found += 1;
                return Ok(());
            }
            Reading::Status(event) if ledger.is_news(&event).await? => event,
            Reading::Status(_) | Reading::NoStatus => {
                report.unchanged += 1;
                return Ok(());
            }
        };
        report.outdated += 1;
        if !self.dry_run {
            ledger.record_status(&event).await?;
            report.repaired += 1;
        }
        Ok(())
    }
}

fn ends_the_run(error: &Error) -> bool {
    error.is::<KeyRefused>() || error.is::<LongWait>()
}

impl Report {
    fn print(&self) {
        let verb = if self.dry_run {
            "would be repaired"
        } else {
            "repaired"
        };
        output::line(format_args!(
            "Asked Sent about {}: {} {verb}, {} unchanged, {} not found, {} failed.",
            count(self.unfinished, "unfinished message"),
            self.outdated,
            self.unchanged,
            self.not_found,
            self.failed,
        ));
    }
}
