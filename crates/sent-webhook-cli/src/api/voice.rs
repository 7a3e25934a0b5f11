//! The callback of a voice number.

use anyhow::{Context, Result};
use http::Method;
use sent_webhook::ledger::PhoneNumber;
use serde_json::{Value, json};
use url::Url;

use super::{Api, Effect, secret_in};

pub(super) const PATH: &str = "/channels/voice";

fn path(number: &PhoneNumber, rest: &str) -> String {
    format!("{PATH}/{}{rest}", number.as_str().replace('+', "%2B"))
}

impl Api {
    pub(crate) async fn voice_number(&self, number: &PhoneNumber) -> Result<Value> {
        Ok(self.read(&path(number, "")).await?.to_value())
    }

    /// Returns the secret, if Sent shows one. Without a number, this request would buy a new one,
    /// so no caller can leave it out.
    pub(crate) async fn enable_voice(
        &self,
        number: &PhoneNumber,
        url: &Url,
    ) -> Result<Option<String>> {
        let request = json!({ "number": number, "callback_url": url.as_str() });
        let answer = self
            .call(Effect::MakesSecret, Method::POST, PATH, Some(request))
            .await?;
        Ok(secret_in(&answer.to_value(), "callback_secret"))
    }

    pub(crate) async fn move_voice_callback(&self, number: &PhoneNumber, url: &Url) -> Result<()> {
        let request = json!({ "callback_url": url.as_str() });
        self.call(
            Effect::Changes,
            Method::PATCH,
            &path(number, ""),
            Some(request),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn test_voice(&self, number: &PhoneNumber) -> Result<Value> {
        let answer = self
            .call(
                Effect::Changes,
                Method::POST,
                &path(number, "/test"),
                Some(json!({})),
            )
            .await?;
        Ok(answer.to_value())
    }

    pub(crate) async fn rotate_voice(&self, number: &PhoneNumber) -> Result<String> {
        let path = path(number, "/rotate-secret");
        let answer = self
            .call(Effect::MakesSecret, Method::POST, &path, Some(json!({})))
            .await?;
        secret_in(&answer.to_value(), "callback_secret")
            .context("Sent's answer holds no callback_secret")
    }
}
