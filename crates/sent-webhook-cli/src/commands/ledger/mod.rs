mod consent;
mod messages;

use std::time::Duration;

use anyhow::Result;
use sent_webhook::ledger::PhoneNumber;
use serde_json::json;

use crate::{
    Exit, args,
    database::DatabaseArgs,
    output::{self, Format, count},
};

/// Ask what became of a message, and who has opted out
///
/// The first use creates the ledger's tables, and fills them from the inbox.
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
    /// Show a message's status, and each route that it took
    #[command(after_help = "\
Example:
  sent-webhook ledger message 6ba7b810-9dad-11d1-80b4-00c04fd430c8

It exits 1 if the ledger has no status of that message.")]
    Message {
        /// The message's id
        #[arg(value_parser = args::word)]
        id: String,
    },

    /// Show whether a contact has opted out, and the evidence
    #[command(after_help = "Example:\n  sent-webhook ledger consent '+1 (555) 555-0142'")]
    Consent {
        /// The number, with its country code
        #[arg(required = true)]
        phone: Vec<String>,
        /// Only this Sent account [default: opted out in any]
        #[arg(long, value_name = "ID", value_parser = args::word)]
        account: Option<String>,
    },

    /// Record opt-outs or opt-ins from elsewhere. This does not tell Sent
    #[command(after_help = "\
Examples:
  sent-webhook ledger record opted-out +15555550142 --source web-form
  sent-webhook ledger record opted-out --file opt-outs.txt --source import --at 2026-01-01")]
    Record(consent::RecordArgs),

    /// List the messages that have no ending status, oldest first
    #[command(after_help = "Example:\n  sent-webhook ledger unfinished --older-than 2h")]
    Unfinished {
        /// Only those whose status is at least this old
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = args::duration)]
        older_than: Duration,
        /// Also failed messages, which a reroute may still deliver
        #[arg(long)]
        include_failed: bool,
        /// List at most this many. All are counted
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },

    /// Count the messages by status, channel and reason code
    #[command(after_help = "Example:\n  sent-webhook ledger summary --since 7d")]
    Summary {
        /// Only those whose status is from since a time ago (2h), a date in UTC, or a time with its offset
        #[arg(long, value_name = "WHEN", value_parser = args::since)]
        since: Option<jiff::Timestamp>,
    },

    /// Fold the inbox's rows into the ledger again. It clears nothing
    #[command(after_help = "Example:\n  sent-webhook ledger rebuild")]
    Rebuild,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let open = async || {
            let inbox = self.database.open().await?;
            let _progress = output::progress("bringing the ledger up to date", None);
            let ledger = inbox.ledger().await?;
            anyhow::Ok(
                self.namespace
                    .iter()
                    .fold(ledger, |ledger, name| ledger.in_namespace(name)),
            )
        };
        match self.command {
            Command::Message { id } => return messages::show(&open().await?, &id, format).await,
            Command::Consent { phone, account } => {
                // A number with spaces in it is often typed with no quotes.
                let number: PhoneNumber = phone.join(" ").parse()?;
                let ledger = account
                    .iter()
                    .fold(open().await?, |ledger, id| ledger.for_account(id));
                consent::show(&ledger, &number, format).await?;
            }
            Command::Record(record) => {
                let changes = record.changes()?;
                let recorded = changes.len();
                open().await?.record(changes).await?;
                let print =
                    || output::line(format_args!("Recorded {}.", count(recorded, "change")));
                format.print(json!({ "recorded": recorded }), print)?;
            }
            Command::Unfinished {
                older_than,
                include_failed,
                limit,
            } => {
                let until = jiff::Timestamp::now().saturating_sub(older_than)?;
                messages::unfinished(&open().await?, until, include_failed, limit, format).await?;
            }
            Command::Summary { since } => messages::summary(&open().await?, since, format).await?,
            Command::Rebuild => {
                let folded = open().await?.rebuild().await?;
                let print = || output::line(format_args!("Folded in {}.", count(folded, "row")));
                format.print(json!({ "folded": folded }), print)?;
            }
        }
        Ok(Exit::Success)
    }
}
