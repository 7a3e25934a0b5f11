//! Gives each burst of texts one answer.

use sent_webhook::{BoxError, event::Inbound};
use sent_webhook_sqlx::{Job, Outgoing, TrackedMessage, Verdict, jiff::Timestamp};

use crate::{App, tables};

/// A reply is taken to be about a reminder from at most this long before it.
const OPEN_FOR_SECONDS: i64 = 48 * 60 * 60;

const UNCLEAR: &str = "Please reply YES to confirm or NO to cancel, or call us on +1 202 555 0100.";
const NONE_OPEN: &str = "We have no open reminder for you. Please call us on +1 202 555 0100.";

#[derive(Clone, Copy)]
struct Reply<'a> {
    reference: &'a str,
    word: &'static str,
    written_at: Timestamp,
}

pub async fn answer(texts: Vec<Inbound>, job: Job, app: App) -> Result<(), BoxError> {
    let Some(contact) = job.contact() else {
        return Ok(());
    };
    let ledger = app.ledger.for_job(&job);
    let reminders = ledger.tracked_to(&contact, 20).await?;

    let mut to_answer = None;
    let mut open = Vec::new();
    let mut meanings = Vec::new();
    for text in &texts {
        let line = text.text.as_deref().unwrap_or_default();
        // Sent answers STOP, START and HELP itself.
        if ledger.is_keyword(line).await? {
            continue;
        }
        // A time in the future would outrank every later reply.
        let written_at = text
            .written_at()
            .map_or(job.received_at(), |at| at.min(job.received_at()));
        open = open_references(&reminders, written_at);
        meanings.extend(understand(line, &open, written_at));
        to_answer.get_or_insert(text);
    }
    let Some(text) = to_answer else {
        return Ok(());
    };
    let reply = only_meaning(&meanings);
    // If this job runs again, the outbox knows that the text has had its answer.
    let answer = Outgoing::reply(text, answer_text(reply, &open));
    app.outbox.for_job(&job).send(answer).await?;

    let Some(reply) = reply else {
        return Ok(());
    };
    // A replay, or a text that arrives late, must not undo a later reply.
    const SQL: &str =
        "INSERT INTO reminder_replies AS known (reference, reply, at) VALUES ($1, $2, $3)
        ON CONFLICT (reference) DO UPDATE SET reply = $2, at = $3 WHERE known.at <= $3";
    let at = format!("{:.3}", reply.written_at);
    tables::commit_with(
        job,
        app.inbox.pool(),
        SQL,
        &[reply.reference, reply.word, &at],
    )
    .await
}

/// The reminders that a text can be about, newest first. Sent's times are in whole seconds.
fn open_references(reminders: &[TrackedMessage], written_at: Timestamp) -> Vec<&str> {
    let mut references = Vec::new();
    for reminder in reminders {
        let history = reminder.state.history();
        let sent_at = history.first().map_or(reminder.tracked_at, |(_, at)| *at);
        let is_recent =
            (0..=OPEN_FOR_SECONDS).contains(&(written_at.as_second() - sent_at.as_second()));
        // Sent can deliver a message after its verdict.
        let may_have_arrived = reminder.verdict != Some(Verdict::Undelivered)
            || reminder.state.status().is_delivered();
        // A reminder with a fallback has two messages.
        if let Some(reference) = reminder.reference.as_deref()
            && is_recent
            && may_have_arrived
            && !references.contains(&reference)
        {
            references.push(reference);
        }
    }
    references
}

fn plain(text: &str) -> String {
    text.trim().trim_end_matches(['.', '!']).to_uppercase()
}

/// All that a text can mean. "No problem" cancels nothing.
fn understand<'a>(line: &str, open: &[&'a str], written_at: Timestamp) -> Vec<Reply<'a>> {
    let line = plain(line);
    let mut meanings = Vec::new();
    for &reference in open {
        for word in ["YES", "NO"] {
            if line == word || line == plain(&format!("{word} {reference}")) {
                meanings.push(Reply {
                    reference,
                    word,
                    written_at,
                });
            }
        }
    }
    meanings
}

fn only_meaning<'a>(meanings: &[Reply<'a>]) -> Option<Reply<'a>> {
    let last = *meanings.last()?;
    let agrees = |other: &Reply| other.reference == last.reference && other.word == last.word;
    meanings.iter().all(agrees).then_some(last)
}

fn answer_text(reply: Option<Reply>, open: &[&str]) -> String {
    match (reply, open) {
        (Some(reply), _) if reply.word == "YES" => format!("{} is confirmed.", reply.reference),
        (Some(reply), _) => format!("{} is cancelled.", reply.reference),
        (None, []) => NONE_OPEN.to_owned(),
        (None, [_]) => UNCLEAR.to_owned(),
        (None, [newest, ..]) => format!(
            "You have reminders for {}. Please answer one at a time, as in: YES {newest}",
            open.join(" and ")
        ),
    }
}
