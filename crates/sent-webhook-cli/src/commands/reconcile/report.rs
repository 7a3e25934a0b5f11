//! What a round found, as text and as JSON.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::WebhookId,
    output::{self, Format, Tone, count, time},
};

const LISTED: usize = 100;

/// How a round ends.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    NothingMissing,
    /// The events that it lists were missing, and no others.
    Missing,
    /// Others than those may be missing too.
    Unsure,
}

/// Why a round may have missed something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Doubt {
    NothingCompared,
    WebhookDisabled,
    Pruned,
    Unreadable,
    RowsMoved,
    LogExpired,
    InboxChanged,
}

impl Doubt {
    fn reason(self) -> &'static str {
        match self {
            Self::NothingCompared => {
                "Nothing could be compared: the whole window is pruned, or is within --settle."
            }
            Self::WebhookDisabled => {
                "The webhook is disabled, and Sent may log nothing while it is."
            }
            Self::Pruned => {
                "The log has rows from a time that the inbox may have pruned. A later --since leaves them out."
            }
            Self::Unreadable => "Some rows could not be read: see `sent-webhook endpoints log`.",
            Self::RowsMoved => {
                "Rows of the same time changed places between the log's pages, which hides others. Run it again."
            }
            Self::LogExpired => {
                "The log's oldest rows expired while it was being read. A later --since leaves them out."
            }
            Self::InboxChanged => {
                "The inbox lost rows while it was being read, as in a restore. Run it again."
            }
        }
    }
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The comparison holds for the log's rows between these two times.
    pub(super) from: Timestamp,
    pub(super) until: Timestamp,
    /// Whether `from` is later than was asked, because older rows may have been pruned.
    limited_by_pruning: bool,
    pub(super) dry_run: bool,
    webhook_disabled: bool,
    pub(super) compared: u64,
    missing: u64,
    pub(super) recovered: u64,
    /// Rows that are still Sent's to deliver.
    pub(super) in_flight: u64,
    /// Rows that the receiver answered as duplicates.
    pub(super) duplicates: u64,
    /// Rows about a person who has been erased.
    pub(super) erased: u64,
    /// Rows with no event, time or status that can be read.
    pub(super) unreadable: u64,
    /// The first hundred that are missing.
    rows: Vec<Listed>,
    doubts: BTreeSet<Doubt>,
}

#[derive(Serialize)]
struct Listed {
    id: String,
    event_type: String,
    created_at: Timestamp,
}

impl Report {
    pub(super) fn new(
        since: Timestamp,
        pruned_until: Timestamp,
        until: Timestamp,
        dry_run: bool,
    ) -> Self {
        let mut report = Self {
            from: since.max(pruned_until),
            until,
            limited_by_pruning: pruned_until > since,
            dry_run,
            ..Self::default()
        };
        if report.from >= until {
            report.doubt(Doubt::NothingCompared);
        }
        report
    }

    pub(super) fn doubt(&mut self, doubt: Doubt) {
        self.doubts.insert(doubt);
    }

    pub(super) fn note_disabled(&mut self, id: &WebhookId) {
        self.webhook_disabled = true;
        self.doubt(Doubt::WebhookDisabled);
        output::warning(format_args!(
            "the webhook is disabled. To switch it on: sent-webhook endpoints enable {id}"
        ));
    }

    pub(super) fn add_missing(&mut self, id: &str, event_type: &str, created_at: Timestamp) {
        self.missing += 1;
        if self.rows.len() < LISTED {
            self.rows.push(Listed {
                id: id.to_owned(),
                event_type: output::excerpt(event_type),
                created_at,
            });
        }
    }

    pub(super) fn has_stored_all(&self) -> bool {
        self.recovered == self.missing
    }

    fn ending(&self) -> Ending {
        if !self.doubts.is_empty() {
            Ending::Unsure
        } else if self.missing > 0 {
            Ending::Missing
        } else {
            Ending::NothingMissing
        }
    }

    /// A dry run is a test, which only a proof passes. Any other run has done what it could.
    pub(super) fn is_success(&self) -> bool {
        !self.dry_run || self.ending() == Ending::NothingMissing
    }

    pub(super) fn print(&self, format: Format) -> Result<()> {
        #[derive(Serialize)]
        struct Json<'a> {
            result: Ending,
            #[serde(flatten)]
            report: &'a Report,
        }

        let json = Json {
            result: self.ending(),
            report: self,
        };
        format.print(&json, || self.print_text())?;
        for doubt in &self.doubts {
            output::warning(format_args!(
                "events may be missing that this cannot see. {}",
                doubt.reason()
            ));
        }
        Ok(())
    }

    fn print_text(&self) {
        let (tone, label) = if self.dry_run {
            (Tone::Bad, "missing")
        } else {
            (Tone::Good, "recovered")
        };
        for Listed {
            id,
            event_type,
            created_at,
        } in &self.rows
        {
            output::labelled(
                tone,
                label,
                format_args!("{created_at:.0} {id} {event_type}"),
            );
        }
        output::line(format_args!(
            "Compared {} of the log, from {} to {}.",
            count(self.compared, "row"),
            time(Some(self.from)),
            time(Some(self.until)),
        ));
        if self.limited_by_pruning {
            output::line(
                "Earlier rows were left out, since the inbox may have pruned their events.",
            );
        }
        for (rows, reason) in [
            (self.in_flight, "Sent is still delivering"),
            (self.duplicates, "the receiver answered as duplicates"),
            (self.erased, "belong to an erased contact"),
        ] {
            if rows > 0 {
                output::line(format_args!(
                    "Left out {} that {reason}.",
                    count(rows, "row")
                ));
            }
        }
        let events = count(self.missing, "event");
        if self.missing > 0 && self.dry_run {
            output::line(format_args!(
                "{events} missing. Run it without --dry-run to store them."
            ));
        } else if self.missing > 0 {
            output::line(format_args!(
                "{events} missing, and {} recovered.",
                self.recovered
            ));
        }
        match self.ending() {
            Ending::NothingMissing => output::line("Nothing is missing."),
            Ending::Missing => {}
            Ending::Unsure if self.missing > 0 => {
                output::line("It cannot tell whether more are missing.");
            }
            Ending::Unsure => output::line("It cannot tell whether anything is missing."),
        }
    }
}
