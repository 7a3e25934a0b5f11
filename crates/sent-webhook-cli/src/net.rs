//! HTTP, with no redirect followed and no answer read without a limit.

use std::{
    error::Error,
    fmt,
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::LOCATION};
use reqwest::{Client, RequestBuilder, redirect};
use sent_webhook::Signer;
pub(crate) use sent_webhook_emulator::internal::is_loopback;
use serde_json::{Value, json};
use url::{Host, Url};

use crate::{output::excerpt, symptom::Symptom};

const MAX_RECEIVER_ANSWER: usize = 64 * 1024;

pub(crate) fn client(url: &Url, timeout: Duration) -> Result<Client> {
    let mut client = Client::builder()
        .redirect(redirect::Policy::none())
        .timeout(timeout.min(Duration::from_secs(86_400)))
        .user_agent(concat!("sent-webhook/", env!("CARGO_PKG_VERSION")))
        .tls_built_in_root_certs(url.scheme() == "https");
    if is_private(url) {
        client = client.no_proxy();
    }
    Ok(client.build()?)
}

/// Whether the URL's text alone shows that it is not on the public internet.
pub(crate) fn is_private(url: &Url) -> bool {
    let private_v4 = |ip: Ipv4Addr| {
        let carrier_nat = matches!(ip.octets(), [100, 64..=127, ..]);
        ip.is_private()
            || ip.is_loopback()
            || ip.is_link_local()
            || ip.is_unspecified()
            || carrier_nat
    };
    match url.host() {
        Some(Host::Ipv4(ip)) => private_v4(ip),
        Some(Host::Ipv6(ip)) => match ip.to_canonical() {
            IpAddr::V4(ip) => private_v4(ip),
            IpAddr::V6(ip) => {
                ip.is_loopback()
                    || ip.is_unspecified()
                    || ip.is_unique_local()
                    || ip.is_unicast_link_local()
            }
        },
        Some(Host::Domain(name)) => match name.trim_end_matches('.').rsplit_once('.') {
            Some((_, last)) => ["localhost", "local", "internal", "lan"].contains(&last),
            None => true,
        },
        None => true,
    }
}

pub(crate) fn says_duplicate(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body).is_ok_and(|body| body["status"] == "duplicate")
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    /// Cut at the caller's limit.
    pub(crate) body: Vec<u8>,
    pub(crate) took: Duration,
}

impl Answer {
    pub(crate) async fn to(request: RequestBuilder, limit: usize) -> reqwest::Result<Self> {
        let started = Instant::now();
        let mut response = request.send().await?;
        let mut body = Vec::new();
        while body.len() < limit
            && let Some(chunk) = response.chunk().await?
        {
            body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
        }
        Ok(Self {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
            took: started.elapsed(),
        })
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

/// The bottom of reqwest's chain of errors, which is the part that a person can act on.
pub(crate) fn cause(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_hosts_are_known_by_their_text() {
        let private = |host: &str| is_private(&format!("https://{host}/").parse().unwrap());
        for host in
            "localhost app.localhost. web db.internal 127.1 10.0.0.1 172.31.0.1 192.168.1.1 \
                     169.254.0.1 100.64.0.1 0.0.0.0 [::1] [fd00::1] [fe80::1] [::ffff:10.0.0.1]"
                .split(' ')
        {
            assert!(private(host), "{host}");
        }
        for host in [
            "example.com",
            "localhost.example.com",
            "172.32.0.1",
            "[2001:db8::1]",
        ] {
            assert!(!private(host), "{host}");
        }
    }
}
