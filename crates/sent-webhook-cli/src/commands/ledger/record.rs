//! Records changes of consent, and says what they did.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use sent_webhook::{
    internal::{is_possible, read_listed, usual_spelling},
    ledger::{Consent, ConsentEvent, ConsentStatus, Evidence, PhoneNumber},
};
use sent_webhook_sqlx::Ledger;
use serde_json::{Value, json};

use super::{
    consent::consent_json,
    list_file::{Entry, Layout},
};
use crate::{
    args,
    output::{self, Format, Tasks, count, excerpt, quoted, time},
};

/// The text names this many of the contacts whose consent did not change. The JSON has them all.
const MAX_NAMED: usize = 20;
const BATCH_SIZE: usize = 1000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// What the contacts have done
    #[arg(ignore_case = true)]
    change: Change,
    /// The numbers, each with its country code
    #[arg(required_unless_present = "file")]
    phone: Vec<String>,
    /// A list with one number a line, or a CSV file. Use - for standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    #[command(flatten)]
    layout: Layout,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Change {
    #[value(alias = "opted_out")]
    OptedOut,
    #[value(alias = "opted_in")]
    OptedIn,
}

impl Args {
    /// Reads all before any is recorded, so that a bad line changes nothing.
    pub(super) fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for text in &self.phone {
            let number = self
                .argument(text)
                .with_context(|| format!("{:?}", excerpt(text)))?;
            entries.push(Entry {
                number,
                at: self.at,
            });
        }
        if let Some(path) = &self.file {
            let list = self.layout.read(path, self.at)?;
            if !list.passed_over.is_empty() {
                output::note(format_args!(
                    "Passed over {} as the header.",
                    list.passed_over
                ));
            }
            entries.extend(list.entries);
        }
        let unlikely = entries.iter().filter(|entry| !is_possible(&entry.number));
        if let Some(first) = unlikely.clone().next() {
            output::warning(format_args!(
                "{} cannot exist, by country code or length, but will be recorded as written. The first is {}.",
                count(unlikely.count(), "number"),
                first.number
            ));
        }
        Ok(entries)
    }

    /// An argument is taken as written even if no such number is known to be possible.
    fn argument(&self, text: &str) -> Result<PhoneNumber> {
        let listed = read_listed(text, self.layout.country);
        Ok(listed.or_else(|error| text.parse().map_err(|_| error))?)
    }

    pub(super) async fn run(
        self,
        entries: Vec<Entry>,
        ledger: &Ledger,
        tasks: &Tasks,
        format: Format,
    ) -> Result<()> {
        let ledger = super::for_account(ledger, self.account.as_deref());
        let recorded = entries.len();
        let people: BTreeSet<_> = entries
            .iter()
            .map(|entry| usual_spelling(&entry.number))
            .collect();
        let people: Vec<_> = people.into_iter().collect();

        let mut opted_out_before = Vec::new();
        if self.change == Change::OptedIn {
            opted_out_before = others_than(ConsentStatus::OptedIn, &ledger, &people).await?;
            opted_out_before.retain(|(_, consent)| consent.is_opted_out());
        }
        let progress = tasks.start("recording", Some(recorded));
        ledger
            .record(entries.into_iter().map(|entry| self.event(entry)))
            .await?;
        drop(progress);

        let wanted = match self.change {
            Change::OptedOut => ConsentStatus::OptedOut,
            Change::OptedIn => ConsentStatus::OptedIn,
        };
        let unchanged = others_than(wanted, &ledger, &people).await?;
        let still_opted_out: BTreeSet<_> = unchanged.iter().map(|(number, _)| number).collect();
        let lifted = opted_out_before
            .iter()
            .filter(|(number, _)| !still_opted_out.contains(number));
        let lifted = lifted.count();
        super::update_tables(&ledger, tasks).await;

        let listed = unchanged
            .iter()
            .map(|(number, consent)| consent_json(number, consent));
        let result = json!({ "recorded": recorded, "lifted": lifted, "unchanged": listed.collect::<Value>() });
        format.print(result, || {
            output::line(format_args!("Recorded {}.", count(recorded, "change")));
            if self.change == Change::OptedIn {
                output::line(format_args!("That lifted {}.", count(lifted, "opt-out")));
            }
            self.explain(&unchanged);
        })
    }

    fn event(&self, Entry { number, at }: Entry) -> ConsentEvent {
        let event = match self.change {
            Change::OptedOut => ConsentEvent::opt_out(number, &self.source),
            Change::OptedIn => ConsentEvent::opt_in(number, &self.source),
        };
        match at {
            Some(at) => event.at(at),
            None => event,
        }
    }

    fn explain(&self, unchanged: &[(PhoneNumber, Consent)]) {
        for (number, consent) in unchanged.iter().take(MAX_NAMED) {
            let Some(evidence) = &consent.evidence else {
                continue;
            };
            let cause = evidence.event.as_ref().or(evidence.source.as_ref());
            let cause = format!(
                "{} at {}",
                excerpt(cause.map_or("a record", String::as_str)),
                time(evidence.at)
            );
            if consent.is_opted_out() {
                let remedy = remedy(evidence);
                output::line(format_args!(
                    "{number} stays opted out, by {cause}. {remedy}"
                ));
            } else {
                output::line(format_args!(
                    "{number} stays opted in, by {cause}, which is later."
                ));
            }
        }
        if unchanged.len() > MAX_NAMED {
            let more = count(unchanged.len() - MAX_NAMED, "more contact");
            output::line(format_args!(
                "The same goes for {more}. --json lists them all."
            ));
        }
    }
}

fn remedy(opt_out: &Evidence) -> String {
    let mut flags = String::new();
    if !opt_out.namespace.is_empty() {
        flags += &format!(" --namespace {}", quoted(&excerpt(&opt_out.namespace)));
    }
    if let Some(account_id) = &opt_out.account_id {
        flags += &format!(" --account {}", quoted(&excerpt(account_id)));
    }
    if flags.is_empty() {
        "Only an opt-in from a later second lifts that.".to_owned()
    } else {
        format!("Only a later opt-in with{flags} lifts that.")
    }
}

/// The people whose consent is not `status`.
async fn others_than(
    status: ConsentStatus,
    ledger: &Ledger,
    people: &[PhoneNumber],
) -> Result<Vec<(PhoneNumber, Consent)>> {
    let progress = output::progress("checking consent", Some(people.len()));
    let mut others = Vec::new();
    for numbers in people.chunks(BATCH_SIZE) {
        let consents = ledger.consents(numbers).await?;
        let answers = numbers.iter().cloned().zip(consents);
        others.extend(answers.filter(|(_, consent)| consent.status != status));
        progress.inc(numbers.len() as u64);
    }
    Ok(others)
}
