use actix_web::{App, test};
use bytes::Bytes;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use sent_webhook::{Outcome, Receiver, Secret, Signer};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::database::{Database, Engine};
use tower::ServiceExt;

use crate::{inbox_of, sample};

/// `send` returns an answer's outcome, status and body.
async fn answers(
    inbox: &Inbox,
    secret: Secret,
    send: impl AsyncFn(Request<Bytes>) -> (Option<Outcome>, u16, Bytes),
) {
    let send = async |request| {
        let (outcome, status, body) = send(request).await;
        let code = outcome.as_ref().map_or("none", Outcome::code);
        format!("{code} {status} {}", String::from_utf8_lossy(&body))
    };
    let request = || {
        sample()
            .request("/sent".parse().unwrap(), &Signer::new(secret.clone()))
            .unwrap()
    };
    let (first, mut get) = (request(), request());
    assert_eq!(
        send(first.clone()).await,
        r#"handled 200 {"status":"stored"}"#
    );
    assert_eq!(send(first).await, r#"duplicate 200 {"status":"duplicate"}"#);
    assert!(
        send(request().map(|_| "{}".into()))
            .await
            .starts_with("signature_mismatch 401")
    );
    assert!(
        send(request().map(|_| vec![0; 2 << 20].into()))
            .await
            .starts_with("body_too_large 413")
    );
    *get.method_mut() = Method::GET;
    assert!(send(get).await.starts_with("none 40"));
    assert_eq!(inbox.counts().await.unwrap().pending, 1);

    inbox.close().await.unwrap();
    let retried = request();
    // The receiver's own store plays no part, so the second is no duplicate.
    for _ in 0..2 {
        assert!(
            send(retried.clone())
                .await
                .starts_with(r#"failed 503 {"error":"store_unavailable""#)
        );
    }
}

#[tokio::test]
async fn the_endpoint_serves_tower() {
    let (database, secret) = (
        Database::new(Engine::Sqlite).await,
        Secret::generate().unwrap(),
    );
    let inbox = inbox_of(0, &database).await;
    let endpoint = inbox.endpoint(Receiver::new(secret.clone()));
    answers(&inbox, secret, async |request| {
        let (mut parts, body) = endpoint
            .clone()
            .oneshot(request.map(Full::new))
            .await
            .unwrap()
            .into_parts();
        (
            parts.extensions.remove(),
            parts.status.as_u16(),
            body.collect().await.unwrap().to_bytes(),
        )
    })
    .await;
}

#[tokio::test]
async fn the_endpoint_serves_actix() {
    let (database, secret) = (
        Database::new(Engine::Sqlite).await,
        Secret::generate().unwrap(),
    );
    let inbox = inbox_of(0, &database).await;
    let route = sent_webhook_actix::endpoint(inbox.endpoint(Receiver::new(secret.clone())));
    let app = test::init_service(App::new().route("/sent", route)).await;
    answers(&inbox, secret, async |request| {
        let mut actix =
            test::TestRequest::with_uri("/sent").method(request.method().as_str().parse().unwrap());
        for (name, value) in request.headers() {
            actix = actix.append_header((name.as_str(), value.as_bytes()));
        }
        let response =
            test::call_service(&app, actix.set_payload(request.into_body()).to_request()).await;
        let outcome = response.response().extensions().get().cloned();
        (
            outcome,
            response.status().as_u16(),
            test::read_body(response).await,
        )
    })
    .await;
}
