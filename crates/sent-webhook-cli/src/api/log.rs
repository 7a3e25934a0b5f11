use std::fmt;

use jiff::{SignedDuration, Timestamp};
use sent_webhook::{Event, WebhookVersion};
use serde_json::Value;

use super::transport::Object;
use crate::{
    net,
    output::{Tone, excerpt},
    symptom::Symptom,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Status {
    Pending,
    Retrying,
    Delivered,
    Failed,
    #[value(skip)]
    Other,
}

impl Status {
    pub(crate) fn tone(self) -> Tone {
        match self {
            Self::Delivered => Tone::Good,
            Self::Pending | Self::Retrying => Tone::Warning,
            Self::Failed => Tone::Bad,
            Self::Other => Tone::Plain,
        }
    }
}

pub(crate) struct LogPage {
    pub(crate) rows: Vec<Row>,
    pub(crate) has_more: bool,
    /// How many rows the whole log has, if Sent says.
    pub(crate) total: Option<usize>,
}

/// One event in a webhook's delivery log, with the result of its latest attempt.
pub(crate) struct Row {
    /// Sent's id for the row, or one derived from it where that could not be an event's id.
    pub(crate) id: String,
    pub(crate) event_type: String,
    pub(crate) status: Status,
    pub(crate) status_text: String,
    pub(crate) attempts: Option<u32>,
    pub(crate) created_at: Option<Timestamp>,
    http_status: Option<u16>,
    response_body: String,
    error_message: String,
    raw: Object,
}

impl Row {
    #[cfg(test)]
    pub(crate) fn from_json(json: &str) -> Self {
        Self::read(serde_json::from_str(json).unwrap())
    }

    pub(super) fn read(raw: Object) -> Self {
        let text = |name| raw.get::<String>(name).unwrap_or_default();
        let plain = |id: &String| {
            (1..=200).contains(&id.len())
                && id
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let status_text = text("delivery_status").to_lowercase();
        Self {
            id: raw
                .get("id")
                .filter(plain)
                .unwrap_or_else(|| raw.identity().to_string()),
            event_type: text("event_type"),
            status: clap::ValueEnum::from_str(&status_text, false).unwrap_or(Status::Other),
            status_text,
            attempts: raw.get("delivery_attempts"),
            created_at: text("created_at").parse().ok(),
            http_status: raw.get("http_status_code").filter(|&status| status >= 100),
            response_body: text("response_body"),
            error_message: text("error_message"),
            raw,
        }
    }

    /// The body that Sent tried to deliver, with every field as the log has it.
    pub(crate) fn event(&self) -> Option<Event> {
        let quoted: Option<String> = self.raw.get("event_data");
        let json = quoted.as_deref().or(self.raw.raw("event_data"))?;
        Event::from_slice(json.as_bytes())
            .ok()
            .filter(|event| event.name() != "unknown")
    }

    /// Why the latest attempt failed, if it did.
    pub(crate) fn symptom(&self) -> Option<Symptom> {
        match (self.status, self.http_status) {
            (Status::Delivered, _) => None,
            (_, Some(status @ 300..)) => Some(Symptom::of_answer(status, &self.response_body)),
            (Status::Pending | Status::Other, _) if self.error_message.is_empty() => None,
            // Version 2 records an attempt with no answer as status 0, with the cause as its body.
            (_, None) if self.error_message.is_empty() => {
                Some(Symptom::of_error(&self.response_body))
            }
            _ => Some(Symptom::of_error(&self.error_message)),
        }
    }

    /// Whether the receiver said that it had the event already.
    pub(crate) fn was_duplicate(&self) -> bool {
        self.status == Status::Delivered && net::says_duplicate(self.response_body.as_bytes())
    }

    /// What the receiver answered, or what happened in its place.
    pub(crate) fn answer(&self) -> impl fmt::Display {
        let status = self.http_status.map(|status| status.to_string());
        let said = [&self.response_body, &self.error_message]
            .into_iter()
            .find(|text| !text.is_empty());
        status
            .into_iter()
            .chain(said.map(|text| excerpt(text)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub(crate) fn json(&self) -> Value {
        self.raw.to_value()
    }
}

/// Whether Sent has surely given up on a row, whatever its status says. Version 1's retries end after about
/// half an hour, and version 2's after about two and a half.
pub(crate) fn are_retries_over(
    created_at: Timestamp,
    version: WebhookVersion,
    now: Timestamp,
) -> bool {
    let hours = if version == WebhookVersion::V1 { 2 } else { 4 };
    now.duration_since(created_at) > SignedDuration::from_hours(hours)
}
