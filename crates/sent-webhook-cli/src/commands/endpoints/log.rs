use std::num::NonZeroUsize;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::{Api, Row, Status, WebhookId},
    args,
    output::{self, Cell, Format},
};

/// Show a webhook's delivery log, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook endpoints log <ID>
  sent-webhook endpoints log <ID> --status failed,retrying --since 1d --all --json")]
pub(super) struct Args {
    id: WebhookId,

    /// Only rows in these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    status: Vec<Status>,

    /// Only rows since a time ago (2h), a date in UTC, or a time with its offset
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    since: Option<Timestamp>,

    /// At most this many rows
    #[arg(long, default_value = "50")]
    limit: NonZeroUsize,

    /// Every row
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Api, format: Format) -> Result<()> {
        let limit = if self.all {
            usize::MAX
        } else {
            self.limit.get()
        };
        let wanted = |row: &Row| self.status.is_empty() || self.status.contains(&row.status);
        let rows = api.rows(&self.id, self.since, limit, wanted).await?;
        format.print(rows.iter().map(Row::json).collect::<Value>(), || {
            let cells = rows.iter().map(|row| {
                [
                    output::time(row.created_at).into(),
                    (&row.event_type).into(),
                    Cell::toned(row.status.tone(), &row.status_text),
                    output::or_dash(row.attempts).into(),
                    row.answer().into(),
                ]
            });
            output::table(["TIME", "EVENT", "STATUS", "ATTEMPTS", "ANSWER"], cells);
        })?;
        if rows.len() == limit {
            output::note(format_args!(
                "These are the newest {limit}. --all shows every row."
            ));
        }
        Ok(())
    }
}
