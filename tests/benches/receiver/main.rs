//! The verifier and the layer, against what a user would write without them.
//!
//! ```sh
//! cargo bench -p sent-webhook-tests --bench receiver [-- signature|growth|process|loopback]
//! ```

mod apps;
mod loopback;
mod process;
mod signature;

use bytes::Bytes;
use http::HeaderMap;
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_tests::race::wanted;

/// More than the default store holds. Sent in a cycle, none is ever a duplicate, and the store
/// is measured full.
const EVENTS: usize = 110_000;

/// A distinct event of exactly `size` bytes, with the headers that a real request has.
fn delivery(signer: &Signer, size: usize) -> (HeaderMap, Bytes) {
    let sample = Sample::new("message.delivered").unwrap().with("body", "");
    let text = "Your parcel is on its way. "
        .chars()
        .cycle()
        .take(size - sample.body().len());
    let sample = sample.with("body", text.collect::<String>());
    let mut headers = signer.sign(sample.event_id(), &sample.body()).unwrap();
    headers.insert("host", "example.com".parse().unwrap());
    headers.insert("user-agent", "bench".parse().unwrap());
    headers.insert("accept", "*/*".parse().unwrap());
    headers.insert("content-length", size.into());
    (headers, sample.body())
}

fn deliveries(secret: &Secret) -> Vec<(HeaderMap, Bytes)> {
    let signer = Signer::new(secret.clone());
    (0..EVENTS).map(|_| delivery(&signer, 450)).collect()
}

fn main() {
    let secret = Secret::generate().unwrap();
    for (name, section) in [
        ("signature", signature::against_others as fn(&Secret)),
        ("growth", signature::growth),
        ("process", process::run),
        ("loopback", loopback::run),
    ] {
        if wanted(name) {
            section(&secret);
        }
    }
}
