use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::output::{self, Format, Tone, count, time};

const LISTED: usize = 100;

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The comparison holds for the log's rows between these two times.
    pub(super) from: Timestamp,
    pub(super) until: Timestamp,
    /// Whether `from` is later than was asked, because older rows may have been pruned.
    pub(super) limited_by_pruning: bool,
    pub(super) dry_run: bool,
    pub(super) webhook_disabled: bool,
    pub(super) compared: u64,
    pub(super) missing: u64,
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
}

#[derive(Serialize)]
struct Listed {
    id: String,
    event_type: String,
    created_at: Timestamp,
}

impl Report {
    pub(super) fn add_missing(&mut self, id: &str, event_type: &str, created_at: Timestamp) {
        self.missing += 1;
        if self.rows.len() < LISTED {
            let (id, event_type) = (id.to_owned(), output::excerpt(event_type));
            self.rows.push(Listed {
                id,
                event_type,
                created_at,
            });
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.recovered == self.missing
    }

    pub(super) fn print(&self, format: Format) -> Result<()> {
        if self.unreadable > 0 {
            output::warning(format_args!(
                "{} of the log could not be read or compared: see `sent-webhook endpoints log`",
                count(self.unreadable, "row")
            ));
        }
        format.print(self, || self.print_text())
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
        output::line(match (self.missing, self.dry_run) {
            (0, _) if self.unreadable > 0 => {
                "The rows that could be read are all stored.".to_owned()
            }
            (0, _) if self.from >= self.until => "Nothing could be compared.".to_owned(),
            (0, _) => "Nothing is missing.".to_owned(),
            (_, true) => format!("{events} missing. Run it without --dry-run to store them."),
            (_, false) => format!("{events} missing, and {} recovered.", self.recovered),
        });
    }
}
