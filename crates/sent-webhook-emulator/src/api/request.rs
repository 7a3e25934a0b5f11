//! Reads a request, and refuses any that a web page could have made.

use std::{borrow::Cow, collections::HashMap};

use bytes::Bytes;
use http::{
    HeaderMap, Method, StatusCode, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN},
};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;
use uuid::Uuid;

use super::answer::{Invalid, Refusal};
use crate::webhook::is_loopback;

const MAX_BODY_BYTES: usize = 256 * 1024;
const MAX_PAGE_SIZE: usize = 100;

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    /// `None` if it is empty.
    pub(super) body: Option<Value>,
    pub(super) bytes: Bytes,
}

impl Request {
    pub(super) async fn read(request: axum::extract::Request) -> Result<Self, Refusal> {
        let (parts, body) = request.into_parts();
        refuse_browsers(&parts.headers)?;
        let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await;
        let body = body.map_err(|_| {
            let message = "The body is over 256 KiB, or broke off";
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "VALIDATION_001", message)
        })?;
        let mut request = Self {
            method: parts.method,
            uri: parts.uri,
            headers: parts.headers,
            body: None,
            bytes: body.clone(),
        };
        if !body.is_empty() {
            request.require_json()?;
            let json = serde_json::from_slice(&body);
            request.body = Some(json.map_err(|error| Invalid::General.refusal("body", error))?);
        }
        Ok(request)
    }

    /// A form cannot send this type, and a script has to ask first.
    fn require_json(&self) -> Result<(), Refusal> {
        let content_type = text(&self.headers, CONTENT_TYPE.as_str());
        let media_type = content_type.split(';').next().unwrap_or_default();
        if media_type.trim().eq_ignore_ascii_case("application/json") {
            return Ok(());
        }
        let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
        let message = "A body needs the header Content-Type: application/json";
        Err(Refusal::new(status, "VALIDATION_001", message))
    }

    pub(super) fn require_api_key(&self) -> Result<(), Refusal> {
        let authorization = text(&self.headers, AUTHORIZATION.as_str()).split_once(' ');
        let has_bearer =
            authorization.is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if has_bearer || !text(&self.headers, "x-api-key").is_empty() {
            return Ok(());
        }
        let message = "Give an API key in x-api-key. The emulator accepts any.";
        Err(Refusal::new(StatusCode::UNAUTHORIZED, "AUTH_001", message))
    }

    /// The parts of the path, decoded. Sent's Rust client encodes the hyphens of an id.
    pub(super) fn segments(&self) -> Vec<Cow<'_, str>> {
        let segments = self.uri.path().trim_matches('/').split('/');
        segments
            .map(|segment| percent_decode_str(segment).decode_utf8_lossy())
            .collect()
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let body = self.body.as_ref().filter(|body| body.is_object());
        let body = body.ok_or_else(|| Invalid::Missing.refusal("body", "Give a JSON object"))?;
        T::deserialize(body).map_err(|error| Invalid::General.refusal("body", error))
    }

    pub(super) fn is_sandbox(&self) -> Result<bool, Refusal> {
        match self.body.as_ref().and_then(|body| body.get("sandbox")) {
            None | Some(Value::Null) => Ok(false),
            Some(Value::Bool(is_sandbox)) => Ok(*is_sandbox),
            Some(_) => Err(Invalid::General.refusal("sandbox", "Give true or false")),
        }
    }

    pub(super) fn query(&self) -> HashMap<String, String> {
        let query = self.uri.query().unwrap_or_default();
        let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        pairs.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The page that it asks for. Without a `default`, both of its parameters are required.
    pub(super) fn page(&self, default: Option<Page>) -> Result<Page, Refusal> {
        let query = self.query();
        if query.contains_key("search") {
            return Err(Refusal::not_emulated("`search`"));
        }
        let parameter = |name: &'static str, default: Option<usize>, max: usize| {
            let Some(text) = query.get(name) else {
                return default.ok_or_else(|| Invalid::Missing.refusal(name, "It is required"));
            };
            let number = text
                .parse()
                .ok()
                .filter(|number| (1..=max).contains(number));
            number.ok_or_else(|| Invalid::General.refusal(name, format!("Give 1 to {max}")))
        };
        Ok(Page {
            number: parameter("page", default.map(|page| page.number), i32::MAX as usize)?,
            size: parameter("page_size", default.map(|page| page.size), MAX_PAGE_SIZE)?,
        })
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default().trim()
}

/// A browser names the page's origin or site. A page whose own name has been pointed at loopback
/// shows that name in `Host`.
fn refuse_browsers(headers: &HeaderMap) -> Result<(), Refusal> {
    let host = Url::parse(&format!("http://{}", text(headers, HOST.as_str())));
    let message = if headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        "The emulator takes no request from a browser"
    } else if !host.is_ok_and(|host| host.username().is_empty() && is_loopback(&host)) {
        "The emulator answers only under the names 127.0.0.1 and localhost"
    } else {
        return Ok(());
    };
    Err(Refusal::new(StatusCode::FORBIDDEN, "EMULATOR_002", message))
}

pub(super) fn uuid(field: &'static str, text: &str) -> Result<Uuid, Refusal> {
    Uuid::try_parse(text).map_err(|_| Invalid::Uuid.refusal(field, "Give a UUID"))
}

#[derive(Clone, Copy)]
pub(super) struct Page {
    /// From 1.
    pub(super) number: usize,
    pub(super) size: usize,
}

impl Page {
    /// An answer's data: this page of `items`, under `name`.
    pub(super) fn of<T>(
        self,
        name: &str,
        items: impl ExactSizeIterator<Item = T>,
        view: impl Fn(T) -> Value,
    ) -> Value {
        let total = items.len();
        let pages = total.div_ceil(self.size);
        let start = (self.number - 1).saturating_mul(self.size);
        let mut data = json!({
            "pagination": {
                "page": self.number,
                "page_size": self.size,
                "total_count": total,
                "total_pages": pages,
                "has_more": self.number < pages,
                "cursors": null,
            },
        });
        data[name] = items.skip(start).take(self.size).map(view).collect();
        data
    }
}
