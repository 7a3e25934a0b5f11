use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use sent_webhook::{Signer, WebhookVersion};
use serde::Serialize;
use serde_json::json;
use url::Url;

use crate::{
    Exit,
    api::{ApiArgs, Row, Status, WebhookId, are_retries_over},
    args,
    net::Target,
    output::{self, Format, Tone},
    secret_source::{SecretSource, newest},
    symptom::Symptom,
};

const LIMIT: &str = "This cannot recover an event that Sent never logged, such as one from while \
                     the webhook was disabled or not subscribed to it.";

/// Deliver the log's failed events again, oldest first
///
/// Each goes under an id derived from its row, so a second run is all duplicates for as long as
/// the receiver remembers the first. For a receiver with an inbox, use reconcile.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook backfill <ID> --dry-run
  sent-webhook backfill <ID> --to https://example.com/webhooks/sent --since 2d

It needs SENT_API_KEY, and the webhook's secret: SENT_DM_WEBHOOK_SECRET unless another is named.
It exits 1 if an event was not accepted.")]
pub(crate) struct Args {
    /// The webhook's id
    id: WebhookId,

    /// The receiver, which may be a private address
    #[arg(long, value_name = "URL", required_unless_present = "dry_run", value_parser = args::url)]
    to: Option<Url>,

    /// When the outage began: a time ago (2h), a date in UTC, or a time with its offset
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    since: Option<Timestamp>,

    /// Also the rows that Sent is still retrying, and may yet deliver itself
    #[arg(long)]
    include_stuck: bool,

    /// List what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,

    /// Whose headers to send [default: the webhook's]
    #[arg(long, value_name = "1|2", value_parser = args::version)]
    webhook_version: Option<WebhookVersion>,

    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = args::duration)]
    timeout: Duration,

    #[command(flatten)]
    api: ApiArgs,

    #[command(flatten)]
    secret: SecretSource,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Delivered,
    Duplicate,
    Failed,
    /// The row holds no event.
    Skipped,
    WouldSend,
    /// The run stopped at a failure that the rest would share.
    NotSent,
}

impl Outcome {
    const ALL: [Self; 6] = [
        Self::Delivered,
        Self::Duplicate,
        Self::Failed,
        Self::Skipped,
        Self::WouldSend,
        Self::NotSent,
    ];

    fn name(self) -> &'static str {
        let (_, name) = self.label();
        name
    }

    fn label(self) -> (Tone, &'static str) {
        match self {
            Self::Delivered => (Tone::Good, "delivered"),
            Self::Duplicate => (Tone::Plain, "duplicate"),
            Self::Failed => (Tone::Bad, "failed"),
            Self::Skipped => (Tone::Warning, "skipped"),
            Self::WouldSend => (Tone::Plain, "would_send"),
            Self::NotSent => (Tone::Bad, "not_sent"),
        }
    }
}

#[derive(Serialize)]
struct Line {
    id: String,
    event_type: String,
    result: &'static str,
    detail: String,
}

struct Resender {
    target: Target,
    signer: Signer,
    stopped: Option<String>,
}

