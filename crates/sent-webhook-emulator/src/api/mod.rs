//! The HTTP side. Every request takes one path, so that every error has Sent's shape.

mod answer;
mod idempotency;
mod log;
mod messages;
mod request;
mod send;
mod webhooks;

use std::{io, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;

use self::{
    answer::{Answer, Refusal},
    request::Request,
};
use crate::{
    account::{Account, Sent},
    activity::Activity,
    fault::{Fault, Kind},
};

pub(crate) fn router(sent: Arc<Sent>) -> Router {
    Router::new().fallback(serve).with_state(sent)
}

async fn serve(State(sent): State<Arc<Sent>>, request: axum::extract::Request) -> Response {
    let line = format!("{} {}", request.method(), request.uri().path());
    let answered = match Request::read(request).await {
        // As a task, so that a client that hangs up cannot leave its idempotency key half used.
        Ok(request) => tokio::spawn(answer(Arc::clone(&sent), request))
            .await
            .unwrap_or_else(|error| Err(Refusal::internal(error))),
        Err(refusal) => Err(refusal),
    };
    match answered {
        Ok(response) => response,
        Err(refusal) => {
            sent.report(|| Activity::Refused {
                request: line,
                http_status: refusal.status().as_u16(),
                message: refusal.to_string(),
            });
            refusal.into_response()
        }
    }
}

async fn answer(sent: Arc<Sent>, request: Request) -> Result<Response, Refusal> {
    if request
        .segments()
        .first()
        .is_some_and(|first| first == "v3")
    {
        sent.update(|account| account.calls += 1);
        request.require_api_key()?;
        sent.update(|account| account.requests.count_any())?;
    }
    let answer = idempotency::once(&sent, &request, route(&sent, &request));
    let message = "The test asked for this fault";
    match sent.update(|account| take_fault(account, &request)) {
        None => Ok(answer.await?.into_response()),
        Some(Fault(Kind::Refusal { status, code })) => {
            let status = StatusCode::from_u16(status).map_err(Refusal::internal)?;
            Err(Refusal::new(status, &code, message))
        }
        Some(Fault(Kind::RateLimit(wait))) => Err(Refusal::too_many(message, wait)),
        Some(Fault(Kind::LostAnswer)) => {
            answer.await.ok();
            // A body that fails makes the server drop the connection.
            let broken = stream::iter([Err::<Bytes, _>(io::Error::other(message))]);
            Ok(Body::from_stream(broken).into_response())
        }
    }
}

fn take_fault(account: &mut Account, request: &Request) -> Option<Fault> {
    let segments = request.segments();
    let path: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    match (request.method.as_str(), &path[..]) {
        ("POST", ["v3", "messages"]) => account.send_faults.pop_front(),
        ("GET", ["v3", "messages", _]) => account.read_faults.pop_front(),
        _ => None,
    }
}

async fn route(sent: &Arc<Sent>, request: &Request) -> Result<Answer, Refusal> {
    let segments = request.segments();
    let path: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    match (request.method.as_str(), &path[..]) {
        ("POST", ["emulator", "inbound"]) => messages::inbound(sent, request),

        ("POST", ["v3", "messages"]) => send::send(sent, request).await,
        ("GET", ["v3", "messages", id]) => messages::show(sent, id),
        ("GET", ["v3", "messages", id, "activities"]) => messages::activities(sent, id),
        ("POST", ["v3", "messages", id, "cancel"]) => messages::cancel(sent, id, request),
        ("POST", ["v3", "messages", id, "resend"]) => send::resend(sent, id, request).await,

        ("POST", ["v3", "webhooks"]) => webhooks::create(sent, request),
        ("GET", ["v3", "webhooks"]) => webhooks::list(sent, request),
        ("GET", ["v3", "webhooks", "event-types"]) => Ok(webhooks::event_types()),
        ("GET", ["v3", "webhooks", id]) => webhooks::show(sent, id),
        ("PUT", ["v3", "webhooks", id]) => webhooks::update(sent, id, request),
        ("DELETE", ["v3", "webhooks", id]) => webhooks::delete(sent, id),
        ("PATCH", ["v3", "webhooks", id, "toggle-status"]) => webhooks::toggle(sent, id, request),
        ("POST", ["v3", "webhooks", id, "rotate-secret"]) => webhooks::rotate(sent, id, request),
        ("POST", ["v3", "webhooks", id, "test"]) => log::test(sent, id, request).await,
        ("GET", ["v3", "webhooks", id, "events"]) => log::page(sent, id, request),

        _ => Err(Refusal::not_emulated("this call")),
    }
}
