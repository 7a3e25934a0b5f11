use std::time::Duration;

use http::{HeaderMap, Method};
use reqwest::{Client, RequestBuilder};
use url::Url;

use super::{
    Sent,
    http::{cause, client},
};
use crate::error::{Error, ErrorKind, Result};

/// Makes requests with one API key.
#[derive(Debug)]
pub struct Transport {
    client: Client,
    base_url: Url,
    headers: HeaderMap,
}

impl Transport {
    pub fn new(sent: &Sent, timeout: Duration) -> Result<Self> {
        let base_url = sent.url()?;
        let client = client(&base_url, timeout).map_err(|error| {
            let message = format!("cannot make an HTTP client: {}", cause(&error));
            Error::new(ErrorKind::InvalidApiSettings, message)
        })?;
        Ok(Self {
            client,
            base_url,
            headers: sent.headers()?,
        })
    }

    /// For another key or profile at the same base URL. The two share their connections.
    pub(crate) fn with_key_of(&self, sent: &Sent) -> Result<Self> {
        Ok(Self {
            client: self.client.clone(),
            base_url: self.base_url.clone(),
            headers: sent.headers()?,
        })
    }

    pub fn base_url(&self) -> &Url {
        &self.base_url
    }

    /// A request for `/v3{path}`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}/v3{path}", self.base_url.as_str().trim_end_matches('/'));
        self.client
            .request(method, url)
            .headers(self.headers.clone())
    }
}
