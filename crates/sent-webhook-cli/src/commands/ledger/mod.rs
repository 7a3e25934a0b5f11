mod consent;
mod list;
mod messages;
mod record;
mod repair;

use std::time::Duration;

use anyhow::{Result, ensure};
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_sqlx::{Inbox, Ledger, UnfinishedFilter};
use serde_json::json;

use crate::{
    Exit, args,
    database::{self, ScopeArgs},
    output::{self, Format, Tasks, count},
};

/// Ask what became of a message, and who has opted out
///
/// The first use switches the ledger on, and fills it from the inbox.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scope: ScopeArgs,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a message's status, each route that it took, and its reference and verdict
    #[command(after_help = "\
Example:
  sent-webhook ledger message 6ba7b810-9dad-11d1-80b4-00c04fd430c8

It exits 1 if the ledger has no status of that message.")]
    Message {
        /// The message's id
        #[arg(value_parser = args::word)]
        id: String,
    },

    /// List the messages that were sent to a contact, or tracked with a reference, newest first
    #[command(after_help = "\
Examples:
  sent-webhook ledger messages +15555550142 --limit 5
  sent-webhook ledger messages --reference appointment-42")]
    Messages {
        /// The number, with its country code
        #[arg(required_unless_present = "reference")]
        phone: Vec<String>,
        /// The reference, in place of a number
        #[arg(long, conflicts_with = "phone")]
        reference: Option<String>,
        /// List at most this many
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },

    /// List a message's resends, oldest first
    #[command(
        after_help = "Example:\n  sent-webhook ledger resends 6ba7b810-9dad-11d1-80b4-00c04fd430c8"
    )]
    Resends {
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

    /// List the contacts who have opted out
    #[command(after_help = "Example:\n  sent-webhook ledger opt-outs --csv > opt-outs.csv")]
    OptOuts {
        /// Print CSV, for a spreadsheet or for `ledger record`
        #[arg(long)]
        csv: bool,
        /// Only this Sent account [default: opted out in any]
        #[arg(long, value_name = "ID", value_parser = args::word)]
        account: Option<String>,
    },

    /// Record opt-outs or opt-ins from elsewhere. This does not tell Sent
    #[command(after_help = "\
Examples:
  sent-webhook ledger record opted-out +15555550142 --source web-form
  sent-webhook ledger record opted-out --file opt-outs.txt --source import --at 2026-01-01
  sent-webhook ledger record opted-out --file crm.csv --column Mobile --country GB --source crm

An opt-out counts for its namespace and all beneath it, and with no --namespace for all.
If any line of the file cannot be read, nothing is recorded.")]
    Record(record::Args),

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

    Repair(repair::Args),

    /// Count the messages by status, channel and reason code
    #[command(after_help = "Example:\n  sent-webhook ledger summary --since 7d")]
    Summary {
        /// Only those whose status is from since a time ago (2h), a date in UTC, or a time with its offset
        #[arg(long, value_name = "WHEN", value_parser = args::since)]
        since: Option<jiff::Timestamp>,
    },

    /// Fold the inbox's rows into the ledger again, and remake its tables. It removes no opt-out
    #[command(after_help = "Example:\n  sent-webhook ledger rebuild")]
    Rebuild,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let tasks = Tasks::default();
        let open_both = || open(&self.scope, &tasks);
        let open = async || {
            let opened = open_both().await?;
            self.scope.narrow(&opened.inbox).await?;
            anyhow::Ok(opened.ledger)
        };
        let reading = || tasks.start("reading the ledger", None);
        match self.command {
            Command::Message { id } => return messages::show(&open().await?, &id, format).await,
            Command::Messages {
                reference: Some(reference),
                limit,
                ..
            } => {
                let ledger = open().await?;
                let _progress = reading();
                let tracked = ledger
                    .for_all_tenants()
                    .tracked_by_reference(&reference)
                    .await?;
                let listed = tracked
                    .into_iter()
                    .take(limit)
                    .map(|tracked| (tracked.state.clone(), Some(tracked)));
                messages::print_list(&listed.collect::<Vec<_>>(), "message", format)?;
            }
            Command::Messages { phone, limit, .. } => {
                let number = typed_number(&phone)?;
                let ledger = open().await?;
                let _progress = reading();
                let messages = ledger.messages_to(number, limit).await?;
                messages::list(&ledger, &messages, "message", format).await?;
            }
            Command::Resends { id } => {
                let ledger = open().await?;
                let _progress = reading();
                messages::list(&ledger, &ledger.resends(&id).await?, "resend", format).await?;
            }
            Command::Consent { phone, account } => {
                let number = typed_number(&phone)?;
                // Under a mistyped name, the answer is the safe one.
                let ledger = for_account(&open_both().await?.ledger, account.as_deref());
                consent::show(&ledger, &number, format).await?;
            }
            Command::OptOuts { csv, account } => {
                let opened = open_both().await?;
                let ledger = for_account(&opened.ledger, account.as_deref());
                if csv {
                    let own = self.scope.narrow(&opened.inbox).await?;
                    own.require_known_name().await.map_err(database::in_flags)?;
                    opened.require_known_account(account.as_deref()).await?;
                    consent::opt_outs_as_csv(&ledger, format).await?;
                } else {
                    let _progress = reading();
                    consent::opt_outs(&ledger, format).await?;
                }
            }
            Command::Record(record) => {
                let list = record.list(self.scope.namespace.as_deref())?;
                record
                    .run(list, &open_both().await?, &tasks, format)
                    .await?;
            }
            Command::Unfinished {
                older_than,
                include_failed,
                limit,
            } => {
                let until = jiff::Timestamp::now().saturating_sub(older_than)?;
                let mut filter = UnfinishedFilter::until(until).limit(limit);
                if include_failed {
                    filter = filter.include_failed();
                }
                let ledger = open().await?;
                let _progress = reading();
                messages::unfinished(&ledger, &filter, format).await?;
            }
            Command::Repair(repair) => {
                let api = repair.api.connect()?;
                return repair.run(&api, &open().await?, format).await;
            }
            Command::Summary { since } => {
                let ledger = open().await?;
                let _progress = reading();
                messages::summary(&ledger, since, format).await?;
            }
            Command::Rebuild => {
                let ledger = open().await?;
                let _progress = tasks.start("rebuilding the ledger", None);
                let folded = ledger.rebuild().await?;
                let print = || output::line(format_args!("Folded in {}.", count(folded, "row")));
                format.print(json!({ "folded": folded }), print)?;
            }
        }
        Ok(Exit::Success)
    }
}

