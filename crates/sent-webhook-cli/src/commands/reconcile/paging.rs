//! Reads the delivery log, and notices when rows may have slipped between its pages.
//!
//! The log is sorted by time alone, newest first, and a page is a range of positions. New rows push
//! old ones onto the next page, where they are seen again, which loses nothing. But rows of one time
//! can change places between two requests, and each that is then seen twice hides another.
//!
//! So the rows of one time are all seen if none of them was repeated, or if one page had them all.
//! Where neither holds, this asks for a page of another size that encloses them. If there is none,
//! the repeats have to be just those that the log's growth would cause.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::api::{Api, LogPage, MAX_EMPTY_PAGES, PAGE_SIZE, Row, WebhookId};

/// How many of the latest rows are remembered, to tell repeats.
const MEMORY: usize = 20_000;
/// The log can grow meanwhile, and push the rows out of the page.
const ENCLOSING_TRIES: usize = 4;

/// Why a reading of the log may be incomplete.
#[derive(Default)]
pub(super) struct Gaps {
    /// The earliest time whose rows may not all have been seen.
    pub(super) slipped_at: Option<Timestamp>,
    /// Whether the log lost rows from its end before they were read.
    pub(super) has_expired: bool,
}

pub(super) struct Reader<'a> {
    api: &'a Api,
    webhook: &'a WebhookId,
    /// It reads back to the first of these times. Rows after the second may be missed.
    earliest: Timestamp,
    latest: Timestamp,
    /// `None` after the last.
    next_page: Option<usize>,
    /// The size that the server gives, which can be less than was asked.
    page_size: usize,
    empty_pages: u32,
    seen: Seen,
    tie: Option<Tie>,
    growth: Growth,
    gaps: Gaps,
}

/// The rows of the earliest time so far.
#[derive(Clone, Copy)]
struct Tie {
    time: Timestamp,
    rows: usize,
    has_repeat: bool,
}

