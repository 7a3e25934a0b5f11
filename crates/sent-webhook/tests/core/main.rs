//! The core, through its public API.

mod events;
mod families;
mod follow;
mod keys;
mod memory;
mod order;
mod outcomes;
mod paths;
mod receiver;
mod secrets;
mod store;
mod verifier;

use http::HeaderMap;
use jiff::Timestamp;
use sent_webhook::{Event, Secret, Signer, Verifier, WebhookVersion};
use serde_json::Value;

const NOW: i64 = 1_790_000_000;

fn secret() -> Secret {
    "whsec_dGhlIHNlY3JldCBvZiB0aGUgY29yZSdzIHRlc3Rz"
        .parse()
        .unwrap()
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A verifier whose clock stands at [`NOW`].
fn verifier() -> Verifier {
    Verifier::new(secret()).clock(|| time(NOW))
}

fn signer() -> Signer {
    Signer::new(secret()).endpoint_id("endpoint").at(time(NOW))
}

fn v1(event_id: Option<&str>, body: &str) -> HeaderMap {
    let signer = signer().version(WebhookVersion::V1);
    let mut headers = signer
        .sign(event_id.unwrap_or("-"), body.as_bytes())
        .unwrap();
    if event_id.is_none() {
        headers.remove("x-webhook-event-id");
    }
    headers
}

fn v2(event_id: &str, body: &str) -> HeaderMap {
    signer().sign(event_id, body.as_bytes()).unwrap()
}

fn event(json: Value) -> Event {
    Event::from_slice(json.to_string().as_bytes()).unwrap()
}
