//! Notices when rows may have slipped between the log's pages. It makes no request.
//!
//! The log is sorted by time alone, newest first, and a page is a range of positions. New rows push
//! old ones onto the next page, where they are seen again, which loses nothing. But rows of one time
//! can change places between two requests, and each that is then seen twice hides another.
//!
//! So the rows of one time are all seen if none of them was repeated, if one page had them all, or if
//! the repeats are just those that the log's growth would cause.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
};

use jiff::Timestamp;

use crate::api::{LogPage, Row};

/// How many of the latest rows are remembered, to tell repeats.
const MEMORY: usize = 20_000;

pub(super) struct Detector {
    window: RangeInclusive<Timestamp>,
    first_page: Option<FirstPage>,
    pages_taken: usize,
    is_finished: bool,
    last_total: Option<usize>,
    has_expired: bool,
    seen: Seen,
    /// The rows of the earliest time so far.
    tie: Option<Tie>,
    repeats: usize,
    /// Whether any page had its repeats in another order than before.
    is_shuffled: bool,
}

struct FirstPage {
    /// The size that the server gives, which can be less than was asked.
    size: usize,
    total: Option<usize>,
    first_row: Option<Mark>,
}

/// A row, to be found again.
pub(super) struct Mark {
    pub(super) id: String,
    pub(super) time: Timestamp,
}

#[derive(Clone, Copy)]
struct Tie {
    time: Timestamp,
    rows: usize,
    has_repeat: bool,
}

/// A time whose rows lay across two pages, and had a repeat.
pub(super) struct Suspect {
    pub(super) time: Timestamp,
    /// Where they last were, with one more row on each side.
    positions: RangeInclusive<usize>,
    total: Option<usize>,
    max_page_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PageRange {
    pub(super) number: usize,
    pub(super) size: usize,
}

impl Detector {
    pub(super) fn new(window: RangeInclusive<Timestamp>) -> Self {
        Self {
            window,
            first_page: None,
            pages_taken: 0,
            is_finished: false,
            last_total: None,
            has_expired: false,
            seen: Seen::default(),
            tie: None,
            repeats: 0,
            is_shuffled: false,
        }
    }

    pub(super) fn next_page(&self) -> Option<usize> {
        (!self.is_finished).then_some(self.pages_taken + 1)
    }

    /// Takes the [next page](Self::next_page), and returns the rows that are new.
    pub(super) fn take(&mut self, page: LogPage) -> (Vec<Row>, Option<Suspect>) {
        let page_size = self
            .first_page
            .get_or_insert_with(|| FirstPage::of(&page))
            .size;
        let start = self.pages_taken * page_size;
        self.note_extent(&page);

        // Only the time that the last page ended with can have had rows on both.
        let carried_over = self
            .tie
            .filter(|tie| self.window.contains(&tie.time) && !has_newer_than(&page, tie.time));
        let suspect = carried_over.map(|tie| {
            let own_rows = page
                .rows
                .iter()
                .filter(|row| row.created_at == Some(tie.time));
            Suspect {
                time: tie.time,
                positions: start.saturating_sub(tie.rows + 1)..=start + own_rows.count(),
                total: page.total,
                max_page_size: page_size,
            }
        });
        let (rows, ended) = self.sift(page.rows);
        let ended = ended.or(self.tie.filter(|_| !page.has_more));
        (
            rows,
            suspect.filter(|_| ended.is_some_and(|tie| tie.has_repeat)),
        )
    }

    /// Notes whether the log goes on, and whether it has lost rows from its end.
    fn note_extent(&mut self, page: &LogPage) {
        let has_shrunk =
            matches!((page.total, self.last_total), (Some(now), Some(before)) if now < before);
        let has_vanished = self.pages_taken > 0 && page.rows.is_empty() && !page.has_more;
        let is_far_enough = has_older_than(page, *self.window.start());
        // What has expired beyond the window does not matter.
        self.has_expired = (self.has_expired || has_shrunk || has_vanished) && !is_far_enough;
        self.is_finished = is_far_enough || !page.has_more;
        self.last_total = page.total;
        self.pages_taken += 1;
    }

    /// Returns the rows that are new, and the tie that the page began with if it has ended.
    fn sift(&mut self, rows: Vec<Row>) -> (Vec<Row>, Option<Tie>) {
        let mut new_rows = Vec::with_capacity(rows.len());
        let mut ended = None;
        let mut previous = None;
        for row in rows {
            let (order, is_new) = self.seen.insert(&row.id);
            self.repeats += usize::from(!is_new);
            if let Some(time) = row.created_at {
                if time <= *self.window.end() {
                    self.is_shuffled |= previous.is_some_and(|previous| order != previous + 1);
                    previous = Some(order);
                }
                ended = ended.or(self.add_to_tie(time, is_new));
            }
            if is_new {
                new_rows.push(row);
            }
        }
        (new_rows, ended)
    }

    /// Returns the tie that a row of this time ends.
    fn add_to_tie(&mut self, time: Timestamp, is_new: bool) -> Option<Tie> {
        match &mut self.tie {
            Some(tie) if time > tie.time => None,
            Some(tie) if time == tie.time => {
                tie.rows += usize::from(is_new);
                tie.has_repeat |= !is_new;
                None
            }
            tie => tie.replace(Tie {
                time,
                rows: 1,
                has_repeat: false,
            }),
        }
    }

    /// Takes a page that was to enclose a suspect, and returns that time's new rows.
    pub(super) fn take_rows_at(&mut self, time: Timestamp, page: LogPage) -> Vec<Row> {
        let mut new_rows = Vec::new();
        for row in page
            .rows
            .into_iter()
            .filter(|row| row.created_at == Some(time))
        {
            let (_, is_new) = self.seen.insert(&row.id);
            if is_new {
                self.is_shuffled = true;
                new_rows.push(row);
            }
        }
        new_rows
    }

