//! Gives each burst of texts one answer.

use jiff::{SignedDuration, Timestamp};
use sent_webhook::{BoxError, event::Inbound, ledger::PhoneNumber};
use sent_webhook_sqlx::{Job, Verdict};
use serde_json::json;

use crate::{App, tables};

/// A reply is taken to be about a reminder from at most this long before it.
const OPEN_FOR: SignedDuration = SignedDuration::from_hours(48);

const HELP: &str = "Example Clinic reminders. Reply YES to confirm or NO to cancel, or call +1 202 555 0100. \
    Message and data rates may apply. Reply STOP to opt out.";
const UNCLEAR: &str = "Please reply YES to confirm or NO to cancel, or call us on +1 202 555 0100.";
const NONE_OPEN: &str = "We have no open reminder for you. Please call us on +1 202 555 0100.";

pub async fn answer(texts: Vec<Inbound>, job: Job, app: App) -> Result<(), BoxError> {
    let Some(contact) = PhoneNumber::from_payload(&texts[0].inbound_number) else {
        return Ok(());
    };
    // Sent confirms a STOP itself. A replay has been answered before.
    if job.is_replay() || app.ledger.consent(&contact).await?.is_opted_out() {
        return Ok(());
    }
    let open = open_references(&app, &contact, job.received_at()).await?;
    let lines: Vec<_> = texts
        .iter()
        .filter_map(|text| text.text.as_deref())
        .collect();
    let (text, reply) = understand(&lines, &open);

    let message = json!({ "to": [contact], "text": text });
    app.sent.send(message, &job.idempotency_key()).await?;
    let Some(reply) = reply else {
        return Ok(());
    };
    const SQL: &str = "INSERT INTO reminder_replies (reference, reply) VALUES ($1, $2)
        ON CONFLICT (reference) DO UPDATE SET reply = excluded.reply";
    tables::commit_with(job, app.inbox.pool(), SQL, [reply.reference, reply.word]).await
}

/// Only what was sent before the reply counts, so a retry finds the same and sends the same answer.
async fn open_references(
    app: &App,
    contact: &PhoneNumber,
    replied_at: Timestamp,
) -> Result<Vec<String>, BoxError> {
    let mut references = Vec::new();
    for reminder in app.ledger.tracked_to(contact, 20).await? {
        let is_recent = (replied_at - OPEN_FOR..=replied_at).contains(&reminder.tracked_at);
        if is_recent && reminder.verdict != Some(Verdict::Undelivered) {
            references.extend(reminder.reference);
        }
    }
    Ok(references)
}

struct Reply<'a> {
    reference: &'a str,
    word: &'static str,
}

/// The answer to some texts, and what they decide. It never guesses: "no problem" cancels nothing.
fn understand<'a>(lines: &[&str], open: &'a [String]) -> (String, Option<Reply<'a>>) {
    let plain = |text: &str| text.trim().trim_end_matches(['.', '!']).to_uppercase();
    let lines: Vec<_> = lines.iter().map(|line| plain(line)).collect();
    if lines.iter().any(|line| line == "HELP" || line == "INFO") {
        return (HELP.to_owned(), None);
    }
    let mut meanings = Vec::new();
    for reference in open {
        for word in ["YES", "NO"] {
            let in_full = plain(&format!("{word} {reference}"));
            if lines.iter().any(|line| line == word || *line == in_full) {
                meanings.push(Reply { reference, word });
            }
        }
    }
    let text = match (&meanings[..], open) {
        (
            [
                Reply {
                    reference,
                    word: "YES",
                },
            ],
            _,
        ) => format!("Thank you. {reference} is confirmed."),
        ([Reply { reference, .. }], _) => format!("Thank you. {reference} is cancelled."),
        (_, []) => NONE_OPEN.to_owned(),
        (_, [_]) => UNCLEAR.to_owned(),
        (_, [newest, ..]) => format!(
            "You have reminders for {}. Please answer one at a time, as in: YES {newest}",
            open.join(" and ")
        ),
    };
    (text, meanings.pop().filter(|_| meanings.is_empty()))
}
