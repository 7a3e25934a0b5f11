use std::{collections::BTreeMap, fmt, time::Duration};

use anyhow::{Result, anyhow, bail};
use http::{Method, StatusCode};
use sent_webhook::internal::json_value;
use sent_webhook_sqlx::{
    Sent,
    internal::{Transport, api_key_from_env, variable},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use uuid::Uuid;

use crate::{
    args,
    net::{self, Answer},
    output::{self, excerpt},
};

const TIMEOUT: Duration = Duration::from_secs(130);
const UNCLEAR: &str = "the call may have taken effect: see `sent-webhook endpoints list`";
const UNCLEAR_VOICE: &str = "the call may have taken effect: see `sent-webhook voice show`";
const UNCLEAR_VOICE_SECRET: &str = "the call may have taken effect, so the number may have a secret \
    that was never shown, and its calls then fail: run `sent-webhook voice rotate` to get one that you have";
const UNCLEAR_SECRET: &str = "the call may have taken effect, so a secret may have been made that \
    was never shown: rotate again to get one that you have. After a create, first look for the \
    webhook in `sent-webhook endpoints list`";
const MAX_ATTEMPTS: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const MAX_ANSWER_BYTES: usize = 128 * 1024 * 1024;

#[derive(clap::Args)]
pub(crate) struct ApiArgs {
    /// Act as this sender profile
    #[arg(long, global = true, value_name = "ID", value_parser = args::word, display_order = 99)]
    pub(crate) profile_id: Option<String>,
}

pub(crate) struct Api(Transport);

impl ApiArgs {
    pub(crate) fn connect(&self) -> Result<Api> {
        let key = api_key_from_env()?;
        output::conceal(&key);
        let mut sent = Sent::new(key);
        if let Some(base_url) = variable("SENT_BASE_URL") {
            sent = sent.base_url(base_url);
        }
        if let Some(profile) = &self.profile_id {
            sent = sent.profile(profile);
        }
        Ok(Api(Transport::new(&sent, TIMEOUT)?))
    }
}

/// What a call does, which decides what a lost answer means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Reads,
    /// One of many reads, whose failure must not hold up the others for long.
    ReadsOne,
    Changes,
    MakesSecret,
}

impl Api {
    /// Calls `/v3{path}`, and returns the answer's `data`.
    pub(super) async fn call(
        &self,
        effect: Effect,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Object> {
        // The same on every attempt, so that a repeated call has one effect.
        let idempotency_key = Uuid::new_v4().to_string();
        // Whether an attempt may have been carried out, whatever a later one is told.
        let mut is_uncertain = false;
        let mut attempt = 0;
        let error = loop {
            attempt += 1;
            let mut request = self.0.request(method.clone(), path);
            if method != Method::GET {
                request = request.header("idempotency-key", &idempotency_key);
            }
            if let Some(body) = &body {
                request = request.json(body);
            }
            let answer = match Answer::to(request, MAX_ANSWER_BYTES).await {
                Ok(answer) => answer,
                Err(error) => {
                    is_uncertain |= !error.is_connect();
                    if !error.is_connect() && attempt == 1 {
                        continue;
                    }
                    break anyhow!(
                        "no answer from {}: {}",
                        self.0.base_url(),
                        net::cause(&error)
                    );
                }
            };
            if is_uncertain && method == Method::DELETE && answer.status == StatusCode::NOT_FOUND {
                return Ok(Object::default());
            }
            let is_refusal = answer.status.is_client_error() || answer.status.is_redirection();
            is_uncertain |= !is_refusal || is_in_flight(&answer);
            let error = match data(&answer) {
                Ok(data) => return Ok(data),
                Err(error) => error,
            };
            if effect == Effect::MakesSecret
                && answer.status.is_success()
                && let Some(secret) = output::signing_secret_in(&answer.text())
            {
                output::reveal(output::Format::Text, secret);
                return Err(error.context(
                    "store the secret above now, as it is from an answer that cannot be read",
                ));
            }
            match wait_before_retry(&answer, effect, attempt) {
                Some(wait) if wait > LONGEST_WAIT => break error.context(LongWait(wait)),
                Some(wait) if attempt < MAX_ATTEMPTS => {
                    let status = answer.status.as_u16();
                    let seconds = wait.as_secs_f32();
                    output::note(format_args!(
                        "Sent answered {status}; trying again in {seconds:.0} s"
                    ));
                    tokio::time::sleep(wait).await;
                }
                _ => break error,
            }
        };
        let is_voice = path.starts_with(super::voice::PATH);
        Err(match effect {
            Effect::Changes if is_uncertain && is_voice => error.context(UNCLEAR_VOICE),
            Effect::MakesSecret if is_uncertain && is_voice => error.context(UNCLEAR_VOICE_SECRET),
            Effect::Changes if is_uncertain => error.context(UNCLEAR),
            Effect::MakesSecret if is_uncertain => error.context(UNCLEAR_SECRET),
            _ => error,
        })
    }
}

/// A `Retry-After` that is too long to wait out within one call.
#[derive(Debug)]
pub(crate) struct LongWait(pub(crate) Duration);

impl fmt::Display for LongWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sent asks for a wait of {} s", self.0.as_secs())
    }
}

