use std::{error::Error, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use jiff::Timestamp;

use crate::{
    Secrets, WebhookVersion,
    headers::{self, check_id, check_signed_id},
};

/// Signs bodies as Sent does, for tests and tools.
///
/// With several secrets it makes one signature for each, as version 2 does during a rotation.
///
/// ```
/// use sent_webhook::{Secret, Signer, Verifier, WebhookVersion};
///
/// let secret = Secret::generate()?;
/// let signer = Signer::new(secret.clone()).version(WebhookVersion::V1);
/// let headers = signer.sign("event-1", b"{}")?;
///
/// let delivery = Verifier::new(secret).verify(&headers, "{}")?;
/// assert_eq!(delivery.version(), WebhookVersion::V1);
/// assert_eq!(delivery.event_id(), Some("event-1"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Signer {
    secrets: Secrets,
    version: WebhookVersion,
    endpoint_id: String,
    time: Option<Timestamp>,
}

impl Signer {
    /// A signer for version 2, at the time of each call.
    pub fn new(secrets: impl Into<Secrets>) -> Self {
        Self {
            secrets: secrets.into(),
            version: WebhookVersion::V2,
            endpoint_id: "00000000-0000-0000-0000-000000000000".to_owned(),
            time: None,
        }
    }

    /// Chooses whose headers [`sign`](Self::sign) makes.
    #[must_use]
    pub fn version(self, version: WebhookVersion) -> Self {
        Self { version, ..self }
    }

    /// The id that version 1 signs (default: the nil UUID).
    #[must_use]
    pub fn endpoint_id(self, id: impl Into<String>) -> Self {
        Self {
            endpoint_id: id.into(),
            ..self
        }
    }

    /// Signs at a fixed time.
    #[must_use]
    pub fn at(self, time: Timestamp) -> Self {
        Self {
            time: Some(time),
            ..self
        }
    }

    /// The headers of a delivery of `body`, its content type among them.
    ///
    /// # Errors
    ///
    /// The event's or the endpoint's id cannot be sent in a header, or a verifier would refuse it.
    pub fn sign(&self, event_id: &str, body: &[u8]) -> Result<HeaderMap, InvalidId> {
        let mut map = HeaderMap::new();
        let (names, id) = match self.version {
            WebhookVersion::V1 => {
                check_id(event_id.as_bytes()).map_err(InvalidId)?;
                map.insert(headers::EVENT_ID, value(event_id)?);
                (headers::V1, self.endpoint_id.as_str())
            }
            WebhookVersion::V2 => (headers::V2, event_id),
        };
        check_signed_id(id.as_bytes()).map_err(InvalidId)?;
        let seconds = self.time.unwrap_or_else(Timestamp::now).as_second();
        map.insert(names.id, value(id)?);
        map.insert(names.timestamp, seconds.into());
        map.insert(names.signature, value(&self.signature(id, seconds, body))?);
        map.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(map)
    }

    /// The signature header's value for exactly this signed id, time and body.
    pub fn signature(&self, signed_id: &str, unix_seconds: i64, body: &[u8]) -> String {
        let timestamp = unix_seconds.to_string();
        let signatures = self.secrets.iter().map(|secret| {
            let signature = secret.sign(signed_id.as_bytes(), timestamp.as_bytes(), body);
            format!("v1,{}", BASE64_STANDARD.encode(signature))
        });
        signatures.collect::<Vec<_>>().join(" ")
    }
}

fn value(text: &str) -> Result<HeaderValue, InvalidId> {
    if text.trim_ascii() != text {
        return Err(InvalidId("has whitespace around it, which HTTP would drop"));
    }
    HeaderValue::from_str(text).map_err(|_| InvalidId("is not printable ASCII"))
}

/// An id that a [`Signer`] cannot use.
///
/// ```
/// use sent_webhook::{Secret, Signer};
///
/// let error = Signer::new(Secret::generate()?).sign("", b"{}").unwrap_err();
/// assert_eq!(error.to_string(), "the id is empty");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct InvalidId(&'static str);

impl fmt::Display for InvalidId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the id {}", self.0)
    }
}

impl Error for InvalidId {}
