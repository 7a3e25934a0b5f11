//! Lists the missing events in the report, and stores them unless the run is a dry one.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use sent_webhook::Event;
use sent_webhook_sqlx::{Inbox, LoggedEvent};

use super::{
    comparison::Expected,
    report::Report,
    scratch::{Logged, Scratch, value_of},
};
use crate::{database, output};

pub(super) async fn recover(
    inbox: &Inbox,
    scratch: &mut Scratch,
    report: &mut Report,
) -> Result<()> {
    let progress = output::progress("recovering", None);
    scratch.find_missing().await?;
    let mut start = 0;
    loop {
        let rows = scratch.missing(start).await?;
        if rows.is_empty() {
            return Ok(());
        }
        start += rows.len();
        // These were counted as duplicates, and are not left out after all.
        let duplicates = rows
            .iter()
            .filter(|row| row.expected == Expected::RetryWasDuplicate)
            .count() as u64;
        report.duplicates -= duplicates;
        report.compared += duplicates;

        let Sorted {
            missing: events,
            erased,
        } = after_erasures(inbox, rows, scratch).await?;
        report.erased += erased.len() as u64;
        for event in &events {
            report.add_missing(&event.id, event.event.name(), event.created_at);
        }
        let missing = events.len() as u64;
        progress.inc(missing);
        if !report.dry_run {
            let stopped = format!(
                "stopped after recovering {}, and it is safe to run again",
                report.recovered
            );
            // An erased person's events are not stored, but their STOP counts.
            inbox
                .recover([events, erased].concat())
                .await
                .context(stopped)?;
            report.recovered += missing;
        }
    }
}

struct Sorted {
    /// Even once erasures are allowed for. An erased person's STOP can be among them.
    missing: Vec<LoggedEvent>,
    erased: Vec<LoggedEvent>,
}

async fn after_erasures(inbox: &Inbox, rows: Vec<Logged>, scratch: &mut Scratch) -> Result<Sorted> {
    let values: HashSet<_> = rows.iter().map(|row| row.value).collect();
    let mut events = Vec::with_capacity(rows.len());
    for row in rows {
        let created_at = Timestamp::from_microsecond(row.created_at)?;
        events.push(LoggedEvent::new(
            row.id,
            created_at,
            Event::from_slice(row.body.as_bytes())?,
        ));
    }
    let kept = inbox
        .without_erased(events.clone())
        .await
        .map_err(database::in_flags)?;
    let kept_ids: HashSet<_> = kept.iter().map(|logged| &logged.id).collect();
    events.retain(|logged| !kept_ids.contains(&logged.id));

    let mut opt_outs = Vec::new();
    if !events.is_empty() {
        opt_outs = inbox.missed_opt_outs(&events).await?;
    }
    let mut missing: Vec<_> = events
        .extract_if(.., |logged| opt_outs.contains(&logged.id))
        .collect();
    for logged in kept {
        // If an erased number was removed from it, then so it was from its stored copy.
        match value_of(&logged.event) {
            Some(value) if !values.contains(&value) && scratch.take_unmatched(value).await? => {}
            _ => missing.push(logged),
        }
    }
    Ok(Sorted {
        missing,
        erased: events,
    })
}
