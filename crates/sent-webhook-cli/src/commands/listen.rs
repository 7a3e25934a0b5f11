use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use sent_webhook::{Delivery, Outcome, Receiver, Shutdown};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use url::Url;

use crate::{
    Exit, args,
    net::Target,
    output::{self, Format, Tone},
    secret_source::SecretSource,
};

const BODY_LIMIT: usize = 1024 * 1024;
/// These describe one connection, and not the request that it carried.
const PER_HOP: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Receive on loopback, and print each event or the reason for its refusal
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook listen
  sent-webhook listen --port 4000 --forward http://localhost:3000/webhooks/sent

The secret is SENT_DM_WEBHOOK_SECRET unless another is named. It takes any path, and runs until it
is stopped. With --json, it prints one line for each request.")]
pub(crate) struct Args {
    /// The port, or 0 for any that is free
    #[arg(long, default_value_t = 8787)]
    port: u16,

    /// Pass each new, verified request on unchanged, and answer as this URL does
    #[arg(long, value_name = "URL", value_parser = args::url)]
    forward: Option<Url>,

    #[command(flatten)]
    secret: SecretSource,
}

struct Listener {
    events: Receiver,
    /// A voice callback needs an answer each time that it is asked.
    questions: Receiver,
    forward: Option<Target>,
    format: Format,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let secrets = self.secret.or_default()?;
        if let Some(url) = &self.forward {
            args::require_tls_if_public(url)?;
        }
        let listener = Listener {
            events: Receiver::new(secrets.clone()),
            questions: Receiver::builder(secrets).without_dedupe().build(),
            forward: self
                .forward
                .map(|url| Target::new(url, Duration::from_secs(30)))
                .transpose()?,
            format,
        };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let socket = socket.with_context(|| format!("cannot listen on port {}", self.port))?;
        output::note(format_args!(
            "listening on http://{}/",
            socket.local_addr()?
        ));
        let app = Router::new()
            .fallback(receive)
            .with_state(Arc::new(listener));
        let shutdown = Shutdown::default();
        let server = axum::serve(socket, app).with_graceful_shutdown(shutdown.requested());
        let reader_gone = async {
            output::closed().await;
            shutdown.request();
            std::future::pending::<()>().await;
        };
        tokio::select! {
            served = shutdown.serve(server) => served?,
            () = reader_gone => {}
        }
        Ok(Exit::Success)
    }
}

async fn receive(State(listener): State<Arc<Listener>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    // One byte more than the receiver takes, so that it is the one to refuse a larger body.
    let body = read(body, BODY_LIMIT + 1).await;
    let receiver = match &body {
        Ok(body) if is_question(body) => &listener.questions,
        _ => &listener.events,
    };
    let admission = receiver.admit_stream(parts.uri.path(), &parts.headers, stream::iter([body]));
    let admitted = match admission.await {
        Ok(admitted) => admitted,
        Err(reply) => {
            listener.print_refusal(reply.outcome(), reply.status());
            return reply.into_response().map(Body::from);
        }
    };
    // A task, so that what was forwarded is printed even if the sender leaves first.
    let handled = tokio::spawn(async move {
        let delivery = admitted.delivery().clone();
        let (response, forwarded) = listener.forward(parts.headers, &delivery).await;
        let outcome = admitted.finish(response.status()).await;
        listener.print_event(&delivery, &outcome, response.status(), forwarded);
        response
    });
    handled
        .await
        .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn read(body: Body, limit: usize) -> Result<Bytes, axum::Error> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while bytes.len() < limit
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes.into())
}

fn is_question(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body)
        .is_ok_and(|body| body["field"].is_null() && body["type"].is_string())
}

impl Listener {
    async fn forward(
        &self,
        mut headers: HeaderMap,
        delivery: &Delivery,
    ) -> (Response, Option<String>) {
        let Some(target) = &self.forward else {
            return (StatusCode::OK.into_response(), None);
        };
        for name in PER_HOP {
            headers.remove(name);
        }
        match target.post(headers, delivery.body().clone()).await {
            Ok(answer) => {
                let summary = answer.to_string();
                let mut answer = answer.0;
                for name in PER_HOP {
                    answer.headers.remove(name);
                }
                (
                    (answer.status, answer.headers, answer.body).into_response(),
                    Some(summary),
                )
            }
            Err(error) => (
                StatusCode::BAD_GATEWAY.into_response(),
                Some(error.to_string()),
            ),
        }
    }

    fn print_refusal(&self, outcome: &Outcome, status: StatusCode) {
        let (tone, reason) = match outcome {
            Outcome::Rejected(rejection) => (Tone::Bad, rejection.to_string()),
            _ => (Tone::Warning, "The event was handled before.".to_owned()),
        };
        let now = output::time(Some(Timestamp::now()));
        let code = outcome.code();
        let status = status.as_u16();
        let line = json!({ "time": now, "outcome": code, "status": status, "reason": reason });
        let print = || output::labelled(tone, format_args!("{now} {status} {code}"), &reason);
        self.format.print(line, print).ok();
    }

    fn print_event(
        &self,
        delivery: &Delivery,
        outcome: &Outcome,
        status: StatusCode,
        forwarded: Option<String>,
    ) {
        let now = output::time(Some(Timestamp::now()));
        let event = delivery.event();
        let name = event.as_ref().map_or("not JSON", |event| event.name());
        let body = String::from_utf8_lossy(delivery.body());
        let json: Option<Value> = event
            .as_ref()
            .ok()
            .and_then(|event| sent_webhook::internal::json_value(event.json().as_bytes()));
        let line = json!({
            "time": now, "outcome": outcome.code(), "status": status.as_u16(), "name": name,
            "event_id": delivery.event_id(), "version": args::version_number(delivery.version()),
            "event": json,
            "body": body, "forwarded": forwarded,
        });
        let print = || {
            let tone = if status.is_success() {
                Tone::Good
            } else {
                Tone::Bad
            };
            let id = output::or_dash(delivery.event_id());
            let version = delivery.version();
            let label = format_args!("{now} {} {name}", status.as_u16());
            output::labelled(tone, label, format_args!("{id}, version {version}"));
            output::line(format_args!(
                "  {}",
                json.as_ref().map_or(body.to_string(), Value::to_string)
            ));
            if let Some(answer) = &forwarded {
                output::line(format_args!("  forwarded: {answer}"));
            }
        };
        self.format.print(line, print).ok();
    }
}
