//! Sending and resending.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use sent_webhook::{
    event::{Channel, MessageStatus},
    ledger::PhoneNumber,
};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    answer::{Answer, Invalid, Refusal, time},
    messages::{find, wrong_status},
    request::{Request, uuid},
};
use crate::{
    account::{Account, Sent},
    life::{self, Order},
    message::{Content, Message, Step, id_of},
    retries::compressed,
};

const MAX_RECIPIENTS: usize = 1000;
const MAX_NAME_CHARS: usize = 255;
/// The emulator's own limit, since it reports a template's parameters for each recipient.
const MAX_TEMPLATE_BYTES: usize = 16 * 1024;
const MAX_PARAMETERS: usize = 100;
const EARLIEST_SCHEDULE: SignedDuration = SignedDuration::from_mins(1);
const LATEST_SCHEDULE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A message can be resent once it has stayed at sent for this long.
const STUCK_AFTER: Duration = Duration::from_secs(15 * 60);

#[derive(Deserialize)]
struct SendBody {
    to: Option<Vec<String>>,
    channel: Option<Vec<String>>,
    channels: Option<BTreeMap<String, Vec<Senders>>>,
    template: Option<Template>,
    text: Option<String>,
    media_urls: Option<Vec<String>>,
    scheduled_at: Option<String>,
}

#[derive(Deserialize)]
struct Senders {
    from: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Template {
    id: Option<String>,
    name: Option<String>,
    parameters: Option<BTreeMap<String, String>>,
}

pub(super) async fn send(sent: &Arc<Sent>, request: &Request) -> Result<Answer, Refusal> {
    let body: SendBody = request.json()?;
    body.require_recipients_and_content()?;
    let recipients = body.recipients()?;
    let channels = body.channels()?;
    let scheduled_at = body.scheduled_at.as_deref().map(schedule).transpose()?;
    let content = Arc::new(body.content()?);

    let mut orders = Vec::new();
    for to in recipients {
        for channel in &channels {
            orders.push(Order {
                to: to.clone(),
                channel: channel.clone(),
                scheduled_at,
                parent: None,
            });
        }
    }
    accept(sent, request, content, orders).await
}

pub(super) async fn resend(
    sent: &Arc<Sent>,
    id: &str,
    request: &Request,
) -> Result<Answer, Refusal> {
    let again = |account: &Account| {
        let message = find(account, id)?;
        if !may_be_resent(message.current()) {
            return Err(wrong_status(message, "resent"));
        }
        if has_resend_in_flight(account, message) {
            let text = "An earlier resend of this message is still on its way";
            return Err(Refusal::new(StatusCode::CONFLICT, "BUSINESS_006", text));
        }
        let order = Order {
            to: message.contact.clone(),
            channel: message.pinned_channel.clone(),
            scheduled_at: None,
            parent: message.parent.or(Some(message.id)),
        };
        Ok((Arc::clone(&message.content), order))
    };
    let (content, order) = sent.read(again)?;
    accept(sent, request, content, vec![order]).await
}

fn has_resend_in_flight(account: &Account, message: &Message) -> bool {
    let first = account.messages.peek(&message.parent.unwrap_or(message.id));
    let latest = first.and_then(|first| account.messages.peek(&first.latest_resend?));
    latest.is_some_and(|latest| {
        !latest.current().status.is_final() && !may_be_resent(latest.current())
    })
}

fn may_be_resent(step: &Step) -> bool {
    match step.status {
        MessageStatus::SENT => step.at + compressed(STUCK_AFTER) <= Timestamp::now(),
        MessageStatus::FAILED | MessageStatus::BLOCKED => true,
        _ => step.status.is_delivered(),
    }
}

async fn accept(
    sent: &Arc<Sent>,
    request: &Request,
    content: Arc<Content>,
    orders: Vec<Order>,
) -> Result<Answer, Refusal> {
    let mut data = json!({
        "status": MessageStatus::QUEUED,
        "template_id": content.template_id.map(|id| id.to_string()),
        "template_name": content.template_name,
    });
    if let Some(at) = orders.first().and_then(|order| order.scheduled_at) {
        data["scheduled_at"] = time(at).into();
    }
    let mut recipients = Vec::with_capacity(orders.len());
    for order in &orders {
        let body = order.channel.as_ref().and(content.text.as_ref());
        recipients.push(json!({ "to": order.to, "channel": order.channel, "body": body }));
    }
    let mut answer = |ids: &[Uuid]| {
        for (recipient, id) in recipients.iter_mut().zip(ids) {
            recipient["message_id"] = id.to_string().into();
        }
        data["recipients"] = Value::Array(std::mem::take(&mut recipients));
        Answer::new(StatusCode::ACCEPTED, data.take())
    };

    if request.is_sandbox()? {
        let ids: Vec<_> = orders.iter().map(|_| Uuid::new_v4()).collect();
        return Ok(answer(&ids).sandboxed());
    }
    let accepted = life::begin(sent, content, orders);
    let accepted = accepted.map_err(|error| Refusal::too_many(error, Duration::from_secs(1)))?;
    let answer = answer(&accepted.ids);
    accepted.early_deliveries().await;
    Ok(answer)
}

impl SendBody {
    fn text(&self) -> Option<&str> {
        self.text.as_deref().filter(|text| !text.trim().is_empty())
    }

