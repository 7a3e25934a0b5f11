use std::{
    hint::black_box,
    iter::repeat_with,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use jiff::Timestamp;
use sent_webhook::{Secret, Secrets, Signer, Verifier};
use sent_webhook_tests::race::{Contender, race};
use sha2::{Digest, Sha256};
use standardwebhooks::Webhook;

use crate::delivery;

const ROUNDS: usize = 200;

type Deliveries = Vec<(HeaderMap, Bytes)>;

fn batch(signer: &Signer, size: usize) -> Deliveries {
    repeat_with(|| delivery(signer, size))
        .take((200_000 / size).max(8))
        .collect()
}

fn contender<'a>(
    name: &'static str,
    deliveries: &'a Deliveries,
    accepts: impl Fn(&HeaderMap, &Bytes) -> bool + 'a,
) -> Contender<'a> {
    let run = move || -> Duration {
        let started = Instant::now();
        for (headers, body) in deliveries {
            assert!(accepts(black_box(headers), black_box(body)));
        }
        started.elapsed() / deliveries.len() as u32
    };
    (name, Box::new(run))
}

fn ours<'a>(
    name: &'static str,
    deliveries: &'a Deliveries,
    secrets: impl Into<Secrets>,
) -> Contender<'a> {
    let verifier = Verifier::new(secrets);
    contender(name, deliveries, move |headers, body| {
        black_box(verifier.verify(headers, body.clone())).is_ok()
    })
}

/// What the docs of `hmac` and `sha2` lead to.
fn plain(key: &[u8], headers: &HeaderMap, body: &[u8]) -> Option<()> {
    let header = |name| headers.get(name)?.to_str().ok();
    let (id, timestamp) = (header("webhook-id")?, header("webhook-timestamp")?);
    let mac = Hmac::<Sha256>::new_from_slice(key).ok()?;
    let mac = mac
        .chain_update(format!("{id}.{timestamp}."))
        .chain_update(body);
    let signed = header("webhook-signature")?.split(' ').any(|signature| {
        let signature = signature
            .strip_prefix("v1,")
            .and_then(|text| BASE64_STANDARD.decode(text).ok());
        signature.is_some_and(|signature| mac.clone().verify_slice(&signature).is_ok())
    });
    (signed
        && Timestamp::now()
            .as_second()
            .abs_diff(timestamp.parse().ok()?)
            <= 300)
        .then_some(())
}

pub(crate) fn against_others(secret: &Secret) {
    let peer = Webhook::new(&secret.reveal()).unwrap();
    let key = BASE64_STANDARD.decode(&secret.reveal()[6..]).unwrap();
    for size in [450, 4096, 65_536] {
        let deliveries = batch(&Signer::new(secret.clone()), size);
        // The id, the time and two full stops, and then one block for HMAC's outer hash.
        let blocks = vec![0; 48 + size + 64];
        let contenders = vec![
            ours("sent-webhook", &deliveries, secret.clone()),
            contender("standardwebhooks", &deliveries, |headers, body| {
                peer.verify(body, headers).is_ok()
            }),
            contender("plain hmac + sha2", &deliveries, |headers, body| {
                plain(&key, headers, body).is_some()
            }),
            contender("bare SHA-256", &deliveries, |_, _| {
                black_box(Sha256::digest(black_box(&blocks))).len() == 32
            }),
        ];
        let results = race(
            &format!("The signature check, {size} B"),
            ROUNDS,
            contenders,
        );
        results.ratio("standardwebhooks", "sent-webhook");
        results.ratio("sent-webhook", "bare SHA-256");
        results.ratio("plain hmac + sha2", "sent-webhook");
        results.ratio("standardwebhooks", "bare SHA-256");
    }
}

pub(crate) fn growth(secret: &Secret) {
    // The worst case: the one that matches is the last of ten.
    let others = repeat_with(|| Secret::generate().unwrap()).take(9);
    let ten = Secrets::new(others.chain([secret.clone()])).unwrap();
    let signer = Signer::new(secret.clone());
    let [small, large, huge] = [450, 45_000, 450_000].map(|size| batch(&signer, size));
    let listed = batch(&Signer::new(ten.clone()), 450);
    let verifier = Verifier::new(secret.clone());
    let whole = |headers: &HeaderMap, body: &Bytes| {
        let delivery = verifier.verify(headers, body.clone()).unwrap();
        black_box(delivery.keys());
        delivery.event().is_ok()
    };
    let contenders = vec![
        ours("one of each", &small, secret.clone()),
        ours("ten secrets", &small, ten),
        ours("ten signatures", &listed, secret.clone()),
        contender("45 kB, parsed and keyed", &large, whole),
        contender("450 kB, parsed and keyed", &huge, whole),
    ];
    let results = race("Ten times the input", ROUNDS, contenders);
    results.ratio("450 kB, parsed and keyed", "45 kB, parsed and keyed");
    results.ratio("ten secrets", "one of each");
    results.ratio("ten signatures", "one of each");
}
