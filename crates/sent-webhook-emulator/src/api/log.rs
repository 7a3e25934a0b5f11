//! A webhook's delivery log, and its test call.

use std::sync::Arc;

use sent_webhook::{WebhookVersion, testing::Sample};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    answer::{Answer, Invalid, Refusal, time},
    request::Request,
    webhooks::find,
};
use crate::{
    account::Sent,
    courier,
    log::{self, Lane, Raised, Retries, Row, State},
};

pub(super) fn page(sent: &Sent, id: &str, request: &Request) -> Result<Answer, Refusal> {
    let page = request.page(None)?;
    sent.update(|account| {
        let webhook = find(account, id)?;
        let rows = webhook.log.newest_first();
        let data = page.of("events", rows, |row| view(row, webhook.version));
        Ok(Answer::ok(data))
    })
}

fn view(row: &Row, version: WebhookVersion) -> Value {
    let status = match row.state {
        State::Waiting | State::InFlight if row.attempts == 0 => "PENDING",
        State::Waiting | State::InFlight => "RETRYING",
        State::Delivered => "DELIVERED",
        State::Failed => "FAILED",
    };
    let mut view = json!({
        "id": row.id.to_string(),
        "event_type": row.event.name,
        "event_data": null,
        "delivery_status": status,
        "http_status_code": null,
        "response_body": null,
        "delivery_attempts": row.attempts,
        "error_message": null,
        "created_at": time(row.created_at),
        "processing_started_at": time(row.created_at),
        "processing_completed_at": row.completed_at.map(time),
    });
    view["event_data"] = serde_json::from_slice(&row.event.body).unwrap_or_default();
    match &row.answer {
        None => {}
        Some(answer) if answer.status().is_none() && version == WebhookVersion::V1 => {
            view["error_message"] = answer.text().into();
        }
        // Version 2 has a status of 0 where there was no answer.
        Some(answer) => {
            view["http_status_code"] = answer.status().unwrap_or(0).into();
            view["response_body"] = answer.text().into();
        }
    }
    view
}

#[derive(Deserialize)]
struct TestBody {
    event_type: String,
}

pub(super) async fn test(sent: &Arc<Sent>, id: &str, request: &Request) -> Result<Answer, Refusal> {
    let body: TestBody = request.json()?;
    let sample = Sample::new(&body.event_type);
    let sample = sample.map_err(|error| Invalid::NotAChoice.refusal("event_type", error))?;
    let (version, is_active) = sent.update(|account| {
        account.requests.count_test()?;
        let webhook = find(account, id)?;
        Ok::<_, Refusal>((webhook.version, webhook.is_active))
    })?;
    if request.is_sandbox()? {
        return Ok(result(true, "Nothing was sent, since this is the sandbox").sandboxed());
    }
    if !is_active {
        return Ok(result(false, "The webhook is disabled"));
    }

    let retries = if version == WebhookVersion::V1 {
        Retries::None
    } else {
        Retries::Usual
    };
    let event = Arc::new(Raised::new(sample, &sent.options.account_id));
    let lane = Lane::of(&event.id);
    let receipt = sent.update(|account| {
        let webhook = find(account, id)?;
        Ok::<_, Refusal>(courier::enqueue(sent, webhook, event, lane, retries))
    })?;
    if version != WebhookVersion::V1 {
        return Ok(result(true, "The test event is queued"));
    }
    let answer = receipt.await.unwrap_or(log::Answer::TimedOut);
    Ok(if answer.is_success() {
        result(true, "The test event was delivered")
    } else {
        let message = format!("The test event failed, since {}", answer.describe());
        result(false, &message)
    })
}

fn result(success: bool, message: &str) -> Answer {
    Answer::ok(json!({ "success": success, "message": message }))
}
