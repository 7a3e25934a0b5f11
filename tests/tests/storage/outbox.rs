//! The outbox, against the emulator.

use std::{future::pending, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::Redirect,
    routing::any,
};
use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::{
    BoxError, Payload, Receiver, Tenant, TenantRequest,
    event::{Channel, Inbound},
    testing::Sample,
};
use sent_webhook_emulator::{Emulator, Fault};
use sent_webhook_sqlx::{
    ErrorKind, Handlers, Inbox, JobOutcome, JobTransaction, Outbox, Outgoing, Pool, ReplayFilter,
    SendFilter, SendOutcome, SendReason, SendState, Sent, Verdict, Withdrawal, Worker,
};
use sent_webhook_tests::{
    conversations,
    database::Database,
    eventually,
    log::Log,
    program::{Process, program},
    signal::{after_writes, until},
};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, watch},
    time::timeout,
};

use crate::{HOUR, connect, counts};

sent_webhook_tests::on_both_databases! {
    a_reference_is_sent_once_and_has_one_outcome,
    what_sent_would_refuse_is_refused_at_once,
    a_send_commits_with_the_users_transaction_or_not_at_all,
    each_answer_of_sents_is_retried_or_ends_the_send,
    consent_and_expiry_are_checked_before_every_call,
    a_withdrawal_is_in_time_until_a_call_may_have_been_accepted,
    a_fallback_follows_a_failure_or_a_silence_that_sent_confirms,
    a_pause_holds_for_every_worker_with_that_key,
    a_reply_is_sent_once_from_the_right_number_and_within_the_limit,
    a_campaign_goes_last_and_no_send_takes_a_handlers_slot,
    each_tenant_sends_with_its_own_key_whatever_the_others_do,
    erasure_export_and_pruning_cover_sends,
    an_erasure_changes_no_request_and_frees_its_references,
    a_send_that_is_erased_during_its_call_leaves_no_status,
    a_refused_key_puts_no_outcome_off_for_good,
    a_forbidden_profile_pauses_no_other,
    a_reply_is_refused_under_anothers_reference_or_after_an_erasure,
    a_clean_stop_records_the_call_that_is_under_way,
    a_death_at_any_point_leaves_one_message_and_one_outcome,
    a_death_at_any_point_of_a_fallback_does_too,
}
sent_webhook_tests::behind_poolers! {
    a_reference_is_sent_once_and_has_one_outcome,
    a_send_commits_with_the_users_transaction_or_not_at_all,
}

const CONTACT: &str = "+15555550142";
const FAILS: &str = "+15555550101";
const STAYS_SENT: &str = "+15555550103";
const NO_BALANCE: &str = "+15555550104";
const NO_WEBHOOKS: &str = "+15555550106";
const FAILS_ON_WHATSAPP: &str = "+15555550108";
const MOMENT: Duration = Duration::from_millis(20);
const MINUTE: Duration = Duration::from_secs(60);

fn message(to: &str, reference: &str) -> Outgoing {
    let template = Outgoing::template(to.parse().unwrap(), "code", [("code", "730194")]);
    template.reference(reference).settle(Duration::ZERO)
}

fn with_fallback(to: &str, reference: &str, wait: Duration) -> Outgoing {
    message(to, reference)
        .via(Channel::WHATSAPP)
        .or_else(Channel::SMS, wait)
}

fn text(words: &str) -> Sample {
    Sample::new("message.received")
        .unwrap()
        .contact(CONTACT)
        .text(words)
}

fn inbound(sample: &Sample) -> Inbound {
    match sample.event().payload() {
        Payload::Inbound(inbound) => inbound.clone(),
        other => panic!("{other:?}"),
    }
}

