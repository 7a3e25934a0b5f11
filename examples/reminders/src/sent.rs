//! The one call to Sent. Its own crate cannot set an idempotency key.

use std::{env, time::Duration};

use sent_webhook::BoxError;
use serde_json::Value;

#[derive(Clone)]
pub struct Sent {
    client: reqwest::Client,
    url: String,
    api_key: String,
}

impl Sent {
    /// The URL has no default, so that a trial can never send a real message by mistake.
    pub fn from_env() -> Result<Self, BoxError> {
        let base_url = env::var("SENT_BASE_URL").map_err(|_| "set SENT_BASE_URL")?;
        let api_key = env::var("SENT_API_KEY").map_err(|_| "set SENT_API_KEY")?;
        Self::new(&base_url, &api_key)
    }

    pub fn new(base_url: &str, api_key: &str) -> Result<Self, BoxError> {
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(30));
        Ok(Self {
            client: client.build()?,
            url: format!("{}/v3/messages", base_url.trim().trim_end_matches('/')),
            api_key: api_key.trim().to_owned(),
        })
    }

    /// Returns the message's id.
    pub async fn send(&self, message: Value, idempotency_key: &str) -> Result<String, BoxError> {
        let request = self.client.post(&self.url).json(&message);
        let request = request
            .header("x-api-key", &self.api_key)
            .header("idempotency-key", idempotency_key);
        let answer: Value = request.send().await?.error_for_status()?.json().await?;
        let id = answer["data"]["recipients"][0]["message_id"].as_str();
        Ok(id.ok_or("Sent's answer has no message_id")?.to_owned())
    }
}
