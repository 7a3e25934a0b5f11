//! HTTP, with no redirect followed and no answer read without a limit.

use std::{
    error::Error,
    net::{IpAddr, Ipv4Addr},
    time::{Duration, Instant},
};

use http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Client, RequestBuilder, redirect};
use url::{Host, Url};

pub fn client(url: &Url, timeout: Duration) -> reqwest::Result<Client> {
    let mut client = Client::builder()
        .redirect(redirect::Policy::none())
        .timeout(timeout.min(Duration::from_secs(86_400)))
        .user_agent(concat!("sent-webhook/", env!("CARGO_PKG_VERSION")))
        .tls_built_in_root_certs(url.scheme() == "https");
    if is_private(url) {
        client = client.no_proxy();
    }
    client.build()
}

/// Whether the URL's text alone shows that it is not on the public internet.
pub fn is_private(url: &Url) -> bool {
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

#[derive(Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Cut at the caller's limit.
    pub body: Vec<u8>,
    pub took: Duration,
}

impl Answer {
    pub async fn to(request: RequestBuilder, limit: usize) -> reqwest::Result<Self> {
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

    /// What `Retry-After` asks for, in seconds or as a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.headers.get(RETRY_AFTER)?.to_str().ok()?;
        if let Ok(seconds) = value.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let until = DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(
            until
                .duration_since(Timestamp::now())
                .try_into()
                .unwrap_or_default(),
        )
    }
}

/// The bottom of reqwest's chain of errors, which is the part that a person can act on.
pub fn cause(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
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