/// A 401 or a 403, with what Sent said.
#[derive(Debug)]
pub(crate) struct KeyRefused(String);

impl fmt::Display for KeyRefused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (check SENT_API_KEY)", self.0)
    }
}

/// A 500, 502 or 504, which can be about just the one thing that was asked for.
#[derive(Debug)]
pub(crate) struct InternalError(String);

impl fmt::Display for InternalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A 404, or a 400, which is what a read of a malformed id gets.
#[derive(Debug)]
pub(super) struct NoSuchThing(String);

impl fmt::Display for NoSuchThing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether Sent is still working on an earlier attempt with the same key.
fn is_in_flight(answer: &Answer) -> bool {
    answer.status == StatusCode::CONFLICT
        && serde_json::from_slice::<Value>(&answer.body)
            .is_ok_and(|body| body["error"]["code"] == "CONFLICT_001")
}

fn wait_before_retry(answer: &Answer, effect: Effect, attempt: u32) -> Option<Duration> {
    let is_busy = matches!(
        answer.status,
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
    );
    let has_failed = matches!(
        answer.status,
        StatusCode::INTERNAL_SERVER_ERROR | StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT
    );
    let is_worth_it = is_busy
        || is_in_flight(answer)
        || (has_failed
            && (effect == Effect::Reads || (effect == Effect::ReadsOne && attempt == 1)));
    if !is_worth_it {
        return None;
    }
    let asked = answer.retry_after();
    Some(asked.unwrap_or(Duration::from_millis(500) * 2_u32.pow(attempt)))
}

fn data(answer: &Answer) -> Result<Object> {
    let status = answer.status;
    if status.is_redirection() {
        bail!("the API answered {answer}: check SENT_BASE_URL");
    }
    if status.is_success() && answer.body.is_empty() {
        return Ok(Object::default());
    }
    let Ok(envelope) = serde_json::from_slice::<Object>(&answer.body) else {
        let text = excerpt(&answer.text());
        return Err(failure(
            status,
            format!("the API answered {status} with something that is not JSON: {text}"),
        ));
    };
    if status.is_success() && envelope.get("success") != Some(false) {
        return Ok(envelope.get("data").unwrap_or_default());
    }
    let envelope = envelope.to_value();
    let error = &envelope["error"];
    let mut message = format!("Sent answered {status}");
    for (before, part) in [
        (": ", &error["message"]),
        (": ", &error["details"]),
        (": ", &error["code"]),
        ("; request_id ", &envelope["meta"]["request_id"]),
        ("; see ", &error["doc_url"]),
    ] {
        match part {
            Value::Null => {}
            Value::String(text) => message += &format!("{before}{}", excerpt(text)),
            other => message += &format!("{before}{}", excerpt(&other.to_string())),
        }
    }
    Err(failure(status, message))
}

fn failure(status: StatusCode, message: String) -> anyhow::Error {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => anyhow!(KeyRefused(message)),
        StatusCode::INTERNAL_SERVER_ERROR
        | StatusCode::BAD_GATEWAY
        | StatusCode::GATEWAY_TIMEOUT => anyhow!(InternalError(message)),
        StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => anyhow!(NoSuchThing(message)),
        _ => anyhow!(message),
    }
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
        let value =
            |raw: &RawValue| json_value(raw.get().as_bytes()).unwrap_or_else(|| raw.get().into());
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
