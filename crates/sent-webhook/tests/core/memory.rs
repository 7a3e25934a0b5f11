//! What is allocated, counted on the test's own thread.

use std::convert::Infallible;

use allocation_counter::measure;
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use sent_webhook::{
    Receiver, Secret,
    dedupe::{DedupeStore, MemoryStore, Settlement},
};

use crate::{store::claim, v2, verifier};

#[test]
fn the_signature_check_allocates_nothing() {
    let (verifier, headers) = (verifier(), v2("e", "{}"));
    verifier.set_secrets(Secret::generate().unwrap());
    let check = || assert!(verifier.verify(&headers, "{}").is_err());
    check();
    assert_eq!(measure(check).count_total, 0);
}

#[test]
fn an_event_takes_at_most_200_bytes_and_a_full_store_stops_growing() {
    for capacity in [1000, 1793, 4096, 7169] {
        let store = MemoryStore::with_capacity(capacity);
        let fill = |events: std::ops::Range<u64>| {
            for n in events {
                store.claim(&claim(n)).now_or_never().unwrap().unwrap();
                store.settle_detached(claim(n), Settlement::Complete);
            }
        };
        let full = capacity as u64;
        let filling = measure(|| fill(0..full));
        assert!(filling.bytes_max <= 200 * full, "{filling:?}");
        assert_eq!(measure(|| fill(full..12 * full)).count_total, 0);
    }
}

#[test]
fn a_small_body_in_pieces_takes_little_memory() {
    let (receiver, headers) = (Receiver::new(verifier()), v2("e", "{}"));
    let chunks = stream::iter([Ok::<_, Infallible>(&[b' '; 1000][..]); 3]);
    let refuse = || {
        assert!(
            receiver
                .admit_stream("/", &headers, chunks)
                .now_or_never()
                .unwrap()
                .is_err()
        );
    };
    assert!(measure(refuse).bytes_max < 10_000);
}

#[test]
fn a_body_never_takes_more_than_the_limit() {
    let receiver = Receiver::builder(verifier()).body_limit(100_000).build();
    let mut headers = v2("e", "{}");
    let held = |headers: &http::HeaderMap| {
        let chunk = Ok::<_, Infallible>(Bytes::from_static(&[b' '; 1000]));
        let reply = || receiver.admit_stream("/", headers, stream::repeat(chunk.clone()));
        let status = || reply().now_or_never().unwrap().unwrap_err().status();
        measure(|| assert_eq!(status(), 413))
    };
    // The first request registers the metrics, if that feature is on.
    held(&headers);
    // The counter sees a reallocation as both buffers at once.
    let endless = held(&headers);
    assert!(endless.bytes_max <= 100_000 + 65_536 + 1000, "{endless:?}");
    assert!(endless.count_total < 20, "{endless:?}");

    headers.insert("content-length", u64::MAX.into());
    assert!(held(&headers).bytes_max < 1000);
}
