//! `comparison` has the rules. `paging` and `stored` read the two sides into `scratch`, `recovery`
//! stores what is missing, `report` prints, and `round` does all that once.

mod comparison;
mod paging;
mod recovery;
mod report;
mod round;
mod scratch;
mod stored;

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use self::round::{Checkpoint, Round};
use crate::{
    Exit,
    api::{Api, ApiArgs, KeyRefused, LongWait, WebhookId},
    args,
    database::DatabaseArgs,
    output::{self, Format},
};

const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// Compare Sent's delivery log with the inbox, and store the events that are missing
///
/// Recovered events are worked like any other, and have their log row's id as their event id.
/// It is safe to run twice at once, and to kill.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook reconcile <ID> --dry-run
  sent-webhook reconcile <ID> --since 3d
  sent-webhook reconcile <ID> --every 10m --json

It needs SENT_API_KEY and DATABASE_URL. A dry run exits 1 if something is missing, or if it cannot tell.")]
pub(crate) struct Args {
    /// The webhook's id
    id: WebhookId,

    /// Report what is missing, and store nothing
    #[arg(long)]
    dry_run: bool,

    /// Run on, with this pause between rounds. Only a refused API key ends it
    #[arg(long, value_name = "TIME", value_parser = args::duration, conflicts_with = "until")]
    every: Option<Duration>,

    /// From a time ago (2h), a date in UTC, or a time with its offset [default: all that can be compared]
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    since: Option<Timestamp>,

    /// Up to this time [default: the present, less --settle]
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    until: Option<Timestamp>,

    /// Leave out the log's newest rows, which may still be on their way, unless they have failed
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = args::duration)]
    settle: Duration,

    /// The namespace of this webhook's receiver: NAME, or NAME/TENANT [default: none]
    #[arg(long, default_value = "", hide_default_value = true)]
    namespace: String,

    /// Go on though the inbox has rows only in other namespaces, or only from other accounts
    #[arg(long)]
    new_namespace: bool,

    /// How long done rows are kept, if something other than the inbox deletes them
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    retention: Option<Duration>,

    #[command(flatten)]
    database: DatabaseArgs,

    #[command(flatten)]
    api: ApiArgs,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let api = self.api.connect()?;
        let Some(interval) = self.every else {
            return Ok(self.round(&api, self.since, None, format).await?.0);
        };
        tokio::select! {
            never = self.repeat(&api, interval.max(MIN_INTERVAL), format) => never,
            () = output::closed() => Ok(Exit::Success),
        }
    }

    async fn repeat(&self, api: &Api, interval: Duration, format: Format) -> Result<Exit> {
        let window = self
            .since
            .map(|since| Timestamp::now().duration_since(since));
        let mut since = self.since;
        let mut checkpoint = None;
        loop {
            let mut pause = interval;
            match self.round(api, since, checkpoint.as_ref(), format).await {
                // The window moves on only after a success, so an outage leaves no gap.
                Ok((_, reached)) => {
                    if let Some(window) = window {
                        since = Some(Timestamp::now().saturating_sub(window)?.min(reached.until));
                    }
                    checkpoint = Some(reached);
                }
                // More tries would only get the key locked.
                Err(error) if error.is::<KeyRefused>() => return Err(error),
                Err(error) => {
                    if let Some(LongWait(asked)) = error.downcast_ref() {
                        pause = pause.max(*asked);
                    }
                    output::error(format_args!("this round compared nothing: {error:#}"));
                }
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn round(
        &self,
        api: &Api,
        since: Option<Timestamp>,
        checkpoint: Option<&Checkpoint>,
        format: Format,
    ) -> Result<(Exit, Checkpoint)> {
        // Anew for each round, since a restore may have replaced the file or the server.
        let inbox = self.database.open().await?;
        let inbox = inbox.push_timeout(Duration::from_secs(60));
        let round = Round {
            args: self,
            api,
            inbox: &inbox,
        };
        let ended = round.run(since, checkpoint).await;
        inbox.close().await.ok();
        let (report, reached) = ended?;
        report.print(format)?;
        Ok((Exit::success_if(report.is_success()), reached))
    }
}
