//! Records changes of consent, and says what they did.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, civil::Time, tz::TimeZone};
use sent_webhook::{
    internal::{undated, usual_spelling},
    ledger::{Consent, ConsentEvent, ConsentStatus, Evidence, PhoneNumber},
};
use sent_webhook_sqlx::Ledger;
use serde_json::{Value, json};

use super::{
    Opened,
    consent::consent_json,
    list::{Entry, Intent, Layout, List, dates},
};
use crate::{
    args, database,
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
    /// When it happened [default: now, but a file's opt-ins then have no date, and lift no opt-out]
    #[arg(long, value_name = "WHEN", value_parser = when)]
    at: Option<Timestamp>,
    /// The Sent account. With none, an opt-out counts for all, and an opt-in lifts only such an opt-out
    #[arg(long, value_name = "ID", value_parser = args::word)]
    account: Option<String>,
    /// Add the namespace, which has had no events yet
    #[arg(long)]
    new_namespace: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Change {
    #[value(alias = "opted_out")]
    OptedOut,
    #[value(alias = "opted_in")]
    OptedIn,
}

impl Change {
    fn status(self) -> ConsentStatus {
        match self {
            Self::OptedOut => ConsentStatus::OptedOut,
            Self::OptedIn => ConsentStatus::OptedIn,
        }
    }
}

fn when(text: &str) -> Result<Timestamp> {
    let time = args::since(text)?;
    ensure!(
        dates::is_believable(time),
        "that is too long ago to be meant"
    );
    Ok(time)
}

impl Args {
    /// Reads all before any is recorded, so that a bad line changes nothing.
    pub(super) fn list(&self, namespace: Option<&str>) -> Result<List> {
        let mut list = List::default();
        if let Some(path) = &self.file {
            let intent = Intent {
                change: self.change.status(),
                at: self.at,
                namespace,
            };
            list = self.layout.read(path, intent)?;
            if !list.passed_over.is_empty() {
                output::note(format_args!(
                    "Passed over {} as the header.",
                    list.passed_over
                ));
            }
        }
        for text in &self.phone {
            let number = args::phone_in(text, self.layout.country);
            list.entries.push(Entry {
                number: number.with_context(|| format!("{:?}", excerpt(text)))?,
                at: Some(self.at.unwrap_or_else(Timestamp::now)),
                origin: None,
            });
        }
        Ok(list)
    }

    /// Makes each namespace that the list is for known, or fails if one is not and others are.
    async fn check_namespaces(&self, list: &List, opened: &Opened) -> Result<()> {
        let own = list
            .entries
            .iter()
            .filter_map(|entry| Some(entry.origin.as_ref()?.namespace.as_str()));
        let namespaces: BTreeSet<_> = match &opened.namespace {
            Some(given) => [given.as_str()].into(),
            None => own.filter(|name| !name.is_empty()).collect(),
        };
        for namespace in namespaces {
            if self.new_namespace {
                opened.inbox.in_namespace("").add_tenant(namespace).await?;
            }
            opened
                .inbox
                .in_namespace(namespace)
                .require_known_name()
                .await
                .map_err(database::in_flags)?;
        }
        Ok(())
    }

    async fn store(&self, mut list: List, ledger: &Ledger) -> Result<()> {
        let total = list.len();
        let cut_short = |done| {
            format!(
                "recorded only {done} of {total}. It is safe to run this again, which records the rest"
            )
        };
        let mut done = 0;
        for batch in list.saved.chunks(BATCH_SIZE) {
            let histories: Vec<_> = batch.iter().map(|saved| saved.history.clone()).collect();
            ledger
                .restore_opt_outs(&histories)
                .await
                .with_context(|| cut_short(done))?;
            done += batch.len();
        }
        for batch in list.entries.chunks_mut(BATCH_SIZE) {
            let record = async {
                if self.change == Change::OptedOut {
                    outrank_opt_ins_of_the_same_day(batch, ledger).await?;
                }
                ledger
                    .record(batch.iter().map(|entry| self.event(entry)))
                    .await
            };
            record.await.with_context(|| cut_short(done))?;
            done += batch.len();
        }
        Ok(())
    }

    pub(super) async fn run(
        self,
        list: List,
        opened: &Opened,
        tasks: &Tasks,
        format: Format,
    ) -> Result<()> {
        self.check_namespaces(&list, opened).await?;
        opened
            .require_known_account(self.account.as_deref())
            .await?;
        let ledger = super::for_account(&opened.ledger, self.account.as_deref());
        let recorded = list.len();
        let saved = list.saved.iter().filter_map(|saved| saved.number.as_ref());
        let numbers = list.entries.iter().map(|entry| &entry.number).chain(saved);
        let mut people: Vec<_> = numbers.map(usual_spelling).collect();
        people.sort_unstable();
        people.dedup();

        let mut opted_out_before = Vec::new();
        if self.change == Change::OptedIn {
            opted_out_before = others_than(ConsentStatus::OptedIn, &ledger, &people).await?;
            opted_out_before.retain(|(_, consent)| consent.is_opted_out());
        }
        let progress = tasks.start("recording", Some(recorded));
        self.store(list, &ledger).await?;
        drop(progress);

        let unchanged = others_than(self.change.status(), &ledger, &people).await?;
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

    fn event(&self, entry: &Entry) -> ConsentEvent {
        let number = entry.number.clone();
        let event = match self.change {
            Change::OptedOut => ConsentEvent::opt_out(number, &self.source),
            Change::OptedIn => ConsentEvent::opt_in(number, &self.source),
        };
        let mut event = match entry.at {
            Some(at) => event.at(at),
            // It may be older than an opt-out or an erasure, so it undoes neither.
            None => undated(event),
        };
        if let Some(origin) = &entry.origin {
            event = event.in_namespace(&origin.namespace);
            if !origin.account_id.is_empty() {
                event = event.for_account(&origin.account_id);
            }
        }
        event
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

/// A date with no time ties with any opt-in of that day, and on a tie the opt-out wins.
async fn outrank_opt_ins_of_the_same_day(
    opt_outs: &mut [Entry],
    ledger: &Ledger,
) -> Result<(), sent_webhook_sqlx::Error> {
    let in_utc = |time| TimeZone::UTC.to_datetime(time);
    let is_bare_date = |entry: &&mut Entry| {
        entry
            .at
            .is_some_and(|at| in_utc(at).time() == Time::midnight())
    };
    let dated: Vec<_> = opt_outs.iter_mut().filter(is_bare_date).collect();
    let numbers: Vec<_> = dated.iter().map(|entry| entry.number.clone()).collect();
    for (entry, consent) in dated.into_iter().zip(ledger.consents(&numbers).await?) {
        let day = |time: Option<Timestamp>| time.map(|time| in_utc(time).date());
        if let (ConsentStatus::OptedIn, Some(opt_in)) = (consent.status, consent.evidence)
            && day(opt_in.at) == day(entry.at)
        {
            entry.at = opt_in.at;
        }
    }
    Ok(())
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
        "Only an opt-in that is dated later lifts that.".to_owned()
    } else {
        format!("Only an opt-in that is dated later, with{flags}, lifts that.")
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
