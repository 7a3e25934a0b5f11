use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sent_webhook::ledger::{ConsentEvent, ConsentStatus, PhoneNumber};
use sent_webhook_sqlx::Ledger;
use serde_json::json;

use crate::{
    args,
    output::{self, Cell, Format, Tone, or_dash, time},
};

pub(super) async fn show(ledger: &Ledger, number: &PhoneNumber, format: Format) -> Result<()> {
    let consent = ledger.consent(number).await?;
    let result =
        json!({ "phone": number, "consent": consent.status, "evidence": consent.evidence });
    format.print(result, || {
        let tone = match consent.status {
            ConsentStatus::OptedOut => Tone::Bad,
            ConsentStatus::OptedIn => Tone::Good,
            ConsentStatus::Unknown => Tone::Plain,
        };
        let mut fields = vec![
            ("phone", number.into()),
            ("consent", Cell::toned(tone, consent.status.as_str())),
        ];
        if let Some(evidence) = &consent.evidence {
            fields.extend([
                ("since", time(evidence.at).into()),
                ("event", or_dash(evidence.event.as_ref()).into()),
                ("event id", or_dash(evidence.event_id.as_ref()).into()),
                ("source", or_dash(evidence.source.as_ref()).into()),
                ("account", or_dash(evidence.account_id.as_ref()).into()),
                (
                    "namespace",
                    or_dash(Some(&evidence.namespace).filter(|name| !name.is_empty())).into(),
                ),
            ]);
        }
        output::fields(fields);
    })
}

#[derive(clap::Args)]
pub(super) struct RecordArgs {
    /// What the contacts have done
    #[arg(ignore_case = true)]
    change: Change,
    /// The numbers, each with its country code
    #[arg(required_unless_present = "file")]
    phone: Vec<PhoneNumber>,
    /// A file with one number a line, or - for standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Where it came from, to be kept as evidence
    #[arg(long, value_parser = args::word)]
    source: String,
    /// When it happened [default: now]
    #[arg(long, value_name = "WHEN", value_parser = args::since)]
    at: Option<Timestamp>,
    /// The Sent account. With none, an opt-out counts for all, and an opt-in lifts only such an opt-out
    #[arg(long, value_name = "ID", value_parser = args::word)]
    account: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Change {
    #[value(alias = "opted_out")]
    OptedOut,
    #[value(alias = "opted_in")]
    OptedIn,
}

impl RecordArgs {
    /// Reads all before any is recorded, so that a bad line changes nothing.
    pub(super) fn changes(self) -> Result<Vec<ConsentEvent>> {
        let mut numbers = self.phone;
        if let Some(path) = &self.file {
            let text =
                String::from_utf8(args::read_body(path)?).context("the file is not UTF-8")?;
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            for (line, number) in (1..).zip(text.split(['\r', '\n'])) {
                if !number.trim().is_empty() {
                    numbers.push(
                        number
                            .parse()
                            .with_context(|| format!("line {line} of {}", path.display()))?,
                    );
                }
            }
        }
        ensure!(!numbers.is_empty(), "the file has no numbers");
        let changes = numbers.into_iter().map(|number| {
            let change = match self.change {
                Change::OptedOut => ConsentEvent::opt_out(number, &self.source),
                Change::OptedIn => ConsentEvent::opt_in(number, &self.source),
            };
            let change = self.at.into_iter().fold(change, ConsentEvent::at);
            self.account
                .as_deref()
                .into_iter()
                .fold(change, ConsentEvent::for_account)
        });
        Ok(changes.collect())
    }
}
