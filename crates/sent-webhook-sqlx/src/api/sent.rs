use std::{env, fmt};

use http::{HeaderMap, HeaderValue, header::ACCEPT};
use url::Url;

use super::http::is_private;
use crate::error::{Error, ErrorKind, Result};

const DEFAULT_BASE_URL: &str = "https://api.sent.dm";

/// An API key for Sent, and where to use it. [`Worker::send_with`](crate::Worker::send_with) takes it.
///
/// `Debug` leaves out the key.
///
/// ```
/// use sent_webhook_sqlx::Sent;
///
/// let emulated = Sent::new("any-key").base_url("http://127.0.0.1:8788");
/// assert!(!format!("{emulated:?}").contains("any-key"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Sent {
    pub(crate) api_key: String,
    pub(crate) base_url: String,
    pub(crate) profile: Option<String>,
}

fn invalid(message: &'static str) -> Error {
    Error::new(ErrorKind::InvalidApiSettings, message)
}

/// An env file's quotes reach the process under some container tools.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty())
}

pub fn api_key_from_env() -> Result<String> {
    let key = variable("SENT_API_KEY").or_else(|| variable("SENT_DM_API_KEY"));
    key.ok_or_else(|| invalid("set SENT_API_KEY to the account's API key"))
}

impl Sent {
    /// A key for the real Sent, at `https://api.sent.dm`.
    pub fn new(api_key: impl AsRef<str>) -> Self {
        Self {
            api_key: api_key.as_ref().trim().to_owned(),
            base_url: DEFAULT_BASE_URL.to_owned(),
            profile: None,
        }
    }

    /// Reads `SENT_API_KEY` and `SENT_BASE_URL`. The URL has no default, so that a trial never sends
    /// a real message by mistake.
    ///
    /// # Errors
    ///
    /// Either is missing or malformed.
    pub fn from_env() -> Result<Self, Error> {
        let key = api_key_from_env()?;
        let base_url = variable("SENT_BASE_URL").ok_or_else(|| {
            invalid("set SENT_BASE_URL to the emulator's URL, or to https://api.sent.dm to send real messages")
        })?;
        let sent = Self::new(key).base_url(base_url);
        sent.url()?;
        sent.headers()?;
        Ok(sent)
    }

    /// Where the API is, without `/v3`. It can be `http://` only on a private host, as for the emulator.
    pub fn base_url(mut self, url: impl AsRef<str>) -> Self {
        url.as_ref().trim().clone_into(&mut self.base_url);
        self
    }

    /// Has an organisation's key act as this sender profile.
    pub fn profile(mut self, id: impl AsRef<str>) -> Self {
        self.profile = Some(id.as_ref().trim().to_owned());
        self
    }

    pub(super) fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.base_url).ok();
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(invalid(
                "the base URL (SENT_BASE_URL) starts with http:// or https://",
            ));
        };
        if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(invalid(
                "the base URL (SENT_BASE_URL) takes no password, query or fragment",
            ));
        }
        if url.scheme() == "http" && !is_private(&url) {
            return Err(invalid(
                "the base URL (SENT_BASE_URL) is http://, so the API key would travel unencrypted: use https://",
            ));
        }
        Ok(url)
    }

    pub(super) fn headers(&self) -> Result<HeaderMap> {
        let key = HeaderValue::from_str(&self.api_key).ok();
        let Some(mut key) = key.filter(|key| !key.is_empty()) else {
            return Err(invalid(
                "the API key (SENT_API_KEY) is empty, or holds a character that no key has",
            ));
        };
        key.set_sensitive(true);
        let mut headers = HeaderMap::new();
        headers.insert("x-api-key", key);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        if let Some(profile) = &self.profile {
            let profile = HeaderValue::from_str(profile)
                .map_err(|_| invalid("the profile's id holds a character that no id has"))?;
            headers.insert("x-profile-id", profile);
        }
        Ok(headers)
    }
}

impl fmt::Debug for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sent")
            .field("base_url", &self.url().ok().map(String::from))
            .field("profile", &self.profile)
            .finish_non_exhaustive()
    }
}
