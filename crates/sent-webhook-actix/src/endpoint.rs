use actix_web::{HttpRequest, Route, web};
use sent_webhook::{receiver::Endpoint, voice::Responder};

use crate::convert::{self, ActixHeaders};

/// A `POST` route that serves an [`Endpoint`], such as `Inbox::endpoint` in `sent-webhook-sqlx`.
///
/// ```
/// use actix_web::App;
/// use sent_webhook_actix::{endpoint, receiver::Endpoint};
///
/// # fn app(sent: Endpoint) {
/// // let sent = inbox.endpoint(Receiver::from_env()?);
/// let app = App::new().route("/webhooks/sent", endpoint(sent.clone()));
/// # }
/// ```
pub fn endpoint(endpoint: impl Into<Endpoint>) -> Route {
    let endpoint = endpoint.into();
    web::post().to(move |request: HttpRequest, body: web::Payload| {
        let endpoint = endpoint.clone();
        async move {
            let headers = ActixHeaders(request.headers());
            convert::response(endpoint.answer(request.path(), &headers, body).await)
        }
    })
}

/// A `POST` route that serves a voice [`Responder`]. Keep it outside any
/// [`SentWebhook`](crate::SentWebhook), which would drop a repeated question.
///
/// ```
/// use actix_web::App;
/// use sent_webhook_actix::{voice::Responder, voice_endpoint};
///
/// # fn app(responder: Responder) {
/// let app = App::new().route("/voice/sent", voice_endpoint(responder.clone()));
/// # }
/// ```
pub fn voice_endpoint(responder: Responder) -> Route {
    web::post().to(move |request: HttpRequest, body: web::Payload| {
        let responder = responder.clone();
        async move {
            convert::actix_response(
                responder
                    .answer(&ActixHeaders(request.headers()), body)
                    .await,
            )
        }
    })
}
