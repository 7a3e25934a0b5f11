//! Delivers to a receiver, and describes its answer.

use std::{error::Error, fmt, ops::Deref, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, header::LOCATION};
use reqwest::{Client, RequestBuilder};
use sent_webhook::Signer;
pub(crate) use sent_webhook_emulator::internal::is_loopback;
use sent_webhook_sqlx::internal::{self, client};
pub(crate) use sent_webhook_sqlx::internal::{cause, is_private};
use serde_json::{Value, json};
use url::Url;

use crate::{output::excerpt, symptom::Symptom};

const MAX_RECEIVER_ANSWER: usize = 64 * 1024;

pub(crate) fn says_duplicate(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body).is_ok_and(|body| body["status"] == "duplicate")
}

/// What the command makes of an answer.
pub(crate) struct Answer(pub(crate) internal::Answer);

impl Deref for Answer {
    type Target = internal::Answer;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Answer {
    pub(crate) async fn to(request: RequestBuilder, limit: usize) -> reqwest::Result<Self> {
        internal::Answer::to(request, limit).await.map(Self)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    fn location(&self) -> Option<&str> {
        let location = self
            .headers
            .get(LOCATION)
            .filter(|_| self.status.is_redirection());
        location?.to_str().ok()
    }

    /// Whether a receiver built on this library said that it had the event already.
    pub(crate) fn is_duplicate(&self) -> bool {
        says_duplicate(&self.body)
    }

    pub(crate) fn symptom(&self) -> Option<Symptom> {
        (!self.status.is_success()).then(|| Symptom::of_answer(self.status.as_u16(), &self.text()))
    }

    pub(crate) fn json(&self) -> Value {
        json!({
            "status": self.status.as_u16(),
            "location": self.location(),
            "body": self.text(),
            "milliseconds": self.took.as_millis(),
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status.as_u16())?;
        match (self.location(), excerpt(&self.text())) {
            (Some(location), _) => write!(f, " redirect to {location}, not followed"),
            (None, text) if text.is_empty() => Ok(()),
            (None, text) => write!(f, " {text}"),
        }
    }
}

/// A receiver that could not be reached, or gave no answer.
#[derive(Debug)]
pub(crate) struct NoAnswer {
    url: Url,
    error: reqwest::Error,
}

impl NoAnswer {
    pub(crate) fn never_connected(&self) -> bool {
        self.error.is_connect()
    }

    pub(crate) fn symptom(&self) -> Symptom {
        if self.error.is_timeout() {
            Symptom::Timeout
        } else {
            Symptom::NoConnection
        }
    }
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = cause(&self.error);
        // How rustls reports a server that answered in plain text.
        let hint = if cause.contains("InvalidContentType") {
            " (is it http://?)"
        } else {
            ""
        };
        write!(f, "no answer from {}: {cause}{hint}", self.url)
    }
}

impl Error for NoAnswer {}

/// A receiver to send deliveries to.
pub(crate) struct Target {
    pub(crate) url: Url,
    client: Client,
}

impl Target {
    pub(crate) fn new(url: Url, timeout: Duration) -> Result<Self> {
        let client = client(&url, timeout)?;
        Ok(Self { url, client })
    }

    pub(crate) async fn post(&self, headers: HeaderMap, body: Bytes) -> Result<Answer, NoAnswer> {
        let request = self
            .client
            .post(self.url.clone())
            .headers(headers)
            .body(body);
        let answer = Answer::to(request, MAX_RECEIVER_ANSWER).await;
        answer.map_err(|error| NoAnswer {
            url: self.url.clone(),
            error,
        })
    }

    pub(crate) async fn deliver(
        &self,
        signer: &Signer,
        event_id: &str,
        body: Bytes,
    ) -> Result<Answer> {
        Ok(self.post(signer.sign(event_id, &body)?, body).await?)
    }
}
