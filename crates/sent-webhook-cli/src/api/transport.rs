use std::{collections::BTreeMap, env, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use url::Url;
use uuid::Uuid;

use crate::{
    args,
    net::{self, Answer},
    output::{self, excerpt},
};

const TIMEOUT: Duration = Duration::from_secs(130);
const UNCLEAR: &str = "the call may have taken effect: see `sent-webhook endpoints list`, and rotate if it was to make a secret";
const MOST_ATTEMPTS: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const MAX_ANSWER_BYTES: usize = 128 * 1024 * 1024;

#[derive(clap::Args)]
pub(crate) struct ApiArgs {
    /// Act as this sender profile
    #[arg(long, global = true, value_name = "ID", value_parser = args::word, display_order = 99)]
    pub(crate) profile_id: Option<String>,
}

pub(crate) struct Api {
    client: reqwest::Client,
    base: Url,
    headers: HeaderMap,
}

fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty())
}

impl ApiArgs {
    pub(crate) fn connect(&self) -> Result<Api> {
        let key = variable("SENT_API_KEY").or_else(|| variable("SENT_DM_API_KEY"));
        let key = key.context("set SENT_API_KEY to the account's API key")?;
        output::conceal(&key);
        let mut key = HeaderValue::from_str(&key)
            .context("SENT_API_KEY holds a character that no key has")?;
        key.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("x-api-key", key);
        headers.insert("accept", HeaderValue::from_static("application/json"));
        if let Some(profile) = &self.profile_id {
            headers.insert(
                "x-profile-id",
                profile.parse().context("--profile-id is no id")?,
            );
        }

        let base = variable("SENT_BASE_URL");
        let base = args::url(base.as_deref().unwrap_or(sent::client::DEFAULT_BASE_URL))
            .context("SENT_BASE_URL")?;
        if base.scheme() == "http" && !net::is_private(&base) {
            output::warning("SENT_BASE_URL is http://, so the API key travels unencrypted");
        }
        let client = net::client(&base, TIMEOUT)?;
        Ok(Api {
            client,
            base,
            headers,
        })
    }
}

impl Api {
    /// Calls `/v3/webhooks{path}`, and returns the answer's `data`.
    pub(super) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Object> {
        let url = format!(
            "{}/v3/webhooks{path}",
            self.base.as_str().trim_end_matches('/')
        );
        // The same on every attempt, so that a repeated call has one effect.
        let idempotency_key = Uuid::new_v4().to_string();
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut request = self
                .client
                .request(method.clone(), &url)
                .headers(self.headers.clone());
            if method != Method::GET {
                request = request.header("idempotency-key", &idempotency_key);
            }
            if let Some(body) = &body {
                request = request.json(body);
            }
            let answer = match Answer::to(request, MAX_ANSWER_BYTES).await {
                Ok(answer) => answer,
                // The call may have taken effect, and its answer may hold a secret.
                Err(error) if !error.is_connect() && attempt == 1 => continue,
                Err(error) if error.is_connect() && attempt == 1 || method == Method::GET => {
                    bail!("no answer from {}: {}", self.base, net::cause(&error))
                }
                Err(error) => bail!(
                    "{UNCLEAR}: no answer from {}: {}",
                    self.base,
                    net::cause(&error)
                ),
            };
            match wait_before_retry(&answer, attempt) {
                Some(wait) if attempt < MOST_ATTEMPTS && wait <= LONGEST_WAIT => {
                    let (status, seconds) = (answer.status.as_u16(), wait.as_secs_f32());
                    output::note(format_args!(
                        "Sent answered {status}; trying again in {seconds:.0} s"
                    ));
                    tokio::time::sleep(wait).await;
                }
                Some(wait) if wait > LONGEST_WAIT => {
                    bail!(
                        "Sent answered {} and asks for a wait of {} s",
                        answer.status,
                        wait.as_secs()
                    )
                }
                _ if method == Method::GET => return data(&answer),
                _ => return data(&answer).map_err(|error| unclear(error, &answer)),
            }
        }
    }
}

fn wait_before_retry(answer: &Answer, attempt: u32) -> Option<Duration> {
    if ![
        StatusCode::TOO_MANY_REQUESTS,
        StatusCode::SERVICE_UNAVAILABLE,
    ]
    .contains(&answer.status)
    {
        return None;
    }
    let asked = answer.headers.get(RETRY_AFTER).and_then(|value| {
        let value = value.to_str().ok()?;
        value.parse().map(Duration::from_secs).ok().or_else(|| {
            let until = DateTimeParser::new().parse_timestamp(value).ok()?;
            Some(
                until
                    .duration_since(Timestamp::now())
                    .try_into()
                    .unwrap_or_default(),
            )
        })
    });
    Some(asked.unwrap_or(Duration::from_millis(500) * 2_u32.pow(attempt)))
}

/// Only a 4xx or a redirect says for sure that a change was not made.
fn unclear(error: anyhow::Error, answer: &Answer) -> anyhow::Error {
    if answer.status.is_client_error() || answer.status.is_redirection() {
        return error;
    }
    match output::signing_secret_in(&answer.text()).filter(|_| answer.status.is_success()) {
        Some(secret) => {
            output::reveal(output::Format::Text, secret);
            error.context("store the secret above now, as it is from an answer that cannot be read")
        }
        None => error.context(UNCLEAR),
    }
}

fn data(answer: &Answer) -> Result<Object> {
    let status = answer.status;
    if status.is_redirection() {
        bail!("the API answered {answer}: check SENT_BASE_URL");
    }
    if status.is_success() && answer.body.is_empty() {
        return Ok(Object::default());
    }
    let envelope: Object = serde_json::from_slice(&answer.body).map_err(|_| {
        anyhow!(
            "the API answered {status} with something that is not JSON: {}",
            excerpt(&answer.text())
        )
    })?;
    if status.is_success() && envelope.get("success") != Some(false) {
        return Ok(envelope.get("data").unwrap_or_default());
    }

    let error: Value = envelope.get("error").unwrap_or_default();
    let mut message = format!("Sent answered {status}");
    for part in [&error["message"], &error["details"], &error["code"]] {
        match part {
            Value::Null => {}
            Value::String(text) => message += &format!(": {}", excerpt(text)),
            other => message += &format!(": {}", excerpt(&other.to_string())),
        }
    }
    if status == StatusCode::UNAUTHORIZED {
        message += " (check SENT_API_KEY)";
    }
    bail!(message)
}

/// A JSON object whose fields are parsed one at a time, so that one odd field spoils no other.
#[derive(Default, Deserialize)]
pub(super) struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub(super) fn raw(&self, name: &str) -> Option<&str> {
        Some(self.0.get(name)?.get())
    }

    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?).ok()
    }

    pub(super) fn to_value(&self) -> Value {
        let value = |raw: &RawValue| raw.get().parse().unwrap_or_else(|_| Value::from(raw.get()));
        self.0
            .iter()
            .map(|(name, raw)| (name.clone(), value(raw)))
            .collect()
    }

    /// The same each time that this item is read.
    pub(super) fn identity(&self) -> Uuid {
        let text = match self.raw("id").filter(|&id| id != "null") {
            Some(id) => id.to_owned(),
            None => ["created_at", "event_data"]
                .map(|name| self.raw(name).unwrap_or_default())
                .concat(),
        };
        Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())
    }
}
