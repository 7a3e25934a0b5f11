use std::{error::Error, fmt, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, Uri};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalogue::{self, fresh_id};
use crate::{Delivery, Event, Secret, Signer, Verifier, delivery::Origin, event::names::NAMES};

/// A made-up event with fresh ids and the present time.
///
/// One sample is one event: sending it twice makes a duplicate. Each adapter's `SentEvent` can be
/// made `From` it.
///
/// ```
/// use sent_webhook::{Payload, Secret, Signer, Verifier, testing::Sample};
///
/// let sample = Sample::new("message.received")?.text("STOP");
/// let event = sample.event();
/// assert!(matches!(event.payload(), Payload::Inbound(m) if m.text.as_deref() == Some("STOP")));
///
/// let secret = Secret::generate()?;
/// let request = sample.request("/webhooks/sent".parse()?, &Signer::new(secret.clone()))?;
/// Verifier::new(secret).verify(request.headers(), request.body().clone())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sample {
    pub(super) event_id: String,
    /// An object, and so is its `payload`.
    pub(super) envelope: Value,
    namespace: Option<Arc<str>>,
}

impl Sample {
    /// A sample of the event with this name.
    ///
    /// # Errors
    ///
    /// The name is not among [`names`](Self::names).
    pub fn new(name: &str) -> Result<Self, UnknownSample> {
        let known = name.split_once('.').filter(|_| NAMES.contains(&name));
        let (family, action) = known.ok_or_else(|| UnknownSample(name.to_owned()))?;
        Ok(Self::of(family, action, name))
    }

    /// A sample of an agent event. Sent has published no names for those, so give your own, as in
    /// `agent.handed_over`.
    pub fn agent(name: &str) -> Self {
        Self::of(catalogue::AGENT, "", name)
    }

    fn of(family: &str, action: &str, name: &str) -> Self {
        let now = format!("{:.0}", Timestamp::now());
        Self {
            event_id: fresh_id(),
            namespace: None,
            envelope: json!({
                "field": family,
                "event": name,
                "timestamp": now,
                "payload": catalogue::payload(family, action, &now),
            }),
        }
    }