struct Opened {
    inbox: Inbox,
    /// For the namespace, if one was given.
    ledger: Ledger,
    namespace: Option<String>,
}

impl Opened {
    /// Under a mistyped account, an opt-out would count for nobody, and an export would lack the others'.
    async fn require_known_account(&self, account: Option<&str>) -> Result<()> {
        let inbox = match &self.namespace {
            Some(namespace) => self.inbox.in_namespace(namespace),
            None => self.inbox.clone(),
        };
        ensure!(
            !inbox.has_only_other_accounts(account.as_slice()).await?,
            "no event here has come from that account, while some have from others: correct --account, or leave it out"
        );
        Ok(())
    }
}

async fn open(scope: &ScopeArgs, tasks: &Tasks) -> Result<Opened> {
    let ScopeArgs {
        database,
        namespace,
    } = scope;
    let inbox = tasks.watch(database.open().await?);
    let had_ledger = inbox.has_ledger().await?;
    let progress = tasks.start("bringing the ledger up to date", None);
    let ledger = inbox.ledger().await?;
    drop(progress);
    if !had_ledger {
        update_tables(&ledger, tasks).await;
        output::note(
            "This database had no ledger, so one was created. It keeps each message's recipient for 90 \
             days and consent for good, and is pruned whenever the inbox is.",
        );
    }
    scope.warn_if_unknown(&ledger).await?;
    let narrowed = match namespace {
        Some(namespace) => ledger.in_namespace(namespace),
        None => ledger,
    };
    Ok(Opened {
        inbox,
        ledger: narrowed,
        namespace: namespace.clone(),
    })
}

/// No service may be running to do it. The command's own work is done even if this fails.
async fn update_tables(ledger: &Ledger, tasks: &Tasks) {
    let _progress = tasks.start("updating the tables for SQL", None);
    if let Err(error) = ledger.catch_up().await {
        output::warning(format_args!(
            "the tables for SQL are not up to date: {error}"
        ));
    }
}

fn for_account(ledger: &Ledger, account: Option<&str>) -> Ledger {
    match account {
        Some(account) => ledger.for_account(account),
        None => ledger.clone(),
    }
}

/// A number with spaces in it is often typed with no quotes.
fn typed_number(words: &[String]) -> Result<PhoneNumber> {
    args::phone(&words.join(" "))
}
