//! The one call to Sent. Its own crate cannot set an idempotency key.

use std::{env, time::Duration};

use sent_webhook::{BoxError, ledger::PhoneNumber};
use serde_json::{Value, json};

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
    pub async fn remind(
        &self,
        to: &PhoneNumber,
        reference: &str,
        key: &str,
    ) -> Result<String, BoxError> {
        let template = json!({ "name": "reminder", "parameters": { "reference": reference } });
        let response = self
            .send(json!({ "to": [to], "template": template }), key)
            .await?;
        match response["data"]["recipients"][0]["message_id"].as_str() {
            Some(id) => Ok(id.to_owned()),
            None => Err(refusal(&response)),
        }
    }

    pub async fn answer(&self, to: &PhoneNumber, text: &str, key: &str) -> Result<(), BoxError> {
        let response = self.send(json!({ "to": [to], "text": text }), key).await?;
        // That code means that an earlier attempt has sent another text under this key.
        if response["success"] == true || response["error"]["code"] == "CONFLICT_005" {
            return Ok(());
        }
        Err(refusal(&response))
    }

    async fn send(&self, message: Value, idempotency_key: &str) -> reqwest::Result<Value> {
        let request = self.client.post(&self.url).json(&message);
        let request = request
            .header("x-api-key", &self.api_key)
            .header("idempotency-key", idempotency_key);
        request.send().await?.json().await
    }
}

fn refusal(response: &Value) -> BoxError {
    format!("Sent refused the message: {}", response["error"]["code"]).into()
}
