//! Reading and cancelling a message, and a contact's own.

use std::sync::Arc;

use http::StatusCode;
use sent_webhook::event::{Channel, MessageStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    answer::{Answer, Invalid, Refusal, time},
    request::{Request, uuid},
};
use crate::{
    account::{Account, Sent},
    inbound::{self, Text},
    life,
    message::{Direction, Message, SENDER, Step, id_of},
};

pub(super) fn find<'a>(account: &'a Account, id: &str) -> Result<&'a Message, Refusal> {
    let message = account.messages.peek(&uuid("id", id)?);
    message.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "RESOURCE_003", "Message not found"))
}

pub(super) fn wrong_status(message: &Message, verb: &str) -> Refusal {
    let status = &message.current().status;
    let message = format!("This message is {status}, and cannot be {verb} now");
    Refusal::new(StatusCode::CONFLICT, "BUSINESS_006", message)
}

pub(super) fn show(sent: &Sent, id: &str) -> Result<Answer, Refusal> {
    sent.read(|account| Ok(Answer::ok(view(sent, find(account, id)?))))
}

pub(super) fn activities(sent: &Sent, id: &str) -> Result<Answer, Refusal> {
    sent.read(|account| {
        let message = find(account, id)?;
        let activities: Vec<_> = message.steps().rev().map(view_of_step).collect();
        Ok(Answer::ok(json!({
            "message_id": message.id.to_string(),
            "activities": activities,
            "pagination": null,
        })))
    })
}

pub(super) fn cancel(sent: &Arc<Sent>, id: &str, request: &Request) -> Result<Answer, Refusal> {
    let held = sent.read(|account| {
        let message = find(account, id)?;
        match message.current().status {
            MessageStatus::SCHEDULED => Ok(Some(message.id)),
            MessageStatus::CANCELLED => Ok(None),
            _ => Err(wrong_status(message, "cancelled")),
        }
    })?;
    if request.is_sandbox()? {
        return Ok(show(sent, id)?.sandboxed());
    }
    if let Some(held) = held {
        life::cancel(sent, held);
    }
    show(sent, id)
}

#[derive(Deserialize)]
struct InboundBody {
    from: String,
    to: Option<String>,
    text: String,
    channel: Option<Channel>,
}

pub(super) fn inbound(sent: &Arc<Sent>, request: &Request) -> Result<Answer, Refusal> {
    let body: InboundBody = request.json()?;
    let from = body.from.parse();
    let from = from.map_err(|error| Invalid::PhoneNumber.refusal("from", error))?;
    let to = body.to.as_deref().unwrap_or(SENDER).parse();
    let to = to.map_err(|error| Invalid::PhoneNumber.refusal("to", error))?;
    let channel = body.channel.unwrap_or(Channel::SMS);
    Invalid::NotAChoice.unless(
        [Channel::SMS, Channel::MMS, Channel::WHATSAPP, Channel::RCS].contains(&channel),
        "channel",
        "The channels are sms, whatsapp, rcs and mms",
    )?;
    let id = inbound::receive(
        sent,
        Text {
            from,
            to,
            channel,
            text: &body.text,
        },
    );
    let id = id.map_err(|error| Invalid::General.refusal("text", error))?;
    let data = json!({ "message_id": id.to_string() });
    Ok(Answer::new(StatusCode::ACCEPTED, data))
}

fn view(sent: &Sent, message: &Message) -> Value {
    let content = &message.content;
    let current = message.current();
    let direction = match message.direction {
        Direction::Outbound => "OUTBOUND",
        Direction::Inbound => "INBOUND",
    };
    let events: Vec<_> = message.steps().map(view_of_step).collect();
    json!({
        "id": message.id.to_string(),
        "customer_id": sent.options.account_id,
        "contact_id": id_of(message.contact.as_str()).to_string(),
        "phone": message.contact,
        "parent_message_id": message.parent.map(|id| id.to_string()),
        "template_id": content.template_id.map(|id| id.to_string()),
        "template_name": content.template_name,
        "channel": current.channel,
        "status": current.status,
        "direction": direction,
        "created_at": time(message.first.at),
        "scheduled_at": message.scheduled_at.map(time),
        "price": null,
        "reason_code": current.reason.map(|reason| reason.code),
        "reason": current.reason.map(|reason| reason.text),
        "message_body": { "content": content.text },
        "events": events,
    })
}

fn view_of_step(step: &Step) -> Value {
    json!({
        "status": step.status,
        "timestamp": time(step.at),
        "reason_code": step.reason.map(|reason| reason.code),
        "reason": step.reason.map(|reason| reason.text),
    })
}