impl Resender {
    async fn deliver(&mut self, row: &Row, body: Bytes) -> Result<(Outcome, String)> {
        if self.stopped.is_some() {
            return Ok((Outcome::NotSent, String::new()));
        }
        // The row's own id: if that is also the event's, the receiver knows it from Sent's attempts.
        let answer = match self
            .target
            .post(self.signer.sign(&row.id, &body)?, body)
            .await
        {
            Ok(answer) => answer,
            Err(error) => {
                self.stopped = error.never_connected().then(|| error.to_string());
                return Ok((Outcome::Failed, error.to_string()));
            }
        };
        let outcome = match answer.symptom() {
            None if answer.is_duplicate() => Outcome::Duplicate,
            None => Outcome::Delivered,
            Some(symptom) => {
                let shared = answer.status == StatusCode::UNAUTHORIZED
                    || matches!(symptom, Symptom::Redirect | Symptom::NoRoute);
                self.stopped = shared.then(|| symptom.advice());
                Outcome::Failed
            }
        };
        Ok((outcome, answer.to_string()))
    }
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let api = self.api.connect()?;
        let to = self.to.filter(|_| !self.dry_run);
        if let Some(url) = &to {
            ensure!(
                self.since.is_some(),
                "give --since, with a time just before the outage. The log also has the failures of earlier \
                 outages, which would be handled again: --dry-run lists them all"
            );
            args::require_tls_if_public(url)?;
        }
        let secret = to
            .as_ref()
            .map(|_| newest(self.secret.or_default()?))
            .transpose()?;
        let own_version = api.webhook(&self.id).await?.version();
        let version = self.webhook_version.unwrap_or(own_version);
        let mut resender = match to.zip(secret) {
            Some((url, secret)) => Some(Resender {
                target: Target::new(url, self.timeout)?,
                signer: Signer::new(secret)
                    .version(version)
                    .endpoint_id(self.id.to_string()),
                stopped: None,
            }),
            None => None,
        };

        let now = Timestamp::now();
        let is_undelivered = |row: &Row| !matches!(row.status, Status::Delivered | Status::Other);
        let is_wanted = |row: &Row| match row.status {
            Status::Pending | Status::Retrying => {
                self.include_stuck
                    || row
                        .created_at
                        .is_some_and(|at| are_retries_over(at, own_version, now))
            }
            _ => true,
        };
        let mut rows = api
            .rows(&self.id, self.since, usize::MAX, is_undelivered)
            .await?;
        let in_flight = rows.extract_if(.., |row| !is_wanted(row)).count();
        rows.reverse();
        rows.sort_by_key(|row| row.created_at);

        let progress = output::progress("delivering", Some(rows.len()));
        let mut lines = Vec::new();
        for row in rows {
            let (outcome, detail) = match (row.event(), &mut resender) {
                (None, _) => (Outcome::Skipped, "the row holds no event".to_owned()),
                (Some(_), None) => (Outcome::WouldSend, String::new()),
                (Some(event), Some(resender)) => {
                    resender
                        .deliver(&row, event.json().to_owned().into())
                        .await?
                }
            };
            let (tone, result) = outcome.label();
            if format == Format::Text && outcome != Outcome::NotSent {
                let text = format!(
                    "{} {} {} {detail}",
                    output::time(row.created_at),
                    row.id,
                    row.event_type
                );
                output::labelled(tone, format_args!("{result:<10}"), text.trim_end());
            }
            lines.push(Line {
                id: row.id,
                event_type: row.event_type,
                result,
                detail,
            });
            progress.inc(1);
        }
        drop(progress);

        let number = |outcome: Outcome| {
            lines
                .iter()
                .filter(|line| line.result == outcome.name())
                .count()
        };
        let totals = Outcome::ALL.map(|outcome| (outcome.name(), number(outcome)));
        let by_name: serde_json::Value = totals.into_iter().collect();
        let result =
            json!({ "totals": by_name, "rows": lines, "in_flight": in_flight, "note": LIMIT });
        format.print(result, || {
            let met = totals.iter().filter(|(_, number)| *number > 0);
            let met: Vec<_> = met
                .map(|(label, number)| format!("{number} {}", label.replace('_', " ")))
                .collect();
            output::line(if met.is_empty() {
                "The log has nothing to send again.".to_owned()
            } else {
                met.join(", ")
            });
            if in_flight > 0 {
                output::line(format_args!(
                    "Left out {} that Sent may still be retrying. If the webhook was disabled, it is not: give --include-stuck.",
                    output::count(in_flight, "row")
                ));
            }
            output::line(LIMIT);
        })?;
        if let Some(reason) = resender.and_then(|resender| resender.stopped) {
            output::error(format_args!(
                "stopped, and it is safe to run again: {reason}"
            ));
        }
        Ok(Exit::success_if(number(Outcome::Failed) == 0))
    }
}
