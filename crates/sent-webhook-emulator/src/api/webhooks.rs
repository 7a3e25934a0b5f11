//! Managing webhooks.

use std::collections::BTreeMap;

use http::StatusCode;
use sent_webhook::{Secret, WebhookVersion};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    answer::{Answer, Invalid, Refusal, time},
    request::{Page, Request, uuid},
};
use crate::{
    account::{Account, Sent},
    retries::DEFAULT_RETRY_COUNT,
    webhook::{DEFAULT_TIMEOUT_SECONDS, Reach, Settings, Webhook, catalogue, endpoint_url},
};

/// So that all the webhooks' settings together take little memory.
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
struct WebhookBody {
    display_name: Option<String>,
    endpoint_url: Option<String>,
    event_types: Option<Vec<String>>,
    event_filters: Option<BTreeMap<String, Vec<String>>>,
    retry_count: Option<u32>,
    timeout_seconds: Option<u32>,
    is_inheritable: Option<bool>,
    sender_profile: Option<Subscription>,
    /// An update cannot change these two.
    webhook_version: Option<u8>,
    agent_id: Option<String>,
}

#[derive(Deserialize, serde::Serialize)]
struct Subscription {
    event_types: Option<Vec<String>>,
    event_filters: Option<BTreeMap<String, Vec<String>>>,
}

impl WebhookBody {
    fn read(request: &Request) -> Result<Self, Refusal> {
        let is_small = request.bytes.len() <= MAX_SETTINGS_BYTES;
        Invalid::General.unless(is_small, "body", "Give at most 16 KiB of settings")?;
        request.json()
    }

    fn version(&self) -> Result<WebhookVersion, Refusal> {
        match self.webhook_version {
            Some(1) => Ok(WebhookVersion::V1),
            Some(2) | None => Ok(WebhookVersion::V2),
            Some(_) => Err(Invalid::NotAChoice.refusal("webhook_version", "Give 1 or 2")),
        }
    }

    fn into_settings(self, reach: Reach) -> Result<Settings, Refusal> {
        Invalid::Missing.unless(
            self.endpoint_url.is_some(),
            "endpoint_url",
            "It is required",
        )?;
        let url = endpoint_url(&self.endpoint_url.unwrap_or_default(), reach);
        let settings = Settings {
            display_name: self.display_name.unwrap_or_default(),
            url: url.map_err(|error| Invalid::General.refusal("endpoint_url", error))?,
            families: self.event_types.unwrap_or_default(),
            filters: self.event_filters.unwrap_or_default(),
            retry_count: self.retry_count.unwrap_or(DEFAULT_RETRY_COUNT),
            timeout_seconds: self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            is_inheritable: self.is_inheritable.unwrap_or_default(),
            sender_profile: json!(self.sender_profile),
        };
        let has_name = !settings.display_name.trim().is_empty();
        Invalid::Missing.unless(has_name, "display_name", "It is required")?;
        let retries = (1..=5).contains(&settings.retry_count);
        Invalid::General.unless(retries, "retry_count", "Give 1 to 5")?;
        let timeout = (5..=120).contains(&settings.timeout_seconds);
        Invalid::General.unless(timeout, "timeout_seconds", "Give 5 to 120")?;
        let known = catalogue();
        let mut families = settings.families.iter().chain(settings.filters.keys());
        Invalid::NotAChoice.unless(
            families.all(|family| known.contains_key(family.as_str())),
            "event_types",
            "Give families, such as message. Their events go in event_filters, as in delivered",
        )?;
        Ok(settings)
    }
}

pub(super) fn find<'a>(account: &'a mut Account, id: &str) -> Result<&'a mut Webhook, Refusal> {
    let webhook = account.webhook(uuid("id", id)?);
    webhook.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "RESOURCE_008", "Webhook not found"))
}

pub(super) fn create(sent: &Sent, request: &Request) -> Result<Answer, Refusal> {
    let mut body = WebhookBody::read(request)?;
    let version = body.version()?;
    let agent_id = body.agent_id.take();
    let settings = body.into_settings(sent.options.reach)?;
    let secret = Secret::generate().map_err(Refusal::internal)?;
    let mut webhook = Webhook::new(settings, version, secret.clone()).map_err(Refusal::internal)?;
    webhook.agent_id = agent_id;

    let mut data = view(sent, &webhook);
    data["signing_secret"] = secret.reveal().into();
    let answer = Answer::new(StatusCode::CREATED, data);
    if request.is_sandbox()? {
        return Ok(answer.sandboxed());
    }
    let added = sent.update(|account| account.add_webhook(webhook));
    added.map_err(|error| Invalid::General.refusal("body", error))?;
    Ok(answer)
}

