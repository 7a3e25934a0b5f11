//! Reads the delivery log, page by page. `detector` says which rows are new, and where some may have slipped past.

mod detector;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use self::detector::{Detector, Mark, Suspect};
use crate::api::{Api, MAX_EMPTY_PAGES, PAGE_SIZE, Row, WebhookId};

/// The log can grow meanwhile, and push the rows out of the page.
const ENCLOSING_TRIES: usize = 4;

/// Why a reading of the log may be incomplete.
pub(super) struct Gaps {
    /// The earliest time whose rows may not all have been seen.
    pub(super) slipped_at: Option<Timestamp>,
    /// Whether the log lost rows from its end before they were read.
    pub(super) has_expired: bool,
}

pub(super) struct Reader<'a> {
    api: &'a Api,
    webhook: &'a WebhookId,
    detector: Detector,
    empty_pages: u32,
    slipped_at: Option<Timestamp>,
}

impl<'a> Reader<'a> {
    /// It reads back to `earliest`. Rows after `latest` may be missed.
    pub(super) fn new(
        api: &'a Api,
        webhook: &'a WebhookId,
        earliest: Timestamp,
        latest: Timestamp,
    ) -> Self {
        Self {
            api,
            webhook,
            detector: Detector::new(earliest..=latest),
            empty_pages: 0,
            slipped_at: None,
        }
    }

    /// The rows of the next page that it has not given before, or `None` after the last page.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(number) = self.detector.next_page() else {
            return Ok(None);
        };
        let page = self.api.log_page(self.webhook, number, PAGE_SIZE).await?;
        let (mut rows, suspect) = self.detector.take(page);
        if let Some(suspect) = suspect {
            rows.extend(self.enclose(suspect).await?);
        }
        self.empty_pages = if rows.is_empty() {
            self.empty_pages + 1
        } else {
            0
        };
        ensure!(
            self.detector.next_page().is_none() || self.empty_pages < MAX_EMPTY_PAGES,
            "Sent says that the log goes on, but {MAX_EMPTY_PAGES} pages in a row had nothing new"
        );
        Ok(Some(rows))
    }

    /// Looks for one page with all of a suspect's rows, and returns those that are new.
    ///
    /// A second run is no substitute: a database can order a tie in the same wrong way each time.
    async fn enclose(&mut self, mut suspect: Suspect) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for _ in 0..ENCLOSING_TRIES {
            let Some(range) = suspect.enclosing_page() else {
                break;
            };
            let page = self
                .api
                .log_page(self.webhook, range.number, range.size)
                .await?;
            let is_settled = suspect.is_settled_by(range, &page);
            rows.extend(self.detector.take_rows_at(suspect.time, page));
            if is_settled {
                return Ok(rows);
            }
        }
        self.slipped_at = Some(suspect.time);
        Ok(rows)
    }

    /// Call it after the last page.
    pub(super) async fn finish(mut self) -> Result<Gaps> {
        if self.slipped_at.is_some()
            && let Some(repeats) = self.detector.repeats_in_order()
            && repeats <= self.rows_added(repeats).await?
        {
            self.slipped_at = None;
        }
        Ok(Gaps {
            slipped_at: self.slipped_at,
            has_expired: self.detector.has_expired(),
        })
    }

    /// How much the log has grown since the first page. It may stop counting at `enough`.
    async fn rows_added(&self, enough: usize) -> Result<usize> {
        if let Some(growth) = self.detector.growth_of_total() {
            return Ok(growth);
        }
        let Some(Mark { id, time }) = self.detector.first_row() else {
            return Ok(0);
        };
        // That is how far the first row has moved.
        let is_old = |row: &Row| row.id == *id || row.created_at < Some(*time);
        let mut position = 0;
        for number in 1.. {
            let page = self.api.log_page(self.webhook, number, PAGE_SIZE).await?;
            let index = page.rows.iter().position(is_old);
            position += index.unwrap_or(page.rows.len());
            if index.is_some() || page.rows.is_empty() || position >= enough {
                break;
            }
        }
        Ok(position)
    }
}
