use std::io::Read;

use flate2::{Compression, read::GzEncoder};
use sent_webhook_tests::client::Request;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::server::{Server, Stack, sample};

crate::on_every_stack! {
    bytes_are_verified_and_handed_on_unchanged,
    a_body_may_be_split_anywhere,
    the_limit_is_exact_and_cannot_be_bypassed,
    a_body_that_breaks_off_is_unreadable,
    nothing_is_decompressed,
    a_later_extractor_gets_the_body,
}

const CHUNKED: &str = "transfer-encoding: chunked";
const LIMIT: usize = 1024 * 1024;

fn signed(server: &Server, body: &[u8]) -> Request {
    Request::signed(&server.v2, sample().event_id(), body.to_vec())
}

async fn chunked<'a>(
    server: &Server,
    request: &Request,
    chunks: impl IntoIterator<Item = &'a [u8]>,
) -> String {
    let mut connection = request.open(server.address, CHUNKED).await.unwrap();
    for chunk in chunks.into_iter().chain([&[][..]]) {
        connection.chunk(chunk).await.ok();
        tokio::task::yield_now().await;
    }
    connection.answer().await.unwrap().verdict()
}

async fn bytes_are_verified_and_handed_on_unchanged(stack: Stack) {
    let server = Server::start(stack);
    for body in [
        r#"{"text":"🎉"}"#,
        r#"{"text":"\ud83c\udf89 \u0000"}"#,
        "{\"text\":\"\u{2028}\"}",
        "{\n  \"a\" : 1.0\n}\r\n",
        "\u{feff}{}",
    ] {
        server
            .expect(&signed(&server, body.as_bytes()), "200")
            .await;
        let (delivery, handed_on) = server.last();
        assert_eq!(delivery.unwrap().body(), body);
        assert_eq!(handed_on, body);
    }
    for body in [&b"\xff\xfe"[..], b"", b"[]", b"{"] {
        let request = signed(&server, body);
        server.expect(&request, "400 invalid_json").await;
        server.expect(&request.to("/raw"), "200").await;
        assert_eq!(server.last().1, body);
    }
}

async fn a_body_may_be_split_anywhere(stack: Stack) {
    let server = Server::start(stack);
    let body = r#"{"text":"é🎉"}"#.as_bytes();
    for at in 1..body.len() {
        let halves = [&body[..at], &body[at..]];
        assert_eq!(
            chunked(&server, &signed(&server, body), halves).await,
            "200"
        );
        assert_eq!(server.last().1, body);
    }
    let request = server.fresh();
    assert_eq!(
        chunked(&server, &request, request.body.chunks(1)).await,
        "200"
    );
}

async fn the_limit_is_exact_and_cannot_be_bypassed(stack: Stack) {
    let server = Server::start(stack);
    for (size, verdict) in [(LIMIT, "200"), (LIMIT + 1, "413 body_too_large")] {
        let body = format!("{{{}}}", " ".repeat(size - 2)).into_bytes();
        let request = signed(&server, &body);
        assert_eq!(
            chunked(&server, &request, body.chunks(50_000)).await,
            verdict
        );
        server.expect(&signed(&server, &body), verdict).await;
    }

    let huge = server
        .fresh()
        .open(server.address, "content-length: 9000000000000")
        .await;
    let answer = huge.unwrap().answer().await.unwrap();
    assert_eq!(answer.verdict(), "413 body_too_large");

    // A stream that has not ended, and never will.
    let mut endless = server.fresh().open(server.address, CHUNKED).await.unwrap();
    for _ in 0..=LIMIT / 4096 {
        endless.chunk(&[b' '; 4096]).await.unwrap();
    }
    assert_eq!(
        endless.answer().await.unwrap().verdict(),
        "413 body_too_large"
    );
    assert_eq!(server.runs(), 2);
}

async fn a_body_that_breaks_off_is_unreadable(stack: Stack) {
    let server = Server::start(stack);
    let request = server.fresh();
    // All that was signed arrives, but not all that was promised.
    let promised = format!("content-length: {}", request.body.len() + 1);
    let mut connection = request.open(server.address, &promised).await.unwrap();
    connection.0.write_all(&request.body).await.unwrap();
    connection.0.shutdown().await.unwrap();
    assert_eq!(
        connection.answer().await.unwrap().verdict(),
        "400 body_unreadable"
    );
    assert_eq!(server.runs(), 0);
}

async fn nothing_is_decompressed(stack: Stack) {
    let server = Server::start(stack);
    let plain = server.fresh();
    let mut zipped = Vec::new();
    let mut encoder = GzEncoder::new(&plain.body[..], Compression::fast());
    encoder.read_to_end(&mut zipped).unwrap();

    for (request, verdict) in [
        (signed(&server, &zipped), "400 invalid_json"),
        (plain.with_body(zipped), "401 signature_mismatch"),
    ] {
        server
            .expect(&request.plus("content-encoding", "gzip"), verdict)
            .await;
    }
}

async fn a_later_extractor_gets_the_body(stack: Stack) {
    let server = Server::start(stack);
    let request = server.fresh().to("/json");
    server.expect(&request, "200").await;
    let json = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap();
    assert_eq!(json(&server.last().1), json(&request.body));
}
