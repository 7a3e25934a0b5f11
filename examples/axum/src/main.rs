//! A Sent webhook inside an axum application that has other routes, and auth of its own.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... API_TOKEN=... cargo run -p example-axum
//! ```

use std::{
    collections::HashMap,
    env, io,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use sent_webhook_axum::{
    BoxError, Payload, Receiver, SentEvent, SentWebhookLayer, Shutdown, ledger::MessageState,
};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

#[derive(Clone, Default)]
struct App {
    /// What is known of each message. A real application keeps these in its database.
    messages: Arc<Mutex<HashMap<String, MessageState>>>,
    api_token: Option<String>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let app = App {
        api_token: env::var("API_TOKEN").ok().filter(|token| !token.is_empty()),
        ..App::default()
    };
    let router = router(app, Receiver::from_env()?);

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    Ok(shutdown.serve(server).await?)
}

fn router(app: App, receiver: Receiver) -> Router {
    let webhook = post(on_event).route_layer(SentWebhookLayer::new(receiver));
    Router::new()
        .route("/messages/{id}", get(status))
        .route_layer(middleware::from_fn_with_state(app.clone(), require_token))
        // After the auth layer, so outside it: Sent has no token, and its signature is its proof.
        .route("/webhooks/sent", webhook)
        .route("/health", get(|| async { "ok" }))
        .with_state(app)
}

async fn on_event(State(app): State<App>, event: SentEvent) {
    match event.payload() {
        Payload::Message(message) => {
            // Statuses arrive in any order, and the last is not always the truth, so merge them.
            let mut messages = app.messages.lock().unwrap();
            if let Some(mut state) = MessageState::from_event(&event) {
                state.cap_times(event.delivery().signed_at());
                let known = messages.remove(&message.message_id);
                known.into_iter().for_each(|known| state.merge(known));
                messages.insert(message.message_id.clone(), state);
            }
        }
        // `{:?}` escapes the text, which anyone with a phone can choose.
        Payload::Inbound(inbound) => println!("reply: {:?}", inbound.text),
        Payload::Contact(contact) => println!("opted out: {}", contact.opt_out),
        // Still a 200: refusing events that you do not need gets the webhook switched off.
        _ => println!("not handled: {:?}", event.name()),
    }
}

async fn status(State(app): State<App>, Path(id): Path<String>) -> Result<String, StatusCode> {
    let messages = app.messages.lock().unwrap();
    let message = messages.get(&id).ok_or(StatusCode::NOT_FOUND)?;
    Ok(message.status().to_string())
}

async fn require_token(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let header = request.headers().get(AUTHORIZATION);
    let given = header.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match given.zip(app.api_token) {
        Some((given, token)) if given.ct_eq(token.as_bytes()).into() => Ok(next.run(request).await),
        _ => Err(StatusCode::UNAUTHORIZED),
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use sent_webhook_axum::{Secret, Signer, testing::Sample};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_late_status_does_not_undo_a_delivery() -> Result<(), BoxError> {
        let app = App::default();
        let sent = Sample::new("message.sent")?.with("message_id", "m-1");
        let delivered = Sample::new("message.delivered")?.with("message_id", "m-1");

        on_event(State(app.clone()), delivered.into()).await;
        on_event(State(app.clone()), sent.into()).await;

        let found = status(State(app), Path("m-1".to_owned())).await;
        assert_eq!(found.as_deref(), Ok("DELIVERED"));
        Ok(())
    }

    #[tokio::test]
    async fn the_webhook_needs_a_signature_and_the_api_a_token() -> Result<(), BoxError> {
        let secret = Secret::generate()?;
        let router = router(App::default(), Receiver::new(secret.clone()));

        let sample = Sample::new("message.sent")?.with("message_id", "m-1");
        let signed = sample.request("/webhooks/sent".parse()?, &Signer::new(secret))?;
        let unsigned = Request::post("/webhooks/sent").body(Body::from(sample.body()))?;
        let lookup = Request::get("/messages/m-1").body(Body::empty())?;
        for (request, status) in [
            (signed.map(Body::from), 200),
            (unsigned, 401),
            (lookup, 401),
        ] {
            assert_eq!(router.clone().oneshot(request).await?.status(), status);
        }
        Ok(())
    }
}
