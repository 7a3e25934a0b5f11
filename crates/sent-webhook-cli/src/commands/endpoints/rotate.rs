use std::{collections::HashSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use sent_webhook::{Secret, WebhookVersion};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    Exit,
    api::{Api, Row, Status, Webhook, WebhookId},
    args,
    interrupt::Hold,
    output::{self, Format},
    secret_file::{self, SecretFile},
};

const POLL: Duration = Duration::from_secs(2);
const ROWS_WATCHED: usize = 100;

/// Replace a webhook's secret, and save the new one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook endpoints rotate <ID> --secret-file webhook.secret
  sent-webhook endpoints rotate <ID> --secret-file webhook.secret --retire-old --wait 30m

With --retire-old, it exits 1 if no good delivery comes in time. Both secrets are then kept.")]
pub(super) struct Args {
    id: WebhookId,

    /// The new secret goes first in this file, which keeps the old one
    #[arg(long, value_name = "PATH")]
    secret_file: PathBuf,

    /// Wait until the log shows a good delivery, then take the old secret out of the file
    #[arg(long)]
    retire_old: bool,

    /// How long to wait for that delivery
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "retire_old", value_parser = args::duration)]
    wait: Duration,

    /// Do not ask first on version 1
    #[arg(long, short)]
    yes: bool,
}

/// What retiring needs to know from before the rotation.
struct Retirement {
    old_secret: String,
    earlier_rows: Vec<Row>,
}

impl Args {
    pub(super) async fn run(self, api: &Api, format: Format) -> Result<Exit> {
        let id = &self.id;
        let file = SecretFile::prepare(&self.secret_file)?;
        let webhook = api.webhook(id).await?;
        let old_secret = self
            .retire_old
            .then(|| old_secret(&file, &webhook))
            .transpose()?;
        if webhook.version() == WebhookVersion::V1 {
            output::warning(
                "on version 1 the old secret stops at once. Deliveries fail until the receiver has \
                 the new one, and ten failures in a row disable the endpoint",
            );
            if !self.yes {
                output::confirm("Rotate now?")?;
            }
        }
        let retirement = match old_secret {
            Some(old_secret) => Some(Retirement {
                old_secret,
                earlier_rows: newest_rows(api, id).await?,
            }),
            None => None,
        };

        let hold = Hold::new()?;
        let secret = api.rotate(id).await?;
        file.save_or_reveal(&secret, format)
            .context("the secret was rotated")?;
        drop(hold);
        let fingerprint = secret
            .parse()
            .ok()
            .map(|secret: Secret| secret.fingerprint().to_string());
        output::note(format_args!(
            "Saved the new secret first in {}.",
            file.path()
        ));
        if webhook.version() != WebhookVersion::V1 {
            output::note(format_args!(
                "Both secrets sign for 24 hours, so a good delivery does not prove that the receiver \
                 has the new one. This does: sent-webhook check {} --secret-file {}",
                output::quoted(webhook.endpoint_url.as_deref().unwrap_or("<URL>")),
                output::quoted(&self.secret_file.to_string_lossy()),
            ));
        }

        let retired = match retirement.filter(|_| fingerprint.is_some()) {
            Some(retirement) => {
                self.retire(api, &file, &webhook, retirement, &secret)
                    .await?
            }
            None => false,
        };

        let result =
            json!({ "id": id.to_string(), "fingerprint": fingerprint, "retired_old": retired });
        format.print(result, || {
            let old = match (self.retire_old, retired) {
                _ if fingerprint.is_none() => "It cannot be used, so the old one is kept.",
                (_, true) => "The old one is retired.",
                (true, false) => "No good delivery came in time, so the old one is kept.",
                (false, false) => "Remove the old one once the receiver has this.",
            };
            output::line(format_args!(
                "Rotated {id} to {}. {old}",
                fingerprint
                    .as_ref()
                    .map_or("a new secret".to_owned(), |name| format!("secret {name}"))
            ));
        })?;
        Ok(Exit::success_if(retired == self.retire_old))
    }

    /// Takes the old secret out of the file after a good delivery, and returns whether one came.
    async fn retire(
        &self,
        api: &Api,
        file: &SecretFile,
        webhook: &Webhook,
        retirement: Retirement,
        new_secret: &str,
    ) -> Result<bool> {
        let id = &self.id;
        let Retirement {
            old_secret,
            earlier_rows,
        } = retirement;
        output::note(format_args!(
            "Waiting for a good delivery. `sent-webhook endpoints test {id}` causes one."
        ));
        let Ok(seen) = timeout(self.wait, good_delivery(api, id, &earlier_rows)).await else {
            return Ok(false);
        };
        seen.context("the secret was rotated and saved, but the log cannot be read")?;
        // Sent could answer a repeated call with the secret that it gave before.
        if secret_file::same(&old_secret, new_secret) {
            return Ok(false);
        }
        if shown_secret(webhook).is_none() {
            let kept = file.retired();
            kept.add(&old_secret)
                .context("the old secret could not be retired")?;
            output::note(format_args!(
                "Sent does not confirm that the old secret was this webhook's, so {} has a copy.",
                kept.path()
            ));
        }
        file.remove(&old_secret)
            .context("the old secret could not be retired")?;
        Ok(true)
    }
}

fn shown_secret(webhook: &Webhook) -> Option<&String> {
    webhook
        .signing_secret
        .as_ref()
        .filter(|text| text.parse::<Secret>().is_ok())
}

/// The file may hold another webhook's secret too, as it does during a migration.
fn old_secret(file: &SecretFile, webhook: &Webhook) -> Result<String> {
    let mut held = file.secrets()?;
    if let Some(current) = shown_secret(webhook) {
        held.retain(|secret| secret_file::same(secret, current));
    }
    match &held[..] {
        [only] => Ok(only.clone()),
        [] => bail!(
            "{} does not hold this webhook's secret, so there is none to retire",
            file.path()
        ),
        _ => bail!(
            "{} holds {} secrets, and Sent does not say which is this webhook's: rotate without --retire-old",
            file.path(),
            held.len()
        ),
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
