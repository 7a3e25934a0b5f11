use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use sent_webhook::{
    BoxError, Outcome, Receiver, Secret, Tenant, TenantRequest,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, MemoryStore, Settlement},
    receiver::{Builder, OnStoreFailure},
};

use crate::{NOW, signer, time, v1, v2, verifier};

const BODY: &str = r#"{"event":"call.answered","timestamp":"2026-05-04T08:30:00Z"}"#;
const MOMENT: Duration = Duration::from_millis(20);

fn builder() -> Builder {
    Receiver::builder(verifier()).wait_for_copy(Duration::ZERO)
}

async fn send_to(receiver: &Receiver, path: &str, headers: &HeaderMap, body: &str) -> &'static str {
    match receiver.admit(path, headers, body.to_owned()).await {
        Ok(admitted) => admitted.finish(StatusCode::OK).await.code(),
        Err(reply) => reply.outcome().code(),
    }
}

async fn send(receiver: &Receiver, headers: &HeaderMap, body: &str) -> &'static str {
    send_to(receiver, "/", headers, body).await
}

#[tokio::test]
async fn the_signing_time_counts_only_when_the_body_has_no_time() {
    for (body, second_copy) in [(BODY, "duplicate"), ("{}", "handled")] {
        let receiver = builder().build();
        assert_eq!(send(&receiver, &v1(Some("a"), body), body).await, "handled");
        let signer = signer().version(sent_webhook::WebhookVersion::V1);
        let later = signer.at(time(NOW + 1)).sign("b", body.as_bytes()).unwrap();
        assert_eq!(send(&receiver, &later, body).await, second_copy);
    }
}

#[tokio::test]
async fn a_replay_under_a_future_id_does_not_suppress_that_event() {
    let receiver = builder().build();
    assert_eq!(send(&receiver, &v1(Some("a"), BODY), BODY).await, "handled");
    assert_eq!(
        send(&receiver, &v1(Some("b"), BODY), BODY).await,
        "duplicate"
    );
    assert_eq!(send(&receiver, &v1(Some("b"), "{}"), "{}").await, "handled");
}

#[tokio::test]
async fn a_supplied_key_joins_two_webhooks_and_none_keeps_the_id() {
    let by_name = |event: &sent_webhook::Event| event.timestamp().map(|_| event.name().to_owned());
    let receiver = builder().event_key(by_name).build();
    assert_eq!(send(&receiver, &v1(Some("a"), BODY), BODY).await, "handled");
    assert_eq!(send(&receiver, &v2("b", BODY), BODY).await, "duplicate");
    assert_eq!(send(&receiver, &v2("c", "{}"), "{}").await, "handled");
    assert_eq!(send(&receiver, &v2("d", "{}"), "{}").await, "handled");

    let key = Key::of_event_key("", "call.answered");
    assert!(receiver.forget(key).await.unwrap());
    assert!(!receiver.forget(key).await.unwrap());
    assert_eq!(send(&receiver, &v2("b", BODY), BODY).await, "handled");
}

#[tokio::test]
async fn consumers_of_one_store_are_kept_apart_by_namespace() {
    let (store, headers) = (MemoryStore::default(), v2("a", BODY));
    for (namespace, expected) in [("x", "handled"), ("y", "handled"), ("x", "duplicate")] {
        let receiver = builder().store(store.clone()).namespace(namespace).build();
        assert_eq!(send(&receiver, &headers, BODY).await, expected);
    }
}

#[tokio::test]
async fn without_dedupe_or_retention_every_copy_is_handled() {
    for builder in [
        builder().without_dedupe(),
        builder().retention(Duration::ZERO),
    ] {
        let receiver = builder.build();
        for _ in 0..2 {
            assert_eq!(send(&receiver, &v2("a", BODY), BODY).await, "handled");
        }
        assert!(!receiver.forget(Key::of_event_id("", "a")).await.unwrap());
    }
}

#[tokio::test]
async fn only_a_2xx_completes_and_a_dropped_finish_does_not_undo_it() {
    let (receiver, headers) = (builder().build(), v2("a", BODY));
    let admit = || receiver.admit("/", &headers, BODY);
    for status in [302, 400, 500] {
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(admit().await.unwrap().finish(status).await, Outcome::Failed);
    }
    drop(admit().await.unwrap());
    drop(admit().await.unwrap().finish(StatusCode::NO_CONTENT));
    assert_eq!(send(&receiver, &headers, BODY).await, "duplicate");
}

