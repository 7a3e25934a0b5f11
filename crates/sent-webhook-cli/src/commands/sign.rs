use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sent_webhook::{Signer, WebhookVersion};
use serde_json::Value;

use crate::{
    Exit, args,
    output::{self, Format},
    secret_source::{SecretSource, newest},
};

/// Print the headers that sign a body
///
/// It reads no environment variable unasked, and uses no network.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sent-webhook sign --body-file event.json --webhook-id msg_1 --secret-file dev.secret > headers
  curl -H @headers --data-binary @event.json http://localhost:3000/webhooks/sent")]
pub(crate) struct Args {
    /// The exact body, or - for standard input
    #[arg(long, value_name = "PATH")]
    body_file: PathBuf,

    /// The id to sign: the endpoint's on version 1, the event's on version 2
    #[arg(long, value_name = "ID", value_parser = args::word)]
    webhook_id: String,

    /// The signing time, in Unix seconds [default: now]
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    timestamp: Option<i64>,

    /// Whose header names to print. The signature is the same
    #[arg(long, value_name = "1|2", default_value = "1", value_parser = args::version)]
    webhook_version: WebhookVersion,

    #[command(flatten)]
    secret: SecretSource,
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Exit> {
        self.secret.ensure_apart_from(&self.body_file)?;
        let signer = Signer::new(newest(self.secret.required()?)?);
        let body = args::read_body(&self.body_file)?;
        signer.sign(&self.webhook_id, b"").context("--webhook-id")?;

        let seconds = self
            .timestamp
            .unwrap_or_else(|| Timestamp::now().as_second());
        let prefix = match self.webhook_version {
            WebhookVersion::V1 => "x-webhook",
            _ => "webhook",
        };
        let headers = [
            ("id", self.webhook_id.clone()),
            ("timestamp", seconds.to_string()),
            (
                "signature",
                signer.signature(&self.webhook_id, seconds, &body),
            ),
        ]
        .map(|(name, value)| (format!("{prefix}-{name}"), value));
        let result: Value = headers.iter().cloned().collect();
        format.print(result, || {
            for (name, value) in headers {
                output::line(format_args!("{name}: {value}"));
            }
        })?;
        Ok(Exit::Success)
    }
}
