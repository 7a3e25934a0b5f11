use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use sent_webhook::{
    Delivery, Rejection,
    RejectionKind::{self, *},
    Secret, Secrets, Signer, Verifier, WebhookVersion,
};

use crate::{NOW, secret, signer, time, v1, v2, verifier};

fn verify(id: &str, timestamp: &str, signature: &str) -> Result<Delivery, Rejection> {
    let headers = [
        ("webhook-id", id),
        ("webhook-timestamp", timestamp),
        ("webhook-signature", signature),
    ];
    verifier().verify(&headers, "{}")
}

fn signed_at(second: i64) -> Result<Delivery, Rejection> {
    let signature = signer().signature("id", second, b"{}");
    verify("id", &second.to_string(), &signature)
}

fn kind(result: Result<Delivery, Rejection>) -> Option<RejectionKind> {
    result.err().map(|rejection| rejection.kind())
}

#[test]
fn the_standard_webhooks_vector_verifies_and_is_reproduced() {
    let secret: Secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".parse().unwrap();
    let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", r#"{"test": 2432232314}"#);
    let signature = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let made = Signer::new(secret.clone()).signature(id, 1_614_265_330, body.as_bytes());
    assert_eq!(made, signature);

    let verifier = Verifier::new(secret).clock(|| time(1_614_265_330));
    for (prefix, version) in [("Webhook", "2"), ("svix", "2"), ("X-WEBHOOK", "1")] {
        let headers = [
            (format!("{prefix}-Id"), id),
            (format!("{prefix}-Timestamp"), "1614265330"),
            (format!("{prefix}-Signature"), signature),
        ];
        let delivery = verifier.verify(&headers, body).unwrap();
        assert_eq!(delivery.version().to_string(), version);
        assert_eq!(delivery.signed_id(), id);
        assert_eq!(delivery.signed_at(), time(1_614_265_330));
    }
}

#[test]
fn the_window_is_exact() {
    for (offset, expected) in [
        (-301, Some(TimestampTooOld)),
        (-300, None),
        (300, None),
        (301, Some(TimestampInFuture)),
    ] {
        assert_eq!(kind(signed_at(NOW + offset)), expected, "{offset}");
    }
    let late = signed_at(NOW - 400).unwrap_err().to_string();
    assert!(late.contains("400 s behind"), "{late}");
    let milliseconds = signed_at(NOW * 1000).unwrap_err();
    assert!(milliseconds.to_string().contains("milliseconds"));

    let headers = signer().at(time(NOW - 11)).sign("id", b"{}").unwrap();
    let within = |seconds| verifier().tolerance(Duration::from_secs(seconds));
    assert!(within(11).verify(&headers, "{}").is_ok());
    assert!(within(10).verify(&headers, "{}").is_err());
}

#[test]
fn extreme_times_are_refused() {
    for second in [i64::MIN, NOW + i64::MIN, -1, 0] {
        assert_eq!(kind(signed_at(second)), Some(TimestampTooOld));
    }
    assert_eq!(kind(signed_at(i64::MAX)), Some(TimestampInFuture));
    let signature = signer().signature("id", NOW, b"{}");
    for text in ["", "1790000000.0", "0x6a", &"9".repeat(300)] {
        assert_eq!(kind(verify("id", text, &signature)), Some(MalformedHeader));
    }
    // The same number, but not the bytes that were signed.
    let respelled = verify("id", "01790000000", &signature);
    assert_eq!(kind(respelled), Some(SignatureMismatch));
}

#[test]
fn every_bit_of_a_signature_counts() {
    let good = signer().signature("id", NOW, b"{}");
    let bytes = BASE64_STANDARD.decode(&good[3..]).unwrap();
    for bit in 0..256 {
        let mut bytes = bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        let bad = format!("v1,{}", BASE64_STANDARD.encode(bytes));
        let result = verify("id", "1790000000", &bad);
        assert_eq!(kind(result), Some(SignatureMismatch));
    }
    // Also 44 characters, but of 31 bytes.
    let short = format!("v1,{}", BASE64_STANDARD.encode(&bytes[..31]));
    let result = verify("id", "1790000000", &short);
    assert_eq!(kind(result), Some(MalformedHeader));
}

#[test]
fn two_differences_do_not_cancel_out() {
    let good = signer().signature("id", NOW, b"{}");
    let swapped = format!("v1,{}{}{}", &good[7..11], &good[3..7], &good[11..]);
    assert_eq!(
        kind(verify("id", "1790000000", &swapped)),
        Some(SignatureMismatch)
    );
}

#[test]
fn signatures_on_several_lines_are_all_read() {
    for line in [0, 1] {
        let mut lines = ["other", "another"].map(|id| signer().signature(id, NOW, b"{}"));
        lines[line] = signer().signature("id", NOW, b"{}");
        let mut headers = v2("id", "{}");
        headers.insert("webhook-signature", lines[0].parse().unwrap());
        headers.append("webhook-signature", lines[1].parse().unwrap());
        assert!(verifier().verify(&headers, "{}").is_ok());
    }
}

