use bytes::Bytes;
use http::{Method, Request, Uri};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalogue::{CONTACT, OURS, fresh_call_id, fresh_id};
use crate::{
    InvalidId, Signer, WebhookVersion,
    headers::EVENT_ID,
    voice::{Party, Question},
};

/// A made-up voice question, with a fresh call id and the present time.
///
/// ```
/// use sent_webhook::{testing::SampleQuestion, voice::QuestionKind};
///
/// let call = SampleQuestion::inbound();
/// let question = call.input("2").cookie("menu", "main").question();
/// assert_eq!(question.call_id(), call.question().call_id());
/// assert!(matches!(question.kind(), QuestionKind::Input(input) if input.digits == "2"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SampleQuestion(Value);

impl SampleQuestion {
    /// A `call.request` from a phone to your number.
    pub fn inbound() -> Self {
        Self(json!({
            "type": "call.request", "version": "1", "callId": fresh_call_id(), "number": OURS,
            "timestamp": format!("{:.0}", Timestamp::now()), "direction": "inbound",
            "from": { "kind": "number", "number": CONTACT }, "to": { "kind": "number", "number": OURS },
        }))
    }

    /// The `call.input` that ends a menu on this call. No digits means that the menu timed out.
    pub fn input(&self, digits: &str) -> Self {
        let mut input = Self(json!({
            "type": "call.input", "version": "1", "callId": self.0["callId"], "number": self.0["number"],
            "timestamp": format!("{:.0}", Timestamp::now()), "digits": digits,
        }));
        if let Some(cookies) = self.0.get("cookies") {
            input.0["cookies"] = cookies.clone();
        }
        input
    }

    /// Sets who is calling. A call from a user of your app is outbound.
    pub fn from(mut self, party: &Party) -> Self {
        let is_outbound = matches!(party, Party::User(_));
        self.0["direction"] = if is_outbound { "outbound" } else { "inbound" }.into();
        self.0["from"] = wire_form(party);
        self
    }

    /// Sets who is being called.
    pub fn to(mut self, party: &Party) -> Self {
        self.0["to"] = wire_form(party);
        self
    }

    /// Sets your number, and makes an inbound call one to that number.
    pub fn number(mut self, number: &str) -> Self {
        self.0["number"] = number.into();
        if self.0["direction"] == "inbound" {
            self.to(&Party::Number(number.to_owned()))
        } else {
            self
        }
    }

    /// Adds a cookie, as an earlier answer's `setCookie` would have.
    pub fn cookie(mut self, key: &str, value: &str) -> Self {
        self.0["cookies"][key] = value.into();
        self
    }

    /// Marks it as the question that Sent's test sends.
    pub fn test(mut self) -> Self {
        self.0["test"] = true.into();
        self
    }

    /// The JSON body.
    pub fn body(&self) -> Bytes {
        self.0.to_string().into()
    }

    /// The parsed question, for calling a handler directly.
    pub fn question(&self) -> Question {
        Question::from_slice(&self.body()).expect("a sample is a JSON object")
    }

    /// A `POST` to `uri`, signed as a question is: like version 1, with no event id.
    ///
    /// # Errors
    ///
    /// The signer has an endpoint id that it cannot use.
    pub fn request(&self, uri: Uri, signer: &Signer) -> Result<Request<Bytes>, InvalidId> {
        let mut request = Request::new(self.body());
        *request.headers_mut() = signer
            .clone()
            .version(WebhookVersion::V1)
            .sign(&fresh_id(), request.body())?;
        request.headers_mut().remove(EVENT_ID);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = uri;
        Ok(request)
    }
}

fn wire_form(party: &Party) -> Value {
    match party {
        Party::User(identity) => json!({ "kind": "user", "identity": identity }),
        Party::Number(number) => json!({ "kind": "number", "number": number }),
        Party::Conference(name) => json!({ "kind": "conference", "name": name }),
        Party::Anonymous => json!({ "kind": "anonymous" }),
        Party::Unknown => json!({ "kind": "unknown" }),
    }
}
