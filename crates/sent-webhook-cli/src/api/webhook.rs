use std::{fmt, ops::Deref, str::FromStr};

use anyhow::{Context, Error, Result, ensure};
use sent::models::WebhookResponse;
use sent_webhook::WebhookVersion;
use serde_json::Value;

use crate::subscription::Subscription;

/// An id that is safe in a URL's path and in a shell.
#[derive(Clone)]
pub(crate) struct WebhookId(String);

impl WebhookId {
    pub(super) fn path(&self, rest: &str) -> String {
        format!("/webhooks/{self}{rest}")
    }
}

impl FromStr for WebhookId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.trim();
        let plain = id
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure!(
            plain && !id.is_empty() && !id.starts_with("whsec_"),
            "that is no webhook's id: `sent-webhook endpoints list` shows them"
        );
        Ok(Self(id.to_owned()))
    }
}

impl fmt::Display for WebhookId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) struct Webhook {
    typed: WebhookResponse,
    /// All that Sent said of it, but for the secret.
    pub(crate) json: Value,
}

impl Webhook {
    pub(crate) fn read(mut json: Value) -> Result<Self> {
        let secret = super::signing_secret(&json);
        if secret.is_some() {
            json["signing_secret"] = "[redacted]".into();
        }
        let typed = serde_json::from_value::<WebhookResponse>(json.clone());
        let typed = typed.context("Sent's answer has an unexpected form")?;
        ensure!(typed.id.is_some(), "Sent's answer holds no webhook");
        let typed = WebhookResponse {
            signing_secret: secret,
            ..typed
        };
        Ok(Self { typed, json })
    }

    /// Before there were two versions, answers named none.
    pub(crate) fn version(&self) -> WebhookVersion {
        match self.webhook_version {
            None | Some(1) => WebhookVersion::V1,
            Some(_) => WebhookVersion::V2,
        }
    }

    /// The emulator can reach any address that it has accepted.
    pub(crate) fn is_emulated(&self) -> bool {
        self.json["is_emulated"] == true
    }

    pub(crate) fn subscription(&self) -> Subscription {
        Subscription::from_api(self.event_types.as_ref(), self.event_filters.as_ref())
    }

    /// What a version 1 webhook's clones on sender profiles get.
    pub(crate) fn profile_subscription(&self) -> Subscription {
        let profile = &self.json["sender_profile"];
        let families = serde_json::from_value(profile["event_types"].clone()).ok();
        let filters = serde_json::from_value(profile["event_filters"].clone()).ok();
        Subscription::from_api(families.as_ref(), filters.as_ref())
    }
}

impl Deref for Webhook {
    type Target = WebhookResponse;

    fn deref(&self) -> &WebhookResponse {
        &self.typed
    }
}