async fn serve(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// An API whose calls each wait for a permit, and then get a 503.
struct Hanging {
    sent: Sent,
    calls: watch::Sender<usize>,
    permits: Arc<Semaphore>,
}

impl Hanging {
    async fn start() -> Self {
        let calls = watch::Sender::new(0);
        let permits = Arc::new(Semaphore::new(0));
        let state = (calls.clone(), Arc::clone(&permits));
        let hang = move || async move {
            state.0.send_modify(|calls| *calls += 1);
            state.1.acquire().await.unwrap().forget();
            (
                StatusCode::SERVICE_UNAVAILABLE,
                r#"{"error":{"code":"SERVICE_001"}}"#,
            )
        };
        let sent = Sent::new("hangs").base_url(serve(Router::new().fallback(hang)).await);
        Self {
            sent,
            calls,
            permits,
        }
    }

    async fn called(&self) {
        until("a call starts", &self.calls, |&calls| calls > 0).await;
    }
}

/// A receiver that the emulator delivers to. It has no worker until one is started.
struct Service {
    sent: Emulator,
    inbox: Inbox,
    outbox: Outbox,
    report: mpsc::UnboundedSender<SendOutcome>,
    outcomes: mpsc::UnboundedReceiver<SendOutcome>,
}

impl Service {
    async fn open(database: &Database) -> Self {
        let sent = Emulator::start().unwrap();
        let inbox = connect(&database.url).await;
        let outbox = inbox.outbox().await.unwrap();
        let url =
            serve(Router::new().route_service("/", inbox.endpoint(Receiver::new(sent.secret()))))
                .await;
        sent.deliver_to(&url).unwrap();
        let (report, outcomes) = mpsc::unbounded_channel();
        Self {
            sent,
            inbox,
            outbox,
            report,
            outcomes,
        }
    }

    fn key(&self, key: &str) -> Sent {
        Sent::new(key).base_url(self.sent.url())
    }

    fn keyless_worker(&self) -> Worker {
        let handlers = Handlers::with_state(self.report.clone())
            .on_outcome(async |outcome, _, report| Ok(report.send(outcome)?));
        self.inbox
            .worker_with(handlers)
            .poll_interval(MOMENT)
            .backoff(MOMENT, MOMENT)
    }

    fn worker(&self) -> Worker {
        self.keyless_worker().send_with(self.key("key"))
    }

    fn start(&self) {
        tokio::spawn(self.worker().run(pending::<()>()));
    }

    /// Makes one call for each send that is due. `retry_now` makes those that failed due again.
    async fn call_once(&self) {
        self.worker().backoff(HOUR, HOUR).drain().await.unwrap();
    }

    async fn send(&self, message: Outgoing) {
        self.outbox.send(message).await.unwrap();
    }

    async fn outcome(&mut self) -> SendOutcome {
        timeout(MINUTE, self.outcomes.recv())
            .await
            .expect("no outcome came")
            .unwrap()
    }

    /// The next outcome's verdict and reason.
    async fn ending(&mut self) -> String {
        let outcome = self.outcome().await;
        match outcome.reason() {
            Some(reason) => format!("{} {reason}", outcome.verdict()),
            None => outcome.verdict().to_string(),
        }
    }

    async fn state(&self, reference: &str) -> SendState {
        self.outbox.get(reference).await.unwrap().unwrap().state
    }

    fn channels(&self, to: &str) -> String {
        let messages = self.sent.messages();
        let theirs = messages.iter().filter(|message| message.to.as_str() == to);
        theirs
            .map(|message| message.channel.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    async fn assert_at_rest(&mut self) {
        after_writes("every job is done", async || {
            matches!(counts(&self.inbox).await, [0, 0, _, 0])
        })
        .await;
        assert!(self.outcomes.try_recv().is_err());
    }
}

/// Sets a time in the record of every send, and has their jobs run.
async fn set_time(database: &Database, field: &str, time: &str) {
    let record = database.either(
        format!("CAST(json_set(CAST(outbox_record AS TEXT), '$.{field}', '{time}') AS BLOB)"),
        format!(r#"convert_to(jsonb_set(convert_from(outbox_record, 'UTF8')::jsonb, '{{{field}}}', '"{time}"')::text, 'UTF8')"#),
    );
    database
        .execute(&format!(
            "UPDATE sent_webhook_sends SET outbox_record = {record}"
        ))
        .await;
    database
        .set_jobs("state_at = 0 WHERE state = 'pending'")
        .await;
}

async fn retry_now(database: &Database) {
    set_time(database, "retry_at", "2020-01-01T00:00:00Z").await;
}

async fn a_reference_is_sent_once_and_has_one_outcome(database: Database) {
    let log = Log::start();
    let mut service = Service::open(&database).await;
    service.start();
    service.start();
    let outbox = service.outbox.clone();
    let copies = join_all((0..8).map(|_| outbox.send(message(CONTACT, "a")))).await;
    assert_eq!(
        copies
            .into_iter()
            .filter(|copy| copy.as_ref().unwrap().is_new)
            .count(),
        1
    );

    let outcome = service.outcome().await;
    let sent = service.sent.messages();
    assert_eq!(
        (outcome.verdict(), outcome.reference()),
        (Verdict::Delivered, Some("a"))
    );
    assert_eq!(
        (outcome.message_id(), &*sent[0].parameters["code"]),
        (&*sent[0].id, "730194")
    );
    assert_eq!(
        outbox.wait("a", MINUTE).await.unwrap().message_id(),
        sent[0].id
    );
    let repeat = outbox
        .send(message(CONTACT, "a").at(Timestamp::MAX))
        .await
        .unwrap();
    assert_eq!(
        (repeat.state, repeat.verdict),
        (SendState::Done, Some(Verdict::Delivered))
    );
    for other in [
        message(FAILS, "a"),
        message(CONTACT, "a").via(Channel::SMS),
        Outgoing::text(CONTACT.parse().unwrap(), "x").reference("a"),
    ] {
        assert_eq!(
            outbox.send(other).await.unwrap_err().kind(),
            ErrorKind::ReferenceInUse
        );
    }
    let tracked = service
        .inbox
        .ledger()
        .await
        .unwrap()
        .tracked_to(CONTACT, 5)
        .await
        .unwrap();
    assert_eq!(
        (tracked.len(), tracked[0].verdict),
        (1, Some(Verdict::Delivered))
    );
    let row = "SELECT reference || ' ' || contact || ' ' || state || ' ' || verdict || ' ' || message_id FROM sent_webhook_sends";
    assert_eq!(
        database.texts(row).await,
        [format!("a {CONTACT} done delivered {}", sent[0].id)]
    );

    // Neither a retry nor a replay runs a send again.
    service.assert_at_rest().await;
    let entries = service.inbox.list(&Default::default()).await.unwrap();
    let job = entries
        .iter()
        .find(|entry| entry.send_reference() == Some("a"))
        .unwrap()
        .id();
    assert!(!service.inbox.retry(job).await.unwrap());
    assert!(
        !service
            .inbox
            .replay_dry_run(&ReplayFilter::default())
            .await
            .unwrap()
            .contains(&job)
    );
    assert_eq!((service.sent.messages().len(), log.count("730194")), (1, 0));

    let unnamed = Outgoing::template(STAYS_SENT.parse().unwrap(), "code", [("code", "1")]);
    let unnamed = outbox.send(unnamed).await.unwrap().reference;
    assert_eq!(
        outbox.wait(&unnamed, MOMENT).await.unwrap().verdict(),
        Verdict::TimedOut
    );
    assert_eq!(
        outbox.wait("none", MINUTE).await.unwrap_err().kind(),
        ErrorKind::NoSuchSend
    );
}

async fn what_sent_would_refuse_is_refused_at_once(database: Database) {
    let Service { outbox, .. } = Service::open(&database).await;
    let text = |words: &str| Outgoing::text(CONTACT.parse().unwrap(), words);
    for (bad, cause) in [
        (text(" "), "empty"),
        (text("a\nb"), "line break"),
        (text("a     b"), "four spaces"),
        (
            Outgoing::template(CONTACT.parse().unwrap(), "t", [("a", "b\tc")]),
            "parameter",
        ),
        (
            Outgoing::template_id(CONTACT.parse().unwrap(), "t", [("a", "b")]),
            "UUID",
        ),
        (text(&"x".repeat(70_000)), "64 KiB"),
        (text("a").via(Channel::VOICE), "channel"),
        (text("a").via(Channel::MMS), "needs media"),
        (text("a").media("http://example.com/a.png"), "https"),
        (
            text("a")
                .via(Channel::WHATSAPP)
                .media("https://example.com/a.png"),
            "only MMS",
        ),
        (
            text("a")
                .or_else(Channel::SMS, HOUR)
                .or_else(Channel::RCS, HOUR),
            "one fallback",
        ),
        (text("a").reference(""), "reference"),
        (text("a").reference("a\0"), "reference"),
        (
            text("a").at(Timestamp::MAX).expires(Timestamp::now()),
            "expire",
        ),
        (text("a").timeout(Duration::MAX), "timeout"),
        (
            Outgoing::reply(&inbound(&self::text("a").contact("BANK")), "b"),
            "phone number",
        ),
    ] {
        let error = outbox.send_all([text("fine"), bad]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSend);
        assert!(
            error.to_string().starts_with("message 2 of 2") && error.to_string().contains(cause),
            "{error}"
        );
    }
    outbox.send(message(FAILS, "600")).await.unwrap();
    let many = (0..=600).map(|number| message(CONTACT, &number.to_string()));
    assert_eq!(
        outbox.send_all(many).await.unwrap_err().kind(),
        ErrorKind::ReferenceInUse
    );
    assert_eq!(database.count("sent_webhook_sends").await, 1);

    let extreme = text("a")
        .at(Timestamp::MIN)
        .expires(Timestamp::MAX)
        .settle(Duration::MAX);
    outbox
        .send(extreme.or_else(Channel::SMS, Duration::MAX))
        .await
        .unwrap();
    let twice = outbox
        .send_all([message(CONTACT, "b"), message(CONTACT, "b")])
        .await
        .unwrap();
    assert_eq!([twice[0].is_new, twice[1].is_new], [true, false]);
}

async fn a_send_commits_with_the_users_transaction_or_not_at_all(database: Database) {
    async fn change(outbox: &Outbox, transaction: &mut impl JobTransaction) {
        let mut outbox = outbox.within(transaction);
        assert_eq!(
            outbox.withdraw("moved").await.unwrap(),
            Withdrawal::Withdrawn
        );
        assert!(outbox.send(message(CONTACT, "moved")).await.unwrap().is_new);
    }
    let mut service = Service::open(&database).await;
    service
        .send(message(CONTACT, "moved").at(Timestamp::MAX))
        .await;
    for commits in [false, true] {
        macro_rules! on {
            ($pool:expr) => {{
                let mut transaction = $pool.begin().await.unwrap();
                change(&service.outbox, &mut transaction).await;
                if database.either(false, true) {
                    service.inbox.push(&text("hello").delivery()).await.unwrap();
                }
                if commits {
                    transaction.commit().await.unwrap()
                } else {
                    transaction.rollback().await.unwrap()
                }
            }};
        }
        match service.inbox.pool() {
            Pool::Sqlite(pool) => on!(pool),
            Pool::Postgres(pool) => on!(pool),
            _ => unreachable!(),
        }
        service.call_once().await;
        assert_eq!(service.sent.messages().len(), usize::from(commits));
    }
    service.start();
    assert_eq!(service.ending().await, "delivered");
    service.assert_at_rest().await;
}

async fn each_answer_of_sents_is_retried_or_ends_the_send(database: Database) {
    let mut service = Service::open(&database).await;
    service.start();
    let template = || Fault::refusal(404, "RESOURCE_002");
    let passing = vec![
        Fault::server_error(503),
        Fault::server_error(500),
        Fault::rate_limit(Duration::ZERO),
        Fault::lost_answer(),
        Fault::refusal(409, "CONFLICT_001"),
        Fault::lost_answer(),
    ];
    for (index, (faults, ending, messages)) in [
        (passing, "delivered", 1),
        (vec![template()], "undelivered refused (RESOURCE_002)", 0),
        (
            vec![Fault::server_error(503), template()],
            "undelivered refused (RESOURCE_002)",
            0,
        ),
        (
            vec![Fault::server_error(500), template()],
            "timed_out refused (RESOURCE_002)",
            0,
        ),
        (
            vec![Fault::refusal(422, "BUSINESS_003")],
            "undelivered balance",
            0,
        ),
        (
            vec![Fault::refusal(422, "CONFLICT_005")],
            "timed_out key_conflict",
            0,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let before = service.sent.messages().len();
        for fault in faults {
            service.sent.fail_next_send(fault);
        }
        service.send(message(CONTACT, &index.to_string())).await;
        assert_eq!(service.ending().await, ending);
        assert_eq!(service.sent.messages().len() - before, messages, "{ending}");
    }
    service.send(message(FAILS, "fails")).await;
    assert!(
        service
            .ending()
            .await
            .starts_with("undelivered route_failed (")
    );
    service.assert_at_rest().await;
}

async fn consent_and_expiry_are_checked_before_every_call(database: Database) {
    let mut service = Service::open(&database).await;
    for (reference, to, fault) in [
        ("1 not run", CONTACT, Fault::server_error(503)),
        ("2 in doubt", CONTACT, Fault::server_error(500)),
        ("4 expires", FAILS, Fault::server_error(503)),
    ] {
        service.sent.fail_next_send(fault);
        service.send(message(to, reference)).await;
        service.call_once().await;
    }
    service
        .send(message(CONTACT, "3 later").at(Timestamp::now() + HOUR))
        .await;
    service.call_once().await;
    assert_eq!(
        (
            service.state("1 not run").await,
            service.state("2 in doubt").await
        ),
        (SendState::Queued, SendState::Sending)
    );

    service.inbox.push(&text("STOP").delivery()).await.unwrap();
    service.sent.fail_next_send(Fault::server_error(503));
    set_time(&database, "due_at", "2020-01-01T00:00:00Z").await;
    retry_now(&database).await;
    service.call_once().await;
    set_time(&database, "expires_at", "2020-01-02T00:00:00Z").await;
    service.call_once().await;
    let endings = database
        .texts("SELECT verdict || ' ' || reason FROM sent_webhook_sends ORDER BY reference");
    assert_eq!(
        endings.await,
        [
            "undelivered opted_out",
            "timed_out opted_out",
            "undelivered opted_out",
            "undelivered expired"
        ]
    );
    for _ in 0..4 {
        assert_eq!(service.outcome().await.message_id(), "");
    }
    assert!(service.sent.messages().is_empty());
    service.assert_at_rest().await;
}

async fn a_withdrawal_is_in_time_until_a_call_may_have_been_accepted(database: Database) {
    let mut service = Service::open(&database).await;
    for (reference, fault) in [
        ("retrying", Fault::server_error(503)),
        ("lost", Fault::lost_answer()),
    ] {
        service.sent.fail_next_send(fault);
        service.send(message(CONTACT, reference)).await;
        service.call_once().await;
    }
    service.send(message(CONTACT, "queued")).await;
    let answers = service
        .outbox
        .withdraw_all(["retrying", "lost", "queued", "queued", "none"])
        .await;
    let [in_time, too_late] = [Withdrawal::Withdrawn, Withdrawal::TooLate];
    assert_eq!(
        answers.unwrap(),
        [in_time, too_late, in_time, in_time, Withdrawal::NotFound]
    );
    retry_now(&database).await;
    service.call_once().await;
    assert_eq!(service.ending().await, "timed_out withdrawn");
    assert_eq!(service.sent.messages().len(), 1);

    // The reference is free, for another recipient too. A withdrawal then stops the fallback.
    service
        .send(with_fallback(STAYS_SENT, "queued", HOUR).timeout(Duration::ZERO))
        .await;
    service.call_once().await;
    assert_eq!(service.outbox.withdraw("queued").await.unwrap(), too_late);
    service.start();
    assert_eq!(service.ending().await, "timed_out");
    assert_eq!(service.channels(STAYS_SENT), "whatsapp");
    service.assert_at_rest().await;
}

async fn a_fallback_follows_a_failure_or_a_silence_that_sent_confirms(database: Database) {
    let mut service = Service::open(&database).await;
    service.start();
    let wait = Duration::from_secs(1);
    for (to, wait, ending, channels) in [
        (CONTACT, HOUR, "delivered", 1),
        (FAILS_ON_WHATSAPP, HOUR, "delivered", 2),
        (NO_BALANCE, HOUR, "undelivered balance", 1),
        (STAYS_SENT, wait, "timed_out", 2),
    ] {
        service
            .send(with_fallback(to, to, wait).timeout(if to == STAYS_SENT { wait } else { HOUR }))
            .await;
        assert_eq!(service.ending().await, ending, "{to}");
        assert_eq!(service.channels(to).split(' ').count(), channels, "{to}");
    }
    let fell_back = service
        .outbox
        .get(FAILS_ON_WHATSAPP)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (fell_back.channel, &*service.channels(FAILS_ON_WHATSAPP)),
        (Some(Channel::SMS), "whatsapp sms")
    );

    // Only the webhook is broken, and the first reads fail too.
    for fault in [
        Fault::server_error(500),
        Fault::refusal(404, "RESOURCE_003"),
        Fault::lost_answer(),
    ] {
        service.sent.fail_next_read(fault);
    }
    service
        .send(with_fallback(NO_WEBHOOKS, "silent", 2 * wait))
        .await;
    assert_eq!(service.ending().await, "delivered");
    assert_eq!(service.channels(NO_WEBHOOKS), "whatsapp");

    service
        .sent
        .fail_next_send(Fault::refusal(422, "BUSINESS_007"));
    service
        .send(with_fallback("+15555550177", "refused", HOUR))
        .await;
    assert_eq!(service.ending().await, "delivered");
    assert_eq!(service.channels("+15555550177"), "sms");
    service.assert_at_rest().await;
}

async fn a_pause_holds_for_every_worker_with_that_key(database: Database) {
    let service = Service::open(&database).await;
    for (round, fault) in [Fault::rate_limit(HOUR), Fault::refusal(401, "AUTH_002")]
        .into_iter()
        .enumerate()
    {
        let drain = async |key: String| {
            service
                .keyless_worker()
                .concurrency(16)
                .send_with(service.key(&key))
                .drain()
                .await
                .unwrap()
        };
        let before = service.sent.messages().len();
        for number in 0..12 {
            service
                .send(message(CONTACT, &format!("{round} {number}")))
                .await;
        }
        // Any second call would be accepted.
        service.sent.fail_next_send(fault);
        for _ in 0..2 {
            drain(format!("key {round}")).await;
            retry_now(&database).await;
        }
        assert_eq!(service.sent.messages().len(), before);
        drain("replaced".to_owned()).await;
        assert_eq!(service.sent.messages().len(), before + 12);
    }
    assert_eq!(
        database
            .count("sent_webhook_settings WHERE value LIKE '%key 0%'")
            .await,
        0
    );
}

async fn a_reply_is_sent_once_from_the_right_number_and_within_the_limit(database: Database) {
    let mut service = Service::open(&database).await;
    service
        .sent
        .reply_on(Channel::WHATSAPP, CONTACT, "hello")
        .unwrap();
    tokio::spawn(service.worker().reply_limit(3, HOUR).run(pending::<()>()));
    let question = inbound(
        &text("hi")
            .with("channel", "whatsapp")
            .with("outbound_number", "+15555550199"),
    );
    for words in ["first", "second"] {
        service.send(Outgoing::reply(&question, words)).await;
    }
    assert!(service.outcome().await.is_reply());
    let [answer] = &service.sent.messages()[..] else {
        panic!("there is not one answer")
    };
    assert_eq!(
        (answer.text.as_deref(), &answer.channel),
        (Some("first"), &Channel::WHATSAPP)
    );
    assert_eq!(answer.senders, ["+15555550199"]);
    assert!(
        service
            .inbox
            .ledger()
            .await
            .unwrap()
            .tracked_to(CONTACT, 5)
            .await
            .unwrap()
            .is_empty()
    );

    let old = inbound(&text("hi").at(Timestamp::now() - 25 * HOUR));
    service.send(Outgoing::reply(&old, "late")).await;
    assert_eq!(service.ending().await, "undelivered expired");
    let more =
        (0..6).map(|number| Outgoing::reply(&question, "more").reference(&number.to_string()));
    service.outbox.send_all(more).await.unwrap();
    let mut limited = 0;
    for _ in 0..6 {
        limited += usize::from(service.outcome().await.reason() == Some(&SendReason::ReplyLimit));
    }
    assert_eq!((limited, service.sent.messages().len()), (4, 3));
    service.send(message(CONTACT, "no reply")).await;
    assert_eq!(service.ending().await, "delivered");
}

async fn a_campaign_goes_last_and_no_send_takes_a_handlers_slot(database: Database) {
    let service = Service::open(&database).await;
    service
        .outbox
        .send_all((0..20).map(|number| message(FAILS, &number.to_string())))
        .await
        .unwrap();
    service.send(message(CONTACT, "code")).await;
    // A worker with no key claims none of them.
    assert_eq!(service.keyless_worker().drain().await.unwrap(), 0);
    service
        .inbox
        .worker_with(Handlers::new())
        .concurrency(1)
        .send_with(service.key("key"))
        .drain()
        .await
        .unwrap();
    let first = service
        .sent
        .messages()
        .iter()
        .position(|message| message.to.as_str() == CONTACT);
    assert!(matches!(first, Some(0 | 1)), "{first:?}");

    let api = Hanging::start().await;
    service
        .outbox
        .send_all((0..5).map(|number| message(CONTACT, &format!("hangs {number}"))))
        .await
        .unwrap();
    let (handled, mut texts) = mpsc::unbounded_channel();
    let handlers =
        Handlers::with_state(handled).on_inbound(async |_, _, handled| Ok(handled.send(())?));
    let worker = service
        .inbox
        .worker_with(handlers)
        .ordered_by_contact()
        .concurrency(1)
        .poll_interval(MOMENT);
    tokio::spawn(worker.send_with(api.sent.clone()).run(pending::<()>()));
    api.called().await;
    service.inbox.push(&text("hello").delivery()).await.unwrap();
    timeout(MINUTE, texts.recv()).await.unwrap();
    // With no `on_outcome`, an outcome's job is done.
    assert_eq!(
        (*api.calls.borrow(), counts(&service.inbox).await[3]),
        (1, 0)
    );
}

async fn each_tenant_sends_with_its_own_key_whatever_the_others_do(database: Database) {
    let sent = Emulator::start().unwrap();
    let key = Sent::new("key").base_url(sent.url());
    let inbox = connect(&database.url).await;
    let receiver =
        Receiver::for_tenants(async |_: TenantRequest| Ok::<Option<Tenant>, BoxError>(None));
    drop(inbox.endpoint(receiver.namespace("app").build()));
    let outbox = inbox.outbox().await.unwrap();
    let refused = [
        outbox.send(message(CONTACT, "a")).await.err(),
        outbox.list(&SendFilter::default()).await.err(),
    ];
    assert!(
        refused
            .into_iter()
            .all(|error| error.unwrap().kind() == ErrorKind::AmbiguousNamespace)
    );

    let hanging = (0..30).map(|number| message(FAILS, &number.to_string()));
    join_all(hanging.map(async |message| outbox.for_tenant("hangs").send(message).await.unwrap()))
        .await;
    for tenant in ["keyless", "north", "south"] {
        outbox
            .for_tenant(tenant)
            .send(message(CONTACT, "a"))
            .await
            .unwrap();
    }
    let worker = || inbox.worker_with(Handlers::new()).poll_interval(MOMENT);
    worker()
        .backoff(HOUR, HOUR)
        .send_with(key.clone())
        .drain()
        .await
        .unwrap();
    assert!(sent.messages().is_empty());

    retry_now(&database).await;
    let api = Hanging::start().await;
    let keys = (api.sent.clone(), key.clone());
    let lookup = move |tenant: String| {
        let found = match &*tenant {
            "hangs" => Some(keys.0.clone()),
            "keyless" => None,
            _ => Some(keys.1.clone()),
        };
        async { Ok::<_, BoxError>(found) }
    };
    let running = tokio::spawn(worker().send_for_tenants(lookup).run(pending::<()>()));
    // One reference is two messages, on one account too.
    sent.wait_for_messages(CONTACT, 2).await.unwrap();
    assert_eq!(*api.calls.borrow(), 1);
    running.abort();
    drop(running.await);

    database.expire_leases().await;
    retry_now(&database).await;
    let own = inbox.for_tenant("keyless").worker_with(Handlers::new());
    own.send_with(key).drain().await.unwrap();
    assert_eq!(sent.messages().len(), 3);
    assert_eq!(
        outbox
            .for_tenant("north")
            .list(&SendFilter::default())
            .await
            .unwrap()
            .len(),
        1
    );
    assert_eq!(
        outbox
            .for_all_tenants()
            .list(&SendFilter::default())
            .await
            .unwrap()
            .len(),
        33
    );
}

async fn erasure_export_and_pruning_cover_sends(database: Database) {
    let mut service = Service::open(&database).await;
    service.start();
    service
        .sent
        .fail_next_send(Fault::refusal(400, "VALIDATION_001"));
    for (to, reference) in [
        (CONTACT, "refused"),
        (CONTACT, "delivered"),
        (NO_BALANCE, "another's"),
    ] {
        service.send(message(to, reference)).await;
        service.outcome().await;
    }
    for to in [CONTACT, NO_BALANCE] {
        service.send(message(to, to).at(Timestamp::MAX)).await;
    }
    service.sent.settled().await.unwrap();
    let number = CONTACT.parse().unwrap();
    assert_eq!(service.inbox.export(&number).await.unwrap().sends.len(), 3);
    assert_eq!(service.inbox.erase(&number).await.unwrap().sends, 3);
    let export = service.inbox.export(&number).await.unwrap();
    assert!(export.sends.is_empty() && export.entries.is_empty() && export.messages.is_empty());
    after_writes("only the other's send waits", async || {
        matches!(counts(&service.inbox).await, [1, 0, _, 0])
    })
    .await;

    // The code goes with the job, and the reference with the ledger's retention.
    assert_eq!(
        service.outbox.withdraw(NO_BALANCE).await.unwrap(),
        Withdrawal::Withdrawn
    );
    service.inbox.prune(Duration::ZERO).await.unwrap();
    assert_eq!(database.count("sent_webhook_events").await, 0);
    let record = database.either(
        "CAST(outbox_record AS TEXT)",
        "convert_from(outbox_record, 'UTF8')",
    );
    assert_eq!(
        database
            .count(&format!(
                "sent_webhook_sends WHERE {record} NOT LIKE '%730194%'"
            ))
            .await,
        2
    );
    service
        .send(message(NO_BALANCE, "waits").at(Timestamp::MAX))
        .await;
    database.execute("UPDATE sent_webhook_sends SET ended_at = '2020-01-01 00:00:00' WHERE ended_at IS NOT NULL").await;
    service.inbox.prune(Duration::ZERO).await.unwrap();
    assert_eq!(
        database
            .texts("SELECT reference FROM sent_webhook_sends")
            .await,
        ["waits"]
    );
    assert!(service.outcomes.try_recv().is_err());
}

async fn a_clean_stop_records_the_call_that_is_under_way(database: Database) {
    let service = Service::open(&database).await;
    service.send(message(CONTACT, "a")).await;
    let api = Hanging::start().await;
    let (report, mut results) = mpsc::unbounded_channel();
    let worker = service
        .keyless_worker()
        .on_result(move |result| report.send(result.outcome).unwrap());
    let stop = async {
        api.called().await;
        assert_eq!(service.state("a").await, SendState::Sending);
        api.permits.add_permits(1);
    };
    worker.send_with(api.sent.clone()).run(stop).await;
    assert_eq!(results.try_recv().unwrap(), JobOutcome::Postponed);
    assert_eq!(
        (service.state("a").await, counts(&service.inbox).await),
        (SendState::Queued, [1, 0, 0, 0])
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_each_database_has_its_own_keys() {
    let databases =
        join_all([(); 2].map(|()| Database::new(sent_webhook_tests::database::Engine::Sqlite)))
            .await;
    let first = Service::open(&databases[0]).await;
    let target = format!("{}/v3/messages", first.sent.url());
    let redirects =
        serve(Router::new().fallback(any(move || async move { Redirect::temporary(&target) })))
            .await;
    first.send(message(CONTACT, "a")).await;
    let worker = first.keyless_worker().backoff(HOUR, HOUR);
    worker
        .send_with(Sent::new("key").base_url(redirects))
        .drain()
        .await
        .unwrap();
    assert_eq!(
        (first.state("a").await, first.sent.messages().len()),
        (SendState::Queued, 0)
    );

    retry_now(&databases[0]).await;
    first.call_once().await;
    let second = Service::open(&databases[1]).await;
    second.send(message(CONTACT, "a")).await;
    second
        .keyless_worker()
        .send_with(first.key("key"))
        .drain()
        .await
        .unwrap();
    assert_eq!(first.sent.messages().len(), 2);
}

/// Returns at how many points the sender died.
async fn die_at_each_point(database: &Database, to: &str, channels: &str) -> usize {
    let service = Service::open(database).await;
    conversations::create_effects(database).await;
    let run = async |die_at: usize| {
        let mut command = program("dying-sender");
        command
            .env("DATABASE_URL", &database.url)
            .env("DIE_AT", die_at.to_string());
        let mut sender = Process::start(
            command
                .env("SENT_API_KEY", "key")
                .env("SENT_BASE_URL", service.sent.url()),
        );
        let status = sender.status().await.code();
        assert!(matches!(status, Some(0 | 70)), "{}", sender.log());
        status == Some(70)
    };
    let mut point = 0;
    loop {
        point += 1;
        let reference = point.to_string();
        service.send(with_fallback(to, &reference, HOUR)).await;
        let has_died = run(point).await;
        database.expire_leases().await;
        if database.count("outcomes").await < point {
            run(0).await;
        }
        let outcomes = database
            .texts(&format!(
                "SELECT verdict FROM outcomes WHERE reference = '{reference}'"
            ))
            .await;
        assert_eq!(outcomes, ["delivered"], "at point {point}");
        assert_eq!(
            service.channels(to),
            vec![channels; point].join(" "),
            "at point {point}"
        );
        if !has_died {
            service.worker().drain().await.unwrap();
            assert!(service.outcomes.is_empty());
            return point - 1;
        }
    }
}

async fn a_death_at_any_point_leaves_one_message_and_one_outcome(database: Database) {
    // Two commits, a call and the outcome's own commit, at the least.
    assert!(die_at_each_point(&database, CONTACT, "whatsapp").await >= 7);
}

async fn a_death_at_any_point_of_a_fallback_does_too(database: Database) {
    assert!(die_at_each_point(&database, FAILS_ON_WHATSAPP, "whatsapp sms").await >= 13);
}

async fn an_erasure_changes_no_request_and_frees_its_references(database: Database) {
    const OTHER: &str = "+15555550177";
    let mut service = Service::open(&database).await;
    service.send(message(CONTACT, "a")).await;
    service.call_once().await;
    let mention = Outgoing::template(OTHER.parse().unwrap(), "call", [("number", CONTACT)]);
    service.sent.fail_next_send(Fault::lost_answer());
    service.send(mention).await;
    service.call_once().await;
    service.sent.settled().await.unwrap();
    service
        .inbox
        .erase(&CONTACT.parse().unwrap())
        .await
        .unwrap();

    service.send(message(OTHER, "a")).await;
    retry_now(&database).await;
    service.start();
    let mut verdicts = Vec::new();
    while verdicts.len() < 2 {
        let outcome = service.outcome().await;
        if outcome.recipient().unwrap().as_str() == OTHER {
            verdicts.push(outcome.verdict());
        }
    }
    assert_eq!(verdicts, [Verdict::Delivered; 2]);
    assert_eq!(service.sent.messages().len(), 3);
}

async fn a_send_that_is_erased_during_its_call_leaves_no_status(database: Database) {
    let service = Service::open(&database).await;
    let inbox = service.inbox.clone();
    let accept = move || async move {
        inbox.erase(&CONTACT.parse().unwrap()).await.unwrap();
        (
            StatusCode::ACCEPTED,
            r#"{"data":{"recipients":[{"message_id":"m"}]}}"#,
        )
    };
    let sent = Sent::new("key").base_url(serve(Router::new().fallback(accept)).await);
    service.send(message(CONTACT, "a")).await;
    service
        .keyless_worker()
        .send_with(sent)
        .drain()
        .await
        .unwrap();

    let status = crate::sample()
        .contact(CONTACT)
        .message_id("m")
        .at(Timestamp::now() + MINUTE);
    service.inbox.push(&status.delivery()).await.unwrap();
    assert_eq!(counts(&service.inbox).await, [0, 0, 2, 0]);
    assert!(
        !crate::erasure::dump(&database)
            .await
            .contains(&CONTACT[2..])
    );
}

async fn a_refused_key_puts_no_outcome_off_for_good(database: Database) {
    let service = Service::open(&database).await;
    // It accepts three messages, and then the key is revoked.
    let calls = Arc::new(Semaphore::new(3));
    let answer = move |method: http::Method| async move {
        if method == http::Method::GET && calls.available_permits() > 0 {
            return (StatusCode::SERVICE_UNAVAILABLE, String::new());
        }
        let Ok(permit) = calls.try_acquire() else {
            return (StatusCode::UNAUTHORIZED, String::new());
        };
        permit.forget();
        let recipient = json!({ "message_id": fastrand::u64(..).to_string() });
        (
            StatusCode::ACCEPTED,
            json!({ "data": { "recipients": [recipient] } }).to_string(),
        )
    };
    let sent = Sent::new("key").base_url(serve(Router::new().fallback(answer)).await);
    let worker = || service.keyless_worker().send_with(sent.clone());
    let silent = |reference| message(CONTACT, reference).timeout(Duration::from_secs(1));
    service
        .outbox
        .send_all(["a", "b", "c"].map(silent))
        .await
        .unwrap();
    let refused = async || {
        database
            .count("sent_webhook_settings WHERE value LIKE '%pause%'")
            .await
            > 0
    };
    worker()
        .run(after_writes("a read is refused", refused))
        .await;
    assert_eq!(
        database
            .count("sent_webhook_sends WHERE state = 'sent'")
            .await,
        3
    );

    // The pause outlasts the test, so no other call is made.
    set_time(&database, "expires_at", "2020-01-01T00:00:00Z").await;
    eventually("each has its outcome", async || {
        retry_now(&database).await;
        worker().drain().await.unwrap();
        database
            .count("sent_webhook_sends WHERE verdict = 'timed_out'")
            .await
            == 3
    })
    .await;
}

async fn a_forbidden_profile_pauses_no_other(database: Database) {
    const TEMPLATE: &str = "6ba7b810-9dad-11d1-80b4-00c04fd430c8";
    let service = Service::open(&database).await;
    let (record, mut calls) = mpsc::unbounded_channel();
    let forbid = move |headers: HeaderMap, Json(body): Json<Value>| async move {
        record
            .send((headers["x-profile-id"].clone(), body))
            .unwrap();
        (StatusCode::FORBIDDEN, r#"{"error":{"code":"AUTH_004"}}"#)
    };
    let sent = Sent::new("key").base_url(serve(Router::new().fallback(forbid)).await);
    let picture = Outgoing::template_id(CONTACT.parse().unwrap(), TEMPLATE, [("a", "b")]);
    let picture = picture
        .via(Channel::MMS)
        .sender(Channel::MMS, "+15555550100")
        .subject("Look");
    service.send(picture).await;
    for profile in ["north", "north", "south"] {
        let worker = service
            .keyless_worker()
            .send_with(sent.clone().profile(profile));
        worker.drain().await.unwrap();
        retry_now(&database).await;
    }

    let request = json!({
        "to": [CONTACT], "channel": ["mms"], "subject": "Look",
        "template": { "id": TEMPLATE, "parameters": { "a": "b" } },
        "channels": { "mms": [{ "from": ["+15555550100"] }] },
    });
    for expected in ["north", "south"] {
        let (profile, body) = calls.try_recv().unwrap();
        assert_eq!((profile.to_str().unwrap(), &body), (expected, &request));
    }
    assert!(calls.is_empty());
}

async fn a_reply_is_refused_under_anothers_reference_or_after_an_erasure(database: Database) {
    let inbox = crate::connect(&database.url).await;
    let outbox = inbox.outbox().await.unwrap();
    let text = || {
        Sample::new("message.received")
            .unwrap()
            .contact("+15555550142")
    };
    let reply = |sample: &Sample, answer| match sample.event().payload() {
        sent_webhook::Payload::Inbound(text) => Outgoing::reply(text, answer),
        _ => panic!("not a text"),
    };
    let (first, second) = (text(), text());
    let send = async |sample, answer| outbox.send(reply(sample, answer).reference("42")).await;
    assert!(send(&first, "Booked.").await.unwrap().is_new);
    assert!(!send(&first, "It is booked.").await.unwrap().is_new);
    let error = send(&second, "Cancelled.").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ReferenceInUse);

    inbox.push(&second.delivery()).await.unwrap();
    inbox.erase(&"+15555550142".parse().unwrap()).await.unwrap();
    let error = outbox.send(reply(&second, "Cancelled.")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSend);
    assert!(
        outbox
            .send(reply(&text(), "Welcome back."))
            .await
            .unwrap()
            .is_new
    );
}
