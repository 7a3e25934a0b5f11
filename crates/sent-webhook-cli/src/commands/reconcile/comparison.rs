//! The rules that say which of the log's rows the inbox lacks. Nothing here reads or writes.
//!
//! A log row has an id of its own, and spells its event's JSON in its own way. So rows and stored
//! events are matched by the value of that JSON, and equal ones are counted.

use jiff::Timestamp;
use sent_webhook::WebhookVersion;

use crate::api::{self, Status};

/// What the rules need to know of a log row.
#[derive(Clone, Copy)]
pub(super) struct Attempts {
    pub(super) status: Status,
    pub(super) count: Option<u32>,
    /// Whether the receiver answered the latest attempt as a duplicate.
    pub(super) was_duplicate: bool,
    pub(super) created_at: Option<Timestamp>,
}

/// What a log row says about the inbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Meaning {
    /// Sent is still delivering it.
    InFlight,
    /// The receiver had the event before this row's first attempt, and dropped it on purpose.
    Dropped,
    Expected(Expected),
    Unreadable,
}

/// Why the inbox should have a row's event. Among equal rows, the first kinds are likeliest to be
/// the missing ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expected {
    /// Sent has given up. An attempt may have been stored all the same.
    Failed,
    Delivered,
    /// A retry was answered as a duplicate, most likely because an earlier attempt was stored and
    /// answered late. The inbox then had an equal event, though perhaps that of another row.
    RetryWasDuplicate,
}

impl Expected {
    pub(super) const ALL: [Self; 3] = [Self::Failed, Self::Delivered, Self::RetryWasDuplicate];
}

pub(super) fn meaning(row: Attempts, version: WebhookVersion, now: Timestamp) -> Meaning {
    let Some(created_at) = row.created_at else {
        return Meaning::Unreadable;
    };
    match row.status {
        Status::Pending | Status::Retrying if !api::are_retries_over(created_at, version, now) => {
            Meaning::InFlight
        }
        // The retries of a webhook that was disabled are dropped, and go on being shown.
        Status::Pending | Status::Retrying | Status::Failed => Meaning::Expected(Expected::Failed),
        Status::Delivered if !row.was_duplicate => Meaning::Expected(Expected::Delivered),
        Status::Delivered if row.count == Some(1) => Meaning::Dropped,
        Status::Delivered => Meaning::Expected(Expected::RetryWasDuplicate),
        Status::Other => Meaning::Unreadable,
    }
}

/// One of the log's rows whose events have the same value.
#[derive(Debug)]
pub(super) struct EqualRow {
    pub(super) id: String,
    pub(super) expected: Expected,
    /// A row outside the window is never missing, but it does account for a stored event.
    pub(super) is_in_window: bool,
    /// Whether the inbox has an event with this row's id, as it does once the row is recovered.
    pub(super) is_stored_by_id: bool,
    /// The inbox keeps a text once, however many rows brought it.
    pub(super) is_text: bool,
}

/// Which of some equal rows are missing, if the inbox has `stored` events of their value.
///
/// Equal rows cannot be told apart, so the choice among them is one that every run makes alike. A
/// second run then picks the same ids, and stores nothing twice.
pub(super) fn missing(rows: &[EqualRow], stored: usize) -> Vec<&EqualRow> {
    let distinct_events = rows
        .iter()
        .filter(|row| row.expected != Expected::RetryWasDuplicate && !row.is_text);
    let wanted = distinct_events.count().max(1);

    let mut candidates: Vec<_> = rows
        .iter()
        .filter(|row| row.is_in_window && !row.is_stored_by_id)
        .collect();
    candidates.sort_by_key(|row| (row.expected, &row.id));
    candidates.truncate(wanted.saturating_sub(stored));
    candidates
}

#[cfg(test)]
mod tests {
    use super::{Expected::*, *};

    fn missing_ids(rows: &[(&str, Expected)], stored: usize) -> String {
        let row = |&(id, expected): &(&str, _)| EqualRow {
            id: id.to_owned(),
            expected,
            is_in_window: id != "old",
            is_stored_by_id: id == "recovered",
            is_text: id.starts_with("text"),
        };
        let rows: Vec<_> = rows.iter().map(row).collect();
        let ids: Vec<_> = missing(&rows, stored).iter().map(|row| &*row.id).collect();
        ids.join(" ")
    }

    #[test]
    fn equal_rows_are_counted_and_the_failed_ones_go_first() {
        let rows = [("c", Delivered), ("b", Failed), ("a", Delivered)];
        assert_eq!(
            [0, 1, 2, 3, 4].map(|stored| missing_ids(&rows, stored)),
            ["b a c", "b a", "b", "", ""]
        );
        assert_eq!(
            missing_ids(&[("recovered", Failed), ("z", Delivered)], 1),
            "z"
        );
        assert_eq!(missing_ids(&[("old", Failed)], 0), "");
        assert_eq!(
            missing_ids(&[("text-1", Failed), ("text-2", Failed)], 1),
            ""
        );
    }

    #[test]
    fn retries_that_were_duplicates_need_one_equal_event() {
        let rows = [
            ("a", RetryWasDuplicate),
            ("b", RetryWasDuplicate),
            ("c", Delivered),
        ];
        assert_eq!(
            [0, 1].map(|stored| missing_ids(&rows[..2], stored)),
            ["a", ""]
        );
        assert_eq!([0, 1].map(|stored| missing_ids(&rows, stored)), ["c", ""]);
    }
}
