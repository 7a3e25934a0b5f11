//! Seeded properties, and agreement with the `standardwebhooks` crate.

use std::iter::repeat_with;

use fastrand::Rng;
use http::HeaderMap;
use jiff::Timestamp;
use sent_webhook::{Event, Payload, Secret, Secrets, Signer, Verifier, testing::Sample};
use serde::de::IgnoredAny;
use serde_json::json;
use standardwebhooks::Webhook;

const NOW: Timestamp = Timestamp::constant(1_790_000_000, 0);

fn secret(rng: &mut Rng) -> Secret {
    // Up to twice the hash's block, past which HMAC hashes its key.
    let length = 4 * rng.usize(4..44);
    let base64: String = repeat_with(|| rng.alphanumeric()).take(length).collect();
    base64.parse().unwrap()
}

fn bytes(rng: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(..=most)];
    rng.fill(&mut bytes);
    bytes
}

#[test]
fn each_library_verifies_what_the_other_signs() {
    let mut rng = Rng::with_seed(1);
    for round in 0..200 {
        let secret = secret(&mut rng);
        let peer = Webhook::new(&secret.reveal()).unwrap();
        let body: String = repeat_with(|| rng.char(..)).take(round).collect();
        let id = format!("msg_{}", "x".repeat(round));

        let rotating = Secrets::new([self::secret(&mut rng), secret.clone()]).unwrap();
        let ours = Signer::new(rotating).sign(&id, body.as_bytes()).unwrap();
        peer.verify(body.as_bytes(), &ours).unwrap();

        let theirs = [
            (
                "webhook-signature",
                peer.sign(&id, NOW.as_second(), body.as_bytes()).unwrap(),
            ),
            ("webhook-timestamp", NOW.as_second().to_string()),
            ("webhook-id", id),
        ];
        Verifier::new(secret)
            .clock(|| NOW)
            .verify(&theirs, body)
            .unwrap();
    }
}

#[test]
fn any_changed_byte_fails() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..40 {
        let (secret, body) = (secret(&mut rng), bytes(&mut rng, 150));
        let headers: HeaderMap = Signer::new(secret.clone())
            .at(NOW)
            .sign("msg_1", &body)
            .unwrap();
        let names = ["webhook-id", "webhook-timestamp", "webhook-signature"];
        let [id, time, signature] = names.map(|name| headers[name].as_bytes().to_vec());
        let parts = [id, time, signature, body];

        let verifier = Verifier::new(secret).clock(|| NOW);
        let passes = |[id, time, signature, body]: [Vec<u8>; 4]| {
            let lines: Vec<_> = names.into_iter().zip([id, time, signature]).collect();
            verifier.verify(&lines[..], body).is_ok()
        };
        assert!(passes(parts.clone()));
        for part in 0..4 {
            for at in 0..parts[part].len() {
                let (mut changed, mut cut) = (parts.clone(), parts.clone());
                changed[part][at] ^= rng.u8(1..);
                cut[part].remove(at);
                assert!(!passes(changed) && !passes(cut), "byte {at} of part {part}");
            }
        }
    }
}

#[test]
fn no_headers_pass_or_panic() {
    let mut rng = Rng::with_seed(3);
    let verifier = Verifier::new(secret(&mut rng)).clock(|| NOW);
    let signature = format!("v1,{}=", "A".repeat(43));
    let pieces = [
        "v1",
        ",",
        " ",
        ".",
        "-",
        "=",
        "1790000000",
        "9223372036854775808",
        &signature,
    ];
    for _ in 0..20_000 {
        let mut lines = Vec::new();
        for _ in 0..rng.usize(..10) {
            let prefix = rng
                .choice(["webhook", "webhook", "X-Webhook", "svix"])
                .unwrap();
            let name = rng
                .choice(["id", "timestamp", "signature", "event-id"])
                .unwrap();
            let mut value = Vec::new();
            for _ in 0..rng.usize(..3) {
                match pieces.get(rng.usize(..=pieces.len())) {
                    Some(piece) => value.extend(piece.bytes()),
                    None => value.extend(bytes(&mut rng, 50)),
                }
            }
            lines.push((format!("{prefix}-{name}"), value));
        }
        let rejection = verifier.verify(&lines[..], bytes(&mut rng, 9)).unwrap_err();
        assert_eq!(rejection.kind().status(), 401);
    }
}

#[test]
fn a_mangled_body_parses_exactly_when_it_is_still_an_object() {
    let mut rng = Rng::with_seed(4);
    for name in Sample::names() {
        let body = Sample::new(name).unwrap().at(NOW).body();
        for _ in 0..300 {
            let mut body = body.to_vec();
            let at = rng.usize(..body.len());
            let pieces = [
                "",
                "\"",
                "\\",
                "{",
                "]",
                ":",
                "null",
                "-1e9",
                "\u{0}",
                "\",\"x\":\"",
            ];
            let end = body.len().min(at + rng.usize(..4));
            body.splice(at..end, rng.choice(pieces).unwrap().bytes());

            let is_object = str::from_utf8(&body).is_ok_and(|text| {
                text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
            });
            let event = Event::from_slice(&body);
            assert_eq!(event.is_ok(), is_object, "{}", body.escape_ascii());
            assert!(!event.is_ok_and(|event| event.key().contains('\0')));
        }
    }
}

#[test]
fn any_text_comes_back_whole_however_it_is_spelled() {
    let mut rng = Rng::with_seed(5);
    let alphabet: Vec<_> = "aaaaaaaa \"\\/\n\0\u{1f}!#]\u{7f}é\u{2028}🎉"
        .chars()
        .collect();
    for _ in 0..3000 {
        let length = rng.usize(..30);
        let text: String = repeat_with(|| rng.choice(&alphabet).unwrap())
            .take(length)
            .collect();
        let json = json!({ "event": "message.received", "payload": { &text: 1, "from": "1", "text": text } });
        let escaped = json.to_string().replace("\"text\"", r#""t\u0065xt""#);
        for body in [json.to_string(), format!("\t{json:#}\r\n"), escaped] {
            let event = Event::from_slice(body.as_bytes()).unwrap();
            assert!(
                matches!(event.payload(), Payload::Inbound(m) if m.text.as_ref() == Some(&text)),
                "{body}"
            );
        }
    }
}
