//! Between the core's `http` 1 and actix-web's `http` 0.2.

use actix_web::{
    HttpResponse,
    http::{StatusCode, header::HeaderMap},
    web::Bytes,
};
use sent_webhook::{Headers, Outcome, receiver::Reply};

pub(crate) struct ActixHeaders<'a>(pub(crate) &'a HeaderMap);

impl Headers for ActixHeaders<'_> {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }
}

// Both versions take the same range of codes, so neither fallback is reached.
pub(crate) fn actix_status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub(crate) fn core_status(status: StatusCode) -> http::StatusCode {
    http::StatusCode::from_u16(status.as_u16()).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR)
}

pub(crate) fn response(reply: Reply) -> HttpResponse {
    actix_response(reply.into_response())
}

pub(crate) fn actix_response(response: http::Response<Bytes>) -> HttpResponse {
    let (mut parts, body) = response.into_parts();
    let mut response = HttpResponse::build(actix_status(parts.status));
    for line in parts.headers.lines() {
        response.append_header(line);
    }
    if let Some(outcome) = parts.extensions.remove::<Outcome>() {
        response.extensions_mut().insert(outcome);
    }
    response.body(body)
}
