//! The layer among other tower middleware.

use std::{convert::Infallible, future::pending, time::Duration};

use axum::{Router, body::Body, middleware::Next, routing::post};
use http::{Request, Response, StatusCode};
use sent_webhook::{BoxError, Receiver, Secret, Signer, testing::Sample};
use sent_webhook_tower::SentWebhookLayer;
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_http::timeout::TimeoutLayer;

fn setup() -> (Receiver, impl Fn(&Sample) -> Request<Body>) {
    let secret = Secret::generate().unwrap();
    let receiver = Receiver::builder(secret.clone()).wait_for_copy(Duration::ZERO);
    let signer = Signer::new(secret);
    let signed = move |sample: &Sample| {
        let request = sample.request("/".parse().unwrap(), &signer);
        request.unwrap().map(Body::from)
    };
    (receiver.build(), signed)
}

fn sample() -> Sample {
    Sample::new("message.sent").unwrap()
}

#[tokio::test]
async fn refusals_lose_no_permit_and_no_clone_is_called_unready() {
    let (receiver, signed) = setup();
    let mut service = ServiceBuilder::new()
        .layer(SentWebhookLayer::new(receiver))
        .concurrency_limit(1)
        .buffer(1)
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    for _ in 0..5 {
        let sample = sample();
        let unsigned = Request::new(Body::empty());
        for (request, status) in [
            (unsigned, 401),
            (signed(&sample), 200),
            (signed(&sample), 200),
        ] {
            let ready = tokio::time::timeout(Duration::from_secs(60), service.ready()).await;
            let response = ready
                .expect("a permit was lost")
                .unwrap()
                .call(request)
                .await;
            assert_eq!(response.unwrap().status(), status);
        }
    }
}

#[tokio::test]
async fn an_inner_error_keeps_its_type_and_releases_the_claim() {
    let (receiver, signed) = setup();
    let service = ServiceBuilder::new()
        .layer(SentWebhookLayer::new(receiver))
        .service_fn(async |_| Err::<Response<Body>, _>(7_u8));
    let sample = sample();
    for _ in 0..2 {
        assert_eq!(
            service.clone().oneshot(signed(&sample)).await.unwrap_err(),
            7
        );
    }
}

#[tokio::test]
async fn an_outer_timeout_releases_the_claim() {
    let (receiver, signed) = setup();
    let timeout =
        TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(20));
    let service = ServiceBuilder::new()
        .layer(timeout)
        .layer(SentWebhookLayer::new(receiver))
        .service_fn(|_| pending::<Result<Response<Body>, BoxError>>());
    let sample = sample();
    for _ in 0..2 {
        assert_eq!(
            service
                .clone()
                .oneshot(signed(&sample))
                .await
                .unwrap()
                .status(),
            504
        );
    }
}

#[tokio::test]
async fn axums_own_middleware_fits_on_either_side() {
    let (receiver, signed) = setup();
    let pass = || axum::middleware::from_fn(async |request, next: Next| next.run(request).await);
    let layer = sent_webhook_axum::SentWebhookLayer::new(receiver);
    let stack = ServiceBuilder::new()
        .layer(pass())
        .layer(layer)
        .layer(pass());
    let handler = async |_: sent_webhook_axum::SentEvent| StatusCode::ACCEPTED;
    let app = Router::new().route("/", post(handler)).layer(stack);
    assert_eq!(app.oneshot(signed(&sample())).await.unwrap().status(), 202);
}

#[tokio::test]
async fn another_receivers_layer_still_verifies() {
    let ((outer, signed), (inner, _)) = (setup(), setup());
    let service = ServiceBuilder::new()
        .layer(SentWebhookLayer::new(outer))
        .layer(SentWebhookLayer::new(inner))
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    assert_eq!(
        service.oneshot(signed(&sample())).await.unwrap().status(),
        401
    );
}
