//! Gives each burst of texts one answer.

use jiff::{SignedDuration, Timestamp};
use sent_webhook::{BoxError, event::Inbound, ledger::PhoneNumber};
use sent_webhook_sqlx::{Job, Verdict};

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
    let open = open_references(&app, &contact, job.received_at()).await?;
    let lines = texts.iter().filter_map(|text| text.text.as_deref());
    let lines: Vec<_> = lines.map(plain).collect();
    let reply = understand(&lines, &open);

    // Sent confirms a STOP itself, and a replay may have been answered before.
    if !job.is_replay() && !app.ledger.consent(&contact).await?.is_opted_out() {
        let text = answer_text(&lines, reply, &open);
        app.sent
            .answer(&contact, &text, &job.idempotency_key())
            .await?;
    }
    let Some(Reply { reference, word }) = reply else {
        return Ok(());
    };
    // A replay must not undo a later reply.
    const SQL: &str =
        "INSERT INTO reminder_replies AS known (reference, reply, at) VALUES ($1, $2, $3)
        ON CONFLICT (reference) DO UPDATE SET reply = $2, at = $3 WHERE known.at <= $3";
    let at = format!("{:.3}", job.received_at());
    tables::commit_with(job, app.inbox.pool(), SQL, &[reference, word, &at]).await
}

/// The reminders that a reply can be about, newest first.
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

#[derive(Clone, Copy)]
struct Reply<'a> {
    reference: &'a str,
    word: &'static str,
}

fn plain(text: &str) -> String {
    text.trim().trim_end_matches(['.', '!']).to_uppercase()
}

/// What some texts decide, if they can mean only one thing. "No problem" cancels nothing.
fn understand<'a>(lines: &[String], open: &'a [String]) -> Option<Reply<'a>> {
    let mut meanings = Vec::new();
    for reference in open {
        for word in ["YES", "NO"] {
            let in_full = plain(&format!("{word} {reference}"));
            if lines.iter().any(|line| line == word || *line == in_full) {
                meanings.push(Reply { reference, word });
            }
        }
    }
    (meanings.len() == 1).then(|| meanings[0])
}

fn answer_text(lines: &[String], reply: Option<Reply>, open: &[String]) -> String {
    let asks_for_help = lines.iter().any(|line| line == "HELP" || line == "INFO");
    match (reply, open) {
        _ if asks_for_help => HELP.to_owned(),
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
