//! The same application on each stack. Each copies the outcome to an `x-outcome` header.
//!
//! | Path | Verified | The handler takes |
//! |---|---|---|
//! | `/webhooks/sent`, `/tenants/{tenant}` | by the application's layer | the event and the bytes |
//! | `/json` | by its route's layer | the event and JSON |
//! | `/twice` | by both | the event and the bytes |
//! | `/raw` | by the application's layer | the bytes |
//! | `/bare` | no | the event and the bytes |
//! | `/open` | no | the first chunk |

use std::{net::TcpListener, sync::Arc, thread};

use bytes::Bytes;
use futures_util::{StreamExt, TryFutureExt};
use sent_webhook::{Outcome, Receiver};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::server::Handler;

const COVERED: [&str; 4] = ["/webhooks/sent", "/tenants/{tenant}", "/twice", "/raw"];

fn show_outcome<B>(mut response: http::Response<B>) -> http::Response<B> {
    if let Some(code) = response.extensions().get().map(Outcome::code) {
        response
            .headers_mut()
            .insert("x-outcome", code.parse().unwrap());
    }
    response
}

pub(crate) fn axum(listener: TcpListener, receiver: Receiver, handler: Arc<Handler>) {
    use axum::{Json, Router, body::Body, extract::State, routing::post};
    use http::StatusCode;
    use sent_webhook_axum::{SentEvent, SentWebhookLayer};

    type Shared = State<Arc<Handler>>;
    async fn event(handler: Shared, event: SentEvent, body: Bytes) -> StatusCode {
        let status = handler.run(Some(event.delivery().clone()), body).await;
        status.try_into().unwrap()
    }
    async fn json(handler: Shared, sent: SentEvent, Json(json): Json<Value>) -> StatusCode {
        event(handler, sent, json.to_string().into()).await
    }
    async fn raw(handler: Shared, body: Bytes) -> StatusCode {
        handler.run(None, body).await.try_into().unwrap()
    }
    async fn open(handler: Shared, body: Body) -> StatusCode {
        raw(
            handler,
            body.into_data_stream().next().await.unwrap().unwrap(),
        )
        .await
    }

    let layer = SentWebhookLayer::new(receiver);
    let app = Router::new()
        .route("/webhooks/sent", post(event))
        .route("/tenants/{tenant}", post(event))
        .route("/json", post(json).route_layer(layer.clone()))
        .route("/twice", post(event).route_layer(layer.clone()))
        .route("/raw", post(raw))
        .route("/bare", post(event))
        .route("/open", post(open))
        .layer(COVERED.into_iter().fold(layer, SentWebhookLayer::only_path))
        .layer(axum::middleware::map_response(
            async |r: http::Response<Body>| show_outcome(r),
        ))
        .with_state(handler);
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
}

pub(crate) fn actix(
    listener: TcpListener,
    receiver: Receiver,
    handler: Arc<Handler>,
    stopped: oneshot::Receiver<()>,
) {
    use actix_web::{App, HttpResponse, HttpServer, dev::Service, rt, web};
    use sent_webhook_actix::{SentEvent, SentWebhook};

    type Shared = web::Data<Handler>;
    async fn event(handler: Shared, event: SentEvent, body: Bytes) -> HttpResponse {
        let status = handler.run(Some(event.delivery().clone()), body).await;
        HttpResponse::new(status.try_into().unwrap())
    }
    async fn json(handler: Shared, sent: SentEvent, json: web::Json<Value>) -> HttpResponse {
        event(handler, sent, json.to_string().into()).await
    }
    async fn raw(handler: Shared, body: Bytes) -> HttpResponse {
        HttpResponse::new(handler.run(None, body).await.try_into().unwrap())
    }
    async fn open(handler: Shared, mut body: web::Payload) -> HttpResponse {
        raw(handler, body.next().await.unwrap().unwrap()).await
    }

    let app = move || {
        let layer = SentWebhook::new(receiver.clone());
        App::new()
            .app_data(Shared::from(Arc::clone(&handler)))
            .app_data(web::PayloadConfig::new(2 << 20))
            .service(web::resource("/webhooks/sent").post(event))
            .service(web::resource("/tenants/{tenant}").post(event))
            .service(web::resource("/json").wrap(layer.clone()).post(json))
            .service(web::resource("/twice").wrap(layer.clone()).post(event))
            .service(web::resource("/raw").post(raw))
            .service(web::resource("/bare").post(event))
            .service(web::resource("/open").post(open))
            .wrap(COVERED.into_iter().fold(layer, SentWebhook::only_path))
            .wrap_fn(|request, inner| {
                inner.call(request).map_ok(|mut response| {
                    let code = response.response().extensions().get().map(Outcome::code);
                    if let Some(code) = code {
                        let name = "x-outcome".parse().unwrap();
                        response.headers_mut().insert(name, code.parse().unwrap());
                    }
                    response
                })
            })
    };
    thread::spawn(move || {
        let server = HttpServer::new(app).workers(3).shutdown_timeout(0);
        let server = server.shutdown_signal(async { drop(stopped.await) });
        rt::System::new().block_on(async { server.listen(listener)?.run().await })
    });
}

pub(crate) fn hyper(listener: TcpListener, receiver: Receiver, handler: Arc<Handler>) {
    use http::{Request, Response};
    use http_body_util::{BodyExt, Full};
    use hyper::{body::Incoming, server::conn::http1};
    use hyper_util::{rt::TokioIo, service::TowerToHyperService};
    use sent_webhook::receiver::{Reply, extract};
    use sent_webhook_tower::{Body, SentWebhookLayer};

    let handle = move |request: Request<Body<Body<Incoming>>>| {
        let handler = Arc::clone(&handler);
        async move {
            let (parts, mut body) = request.into_parts();
            let status = match parts.uri.path() {
                "/open" => {
                    let first = body.frame().await.unwrap()?.into_data().unwrap();
                    handler.run(None, first).await
                }
                "/raw" => handler.run(None, body.collect().await?.to_bytes()).await,
                _ => match extract(parts.extensions.get()) {
                    Ok((delivery, _)) => {
                        let body = body.collect().await?.to_bytes();
                        handler.run(Some(delivery), body).await
                    }
                    Err(rejection) => {
                        return Ok(Reply::from(rejection).into_response().map(Full::new));
                    }
                },
            };
            let response = Response::builder().status(status).body(Full::default());
            Ok::<_, hyper::Error>(response.unwrap())
        }
    };

    let layer = SentWebhookLayer::new(receiver);
    let service = tower::ServiceBuilder::new()
        .map_response(show_outcome)
        .layer(
            COVERED
                .into_iter()
                .fold(layer.clone(), SentWebhookLayer::only_path),
        )
        .layer(layer.only_path("/json").only_path("/twice"))
        .service_fn(handle);
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
}