    fn has_media(&self) -> bool {
        self.media_urls.iter().flatten().next().is_some()
    }

    fn require_recipients_and_content(&self) -> Result<(), Refusal> {
        let has_recipient = self.to.iter().flatten().next().is_some();
        let has_content = self.template.is_some() || self.text().is_some() || self.has_media();
        let no_content = "Give a template or a text";
        if has_recipient {
            return Invalid::Missing.unless(has_content, "template", no_content);
        }
        let refusal = Invalid::Missing.refusal("to", "Give at least one recipient");
        Err(if has_content {
            refusal
        } else {
            refusal.and("template", no_content)
        })
    }

    fn recipients(&self) -> Result<Vec<PhoneNumber>, Refusal> {
        let texts = self.to.as_deref().unwrap_or_default();
        let problem = "Give at most 1,000 recipients";
        Invalid::General.unless(texts.len() <= MAX_RECIPIENTS, "to", problem)?;
        let mut recipients = Vec::with_capacity(texts.len());
        for (index, text) in texts.iter().enumerate() {
            match text.parse::<PhoneNumber>() {
                Ok(number) if number.as_str() == text => recipients.push(number),
                _ => {
                    let problem = format!("to[{index}] is not E.164, as in +15555550142");
                    return Err(Invalid::PhoneNumber.refusal("to", problem));
                }
            }
        }
        Ok(recipients)
    }

    /// Each once. `None` stands for automatic routing.
    fn channels(&self) -> Result<Vec<Option<Channel>>, Refusal> {
        let mut channels = Vec::new();
        for name in self.channel.iter().flatten() {
            let channel = match Channel::from(name.as_str()) {
                Channel::SENT => None,
                Channel::MMS if !self.has_media() && self.template.is_none() => {
                    return Err(Invalid::General.refusal("media_urls", "MMS needs media"));
                }
                channel @ (Channel::SMS | Channel::MMS | Channel::WHATSAPP | Channel::RCS) => {
                    Some(channel)
                }
                _ => {
                    let problem = "The channels are sent, sms, whatsapp, rcs and mms";
                    return Err(Invalid::NotAChoice.refusal("channel", problem));
                }
            };
            if !channels.contains(&channel) {
                channels.push(channel);
            }
        }
        if channels.is_empty() {
            channels.push(None);
        }
        let mut urls = self.media_urls.iter().flatten();
        let are_https = urls.all(|url| url.starts_with("https://"));
        Invalid::General.unless(are_https, "media_urls", "Give https URLs")?;
        Ok(channels)
    }

    fn content(self) -> Result<Content, Refusal> {
        require_plain("text", self.text())?;
        let text = self.text().map(Content::of_text);
        let content = match (self.template, text) {
            (Some(_), Some(_)) => {
                return Err(Invalid::General.refusal("text", "Give a template or a text, not both"));
            }
            (Some(template), None) => template.content()?,
            (None, text) => Content {
                is_free_text: true,
                ..text.unwrap_or_default()
            },
        };
        let permitted = self.channels.unwrap_or_default().into_values().flatten();
        let senders = permitted
            .filter_map(|senders| senders.from)
            .flatten()
            .collect();
        Ok(Content { senders, ..content })
    }
}

impl Template {
    /// The emulator has no templates, so it takes any name or id.
    fn content(self) -> Result<Content, Refusal> {
        let name = self.name.filter(|name| !name.trim().is_empty());
        let id = self.id.map(|id| uuid("template.id", &id)).transpose()?;
        let id = id.or(name.as_deref().map(id_of));
        Invalid::Missing.unless(id.is_some(), "template", "Give its id or its name")?;
        let is_short = name
            .iter()
            .all(|name| name.chars().count() <= MAX_NAME_CHARS);
        Invalid::General.unless(is_short, "template.name", "Give at most 255 characters")?;

        let parameters = self.parameters.unwrap_or_default();
        require_plain(
            "template.parameters",
            parameters.values().map(String::as_str),
        )?;
        let bytes: usize = parameters
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        Invalid::Parameter.unless(
            bytes <= MAX_TEMPLATE_BYTES && parameters.len() <= MAX_PARAMETERS,
            "template.parameters",
            "The emulator takes at most 100 parameters, of 16 KiB together",
        )?;
        Ok(Content {
            template_id: id,
            template_name: name,
            parameters,
            ..Content::default()
        })
    }
}

fn require_plain<'a>(
    field: &'static str,
    texts: impl IntoIterator<Item = &'a str>,
) -> Result<(), Refusal> {
    let is_plain = |text: &str| !text.contains(['\n', '\r', '\t']) && !text.contains("     ");
    let problem = "Give no line break, no tab and at most four spaces in a row";
    Invalid::Parameter.unless(texts.into_iter().all(is_plain), field, problem)
}

fn schedule(text: &str) -> Result<Timestamp, Refusal> {
    let is_in_range = |time: &Timestamp| {
        (EARLIEST_SCHEDULE..=LATEST_SCHEDULE).contains(&time.duration_since(Timestamp::now()))
    };
    text.parse().ok().filter(is_in_range).ok_or_else(|| {
        let problem = "Give a time with its offset, from 1 minute to 30 days ahead";
        Invalid::General.refusal("scheduled_at", problem)
    })
}
