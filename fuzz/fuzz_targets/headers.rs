//! Only the id, time and body that were signed ever verify.
//!
//! The input is `name:value` lines, and then a NUL and the body. `$` stands for a good signature.

#![no_main]

use std::sync::LazyLock;

use jiff::Timestamp;
use sent_webhook::{Secret, Signer, Verifier};

const NOW: Timestamp = Timestamp::constant(1000, 0);
const BODY: &[u8] = b"a.1001.b";

static SIGNED: LazyLock<(Verifier, String)> = LazyLock::new(|| {
    let secret: Secret = "ZnV6emluZyBvbmx5".parse().unwrap();
    let signature = Signer::new(secret.clone()).signature("e", 1000, BODY);
    (
        Verifier::new(secret).clock(|| NOW),
        signature[3..].to_owned(),
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (verifier, signature) = &*SIGNED;
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (head, body) = (parts.next().unwrap(), parts.next().unwrap_or(BODY));
    let lines = Vec::from_iter(head.split(|&byte| byte == b'\n').map(|line| {
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let name = String::from_utf8_lossy(parts.next().unwrap());
        let pieces = parts.next().unwrap_or_default().split(|&byte| byte == b'$');
        (name, Vec::from_iter(pieces).join(signature.as_bytes()))
    }));

    match verifier.verify(&lines[..], body.to_vec()) {
        Ok(delivery) => {
            assert_eq!(
                (delivery.signed_id(), delivery.signed_at(), body),
                ("e", NOW, BODY)
            );
            let id = delivery.event_id().unwrap_or_default();
            assert!(id.chars().all(|c| matches!(c, ' '..='~')));
            assert_ne!(delivery.keys().event(), delivery.keys().signed());
        }
        Err(rejection) => {
            assert_eq!(rejection.kind().status(), 401);
            assert!(!rejection.to_string().contains(&signature[..8]));
        }
    }
});
