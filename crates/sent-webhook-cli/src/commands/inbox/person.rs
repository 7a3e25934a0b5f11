use anyhow::Result;
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_sqlx::Inbox;
use serde_json::{Value, json};

use super::view::{exact, summary};
use crate::{
    args,
    database::in_flags,
    output::{self, Format, Tasks, count},
};

/// Remove a person from the inbox, the outbox and the ledger. An opt-out is kept, under a hash of the number
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sent-webhook inbox erase +15555550142 --yes")]
pub(super) struct Erase {
    /// Their number, with its country code
    #[arg(value_parser = args::phone)]
    phone: PhoneNumber,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Erase {
    pub(super) async fn run(self, inbox: &Inbox, format: Format) -> Result<()> {
        if !self.yes {
            output::confirm(format_args!(
                "Erase {}? Their unfinished jobs will never run.",
                self.phone
            ))?;
        }
        let tasks = Tasks::default();
        let progress = tasks.start("searching and erasing", None);
        let erased = tasks
            .watch(inbox.clone())
            .erase(&self.phone)
            .await
            .map_err(in_flags)?;
        drop(progress);
        // On SQLite, this empties the write-ahead log, which still has the old pages.
        inbox.close().await.ok();
        let result = json!({
            "erased": erased.rows, "mentions": erased.mentions, "ledger_rows": erased.ledger_rows,
            "sends": erased.sends, "opt_out_kept": erased.opt_out_kept,
        });
        format.print(result, || {
            output::line(format_args!(
                "Erased {} and {} of the ledger, and removed the number from {}.",
                count(erased.rows, "job"),
                count(erased.ledger_rows, "row"),
                count(erased.mentions, "other job"),
            ));
            if erased.sends > 0 {
                output::line(format_args!(
                    "Deleted {} from the outbox.",
                    count(erased.sends, "send")
                ));
            }
            if erased.opt_out_kept {
                output::line("They had opted out, and that is kept under a hash of the number.");
            }
        })
    }
}

/// Print, as JSON, what the inbox, the outbox and the ledger hold about a person
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sent-webhook inbox export +15555550142 > export.json")]
pub(super) struct Export {
    /// Their number, with its country code
    #[arg(value_parser = args::phone)]
    phone: PhoneNumber,
    /// Put the data of several tenants in one file
    #[arg(long)]
    all_namespaces: bool,
}

impl Export {
    pub(super) async fn run(self, inbox: &Inbox, format: Format) -> Result<()> {
        let tasks = Tasks::default();
        let progress = tasks.start("searching", None);
        let inbox = if self.all_namespaces {
            inbox.for_all_tenants()
        } else {
            inbox.clone()
        };
        let export = tasks
            .watch(inbox)
            .export(&self.phone)
            .await
            .map_err(in_flags)?;
        drop(progress);
        let jobs: Value = export
            .entries
            .iter()
            .map(|entry| {
                let mut job = summary(entry);
                job["body"] = String::from_utf8_lossy(entry.body()).into();
                job
            })
            .collect();
        let result = json!({
            "number": self.phone, "jobs": jobs, "messages": export.messages, "consent": export.consent,
            "tracked": export.tracked, "sends": export.sends,
            "mentions": export.mentions, "erased_at": exact(export.erased_at),
        });
        format.print(&result, || output::pretty(&result))
    }
}
