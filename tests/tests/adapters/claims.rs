//! Failures, hang-ups and concurrent copies.

use std::{future::pending, time::Duration};

use futures_util::future::join_all;
use sent_webhook::{
    BoxError, Receiver,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, Settlement},
    receiver::OnStoreFailure,
};
use tokio::time::timeout;

use crate::server::{Plan, Server, Stack};

crate::on_every_stack! {
    a_failure_or_panic_lets_the_retry_run_at_once,
    a_hang_up_loses_nothing,
    concurrent_copies_wait_for_one_run,
    a_waiting_copy_takes_over_a_released_claim,
    a_copy_that_has_waited_long_enough_gets_409,
    a_store_that_fails_or_hangs_loses_no_event,
}

fn waiting(stack: Stack, wait: Duration) -> Server {
    Server::with(stack, |secret| {
        Receiver::builder(secret).wait_for_copy(wait)
    })
}

async fn a_failure_or_panic_lets_the_retry_run_at_once(stack: Stack) {
    let server = waiting(stack, Duration::ZERO);
    let request = server.fresh();
    for status in [500, 429, 302] {
        server.plan(Plan::Answer(status));
        let answer = server.expect(&request, &status.to_string()).await;
        assert_eq!(answer.headers["x-outcome"], "failed");
    }
    server.plan(Plan::Panic);
    assert!(request.send(server.address).await.is_err());
    server.plan(Plan::Answer(204));
    server.expect(&request, "204").await;
    server.expect(&request, "200 duplicate").await;
}

async fn a_hang_up_loses_nothing(stack: Stack) {
    let server = Server::start(stack);
    let (request, mut held) = (server.fresh(), server.hold());
    let connection = request.start(server.address).await.unwrap();
    server.reaches(1).await;
    drop(connection);
    if stack == Stack::Actix {
        // It may run the handler on, and then the handler's answer decides.
        held.send(500).ok();
    } else {
        held.closed().await;
    }
    server.expect(&request, "200").await;
}

async fn concurrent_copies_wait_for_one_run(stack: Stack) {
    let server = waiting(stack, Duration::from_secs(60));
    let (request, held) = (server.fresh(), server.hold());
    let copies = join_all((0..32).map(|_| request.start(server.address))).await;
    let mut copies: Vec<_> = copies.into_iter().map(Result::unwrap).collect();
    server.reaches(1).await;

    let early = copies
        .iter()
        .map(|copy| timeout(Duration::from_millis(200), copy.0.readable()));
    assert!(
        join_all(early).await.iter().all(Result::is_err),
        "a copy was answered early"
    );

    held.send(200).unwrap();
    let answers = join_all(copies.iter_mut().map(|copy| copy.answer())).await;
    let mut verdicts: Vec<_> = answers
        .into_iter()
        .map(|answer| answer.unwrap().verdict())
        .collect();
    verdicts.sort();
    assert_eq!(verdicts[0], "200");
    assert_eq!(verdicts[1..], ["200 duplicate"; 31]);
    assert_eq!(server.runs(), 1);
}

async fn a_waiting_copy_takes_over_a_released_claim(stack: Stack) {
    let server = waiting(stack, Duration::from_secs(60));
    let (request, held) = (server.fresh(), server.hold());
    let mut first = request.start(server.address).await.unwrap();
    server.reaches(1).await;
    let mut copy = request.start(server.address).await.unwrap();
    assert!(
        timeout(Duration::from_millis(50), copy.0.readable())
            .await
            .is_err()
    );

    held.send(503).unwrap();
    assert_eq!(first.answer().await.unwrap().verdict(), "503");
    assert_eq!(copy.answer().await.unwrap().verdict(), "200");
    assert_eq!(server.runs(), 2);
}

async fn a_copy_that_has_waited_long_enough_gets_409(stack: Stack) {
    let server = waiting(stack, Duration::from_millis(30));
    let (request, _held) = (server.fresh(), server.hold());
    let _first = request.start(server.address).await.unwrap();
    server.reaches(1).await;
    let answer = server.expect(&request, "409 in_progress").await;
    assert_eq!(answer.headers["retry-after"], "5");
}

#[derive(Clone, Copy)]
enum Broken {
    Failing,
    Hanging,
}

impl Broken {
    async fn answer<T>(self) -> Result<T, BoxError> {
        match self {
            Self::Failing => Err("postgres://user:password@host".into()),
            Self::Hanging => pending().await,
        }
    }
}

impl DedupeStore for Broken {
    async fn claim(&self, _: &Claim) -> Result<ClaimStatus, BoxError> {
        self.answer().await
    }

    async fn settle(&self, _: &Claim, _: Settlement) -> Result<(), BoxError> {
        self.answer().await
    }

    fn settle_detached(&self, _: Claim, _: Settlement) {}

    async fn forget(&self, _: Key) -> Result<bool, BoxError> {
        self.answer().await
    }
}

async fn a_store_that_fails_or_hangs_loses_no_event(stack: Stack) {
    for store in [Broken::Failing, Broken::Hanging] {
        let broken = |secret| {
            Receiver::builder(secret)
                .store(store)
                .store_timeout(Duration::from_millis(30))
        };
        let server = Server::with(stack, broken);
        server.expect(&server.fresh(), "200").await;

        let strict = |secret| broken(secret).on_store_failure(OnStoreFailure::Refuse);
        let server = Server::with(stack, strict);
        let answer = server
            .expect(&server.fresh(), "503 store_unavailable")
            .await;
        assert!(answer.headers.contains_key("retry-after"));
        assert!(!answer.body.contains("password"));
    }
}
