mod deliveries;
mod endpoint;
mod finding;
mod handlers;

use std::num::NonZeroUsize;

use anyhow::Result;
use jiff::Timestamp;
use sent_webhook::Secrets;
use serde_json::json;

use self::finding::Severity;
use crate::{
    Exit,
    api::{ApiArgs, Row, Status, Webhook, WebhookId},
    args,
    database::DatabaseArgs,
    output::{self, Format, Tone, count, or_dash},
    secret_source::SecretSource,
    subscription::Subscription,
};

/// Find out why events go missing, from a webhook and its delivery log
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook doctor <ID>
  sent-webhook doctor <ID> --handles message.delivered,message.failed,contact.opt_out

It needs SENT_API_KEY, and changes nothing. Given the receiver's secret, in SENT_DM_WEBHOOK_SECRET
or by a flag, it compares that with the webhook's if Sent shows it. If DATABASE_URL has a ledger, it checks that
the webhook gets all that the ledger needs. It exits 1 if it finds a fault.")]
pub(crate) struct Args {
    /// The webhook's id
    id: WebhookId,

    /// The events and families that your handler acts on
    #[arg(long, value_name = "LIST")]
    handles: Option<Subscription>,

    /// How many of the newest rows to read
    #[arg(long, default_value = "300")]
    limit: NonZeroUsize,

    /// Only rows since a time ago (2h), a date in UTC, or a time with its offset
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    since: Option<Timestamp>,

    #[command(flatten)]
    database: DatabaseArgs,

    #[command(flatten)]
    api: ApiArgs,

    #[command(flatten)]
    secret: SecretSource,
}

/// All that is known of a webhook.
struct Case {
    id: WebhookId,
    webhook: Webhook,
    /// Newest first.
    rows: Vec<Row>,
    secrets: Option<Secrets>,
    /// The flags that were given here, for the commands that are suggested.
    profile_flag: String,
    secret_flag: String,
}

fn flag(name: &str, value: Option<impl AsRef<str>>) -> String {
    value
        .map(|value| format!(" {name} {}", output::quoted(value.as_ref())))
        .unwrap_or_default()
}

impl Case {
    fn url(&self) -> String {
        output::quoted(self.webhook.endpoint_url.as_deref().unwrap_or("<URL>"))
    }

    fn with_status(&self, status: Status) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.status == status)
    }

    fn command(&self, words: &str) -> String {
        format!("sent-webhook {words} {}{}", self.id, self.profile_flag)
    }

    fn check_command(&self) -> String {
        let url = self.url();
        let version = self.webhook.version();
        format!(
            "sent-webhook check {url} --webhook-version {version}{}",
            self.secret_flag
        )
    }
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let api = self.api.connect()?;
        let secrets = self.secret.optional()?;
        let webhook = api.webhook(&self.id).await?;
        let rows = api
            .rows(&self.id, self.since, self.limit.get(), |_| true)
            .await?;
        let case = Case {
            id: self.id,
            webhook,
            rows,
            secrets,
            profile_flag: flag("--profile-id", self.api.profile_id),
            secret_flag: flag("--secret-env", self.secret.secret_env)
                + &flag(
                    "--secret-file",
                    self.secret
                        .secret_file
                        .as_ref()
                        .map(|path| path.to_string_lossy()),
                ),
        };

        let mut findings = deliveries::findings(&case);
        findings.extend(endpoint::findings(&case));
        findings.extend(handlers::findings(
            &case,
            self.handles,
            self.database.has_ledger().await,
        ));
        findings.sort_by_key(|finding| finding.step);

        let faults = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Fault)
            .count();
        let read = case.rows.len();
        let delivered = case.with_status(Status::Delivered).count();
        let result = json!({ "faults": faults, "rows_read": read, "delivered": delivered, "findings": findings });
        format.print(result, || {
            let webhook = &case.webhook;
            let name = or_dash(webhook.display_name.as_ref());
            let url = or_dash(webhook.endpoint_url.as_ref());
            output::line(format_args!(
                "{name}: version {}, to {url}",
                webhook.version()
            ));
            output::line(format_args!(
                "Read the log's newest {}: {delivered} delivered.",
                count(read, "row")
            ));
            for finding in &findings {
                finding.print();
            }
            output::line("");
            let tone = if faults == 0 { Tone::Good } else { Tone::Bad };
            let warnings = count(findings.len() - faults, "warning");
            output::labelled(
                tone,
                format_args!("{},", count(faults, "fault")),
                format_args!("{warnings}."),
            );
        })?;
        Ok(Exit::success_if(faults == 0))
    }
}