#[tokio::test]
async fn a_body_that_is_no_json_is_blamed_only_for_a_400() {
    let (receiver, headers) = (builder().build(), v2("a", "[]"));
    for (status, code) in [(400, "invalid_json"), (500, "failed"), (200, "handled")] {
        let admitted = receiver.admit("/", &headers, "[]").await.unwrap();
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(admitted.finish(status).await.code(), code);
    }
}

#[tokio::test]
async fn the_limit_is_exact_however_the_body_is_cut() {
    for (limit, passes) in [
        (BODY.len(), true),
        (BODY.len() - 1, false),
        (BODY.len() - 9, false),
    ] {
        for size in [1, 7, BODY.len()] {
            let chunks = futures_util::stream::iter(BODY.as_bytes().chunks(size).map(Ok::<_, ()>));
            let (receiver, headers) = (builder().body_limit(limit).build(), v2("a", BODY));
            let refusal = receiver.admit_stream("/", &headers, chunks).await.err();
            assert_eq!(
                refusal.map(|reply| reply.status().as_u16()),
                (!passes).then_some(413)
            );
        }
    }
}

#[tokio::test]
async fn a_waiting_copy_follows_the_first() {
    for (status, expected) in [(StatusCode::OK, "duplicate"), (StatusCode::GONE, "handled")] {
        let (receiver, headers) = (Receiver::new(verifier()), v2("a", BODY));
        let first = receiver.admit("/", &headers, BODY).await.unwrap();
        let mut copy = Box::pin(send(&receiver, &headers, BODY));
        assert_eq!((&mut copy).now_or_never(), None);
        first.finish(status).await;
        assert_eq!(copy.await, expected);
    }
}

#[tokio::test]
async fn a_stale_holder_cannot_release_its_successor() {
    let (store, headers) = (MemoryStore::default(), v2("a", BODY));
    let brief = builder().store(store.clone()).lease(Duration::ZERO).build();
    let receiver = builder().store(store).build();
    let stale = brief.admit("/", &headers, BODY).await.unwrap();
    let _holder = receiver.admit("/", &headers, BODY).await.unwrap();
    drop(stale);
    assert_eq!(send(&receiver, &headers, BODY).await, "in_progress");
}

#[tokio::test]
async fn only_the_same_receiver_recognises_its_delivery() {
    let (receiver, headers) = (builder().build(), v2("a", BODY));
    let admitted = receiver.admit("/", &headers, BODY).await.unwrap();
    assert!(receiver.clone().has_admitted(admitted.delivery()));
    assert!(!builder().build().has_admitted(admitted.delivery()));
    assert!(!receiver.has_admitted(&verifier().verify(&headers, BODY).unwrap()));
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Answer(ClaimStatus),
    Fail,
    Hang,
    InProgressThenFail,
    InProgressButSecondHangs,
}

/// Does as it is told on `claim` and on `settle`, and records the calls.
#[derive(Clone)]
struct Scripted([Act; 2], Arc<Mutex<Vec<String>>>);

impl Scripted {
    fn new(claim: Act, settle: Act) -> Self {
        Self([claim, settle], Arc::default())
    }

    fn receiver(&self) -> Builder {
        builder().store(self.clone()).store_timeout(MOMENT)
    }

    fn calls(&self) -> String {
        self.1.lock().unwrap().join(", ")
    }

    async fn act(&self, call: String, act: Act) -> Result<ClaimStatus, BoxError> {
        self.1.lock().unwrap().push(call);
        match act {
            Act::Answer(status) => Ok(status),
            Act::InProgressThenFail if self.calls() == "claim" => Ok(ClaimStatus::InProgress),
            Act::Fail | Act::InProgressThenFail => Err("down".into()),
            Act::InProgressButSecondHangs if self.calls() != "claim, claim" => {
                Ok(ClaimStatus::InProgress)
            }
            Act::Hang | Act::InProgressButSecondHangs => pending().await,
        }
    }
}

impl DedupeStore for Scripted {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        assert_eq!(claim.lease(), Duration::from_secs(45));
        assert_eq!(claim.retention(), Duration::from_secs(604_800));
        self.act("claim".into(), self.0[0]).await
    }

    async fn settle(&self, _: &Claim, settlement: Settlement) -> Result<(), BoxError> {
        self.act(format!("{settlement:?}"), self.0[1])
            .await
            .map(drop)
    }

    fn settle_detached(&self, _: Claim, settlement: Settlement) {
        self.1
            .lock()
            .unwrap()
            .push(format!("detached {settlement:?}"));
    }

    async fn forget(&self, _: Key) -> Result<bool, BoxError> {
        Err("down".into())
    }
}

