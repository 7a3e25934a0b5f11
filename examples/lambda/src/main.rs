//! A Sent webhook on AWS Lambda, behind API Gateway or a function URL.
//!
//! Each instance of a function has its own memory, and loses it when it is recycled. So in
//! production, give the receiver a store from `sent-webhook-sqlx` or `sent-webhook-redis`.

use std::convert::Infallible;

use lambda_http::{
    Error,
    http::{Request, Response, StatusCode},
    tower::ServiceBuilder,
};
use sent_webhook_tower::{Delivery, Receiver, SentWebhookLayer};

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .init();
    let layer = layer(Receiver::from_env()?);
    lambda_http::run(ServiceBuilder::new().layer(layer).service_fn(handle)).await
}

/// A named stage puts its name before the path, as in `/live/webhooks/sent`.
fn layer(receiver: Receiver) -> SentWebhookLayer {
    SentWebhookLayer::new(receiver)
        .only_path("/webhooks/sent")
        .allow_path_prefix()
}

async fn handle<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let mut response = Response::default();
    match request.extensions().get().map(Delivery::event) {
        // Finish the work here: Lambda freezes the process once it has answered.
        Some(Ok(event)) => println!("received {:?}", event.name()),
        Some(Err(_)) => *response.status_mut() = StatusCode::BAD_REQUEST,
        // Any other path passes the layer unverified, and has no delivery.
        None => *response.status_mut() = StatusCode::NOT_FOUND,
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use lambda_http::{request, tower::ServiceExt};
    use sent_webhook_tower::{Outcome, Secret, Signer, testing::Sample};
    use serde_json::{Value, json};

    use super::*;

    /// What each kind of API Gateway says of a request, besides its headers and body.
    fn gateways() -> [Value; 2] {
        let rest = json!({
            "httpMethod": "POST", "path": "/webhooks/sent",
            "requestContext": { "httpMethod": "POST", "stage": "live", "identity": {} },
        });
        let http = json!({
            "version": "2.0", "rawPath": "/webhooks/sent",
            "requestContext": { "http": { "method": "POST" }, "timeEpoch": 0 },
        });
        [rest, http]
    }

    #[tokio::test]
    async fn gateway_events_verify_in_base64_or_not() -> Result<(), Error> {
        let secret = Secret::generate()?;
        let layer = layer(Receiver::new(secret.clone()));
        let service = ServiceBuilder::new().layer(layer).service_fn(handle);

        for (mut event, encoded) in gateways()
            .into_iter()
            .flat_map(|e| [(e.clone(), true), (e, false)])
        {
            let sample = Sample::new("message.received")?.with("text", "Zoë 🎉");
            let body = String::from_utf8(sample.body().to_vec())?;
            let headers = Signer::new(secret.clone()).sign(sample.event_id(), body.as_bytes())?;
            for (name, value) in &headers {
                event["headers"][name.as_str()] = value.to_str()?.into();
            }
            event["isBase64Encoded"] = encoded.into();

            let tampered = body.replace("Zoë", "Zoe");
            for (body, expected) in [
                (&tampered, "signature_mismatch"),
                (&body, "handled"),
                (&body, "duplicate"),
            ] {
                event["body"] = match encoded {
                    true => BASE64_STANDARD.encode(body).into(),
                    false => body.as_str().into(),
                };
                let request = request::from_str(&event.to_string())?;
                let response = service.clone().oneshot(request).await?;
                assert_eq!(
                    response.extensions().get().map(Outcome::code),
                    Some(expected)
                );
            }
        }
        Ok(())
    }
}
