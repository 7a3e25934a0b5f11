use actix_web::{HttpRequest, Route, web};
use sent_webhook::receiver::Endpoint;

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