#[tokio::test]
async fn the_store_hears_how_every_claim_ends_and_no_more() {
    use {Act::*, ClaimStatus::*, OnStoreFailure::*};
    let ok = Answer(Claimed);
    for (claim, settle, choice, outcome, calls) in [
        (ok, ok, Handle, "handled", "claim, Complete"),
        (Answer(Duplicate), ok, Handle, "duplicate", "claim"),
        (Answer(InProgress), ok, Handle, "in_progress", "claim"),
        (Fail, ok, Handle, "handled", "claim, detached Complete"),
        (Hang, ok, Handle, "handled", "claim, detached Complete"),
        (
            Fail,
            ok,
            Refuse,
            "store_unavailable",
            "claim, detached Release",
        ),
        (
            Hang,
            ok,
            Refuse,
            "store_unavailable",
            "claim, detached Release",
        ),
        (
            ok,
            Fail,
            Refuse,
            "handled",
            "claim, Complete, detached Complete",
        ),
        (
            ok,
            Hang,
            Refuse,
            "handled",
            "claim, Complete, detached Complete",
        ),
    ] {
        let store = Scripted::new(claim, settle);
        let receiver = store.receiver().on_store_failure(choice).build();
        assert_eq!(send(&receiver, &v2("a", BODY), BODY).await, outcome);
        assert_eq!(store.calls(), calls, "{claim:?} {settle:?} {choice:?}");
    }
}

#[tokio::test]
async fn a_store_that_fails_during_the_wait_does_not_let_the_copy_run() {
    let store = Scripted::new(Act::InProgressThenFail, Act::Fail);
    let receiver = store.receiver().wait_for_copy(MOMENT).build();
    assert_eq!(send(&receiver, &v2("a", BODY), BODY).await, "in_progress");
    assert!(store.calls().ends_with("claim, detached Release"));
}

#[tokio::test]
async fn a_waiting_copy_releases_each_claim_whose_answer_it_missed() {
    let store = Scripted::new(Act::InProgressButSecondHangs, Act::Fail);
    let receiver = store.receiver().wait_for_copy(10 * MOMENT).build();
    assert_eq!(send(&receiver, &v2("a", BODY), BODY).await, "in_progress");
    assert!(store.calls().starts_with("claim, claim, detached Release"));
}

#[tokio::test]
async fn the_handler_can_tell_that_the_store_failed() {
    for (act, failed) in [
        (Act::Fail, true),
        (Act::Answer(ClaimStatus::Claimed), false),
    ] {
        let receiver = Scripted::new(act, Act::Fail).receiver().build();
        let admitted = receiver.admit("/", &v2("a", BODY), BODY).await.unwrap();
        assert_eq!(admitted.delivery().store_failed(), failed);
    }
}

#[tokio::test]
async fn a_request_dropped_during_its_claim_releases_it() {
    let store = Scripted::new(Act::Hang, Act::Fail);
    let (receiver, headers) = (store.receiver().build(), v2("a", BODY));
    assert!(receiver.admit("/", &headers, BODY).now_or_never().is_none());
    assert_eq!(store.calls(), "claim, detached Release");
}

#[tokio::test]
async fn a_tenant_is_found_by_path_or_header_and_named_under_the_consumer() {
    let receiver = Receiver::for_tenants(async |request: TenantRequest| {
        let header = request.headers().get("x-tenant");
        let header = header.and_then(|name| name.to_str().ok());
        match header.unwrap_or(&request.last_segment()) {
            "a b" => Ok(Some(Tenant::new("ab", verifier()))),
            "other" => Ok(Some(Tenant::new("other", Secret::generate().unwrap()))),
            "down" => Err(format!("no answer for {}", request.path())),
            _ => Ok(None),
        }
    });
    let (receiver, mut headers) = (receiver.namespace("app").build(), v2("a", BODY));
    for (path, expected) in [
        ("/t/other", "signature_mismatch"),
        ("/t/nobody", "unknown_tenant"),
        ("/t/down", "tenant_unavailable"),
        ("/t/a%20b/", "handled"),
    ] {
        assert_eq!(send_to(&receiver, path, &headers, BODY).await, expected);
    }
    assert!(
        receiver
            .forget(Key::of_event_id("app/ab", "a"))
            .await
            .unwrap()
    );
    headers.insert("x-tenant", "a b".parse().unwrap());
    assert_eq!(send(&receiver, &headers, BODY).await, "handled");
}