pub(super) fn list(sent: &Sent, request: &Request) -> Result<Answer, Refusal> {
    let page = request.page(Some(Page {
        number: 1,
        size: 20,
    }))?;
    let is_active = request.query().remove("is_active");
    let is_active = is_active.map(|text| text.to_ascii_lowercase().parse::<bool>());
    let is_active = is_active.transpose();
    let is_active = is_active.map_err(|error| Invalid::General.refusal("is_active", error))?;
    sent.read(|account| {
        let mut webhooks: Vec<_> = account.webhooks.iter().collect();
        webhooks.retain(|webhook| is_active.is_none_or(|wanted| webhook.is_active == wanted));
        Ok(Answer::ok(page.of(
            "webhooks",
            webhooks.into_iter(),
            |webhook| view(sent, webhook),
        )))
    })
}

pub(super) fn show(sent: &Sent, id: &str) -> Result<Answer, Refusal> {
    sent.update(|account| Ok(Answer::ok(view(sent, find(account, id)?))))
}

/// What the request leaves out goes back to its default.
pub(super) fn update(sent: &Sent, id: &str, request: &Request) -> Result<Answer, Refusal> {
    let settings = WebhookBody::read(request)?.into_settings(sent.options.reach)?;
    if request.is_sandbox()? {
        return Ok(show(sent, id)?.sandboxed());
    }
    sent.update(|account| {
        let webhook = find(account, id)?;
        webhook.configure(settings).map_err(Refusal::internal)?;
        Ok(Answer::ok(view(sent, webhook)))
    })
}

/// It ignores `sandbox`, as Sent may.
pub(super) fn delete(sent: &Sent, id: &str) -> Result<Answer, Refusal> {
    sent.update(|account| {
        let id = find(account, id)?.id;
        account.webhooks.retain(|webhook| webhook.id != id);
        Ok(Answer::empty())
    })
}

#[derive(Deserialize)]
struct ToggleBody {
    is_active: bool,
}

pub(super) fn toggle(sent: &Sent, id: &str, request: &Request) -> Result<Answer, Refusal> {
    let body: ToggleBody = request.json()?;
    if request.is_sandbox()? {
        return Ok(show(sent, id)?.sandboxed());
    }
    sent.update(|account| {
        let webhook = find(account, id)?;
        if body.is_active {
            webhook.switch_on();
        } else {
            let lost = webhook.switch_off();
            account.losses.add(lost, "its webhook was switched off");
        }
        Ok::<_, Refusal>(())
    })?;
    show(sent, id)
}

pub(super) fn rotate(sent: &Sent, id: &str, request: &Request) -> Result<Answer, Refusal> {
    request.json::<Value>()?;
    let secret = Secret::generate().map_err(Refusal::internal)?;
    let answer = Answer::ok(json!({ "signing_secret": secret.reveal() }));
    sent.update(|account| {
        account.requests.count_rotation()?;
        let webhook = find(account, id)?;
        if request.is_sandbox()? {
            return Ok(answer.sandboxed());
        }
        webhook.rotate(secret);
        Ok(answer)
    })
}

pub(super) fn event_types() -> Answer {
    let mut families = Vec::new();
    for (family, names) in catalogue() {
        let sub_type = |name: &&str| json!({ "name": format!("{family}.{name}"), "event_type": family, "is_active": true });
        let sub_types: Vec<_> = names.iter().map(sub_type).collect();
        families.push(json!({ "name": family, "is_active": true, "sub_types": sub_types }));
    }
    Answer::ok(json!({ "event_types": families, "pagination": null }))
}

/// It leaves out the secret, since any process on this machine can ask.
fn view(sent: &Sent, webhook: &Webhook) -> Value {
    let settings = webhook.settings();
    let mut view = json!({
        "id": webhook.id.to_string(),
        "customer_id": sent.options.account_id,
        "display_name": settings.display_name,
        "endpoint_url": settings.url.as_str(),
        "signing_secret": null,
        "is_active": webhook.is_active,
        "event_types": settings.families,
        "event_filters": settings.filters,
        "sender_profile": settings.sender_profile,
        "retry_count": settings.retry_count,
        "timeout_seconds": settings.timeout_seconds,
        "is_inheritable": settings.is_inheritable,
        "agent_id": webhook.agent_id,
        "webhook_version": 2,
        "last_delivery_attempt_at": null,
        "last_successful_delivery_at": null,
        "consecutive_failures": 0,
        "created_at": time(webhook.created_at),
        "updated_at": webhook.updated_at.map(time),
        // The emulator's own field, by which the command knows that loopback can be reached.
        "is_emulated": true,
    });
    if webhook.version == WebhookVersion::V1 {
        view["webhook_version"] = 1.into();
        view["last_delivery_attempt_at"] = webhook.last_attempt_at.map(time).into();
        view["last_successful_delivery_at"] = webhook.last_success_at.map(time).into();
        view["consecutive_failures"] = webhook.health.failures_in_a_row().into();
    }
    view
}
