//! One comparison of the log with the inbox.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use sent_webhook::{Event, WebhookVersion, internal::text_key};
use sent_webhook_sqlx::Inbox;
use tokio::task::yield_now;

use super::{
    Args,
    comparison::{self, Attempts, Expected, Meaning},
    paging::Reader,
    recovery::recover,
    report::{Doubt, Report},
    scratch::{Logged, Scratch, value_of},
    stored::{StoredEvents, Witness},
};
use crate::{
    api::{Api, Row, Status},
    output,
};

/// How far Sent's clock and the database's may differ. It is the verifier's tolerance too.
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);
/// For how long later rounds go back to rows that may have slipped between pages.
const SECOND_LOOKS: Duration = Duration::from_secs(24 * 60 * 60);

/// What a round leaves for the next one.
pub(super) struct Checkpoint {
    /// Everything before this time is accounted for.
    pub(super) until: Timestamp,
    witness: Option<Witness>,
}

pub(super) struct Round<'a> {
    pub(super) args: &'a Args,
    pub(super) api: &'a Api,
    pub(super) inbox: &'a Inbox,
}

impl Round<'_> {
    pub(super) async fn run(
        &self,
        asked_since: Option<Timestamp>,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<(Report, Checkpoint)> {
        let args = self.args;
        let started = Timestamp::now();
        let asked_until = args.until.unwrap_or(Timestamp::MAX);
        let until = started.saturating_sub(args.settle)?.min(asked_until);
        ensure!(
            asked_since < Some(until) || args.every.is_some(),
            "there is nothing to compare: --since must be earlier than --until, and than --settle ago"
        );
        let webhook = self.api.webhook(&args.id).await?;
        let stored = StoredEvents {
            inbox: self.inbox,
            namespace: &args.namespace,
        };
        stored.check_namespace(args.new_namespace).await?;
        let mut since = match asked_since {
            Some(since) => since,
            None => stored.comparable_since(args.retention).await?,
        };
        if let Some(checkpoint) = checkpoint
            && !stored.has_lost(checkpoint.witness).await?
        {
            since = since.max(checkpoint.until);
        }

        let mut scratch = Scratch::new().await?;
        let witness = stored.witness().await?;
        stored
            .copy_to(&mut scratch, since.saturating_sub(CLOCK_SKEW)?)
            .await?;
        // Only now, so that it covers whatever was pruned while the inbox was being read.
        let pruned_until = stored
            .pruned_until(args.retention)
            .await?
            .unwrap_or(Timestamp::MIN);
        if asked_since.is_none() {
            since = since.max(pruned_until);
        }

        let mut log = LogSide {
            report: Report::new(since, pruned_until, until, args.dry_run),
            version: webhook.version(),
            started,
            since,
            asked_until,
            open_since: until,
        };
        if webhook.is_active == Some(false) {
            log.report.note_disabled(&args.id);
        }
        self.read_log(&mut log, &mut scratch).await?;
        let LogSide {
            mut report,
            mut open_since,
            ..
        } = log;

        // An event may have arrived while the log was being read.
        stored
            .copy_to(&mut scratch, started.saturating_sub(CLOCK_SKEW)?)
            .await?;
        if !args.new_namespace {
            stored
                .check_log_is_ours(&mut scratch, since.saturating_sub(CLOCK_SKEW)?)
                .await?;
            stored.check_account_is_ours(&mut scratch).await?;
        }
        let was_restored = stored.was_restored(witness).await?;
        if was_restored {
            report.doubt(Doubt::InboxChanged);
        }
        recover(
            &self.inbox.in_namespace(&args.namespace),
            &mut scratch,
            &mut report,
        )
        .await?;

        let mut next_witness = witness;
        if was_restored || !report.has_stored_all() {
            open_since = report.from;
        } else if report.recovered > 0 {
            next_witness = stored.witness().await?;
        }
        Ok((
            report,
            Checkpoint {
                until: open_since,
                witness: next_witness,
            },
        ))
    }

    async fn read_log(&self, log: &mut LogSide, scratch: &mut Scratch) -> Result<()> {
        let progress = output::progress("reading the log", None);
        let earliest = log.report.from.saturating_sub(CLOCK_SKEW)?;
        let mut reader = Reader::new(self.api, &self.args.id, earliest, log.report.until);
        let mut page = reader.next().await?;
        while let Some(rows) = page {
            progress.inc(rows.len() as u64);
            // The request for the next page goes out first.
            let copy = async {
                yield_now().await;
                let expected: Vec<_> = rows
                    .iter()
                    .filter_map(|row| log.take(row, earliest))
                    .collect();
                scratch.add_logged(&expected).await
            };
            (page, ()) = tokio::try_join!(reader.next(), copy)?;
        }

        let gaps = reader.finish().await?;
        let report = &mut log.report;
        ensure!(
            report.compared > 0 || report.unreadable == 0,
            "none of the log's rows holds an event that can be read"
        );
        if report.unreadable > 0 {
            report.doubt(Doubt::Unreadable);
        }
        if gaps.has_expired {
            report.doubt(Doubt::LogExpired);
        }
        if let Some(time) = gaps.slipped_at {
            report.doubt(Doubt::RowsMoved);
            log.open_since = log
                .open_since
                .min(time.max(log.started.saturating_sub(SECOND_LOOKS)?));
        }
        Ok(())
    }
}

