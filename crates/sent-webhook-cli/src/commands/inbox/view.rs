//! Shows counts and jobs.

use anyhow::Result;
use jiff::Timestamp;
use sent_webhook_sqlx::{Entry, Inbox, JobState};
use serde_json::{Value, json};

use crate::output::{self, Cell, Format, Tone, excerpt, or_dash, time};

pub(super) async fn stats(inbox: &Inbox, format: Format) -> Result<()> {
    let counts = inbox.counts().await?;
    let result = json!({
        "pending": counts.pending, "running": counts.running, "done": counts.done, "dead": counts.dead,
        "next_due_at": exact(counts.next_due_at),
    });
    format.print(result, || {
        let dead = if counts.dead > 0 {
            Tone::Bad
        } else {
            Tone::Plain
        };
        output::fields([
            ("pending", counts.pending.into()),
            ("running", counts.running.into()),
            ("done", counts.done.into()),
            ("dead", Cell::toned(dead, counts.dead)),
            ("next due", time(counts.next_due_at).into()),
        ]);
    })
}

pub(super) fn exact(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}

fn name(entry: &Entry) -> Option<String> {
    match entry.outcome() {
        Some(outcome) => Some(format!("outcome.{}", outcome.verdict())),
        None if entry.send_reference().is_some() => Some("send".to_owned()),
        None => Some(entry.event().ok()?.name().to_owned()),
    }
}

fn state(entry: &Entry) -> Cell {
    let tone = match entry.state() {
        JobState::Done => Tone::Good,
        JobState::Dead => Tone::Bad,
        _ => Tone::Plain,
    };
    Cell::toned(tone, entry.state())
}

pub(super) fn summary(entry: &Entry) -> Value {
    json!({
        "id": i64::from(entry.id()), "state": entry.state().as_str(), "name": name(entry),
        "event_id": entry.event_id(), "namespace": entry.namespace(), "attempts": entry.attempts(),
        "received_at": exact(Some(entry.received_at())), "due_at": exact(entry.due_at()),
        "finished_at": exact(entry.finished_at()), "last_error": entry.last_error(),
        "recovered": entry.is_recovered(), "replay": entry.is_replay(),
    })
}

pub(super) fn list(entries: &[Entry], limit: u32, format: Format) -> Result<()> {
    format.print(entries.iter().map(summary).collect::<Value>(), || {
        let rows = entries.iter().map(|entry| {
            [
                entry.id().into(),
                time(Some(entry.received_at())).into(),
                or_dash(name(entry).as_deref().map(excerpt)).into(),
                state(entry),
                entry.attempts().into(),
                or_dash(entry.last_error().map(excerpt)).into(),
            ]
        });
        output::table(
            ["ID", "RECEIVED", "EVENT", "STATE", "ATTEMPTS", "LAST ERROR"],
            rows,
        );
        if let Some(last) = entries.get(limit as usize - 1) {
            output::note(format_args!(
                "There may be more: add --before {}.",
                last.id()
            ));
        }
    })
}

pub(super) fn show(entry: &Entry, format: Format) -> Result<()> {
    // A send's text can hold a one-time code.
    let body = match entry.send_reference() {
        Some(reference) => json!({ "reference": reference, "to": entry.contact() })
            .to_string()
            .into(),
        None => String::from_utf8_lossy(entry.body()),
    };
    let event: Option<Value> = entry
        .event()
        .ok()
        .and_then(|event| sent_webhook::internal::json_value(event.json().as_bytes()));
    let mut result = summary(entry);
    result["event"] = json!(event);
    result["body"] = json!(body);
    if let Some(outcome) = entry.outcome() {
        result["outcome"] = json!(outcome);
    }
    let contents = entry.outcome().map(|outcome| json!(outcome)).or(event);
    format.print(result, || {
        output::fields([
            ("id", entry.id().into()),
            ("event", or_dash(name(entry)).into()),
            ("event id", or_dash(entry.event_id()).into()),
            (
                "namespace",
                or_dash(Some(entry.namespace()).filter(|name| !name.is_empty())).into(),
            ),
            ("state", state(entry)),
            ("recovered", entry.is_recovered().into()),
            ("replay", entry.is_replay().into()),
            ("attempts", entry.attempts().into()),
            ("received", time(Some(entry.received_at())).into()),
            ("due", time(entry.due_at()).into()),
            ("finished", time(entry.finished_at()).into()),
            ("last error", or_dash(entry.last_error()).into()),
        ]);
        match &contents {
            Some(contents) => output::pretty(contents),
            None => output::line(&body),
        }
    })
}
