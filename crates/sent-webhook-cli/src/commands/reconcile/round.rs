//! One comparison of the log with the inbox.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use sent_webhook::Event;
use sent_webhook_sqlx::{Entry, Inbox, JobId, ListFilter, LoggedEvent};

use super::{
    Args,
    comparison::{Comparison, Logged, Missing, Stored},
    report::Report,
};
use crate::{
    api::{Api, MAX_EMPTY_PAGES, Row, Status},
    json, output,
};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How far Sent's clock and the database's may differ. It is the verifier's tolerance too.
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);
/// Sent may write a log row a moment after it has delivered the event.
const LOG_LAG: Duration = Duration::from_secs(5);
const BATCH_SIZE: u32 = 500;

/// What a round leaves for the next one.
pub(super) struct Checkpoint {
    /// Everything before this time is accounted for.
    pub(super) until: Timestamp,
    /// The inbox's newest row. If it goes, a restore may have taken older ones too.
    newest: Option<(JobId, Timestamp)>,
}

pub(super) struct Round<'a> {
    pub(super) args: &'a Args,
    pub(super) api: &'a Api,
    pub(super) inbox: &'a Inbox,
}

impl Round<'_> {
    pub(super) async fn run(
        &self,
        mut since: Timestamp,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Report, Checkpoint)> {
        let (args, started) = (self.args, Timestamp::now());
        let until = started.saturating_sub(args.settle)?;
        let until = until.min(args.until.unwrap_or(until));
        ensure!(
            since < until || args.every.is_some(),
            "there is nothing to compare: --since must be earlier than --until, and than --settle ago"
        );
        let mut report = Report::default();
        (report.until, report.dry_run) = (until, args.dry_run);
        report.webhook_disabled = self.api.webhook(&args.id).await?.is_active == Some(false);
        if report.webhook_disabled {
            output::warning(format_args!(
                "the webhook is disabled, and Sent may log nothing while it is, so events can be \
                 missing that this cannot see: sent-webhook endpoints enable {}",
                args.id
            ));
        }
        self.check_namespace().await?;
        if let Some(checkpoint) = checkpoint
            && self.is_intact(checkpoint).await?
        {
            since = since.max(checkpoint.until);
        }

        let mut comparison = Comparison::new().await?;
        let witness = self.newest().await?;
        self.read_inbox(since, &mut comparison).await?;
        // Only now, so that it covers whatever was pruned while the inbox was being read.
        let pruned_until = self.pruned_until(checkpoint.is_none()).await?;
        (report.from, report.limited_by_pruning) = (since.max(pruned_until), pruned_until > since);
        let in_flight_since = self.read_log(&mut report, &mut comparison).await?;
        // An event may have arrived while the log was being read.
        self.read_inbox(started, &mut comparison).await?;

        report.compared = comparison.compared().await?;
        ensure!(
            report.compared > 0 || report.unreadable == 0,
            "none of the log's rows holds an event that can be read"
        );
        self.recover(&mut report, &mut comparison).await?;

        let (mut until, mut newest) = (in_flight_since.unwrap_or(until), witness);
        if !report.is_whole() {
            until = report.from;
        } else if report.recovered > 0 {
            newest = self.newest().await?;
        }
        Ok((report, Checkpoint { until, newest }))
    }

    async fn newest(&self) -> Result<Option<(JobId, Timestamp)>> {
        let newest = self
            .inbox
            .list(&ListFilter::default().limit(1))
            .await?
            .pop();
        Ok(newest.map(|entry| (entry.id(), entry.received_at())))
    }

    async fn is_intact(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let Some((id, received_at)) = checkpoint.newest else {
            return Ok(true);
        };
        let entry = self.inbox.get(id).await?;
        Ok(entry.is_some_and(|entry| entry.received_at() == received_at))
    }

    /// The page before `last`, newest first. It also holds the rows of the namespace's tenants.
    async fn page(&self, last: Option<&Entry>) -> Result<Vec<Entry>> {
        let filter = ListFilter::default()
            .namespace(&self.args.namespace)
            .limit(BATCH_SIZE);
        let filter = last
            .map(Entry::id)
            .into_iter()
            .fold(filter, ListFilter::before);
        self.inbox
            .list(&filter)
            .await
            .context("cannot read the inbox")
    }

    async fn check_namespace(&self) -> Result<()> {
        let (wanted, mut page) = (&self.args.namespace, self.page(None).await?);
        while !page.is_empty() {
            if page.iter().any(|entry| entry.namespace() == wanted) {
                return Ok(());
            }
            page = self.page(page.last()).await?;
        }
        match self
            .inbox
            .list(&ListFilter::default().limit(1))
            .await?
            .pop()
        {
            Some(other) if !self.args.new_namespace && other.namespace() != wanted => bail!(
                "the inbox has no rows in the namespace {wanted:?}, only in others such as {:?}, so \
                 the whole log would look missing: give --namespace, or --new-namespace if it is right",
                other.namespace()
            ),
            _ => Ok(()),
        }
    }

    async fn pruned_until(&self, warn: bool) -> Result<Timestamp> {
        let retention = self.args.retention.unwrap_or(DEFAULT_RETENTION);
        let assumed = Timestamp::now().saturating_sub(retention)?;
        let recorded = self.inbox.in_namespace(&self.args.namespace);
        Ok(match recorded.pruned_until().await? {
            // An older release prunes without a record, and `--retention` allows for one.
            Some(time) if self.args.retention.is_some() => {
                assumed.max(time.saturating_add(LOG_LAG)?)
            }
            Some(time) => time.saturating_add(LOG_LAG)?,
            None => {
                if warn && self.args.retention.is_none() {
                    output::warning(
                        "the inbox has no record of a prune, so this assumes that done rows are \
                         kept for 7 days: if they are not, give --retention",
                    );
                }
                assumed
            }
        })
    }

    async fn read_inbox(&self, since: Timestamp, comparison: &mut Comparison) -> Result<()> {
        let progress = output::progress("reading the inbox", None);
        let since = since.saturating_sub(CLOCK_SKEW)?;
        let mut page = self.page(None).await?;
        // Ids follow time only roughly, so it goes on until a whole page is too old.
        while page.iter().any(|entry| entry.received_at() >= since) {
            let ours = page.iter().filter(|entry| {
                entry.namespace() == self.args.namespace && entry.received_at() >= since
            });
            let rows: Vec<_> = ours
                .filter_map(|entry| {
                    let body = str::from_utf8(entry.body()).ok()?;
                    Some(Stored {
                        job: entry.id().into(),
                        value: json::fingerprint(body.trim_start_matches('\u{feff}'))?,
                        event_id: entry.event_id().map(str::to_owned),
                    })
                })
                .collect();
            progress.inc(rows.len() as u64);
            let (next, ()) =
                tokio::try_join!(self.page(page.last()), comparison.add_stored(&rows))?;
            page = next;
        }
        Ok(())
    }

    /// Returns the time of the oldest row in the window that Sent is still delivering.
    async fn read_log(
        &self,
        report: &mut Report,
        comparison: &mut Comparison,
    ) -> Result<Option<Timestamp>> {
        let progress = output::progress("reading the log", None);
        let earliest = report.from.saturating_sub(CLOCK_SKEW)?;
        let (mut in_flight_since, mut previous, mut empty_pages) = (None, HashSet::new(), 0);
        for page in 1.. {
            let (mut rows, has_more) = self.api.log_page(&self.args.id, page).await?;
            let is_last = rows
                .last()
                .and_then(|row| row.created_at)
                .is_some_and(|at| at < earliest);
            // New rows push old ones onto the next page, where they are seen again.
            let ids: HashSet<_> = rows.iter().map(|row| row.id.clone()).collect();
            rows.retain(|row| !previous.contains(&row.id));
            previous = ids;
            empty_pages = if rows.is_empty() { empty_pages + 1 } else { 0 };
            progress.inc(rows.len() as u64);

            // The inbox was not read back to these, so they would make an equal event look missing.
            // One that took several attempts may have been stored much later, and stays.
            rows.retain(|row| {
                row.created_at.is_none_or(|at| at >= earliest) || row.attempts > Some(1)
            });
            let finished = rows
                .iter()
                .filter_map(|row| classify(row, report, &mut in_flight_since));
            comparison.add_logged(&finished.collect::<Vec<_>>()).await?;
            if is_last || !has_more {
                break;
            }
            ensure!(
                empty_pages < MAX_EMPTY_PAGES,
                "Sent says that the log goes on, but {empty_pages} pages in a row had nothing new"
            );
        }
        Ok(in_flight_since)
    }

    async fn recover(&self, report: &mut Report, comparison: &mut Comparison) -> Result<()> {
        let progress = output::progress("recovering", None);
        let inbox = self.inbox.in_namespace(&self.args.namespace);
        comparison.find_missing().await?;
        for start in (0..).step_by(BATCH_SIZE as usize) {
            let batch = comparison
                .missing(start..start + i64::from(BATCH_SIZE))
                .await?;
            if batch.is_empty() {
                break;
            }
            let events = after_erasures(&inbox, batch, report, comparison).await?;
            for event in &events {
                report.add_missing(&event.id, event.event.name(), event.created_at);
            }
            let missing = events.len() as u64;
            progress.inc(missing);
            if !self.args.dry_run {
                let recovered = report.recovered;
                inbox.recover(events).await.with_context(|| {
                    format!("stopped after recovering {recovered}, and it is safe to run again")
                })?;
                report.recovered += missing;
            }
        }
        Ok(())
    }
}

