use jiff::Timestamp;
use sent_webhook::{Receiver, Verifier};
use sent_webhook_tests::client::Request;

use crate::server::{Server, Stack, sample};

crate::on_every_stack! {
    only_the_whole_signature_passes,
    the_good_signature_is_found_anywhere_in_a_list,
    proxies_may_repeat_or_fold_but_not_split,
    ambiguous_headers_are_refused,
    a_missing_header_is_refused_before_the_body,
    time_is_exact_and_never_overflows,
}

const SIGNATURE: &str = "webhook-signature";
const WRONG: &str = "v1,AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

async fn only_the_whole_signature_passes(stack: Stack) {
    let server = Server::start(stack);
    let request = server.fresh();
    let good = request.header(SIGNATURE);
    let prefixes = (0..good.len()).map(|length| good[..length].to_owned());
    for bad in prefixes.chain([format!("{good}A"), format!("{good}=")]) {
        server
            .expect(
                &request.clone().with(SIGNATURE, bad),
                "401 malformed_header",
            )
            .await;
    }
    server.expect(&request, "200").await;
}

async fn the_good_signature_is_found_anywhere_in_a_list(stack: Stack) {
    let server = Server::start(stack);
    for other in ["junk", "v1", "v1,!!", "v1a,GOOD", WRONG] {
        for list in [
            "v1,GOOD OTHER",
            "OTHER v1,GOOD OTHER",
            "OTHER v1,GOOD",
            "OTHER",
        ] {
            let request = server.fresh();
            let value = list.replace("OTHER", other);
            let value = value.replace("GOOD", &request.header(SIGNATURE)[3..]);
            let verdict = match (list, other) {
                ("OTHER", WRONG) => "401 signature_mismatch",
                ("OTHER", _) => "401 malformed_header",
                _ => "200",
            };
            server
                .expect(&request.with(SIGNATURE, value), verdict)
                .await;
        }
    }
}

async fn proxies_may_repeat_or_fold_but_not_split(stack: Stack) {
    let server = Server::start(stack);
    for (lines, verdict) in [
        (&["v1,GOOD", WRONG][..], "200"),
        (&[WRONG, "v1,GOOD"], "200"),
        (&[&format!("v1,GOOD, {WRONG}")], "200"),
        (&[&format!("{WRONG},v1,GOOD")], "200"),
        (&["v1", "GOOD"], "401 malformed_header"),
        (&["v1, GOOD"], "401 malformed_header"),
    ] {
        let request = server.fresh();
        let good = request.header(SIGNATURE);
        let request = lines
            .iter()
            .fold(request.without(SIGNATURE), |request, line| {
                request.plus(SIGNATURE, line.replace("GOOD", &good[3..]))
            });
        let answer = server.expect(&request, verdict).await;
        assert_eq!(answer.body.contains("proxy splits"), answer.status == 401);
    }
}

async fn ambiguous_headers_are_refused(stack: Stack) {
    let server = Server::start(stack);
    for name in ["webhook-id", "webhook-timestamp"] {
        let request = server.fresh();
        let value = request.header(name);
        server
            .expect(&request.clone().plus(name, "1"), "401 malformed_header")
            .await;
        let second = request.clone().with(name, "1").plus(name, &value);
        server.expect(&second, "401 malformed_header").await;
        let mixed = request
            .clone()
            .without(name)
            .plus(&format!("x-{name}"), &value);
        server.expect(&mixed, "401 missing_header").await;
        server.expect(&request.plus(name, value), "200").await;
    }
}

async fn a_missing_header_is_refused_before_the_body(stack: Stack) {
    let server = Server::start(stack);
    for (signer, prefix) in server.versions() {
        for part in ["id", "timestamp", "signature"] {
            let name = format!("{prefix}-{part}");
            let request = Request::of(&sample(), signer).without(&name);
            let head = request.open(server.address, "content-length: 500").await;
            let answer = head.unwrap().answer().await.unwrap();
            assert_eq!(answer.verdict(), "401 missing_header");
            assert!(answer.body.contains(&name), "{}", answer.body);
        }
    }
    assert_eq!(server.runs(), 0);
}

async fn time_is_exact_and_never_overflows(stack: Stack) {
    const NOW: i64 = 1_790_000_000;
    let clock = || Timestamp::from_second(NOW).unwrap();
    let server = Server::with(stack, |secret| {
        Receiver::builder(Verifier::new(secret).clock(clock))
    });
    for (second, verdict) in [
        (NOW - 300, "200"),
        (NOW + 300, "200"),
        (NOW - 301, "401 timestamp_too_old"),
        (NOW + 301, "401 timestamp_in_future"),
        (NOW * 1000, "401 timestamp_in_future"),
        (i64::MIN, "401 timestamp_too_old"),
        (NOW + i64::MIN, "401 timestamp_too_old"),
        (i64::MAX, "401 timestamp_in_future"),
    ] {
        let request = server.fresh().with("webhook-timestamp", second.to_string());
        let signature = server
            .v2
            .signature(&request.header("webhook-id"), second, &request.body);
        let answer = server
            .expect(&request.with(SIGNATURE, signature), verdict)
            .await;
        assert_eq!(answer.body.contains("milliseconds"), second == NOW * 1000);
    }
    let long = server.fresh().with("webhook-timestamp", "9".repeat(300));
    server.expect(&long, "401 malformed_header").await;
}