    pub(super) fn has_expired(&self) -> bool {
        self.has_expired
    }

    /// How many rows were repeated, unless any came in another order, which growth cannot explain.
    pub(super) fn repeats_in_order(&self) -> Option<usize> {
        (!self.is_shuffled).then_some(self.repeats)
    }

    /// `None` if Sent gives no total.
    pub(super) fn growth_of_total(&self) -> Option<usize> {
        Some(
            self.last_total?
                .saturating_sub(self.first_page.as_ref()?.total?),
        )
    }

    pub(super) fn first_row(&self) -> Option<&Mark> {
        self.first_page.as_ref()?.first_row.as_ref()
    }
}

impl FirstPage {
    fn of(page: &LogPage) -> Self {
        let mark = |row: &Row| {
            Some(Mark {
                id: row.id.clone(),
                time: row.created_at?,
            })
        };
        Self {
            size: page.rows.len(),
            total: page.total,
            first_row: page.rows.first().and_then(mark),
        }
    }
}

impl Suspect {
    /// A page of another size that has all its rows, with the most room after them, since they only ever move that way.
    pub(super) fn enclosing_page(&self) -> Option<PageRange> {
        let (first, last) = (*self.positions.start(), *self.positions.end());
        let sizes = (3..=self.max_page_size).filter(|size| first / size == last / size);
        let size = sizes.max_by_key(|size| size - last % size)?;
        Some(PageRange {
            number: first / size + 1,
            size,
        })
    }

    /// Whether the page did enclose the rows. They are taken to have moved on by the log's growth.
    pub(super) fn is_settled_by(&mut self, range: PageRange, page: &LogPage) -> bool {
        let growth = match (page.total, self.total) {
            (Some(now), Some(before)) => now.saturating_sub(before),
            _ => 1,
        };
        self.positions = self.positions.start() + growth..=self.positions.end() + growth;
        self.total = page.total;
        let has_start = range.number == 1 || has_newer_than(page, self.time);
        let has_end = !page.has_more || has_older_than(page, self.time);
        has_start && has_end
    }
}

fn has_newer_than(page: &LogPage, time: Timestamp) -> bool {
    page.rows
        .first()
        .and_then(|row| row.created_at)
        .is_some_and(|first| first > time)
}

fn has_older_than(page: &LogPage, time: Timestamp) -> bool {
    page.rows
        .last()
        .and_then(|row| row.created_at)
        .is_some_and(|last| last < time)
}

/// The latest rows, by a hash of their ids.
#[derive(Default)]
struct Seen {
    hasher: RandomState,
    orders: HashMap<u64, usize>,
    oldest_first: VecDeque<u64>,
    count: usize,
}

impl Seen {
    /// Returns how many rows were seen before this one first was, and whether that is now.
    fn insert(&mut self, id: &str) -> (usize, bool) {
        let hash = self.hasher.hash_one(id);
        if let Some(&order) = self.orders.get(&hash) {
            return (order, false);
        }
        if self.oldest_first.len() == MEMORY
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.orders.remove(&oldest);
        }
        self.orders.insert(hash, self.count);
        self.oldest_first.push_back(hash);
        self.count += 1;
        (self.count - 1, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is an id and its second, such as `a9`.
    fn page(rows: &str, has_more: bool) -> LogPage {
        let row = |id: &str| {
            let json = format!(
                r#"{{"id": "{id}", "created_at": "2026-01-01T00:00:0{}Z"}}"#,
                &id[1..]
            );
            Row::from_json(&json)
        };
        LogPage {
            rows: rows.split_whitespace().map(row).collect(),
            has_more,
            total: None,
        }
    }

    fn ids(rows: &[Row]) -> Vec<&str> {
        rows.iter().map(|row| row.id.as_str()).collect()
    }

    fn after(first_page: &str) -> Detector {
        let mut detector = Detector::new(Timestamp::MIN..=Timestamp::MAX);
        detector.take(page(first_page, true));
        detector
    }

    #[test]
    fn a_tie_with_no_repeat_is_whole() {
        let mut detector = after("a9 b8 c7 d6 e5 f4");
        let (rows, suspect) = detector.take(page("g4 h3", false));
        assert_eq!(ids(&rows), ["g4", "h3"]);
        assert!(suspect.is_none());
        assert_eq!(detector.next_page(), None);
    }

    #[test]
    fn a_repeat_in_a_tie_is_suspect_until_one_page_has_the_tie() {
        let mut detector = after("a9 b8 c7 d6 e5 f4");
        let (rows, suspect) = detector.take(page("f4 h3", false));
        assert_eq!(ids(&rows), ["h3"]);

        let mut suspect = suspect.unwrap();
        let range = suspect.enclosing_page().unwrap();
        assert_eq!(range, PageRange { number: 2, size: 4 });
        let enclosing = page("e5 g4 f4 h3", false);
        assert!(suspect.is_settled_by(range, &enclosing));
        assert_eq!(ids(&detector.take_rows_at(suspect.time, enclosing)), ["g4"]);
        assert_eq!(detector.repeats_in_order(), None);
    }

    #[test]
    fn rows_that_growth_pushes_onto_the_next_page_are_not_suspect() {
        let mut detector = after("a9 b8 c7");
        let (rows, suspect) = detector.take(page("b8 c7 d6", true));
        assert_eq!(ids(&rows), ["d6"]);
        assert!(suspect.is_none());
        assert_eq!(detector.repeats_in_order(), Some(2));
    }

    #[test]
    fn a_log_that_ends_early_has_expired() {
        let mut detector = after("a9 b8 c7");
        detector.take(page("", false));
        assert!(detector.has_expired());
    }
}