/// The events that are still missing once erasures are allowed for.
async fn after_erasures(
    inbox: &Inbox,
    rows: Vec<Missing>,
    report: &mut Report,
    comparison: &mut Comparison,
) -> Result<Vec<LoggedEvent>> {
    let (mut events, mut values) = (Vec::new(), HashSet::new());
    for (id, created_at, body, value) in rows {
        let created_at = Timestamp::from_microsecond(created_at)?;
        events.push(LoggedEvent::new(
            id,
            created_at,
            Event::from_slice(body.as_bytes())?,
        ));
        values.insert(value);
    }
    let all = events.len();
    let kept = inbox.without_erased(events).await?;
    report.erased += (all - kept.len()) as u64;

    let mut missing = Vec::new();
    for logged in kept {
        // If an erased number was removed from it, then so it was from its stored copy.
        match json::fingerprint(logged.event.json()) {
            Some(value) if !values.contains(&value) && comparison.take_unmatched(value).await? => {}
            _ => missing.push(logged),
        }
    }
    Ok(missing)
}

/// Counts a row that is not to be compared, or returns it.
fn classify(
    row: &Row,
    report: &mut Report,
    in_flight_since: &mut Option<Timestamp>,
) -> Option<Logged> {
    let event = row.event();
    let time = row.created_at.or(event.as_ref().and_then(Event::timestamp));
    let is_compared = time.is_none_or(|time| (report.from..=report.until).contains(&time));
    let value = event
        .as_ref()
        .and_then(|event| json::fingerprint(event.json()));
    let tally = match (row.status, time, event.zip(value)) {
        (Status::Pending | Status::Retrying, ..) => {
            if is_compared {
                *in_flight_since = time.into_iter().chain(*in_flight_since).min();
            }
            &mut report.in_flight
        }
        _ if row.was_duplicate() => &mut report.duplicates,
        (Status::Delivered | Status::Failed, Some(time), Some((event, value))) => {
            return Some(Logged {
                id: row.id.clone(),
                value,
                body: event.json().to_owned(),
                created_at: time.as_microsecond(),
                has_failed: row.status == Status::Failed,
                is_compared,
            });
        }
        _ => &mut report.unreadable,
    };
    *tally += u64::from(is_compared);
    None
}
