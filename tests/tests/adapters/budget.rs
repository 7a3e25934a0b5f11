//! Large bodies share a budget and a deadline, and small ones are outside both.

use std::time::Duration;

use sent_webhook::Receiver;
use sent_webhook_tests::{client::Request, eventually};

use crate::{
    on_every_stack,
    server::{Server, Stack, sample},
};

on_every_stack!(
    a_full_budget_refuses_only_large_bodies,
    only_a_large_body_has_a_deadline
);

fn large(server: &Server) -> Request {
    Request::of(&sample().text(&"x".repeat(70_000)), &server.v2)
}

async fn a_full_budget_refuses_only_large_bodies(stack: Stack) {
    let server = Server::with(stack, |secret| {
        Receiver::builder(secret)
            .large_body_budget(100_000)
            .large_body_timeout(Duration::MAX)
    });
    let probe = async || {
        large(&server)
            .open(server.address, "content-length: 70000")
            .await
            .unwrap()
    };
    // Of two that never send their bodies, one holds the budget and the other is refused.
    let (mut a, mut b) = (probe().await, probe().await);
    let refusal =
        tokio::select! { answer = a.answer() => answer, answer = b.answer() => answer }.unwrap();
    assert_eq!(
        (
            &*refusal.verdict(),
            refusal.headers["retry-after"].as_bytes()
        ),
        ("503 overloaded", &b"5"[..])
    );

    let mut chunked = large(&server)
        .open(server.address, "transfer-encoding: chunked")
        .await
        .unwrap();
    chunked.chunk(&[b' '; 65_537]).await.unwrap();
    assert_eq!(chunked.answer().await.unwrap().verdict(), "503 overloaded");
    server
        .expect(
            &Request::of(&sample().text(&"x".repeat(60_000)), &server.v2),
            "200",
        )
        .await;

    drop((a, b));
    let is_taken = async || {
        large(&server)
            .send(server.address)
            .await
            .is_ok_and(|answer| answer.status == 200)
    };
    eventually("the budget is free again", is_taken).await;
}

async fn only_a_large_body_has_a_deadline(stack: Stack) {
    let server = Server::with(stack, |secret| {
        Receiver::builder(secret).large_body_timeout(Duration::from_millis(50))
    });
    let small = server.fresh();
    let mut slow = small
        .open(server.address, "transfer-encoding: chunked")
        .await
        .unwrap();
    let mut stalled = large(&server)
        .open(server.address, "content-length: 70000")
        .await
        .unwrap();
    assert_eq!(
        stalled.answer().await.unwrap().verdict(),
        "503 body_too_slow"
    );
    slow.chunk(&small.body).await.unwrap();
    slow.chunk(b"").await.unwrap();
    assert_eq!(slow.answer().await.unwrap().verdict(), "200");
}