    /// The name of every event that has a sample.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().copied()
    }

    /// Sets a field of the payload, by its name on the wire. That is not always the typed
    /// field's name: a message's status is `message_status`. The methods below know which.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.envelope["payload"][field] = value.into();
        self
    }

    /// Sets the status of a message, a template or a channel. A message's event is renamed to
    /// match, and gets the reason that fits, unless you have set another.
    #[must_use]
    pub fn status(mut self, status: impl AsRef<str>) -> Self {
        let status = status.as_ref();
        if self.envelope["field"] != "message" {
            return self.with("status", status);
        }
        let action = status.to_ascii_lowercase();
        let earlier = self.envelope["event"].as_str().unwrap_or_default();
        let earlier = catalogue::payload("message", earlier.trim_start_matches("message."), "");
        let fitting = catalogue::payload("message", &action, "");
        for field in ["reason_code", "reason"] {
            if self.envelope["payload"][field] == earlier[field] && earlier[field] != fitting[field]
            {
                self = self.with(field, fitting[field].clone());
            }
        }
        self.envelope["event"] = format!("message.{action}").into();
        self.with("message_status", status)
    }

    /// Sets the other party's number, which [`Event::contact`] gives.
    #[must_use]
    pub fn contact(self, number: &str) -> Self {
        let field = self.first_of(&[
            "inbound_number",
            "from",
            "outbound_number",
            "contact_phone_number",
        ]);
        self.with(field, number)
    }

    /// Sets what was written: a reply's or a keyword's text, or a sent message's body.
    #[must_use]
    pub fn text(self, text: &str) -> Self {
        let field = self.first_of(&["text", "body"]);
        self.with(field, text)
    }

    /// Sets the message's id.
    #[must_use]
    pub fn message_id(self, id: &str) -> Self {
        self.with("message_id", id)
    }

    /// Sets the account's id. Samples share one account unless you set another.
    #[must_use]
    pub fn account_id(self, id: &str) -> Self {
        self.with("account_id", id)
    }

    /// Sets the namespace of its [`delivery`](Self::delivery), as a receiver's or a tenant's would be.
    #[must_use]
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Sets the channel.
    #[must_use]
    pub fn channel(self, channel: impl AsRef<str>) -> Self {
        self.with("channel", channel.as_ref())
    }

    fn first_of(&self, fields: &[&'static str]) -> &'static str {
        let present = fields
            .iter()
            .find(|field| self.envelope["payload"].get(field).is_some());
        present.unwrap_or(&fields[0])
    }

    /// Moves the event to another time, in whole seconds: the envelope's, and those that the
    /// payload has.
    #[must_use]
    pub fn at(self, time: Timestamp) -> Self {
        let time = Value::from(format!("{time:.0}"));
        self.with_times(time.clone(), time)
    }

    /// Like [`at`](Self::at), but the payload's times keep their fraction of a second.
    #[must_use]
    pub fn at_exactly(self, time: Timestamp) -> Self {
        self.with_times(format!("{time:.0}").into(), time.to_string().into())
    }

    /// Makes all those times null.
    #[must_use]
    pub fn without_time(self) -> Self {
        self.with_times(Value::Null, Value::Null)
    }

    fn with_times(mut self, envelope: Value, payload: Value) -> Self {
        for field in ["updated_at", "received_at", "occurred_at"] {
            if let Some(value) = self.envelope["payload"].get_mut(field) {
                value.clone_from(&payload);
            }
        }
        self.envelope["timestamp"] = envelope;
        self
    }

    /// The id that its deliveries carry.
    pub fn event_id(&self) -> &str {
        &self.event_id
    }

    /// The JSON body.
    pub fn body(&self) -> Bytes {
        self.envelope.to_string().into()
    }

    /// The parsed event.
    pub fn event(&self) -> Event {
        Event::from_bytes(self.body()).expect("a sample is a JSON object")
    }

    /// A version 2 delivery, verified under a secret that is of no other use.
    pub fn delivery(&self) -> Delivery {
        let secret: Secret = "c2FtcGxlcyBvbmx5"
            .parse()
            .expect("this is 12 bytes of base64");
        let body = self.body();
        let headers = Signer::new(secret.clone()).sign(&self.event_id, &body);
        let headers = headers.expect("a UUID is a good id");
        let origin = Origin {
            namespace: self.namespace.clone(),
            ..Origin::default()
        };
        let delivery = Verifier::new(secret).verify_for(origin, &headers, body);
        delivery.expect("it was signed just now")
    }

    /// A signed `POST` to `uri`.
    ///
    /// # Errors
    ///
    /// The signer has an endpoint id that it cannot use.
    pub fn request(&self, uri: Uri, signer: &Signer) -> Result<Request<Bytes>, crate::InvalidId> {
        let mut request = Request::new(self.body());
        *request.headers_mut() = signer.sign(&self.event_id, request.body())?;
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri;
        Ok(request)
    }
}

/// A name that has no [`Sample`].
///
/// ```
/// use sent_webhook::testing::Sample;
///
/// let error = Sample::new("message.deliverd").unwrap_err();
/// assert!(error.to_string().contains("message.delivered"));
/// ```
#[derive(Clone, Debug)]
pub struct UnknownSample(String);

impl fmt::Display for UnknownSample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let family = self.0.split('.').next().unwrap_or_default();
        let mut near: Vec<_> = Sample::names()
            .filter(|name| name.starts_with(family))
            .collect();
        if near.is_empty() {
            near = NAMES.to_vec();
        }
        write!(
            f,
            "no sample is named {:?}; try {}",
            self.0,
            near.join(", ")
        )
    }
}

impl Error for UnknownSample {}