/// What a round has learnt from the log.
struct LogSide {
    report: Report,
    version: WebhookVersion,
    started: Timestamp,
    /// The start of the window that was asked for.
    since: Timestamp,
    /// Its end, with no time for rows to settle.
    asked_until: Timestamp,
    /// The next round has to go back to this time.
    open_since: Timestamp,
}

impl LogSide {
    /// Counts a row, and returns it if the inbox should have its event. The inbox was read back to `earliest`.
    fn take(&mut self, row: &Row, earliest: Timestamp) -> Option<Logged> {
        let event = row.event();
        let time = row.created_at.or(event.as_ref().and_then(Event::timestamp));
        let attempts = Attempts {
            status: row.status,
            count: row.attempts,
            was_duplicate: row.was_duplicate(),
            created_at: time,
        };
        let meaning = comparison::meaning(attempts, self.version, self.started);
        let report = &mut self.report;
        // Sent has given such a row up, so it has nothing to settle.
        let until = match row.status {
            Status::Failed => self.asked_until,
            _ => report.until,
        };
        let is_in_window = time.is_none_or(|time| (report.from..=until).contains(&time));
        if time.is_some_and(|time| self.since <= time && time < report.from && time <= report.until)
        {
            report.doubt(Doubt::Pruned);
        }

        let value = event.as_ref().and_then(value_of);
        let tally = match meaning {
            Meaning::InFlight => &mut report.in_flight,
            Meaning::Dropped => &mut report.duplicates,
            Meaning::Expected(Expected::RetryWasDuplicate) if value.is_some() => {
                &mut report.duplicates
            }
            Meaning::Expected(_) if value.is_some() => &mut report.compared,
            Meaning::Expected(_) | Meaning::Unreadable => &mut report.unreadable,
        };
        *tally += u64::from(is_in_window);

        let time = time?;
        if meaning == Meaning::InFlight && is_in_window {
            self.open_since = self.open_since.min(time);
        }
        let Meaning::Expected(expected) = meaning else {
            return None;
        };
        // Such a row would make an equal event look missing. One that took several attempts may
        // have been stored much later, and stays.
        if time < earliest && row.attempts <= Some(1) {
            return None;
        }
        let event = event?;
        Some(Logged {
            id: row.id.clone(),
            value: value?,
            is_text: text_key("", &event).is_some(),
            body: event.json().to_owned(),
            created_at: time.as_microsecond(),
            expected,
            is_in_window,
        })
    }
}