/// What shows whether growth alone explains the repeats.
#[derive(Default)]
struct Growth {
    repeats: usize,
    /// Whether any page had its repeats in another order than before.
    is_shuffled: bool,
    first_row: Option<(String, Option<Timestamp>)>,
    first_total: Option<usize>,
    last_total: Option<usize>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        api: &'a Api,
        webhook: &'a WebhookId,
        earliest: Timestamp,
        latest: Timestamp,
    ) -> Self {
        Self {
            api,
            webhook,
            earliest,
            latest,
            next_page: Some(1),
            page_size: PAGE_SIZE,
            empty_pages: 0,
            seen: Seen::default(),
            tie: None,
            growth: Growth::default(),
            gaps: Gaps::default(),
        }
    }

    /// The rows of the next page that it has not given before, or `None` after the last page.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(number) = self.next_page else {
            return Ok(None);
        };
        let page = self.api.log_page(self.webhook, number, PAGE_SIZE).await?;
        self.note(number, &page);
        let is_log_end = !page.has_more;

        // Only the time that the last page ended with can have had rows on both.
        let carried_over = self.tie;
        let has_newer = carried_over.is_some_and(|tie| has_newer_than(&page, tie.time));
        let own_rows = carried_over.map_or(0, |tie| {
            page.rows
                .iter()
                .filter(|row| row.created_at == Some(tie.time))
                .count()
        });
        let (mut new_rows, ended) = self.take(page.rows);
        let ended = ended.or(self.tie.filter(|_| is_log_end));

        if let (Some(before), Some(tie)) = (carried_over, ended)
            && tie.has_repeat
            && !has_newer
            && (self.earliest..=self.latest).contains(&tie.time)
        {
            let start = (number - 1) * self.page_size;
            let positions = (start.saturating_sub(before.rows + 1), start + own_rows);
            if !self.enclose(tie.time, positions, &mut new_rows).await? {
                self.gaps.slipped_at = Some(tie.time);
            }
        }

        self.empty_pages = if new_rows.is_empty() {
            self.empty_pages + 1
        } else {
            0
        };
        ensure!(
            self.next_page.is_none() || self.empty_pages < MAX_EMPTY_PAGES,
            "Sent says that the log goes on, but {MAX_EMPTY_PAGES} pages in a row had nothing new"
        );
        Ok(Some(new_rows))
    }

    /// Takes in what a page says about the log as a whole.
    fn note(&mut self, number: usize, page: &LogPage) {
        if number == 1 {
            self.page_size = page.rows.len();
            self.growth.first_total = page.total;
            self.growth.first_row = page
                .rows
                .first()
                .map(|row| (row.id.clone(), row.created_at));
        }
        let has_shrunk = page
            .total
            .zip(self.growth.last_total)
            .is_some_and(|(now, before)| now < before);
        self.gaps.has_expired |=
            has_shrunk || (number > 1 && page.rows.is_empty() && !page.has_more);
        self.growth.last_total = page.total;

        let is_far_enough = has_older_than(page, self.earliest);
        if is_far_enough {
            // What has expired is older still.
            self.gaps.has_expired = false;
        }
        self.next_page = (page.has_more && !is_far_enough).then_some(number + 1);
    }

    /// Returns the rows that are new, and the tie that the page began with if it has ended.
    fn take(&mut self, rows: Vec<Row>) -> (Vec<Row>, Option<Tie>) {
        let mut new_rows = Vec::with_capacity(rows.len());
        let mut ended = None;
        let mut previous = None;
        for row in rows {
            let (order, is_new) = self.seen.insert(&row.id);
            self.growth.repeats += usize::from(!is_new);
            if let Some(time) = row.created_at {
                if time <= self.latest {
                    self.growth.is_shuffled |=
                        previous.is_some_and(|previous| order != previous + 1);
                    previous = Some(order);
                }
                match &mut self.tie {
                    Some(tie) if time > tie.time => {}
                    Some(tie) if time == tie.time => {
                        tie.rows += usize::from(is_new);
                        tie.has_repeat |= !is_new;
                    }
                    tie => {
                        ended = ended.or(tie.replace(Tie {
                            time,
                            rows: 1,
                            has_repeat: false,
                        }));
                    }
                }
            }
            if is_new {
                new_rows.push(row);
            }
        }
        (new_rows, ended)
    }

    /// Looks for one page with all the rows of a time, and returns whether it found one. They were
    /// last between these two positions. It adds any that are new to `new_rows`.
    async fn enclose(
        &mut self,
        time: Timestamp,
        positions: (usize, usize),
        new_rows: &mut Vec<Row>,
    ) -> Result<bool> {
        let (mut first, mut last) = positions;
        let mut total = self.growth.last_total;
        for _ in 0..ENCLOSING_TRIES {
            // The size that leaves the most room after them, since they only ever move that way.
            let sizes = (3..=self.page_size).filter(|size| first / size == last / size);
            let Some(size) = sizes.max_by_key(|size| size - last % size) else {
                break;
            };
            let number = first / size + 1;
            let page = self.api.log_page(self.webhook, number, size).await?;
            let has_start = number == 1 || has_newer_than(&page, time);
            let has_end = has_older_than(&page, time) || !page.has_more;
            let grown = page
                .total
                .zip(total)
                .map_or(1, |(now, before)| now.saturating_sub(before));
            total = page.total;

            for row in page.rows {
                if row.created_at != Some(time) {
                    continue;
                }
                let (_, is_new) = self.seen.insert(&row.id);
                if is_new {
                    self.growth.is_shuffled = true;
                    new_rows.push(row);
                }
            }
            if has_start && has_end {
                return Ok(true);
            }
            first += grown;
            last += grown;
        }
        Ok(false)
    }

    /// Call it after the last page.
    pub(super) async fn finish(mut self) -> Result<Gaps> {
        if self.gaps.slipped_at.is_some()
            && !self.growth.is_shuffled
            && self.growth.repeats <= self.rows_added().await?
        {
            self.gaps.slipped_at = None;
        }
        Ok(self.gaps)
    }

    /// How much the log has grown since the first page.
    async fn rows_added(&self) -> Result<usize> {
        if let (Some(first), Some(last)) = (self.growth.first_total, self.growth.last_total) {
            return Ok(last.saturating_sub(first));
        }
        let Some((first_id, Some(first_time))) = &self.growth.first_row else {
            return Ok(0);
        };
        // That is how far the first row has moved. More than the repeats would tell nothing more.
        let mut position = 0;
        for number in 1.. {
            let page = self.api.log_page(self.webhook, number, PAGE_SIZE).await?;
            let is_old = |row: &Row| row.id == *first_id || row.created_at < Some(*first_time);
            let index = page.rows.iter().position(is_old);
            position += index.unwrap_or(page.rows.len());
            if index.is_some() || page.rows.is_empty() || position >= self.growth.repeats {
                break;
            }
        }
        Ok(position)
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