#[test]
fn only_v1_signatures_count_and_sixteen_at_most() {
    let good = signer().signature("id", NOW, b"{}");
    let other = signer().signature("other", NOW, b"{}");
    let check = |header: String| verify("id", "1790000000", &header);
    let list = |others| format!("{}{good}", format!("{other} ").repeat(others));
    assert!(check(list(15)).is_ok());
    assert!(check(list(16)).unwrap_err().to_string().contains("16"));

    let scheme = check(good.replace("v1,", "v2,")).unwrap_err();
    assert!(scheme.to_string().contains("of the form v1,"));
    let split = check(good.replace("v1,", "")).unwrap_err();
    assert!(split.to_string().contains("proxy"));
}

#[test]
fn ids_have_limits_and_stay_printable() {
    let signed = |id: &str| verify(id, "1790000000", &signer().signature(id, NOW, b"{}"));
    for good in [&"x".repeat(256), "a.b.c", "1.2", "7"] {
        assert_eq!(signed(good).unwrap().event_id(), Some(good));
    }
    for bad in ["", &"x".repeat(257), "a.1790000000.b"] {
        assert_eq!(kind(signed(bad)), Some(MalformedHeader), "{bad}");
        assert!(signer().sign(bad, b"{}").is_err());
    }
    assert_eq!(signed("é\0").unwrap().signed_id(), r"\xc3\xa9\x00");
    assert_eq!(
        signer().sign("", b"{}").unwrap_err().to_string(),
        "the id is empty"
    );
    assert!(signer().sign(" padded", b"{}").is_err());
    assert!(signer().sign("two\nlines", b"{}").is_err());
}

#[test]
fn a_request_cannot_be_cut_anew_at_a_number_in_its_body() {
    let body = format!("see .{NOW}.{{}}");
    let signature = signer().signature("id", NOW - 86_400, body.as_bytes());
    let id = format!("id.{}.see ", NOW - 86_400);
    assert_eq!(signer().signature(&id, NOW, b"{}"), signature);
    let result = verify(&id, "1790000000", &signature);
    assert_eq!(kind(result), Some(MalformedHeader));
}

#[test]
fn the_event_id_is_never_the_endpoints() {
    let id = |headers| {
        let delivery = verifier().verify(&headers, "{}")?;
        Ok::<_, Rejection>(delivery.event_id().map(str::to_owned))
    };
    assert_eq!(id(v1(Some("e"), "{}")), Ok(Some("e".into())));
    assert_eq!(id(v1(None, "{}")), Ok(None));

    let with = |mut headers: http::HeaderMap, value: &str| {
        headers.append("x-webhook-event-id", value.parse().unwrap());
        headers
    };
    assert_eq!(id(with(v1(None, "{}"), "")), Ok(None));
    assert_eq!(id(with(v1(Some("e"), "{}"), "e")), Ok(Some("e".into())));
    assert!(id(with(v1(Some("e"), "{}"), "f")).is_err());
    assert!(id(with(v1(None, "{}"), &"x".repeat(257))).is_err());
    assert_eq!(id(with(v2("e", "{}"), "f")), Ok(Some("e".into())));
}

#[test]
fn one_complete_set_of_headers_is_used() {
    let mut both = v1(Some("one"), "{}");
    both.extend(v2("two", "{}"));
    let version = |headers: &_| verifier().verify(headers, "{}").unwrap().version();
    assert_eq!(version(&both), WebhookVersion::V2);
    both.remove("webhook-signature");
    assert_eq!(version(&both), WebhookVersion::V1);

    let none = verifier().verify(&http::HeaderMap::new(), "{}");
    assert!(none.unwrap_err().to_string().contains("no webhook-*"));
    let one = verifier().verify(&[("x-webhook-id", "e")], "{}");
    assert!(one.unwrap_err().to_string().contains("x-webhook-timestamp"));
}

#[test]
fn a_delivery_says_which_secret_matched() {
    let new = Secret::generate().unwrap();
    let both = Secrets::new([new.clone(), secret()]).unwrap();
    let verifier = verifier();
    verifier.clone().set_secrets(both.clone());

    let old = verifier.verify(&v2("e", "{}"), "{}").unwrap();
    assert_eq!(old.secret_index(), 1);
    assert_eq!(old.secret_fingerprint(), secret().fingerprint());
    let overlap = Signer::new(both).at(time(NOW)).sign("e", b"{}").unwrap();
    assert_eq!(verifier.verify(&overlap, "{}").unwrap().secret_index(), 0);

    verifier.set_secrets(new);
    let retired = verifier.verify(&v2("e", "{}"), "{}");
    assert_eq!(kind(retired), Some(SignatureMismatch));
}

#[test]
fn debug_leaves_out_bodies_and_secrets() {
    let body = r#"{"event":"message.received","payload":{"from":"+12025550143","text":"481516"}}"#;
    let delivery = verifier().verify(&v2("evt_1", body), body).unwrap();
    let event = delivery.event().unwrap();
    let shown = format!("{delivery:?} {event:?} {:?} {:?}", verifier(), signer());
    for wanted in ["evt_1", "message.received", "tolerance"] {
        assert!(shown.contains(wanted), "{shown}");
    }
    for private in ["481516", "2025550143", &secret().reveal()[6..14]] {
        assert!(!shown.contains(private), "{shown}");
    }
}
