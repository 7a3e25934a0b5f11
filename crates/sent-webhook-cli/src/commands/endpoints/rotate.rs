use std::{collections::HashSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use sent_webhook::{Secret, WebhookVersion};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Exit,
    api::{Api, Row, Status, WebhookId},
    args,
    interrupt::Hold,
    output::{self, Format},
    secret_file::SecretFile,
};

const POLL: Duration = Duration::from_secs(2);
const ROWS_WATCHED: usize = 100;

/// Replace a webhook's secret, and save the new one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook endpoints rotate <ID> --secret-file webhook.secret
  sent-webhook endpoints rotate <ID> --secret-file webhook.secret --retire-old --wait 30m

On version 1 the old secret stops at once, and is taken out of the file.
On version 2 with --retire-old, it exits 1 if no good delivery comes in time. Both secrets are then kept.
A retired secret that may have been another webhook's is kept beside the file, in retired.<FILE>.")]
pub(super) struct Args {
    id: WebhookId,

    /// The new secret goes first in this file
    #[arg(long, value_name = "PATH")]
    secret_file: PathBuf,

    /// Version 2: wait until the log shows a good delivery, then take the old secret out of the file
    #[arg(long)]
    retire_old: bool,

    /// How long to wait for that delivery
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "retire_old", value_parser = args::duration)]
    wait: Duration,

    /// Do not ask first on version 1
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub(super) async fn run(self, api: &Api, format: Format) -> Result<Exit> {
        let id = &self.id;
        let file = SecretFile::prepare(&self.secret_file)?;
        let webhook = api.webhook(id).await?;
        // After that, only a thief could use the old one.
        let stops_at_once = webhook.version() == WebhookVersion::V1;
        let mut old = None;
        if stops_at_once || self.retire_old {
            let shown = webhook
                .signing_secret
                .as_deref()
                .filter(|text| text.parse::<Secret>().is_ok());
            old = file.find_old(shown)?;
        }
        ensure!(
            old.is_some() || !self.retire_old,
            "{} does not hold this webhook's secret, so there is none to retire",
            file.path()
        );
        let mut earlier_rows = Vec::new();
        if stops_at_once {
            output::warning(
                "on version 1 the old secret stops at once. Deliveries fail until the receiver has \
                 the new one, and ten failures in a row disable the endpoint",
            );
            if !self.yes {
                output::confirm("Rotate now?")?;
            }
        } else if self.retire_old {
            earlier_rows = newest_rows(api, id).await?;
        }

        let hold = Hold::new()?;
        let secret = api.rotate(id).await?;
        file.save_or_reveal(&secret, format)
            .context("the secret was rotated")?;
        let mut is_retired = false;
        if stops_at_once && let Some(old) = &old {
            is_retired = file.retire(old, &secret)?;
        }
        drop(hold);
        let fingerprint = secret
            .parse()
            .ok()
            .map(|secret: Secret| secret.fingerprint().to_string());
        output::note(format_args!(
            "Saved the new secret first in {}.",
            file.path()
        ));
        if !stops_at_once {
            output::note(format_args!(
                "Both secrets sign for 24 hours, so a good delivery does not prove that the receiver \
                 has the new one. This does: sent-webhook check {} --secret-file {}",
                output::quoted(webhook.endpoint_url.as_deref().unwrap_or("<URL>")),
                output::quoted(&self.secret_file.to_string_lossy()),
            ));
            if let Some(old) = &old
                && fingerprint.is_some()
                && self.wait_for_delivery(api, &earlier_rows).await?
            {
                is_retired = file.retire(old, &secret)?;
            }
        }

        let result =
            json!({ "id": id.to_string(), "fingerprint": fingerprint, "retired_old": is_retired });
        format.print(result, || {
            let (new, old) = match &fingerprint {
                None => (
                    "a new secret".to_owned(),
                    "It cannot be used, so the old one is kept.",
                ),
                Some(name) if is_retired => (format!("secret {name}"), "The old one is retired."),
                Some(name) if self.retire_old => (
                    format!("secret {name}"),
                    "No good delivery came in time, so the old one is kept.",
                ),
                Some(name) => (
                    format!("secret {name}"),
                    "Remove the old one once the receiver has this.",
                ),
            };
            output::line(format_args!("Rotated {id} to {new}. {old}"));
        })?;
        Ok(Exit::success_if(is_retired || !self.retire_old))
    }

    /// Returns whether a good one came in time.
    async fn wait_for_delivery(&self, api: &Api, earlier_rows: &[Row]) -> Result<bool> {
        let id = &self.id;
        output::note(format_args!(
            "Waiting for a good delivery. `sent-webhook endpoints test {id}` causes one."
        ));
        let Ok(seen) = timeout(self.wait, good_delivery(api, id, earlier_rows)).await else {
            return Ok(false);
        };
        seen.context("the secret was rotated and saved, but the log cannot be read")?;
        Ok(true)
    }
}

async fn newest_rows(api: &Api, id: &WebhookId) -> Result<Vec<Row>> {
    api.rows(id, None, ROWS_WATCHED, |_| true).await
}

/// Goes by rows, since this machine's clock need not agree with Sent's.
async fn good_delivery(api: &Api, id: &WebhookId, earlier_rows: &[Row]) -> Result<()> {
    let delivered = |row: &&Row| row.status == Status::Delivered;
    let earlier: HashSet<_> = earlier_rows
        .iter()
        .filter(delivered)
        .map(|row| &row.id)
        .collect();
    loop {
        if newest_rows(api, id)
            .await?
            .iter()
            .filter(delivered)
            .any(|row| !earlier.contains(&row.id))
        {
            return Ok(());
        }
        sleep(POLL).await;
    }
}
