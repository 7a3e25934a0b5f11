use anyhow::Result;
use sent::models::WebhookEventType;
use sent_webhook::WebhookVersion;
use serde_json::Value;

use crate::{
    api::Webhook,
    output::{self, Cell, Format, Tone, or_dash},
};

fn state(webhook: &Webhook) -> Cell {
    match webhook.is_active {
        Some(true) => Cell::toned(Tone::Good, "enabled"),
        Some(false) => Cell::toned(Tone::Bad, "disabled"),
        None => "-".into(),
    }
}

fn text(value: &Option<impl std::fmt::Display>) -> Cell {
    or_dash(value.as_ref()).into()
}

pub(super) fn webhooks(webhooks: &[Webhook], format: Format) -> Result<()> {
    format.print(
        webhooks
            .iter()
            .map(|webhook| webhook.json.clone())
            .collect::<Value>(),
        || {
            let rows = webhooks.iter().map(|webhook| {
                let name = text(&webhook.display_name);
                let url = text(&webhook.endpoint_url);
                [
                    text(&webhook.id),
                    name,
                    webhook.version().into(),
                    state(webhook),
                    url,
                ]
            });
            output::table(["ID", "NAME", "VERSION", "STATE", "URL"], rows);
        },
    )
}

pub(super) fn webhook(webhook: &Webhook, format: Format) -> Result<()> {
    let mut fields = vec![
        ("id", text(&webhook.id)),
        ("name", text(&webhook.display_name)),
        ("url", text(&webhook.endpoint_url)),
        ("version", webhook.version().into()),
        ("state", state(webhook)),
        ("events", webhook.subscription().into()),
    ];
    match webhook.version() {
        WebhookVersion::V1 => fields.extend([
            (
                "profile events",
                text(&Some(webhook.profile_subscription()).filter(|events| !events.is_empty())),
            ),
            ("retry count", text(&webhook.retry_count)),
            ("timeout seconds", text(&webhook.timeout_seconds)),
            ("failures in a row", text(&webhook.consecutive_failures)),
            ("last attempt", text(&webhook.last_delivery_attempt_at)),
            ("last success", text(&webhook.last_successful_delivery_at)),
        ]),
        _ => fields.push(("inheritable", text(&webhook.is_inheritable))),
    }
    fields.extend(
        webhook.json["agent_id"]
            .as_str()
            .map(|id| ("agent", id.into())),
    );
    fields.extend([
        ("created", text(&webhook.created_at)),
        ("updated", text(&webhook.updated_at)),
    ]);
    format.print(&webhook.json, || output::fields(fields))
}

pub(super) fn event_types(families: &[WebhookEventType], format: Format) -> Result<()> {
    format.print(families, || {
        let rows = families.iter().flat_map(|family| {
            let family_name = or_dash(family.name.as_ref().or(family.event_type.as_ref()));
            let first = [
                family_name.clone().into(),
                text(&family.is_active),
                text(&family.description),
            ];
            let events = family.sub_types.iter().flatten().map(move |event| {
                let name = or_dash(event.name.as_ref());
                let name = if name.contains('.') {
                    name
                } else {
                    format!("{family_name}.{name}")
                };
                [
                    name.into(),
                    text(&event.is_active),
                    text(&event.description),
                ]
            });
            [first].into_iter().chain(events)
        });
        output::table(["EVENT", "ACTIVE", "DESCRIPTION"], rows);
    })
}
