//! A stand-in for Sent's management API, for what the emulator cannot be made to give: broken answers,
//! a log of any age or shape, a secret that is known beforehand, and a record of each call.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use sent_webhook::Secret;
use serde_json::{Value, json};

use crate::{receivers::serve, run::Shell};

pub(crate) const API_KEY: &str = "key-of-the-stand-in";
const PAGE: usize = 3;

pub(crate) struct Call {
    pub(crate) line: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
}

type Hook = Box<dyn FnMut(&mut Vec<String>) + Send>;

#[derive(Default)]
pub(crate) struct Account {
    pub(crate) webhooks: Vec<Value>,
    /// JSON text, newest first.
    pub(crate) log: Vec<String>,
    /// Given in place of the next answers. `None` lets one through.
    pub(crate) planned: VecDeque<Option<Response>>,
    pub(crate) calls: Vec<Call>,
    pub(crate) next_secret: String,
    /// Runs, with the log, when a secret is made.
    pub(crate) on_secret: Option<Hook>,
    /// Runs, with the log, before each of its pages is served.
    pub(crate) on_page: Option<Hook>,
}

#[derive(Clone)]
pub(crate) struct StandIn(Arc<Mutex<Account>>);

impl StandIn {
    /// An account with one webhook, `w1`, and a shell that is pointed at it.
    pub(crate) async fn start(version: u8) -> (Self, Shell) {
        let sent = Self(Arc::new(Mutex::new(Account {
            webhooks: vec![webhook("w1", version)],
            next_secret: Secret::generate().unwrap().reveal(),
            ..Account::default()
        })));
        let url = serve(Router::new().fallback(answer).with_state(sent.clone())).await;
        (sent, Shell::new().with("SENT_BASE_URL", url))
    }

    pub(crate) fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock().unwrap()
    }

    pub(crate) fn plan(&self, answer: impl IntoResponse) {
        self.account()
            .planned
            .push_back(Some(answer.into_response()));
    }

    pub(crate) fn set(&self, field: &str, value: impl Into<Value>) {
        self.account().webhooks[0][field] = value.into();
    }

    /// The calls that could have changed something.
    pub(crate) fn changes(&self) -> Vec<String> {
        let account = self.account();
        let lines = account.calls.iter().map(|call| call.line.clone());
        lines.filter(|line| !line.starts_with("GET")).collect()
    }
}

pub(crate) fn webhook(id: &str, version: u8) -> Value {
    json!({
        "id": id, "display_name": "Parcels", "endpoint_url": "https://example.com/webhooks/sent",
        "is_active": true, "event_types": ["message", "contact"],
        "event_filters": { "message": ["delivered", "failed"] }, "retry_count": 2,
        "timeout_seconds": 20, "is_inheritable": version == 2, "webhook_version": version,
        "consecutive_failures": 0,
    })
}

/// A log row. A higher `number` is a later one.
pub(crate) fn row(number: usize, status: &str, http_status: Option<u16>, said: &str) -> Value {
    json!({
        "id": format!("row-{number}"), "event_type": "message.failed", "delivery_status": status,
        "event_data": { "field": "message", "event": "message.failed", "payload": { "n": number } },
        "http_status_code": http_status, "response_body": http_status.map(|_| said),
        "error_message": http_status.is_none().then_some(said), "delivery_attempts": 1,
        "created_at": format!("2026-05-04T08:{number:02}:00+00:00"),
    })
}

pub(crate) fn success(data: Value) -> Response {
    Json(json!({ "success": true, "data": data, "error": null })).into_response()
}

fn failure(status: StatusCode, message: &str) -> Response {
    let error = json!({ "code": "TEST_001", "message": message });
    (
        status,
        Json(json!({ "success": false, "data": null, "error": error })),
    )
        .into_response()
}

fn page(name: &str, items: &[String], query: &HashMap<String, usize>) -> Response {
    let (Some(page), Some(_)) = (query.get("page"), query.get("page_size")) else {
        return failure(StatusCode::BAD_REQUEST, "page and page_size are required");
    };
    let more = items.len() > page * PAGE;
    let items = items
        .chunks(PAGE)
        .nth(page - 1)
        .unwrap_or_default()
        .join(",");
    format!(
        r#"{{"success":true,"data":{{"{name}":[{items}],"pagination":{{"has_more":{more}}}}}}}"#
    )
    .into_response()
}

async fn answer(
    State(sent): State<StandIn>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, usize>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let account = &mut *sent.account();
    let (path, authorised) = (uri.path(), headers["x-api-key"] == API_KEY);
    let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
    account.calls.push(Call {
        line: format!("{method} {path}"),
        headers,
        body: body.clone(),
    });
    if let Some(planned) = account.planned.pop_front().flatten() {
        return planned;
    }
    if !authorised {
        return failure(StatusCode::UNAUTHORIZED, "Invalid key");
    }

    let segments: Vec<_> = path
        .strip_prefix("/v3/webhooks")
        .unwrap()
        .split('/')
        .skip(1)
        .collect();
    let found = account
        .webhooks
        .iter()
        .position(|webhook| Some(webhook["id"].as_str()) == segments.first().map(|&id| Some(id)));
    let mut make_secret = || {
        account
            .on_secret
            .iter_mut()
            .for_each(|hook| hook(&mut account.log));
        account.next_secret.clone()
    };
    match (method.as_str(), &segments[..], found) {
        ("POST", [], _) => {
            (body["id"], body["signing_secret"]) = ("w2".into(), make_secret().into());
            account.webhooks.push(body.clone());
            (StatusCode::CREATED, success(body)).into_response()
        }
        ("GET", [], _) => page(
            "webhooks",
            &account
                .webhooks
                .iter()
                .map(Value::to_string)
                .collect::<Vec<_>>(),
            &query,
        ),
        ("GET", ["event-types"], _) => success(json!({ "event_types": [
            { "name": "message", "sub_types": [{ "name": "failed", "description": "It did not arrive" }] },
        ]})),
        (_, _, None) => failure(StatusCode::NOT_FOUND, "No such webhook"),
        ("GET", [_], Some(at)) => success(account.webhooks[at].clone()),
        ("PUT", [id], Some(at)) => {
            // What the request leaves out is gone.
            (body["id"], body["is_active"]) =
                (json!(id), account.webhooks[at]["is_active"].clone());
            for field in ["webhook_version", "consecutive_failures"] {
                body[field] = account.webhooks[at][field].clone();
            }
            account.webhooks[at] = body.clone();
            success(body)
        }
        ("DELETE", [_], Some(at)) => {
            account.webhooks.remove(at);
            StatusCode::NO_CONTENT.into_response()
        }
        ("PATCH", [_, "toggle-status"], Some(at)) => {
            account.webhooks[at]["is_active"] = body["is_active"].clone();
            success(account.webhooks[at].clone())
        }
        ("GET", [_, "events"], _) => {
            account
                .on_page
                .iter_mut()
                .for_each(|hook| hook(&mut account.log));
            page("events", &account.log, &query)
        }
        ("POST", [_, "rotate-secret"], _) if body.is_object() => {
            success(json!({ "signing_secret": make_secret() }))
        }
        _ => failure(StatusCode::BAD_REQUEST, "No such operation"),
    }
}
