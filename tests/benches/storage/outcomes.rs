//! How soon outcomes are raised, what a pass costs, and what `wait` does to lookups.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::testing::Sample;
use sent_webhook_sqlx::{Handlers, Inbox, Ledger, Tracking};
use sent_webhook_tests::{
    database::{Database, Engine},
    race::{Contender, race},
};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    On, deliveries, empty,
    ledger::{push_at_full_speed, settle},
    number, push,
};

const DAY: Duration = Duration::from_hours(24);

fn tracking(id: &str) -> Tracking {
    let to = number(fastrand::usize(..1_000_000)).parse().unwrap();
    Tracking::new(id, to)
        .reference(id)
        .timeout(DAY)
        .grace(Duration::ZERO)
}

fn fresh_id() -> String {
    format!("m-{}", fastrand::u64(..))
}

fn delivered(id: &str) -> sent_webhook::Delivery {
    Sample::new("message.delivered")
        .unwrap()
        .message_id(id)
        .delivery()
}

/// The median and the longest.
fn spread(mut times: Vec<Duration>) -> [Duration; 2] {
    times.sort();
    [times[times.len() / 2], times[times.len() - 1]]
}

/// Another replica gets the webhooks.
pub(crate) async fn latency(engine: Engine) {
    const POLL: Duration = Duration::from_millis(200);
    let (database, inbox) = empty(engine).await;
    let ledger = inbox.ledger().await.unwrap();
    let replica = Inbox::connect(&database.url).await.unwrap();
    let (started, mut starts) = mpsc::unbounded_channel();
    let handlers = Handlers::with_state(started)
        .on_outcome(async |_, _, started| Ok(started.send(Instant::now())?));
    let worker = inbox
        .worker_with(handlers)
        .ordered_by_contact()
        .poll_interval(POLL);
    let worker = tokio::spawn(worker.run(pending::<()>()));

    let mut after_timeout = Vec::new();
    let mut after_delivery = Vec::new();
    let mut waits = Vec::new();
    for _ in 0..25 {
        let pause = Duration::from_millis(fastrand::u64(50..250));
        let due = Instant::now() + pause;
        ledger
            .track(tracking(&fresh_id()).deadline(Timestamp::now() + pause))
            .await
            .unwrap();
        after_timeout.push(starts.recv().await.unwrap() - due);

        let id = fresh_id();
        ledger.track(tracking(&id)).await.unwrap();
        let wait = async {
            ledger.wait(&id, DAY).await.unwrap();
            Instant::now()
        };
        let deliver = async {
            sleep(pause).await;
            push(replica.clone(), delivered(&id)).await;
            Instant::now()
        };
        let (returned, acknowledged) = tokio::join!(wait, deliver);
        waits.push(returned - acknowledged);
        after_delivery.push(starts.recv().await.unwrap() - acknowledged);
    }
    worker.abort();
    let polls = |times| spread(times).map(|time| time.div_duration_f64(POLL));
    println!("\nThe median and the longest of 25 outcomes on {engine:?}");
    println!(
        "  from the timeout to the job: {:.2?} poll intervals",
        polls(after_timeout)
    );
    println!(
        "  from the delivery to the job: {:.2?} poll intervals",
        polls(after_delivery)
    );
    println!(
        "  from the delivery until `wait` returns: {:.0?}",
        spread(waits)
    );
}

pub(crate) fn waiting((runtime, engine): On) {
    let (_database, inbox) = runtime.block_on(empty(engine));
    let ledger = runtime.block_on(inbox.ledger()).unwrap();
    let stop = Sample::new("contact.opt_out").unwrap().contact(&number(1));
    runtime.block_on(push(inbox.clone(), stop.delivery()));
    let ids: Vec<_> = (0..200).map(|_| fresh_id()).collect();
    runtime
        .block_on(ledger.track_all(ids.iter().map(|id| tracking(id))))
        .unwrap();

    let lookups = async |waiters: usize| {
        let wait = |id: &String| {
            let (ledger, id) = (ledger.clone(), id.clone());
            tokio::spawn(async move { ledger.wait(&id, DAY).await })
        };
        let waits: Vec<_> = ids[..waiters].iter().map(wait).collect();
        sleep(Duration::from_millis(100)).await;
        let started = Instant::now();
        let mut count = 0;
        while started.elapsed() < Duration::from_millis(400) {
            assert!(ledger.consent(number(1)).await.unwrap().is_opted_out());
            count += 1;
        }
        let took = started.elapsed() / count;
        for wait in &waits {
            wait.abort();
        }
        assert!(join_all(waits).await.iter().all(Result::is_err));
        took
    };
    let contenders: Vec<Contender> = vec![
        ("alone", Box::new(|| runtime.block_on(lookups(0)))),
        (
            "beside 200 calls of wait",
            Box::new(|| runtime.block_on(lookups(200))),
        ),
    ];
    race(&format!("A consent lookup on {engine:?}"), 9, contenders)
        .ratio("beside 200 calls of wait", "alone");
}

/// Only `drain` raises its outcomes.
struct Waiting {
    _database: Database,
    inbox: Inbox,
    ledger: Ledger,
}

impl Waiting {
    async fn new(engine: Engine, messages: usize) -> Self {
        let (database, _) = empty(engine).await;
        let inbox = Inbox::open(&database.url).await.unwrap();
        let ledger = inbox.ledger().await.unwrap();
        for _ in 0..messages / 1000 {
            ledger
                .track_all((0..1000).map(|_| tracking(&fresh_id())))
                .await
                .unwrap();
        }
        ledger.catch_up().await.unwrap();
        assert_eq!(
            database
                .count("sent_webhook_messages WHERE ledger_due_at IS NOT NULL")
                .await,
            messages
        );
        settle(&database).await;
        Self {
            _database: database,
            inbox,
            ledger,
        }
    }

    async fn pass(&self, due: u64) -> Duration {
        let trackings = (0..due).map(|_| tracking(&fresh_id()).timeout(Duration::ZERO));
        self.ledger.track_all(trackings).await.unwrap();
        let worker = self
            .inbox
            .worker_with(Handlers::new().on_outcome(async |_, _| Ok(())));
        let started = Instant::now();
        assert_eq!(worker.drain().await.unwrap(), due);
        started.elapsed()
    }
}

pub(crate) fn passes((runtime, engine): On) {
    let [few, many] =
        [1000, 1_000_000].map(|messages| runtime.block_on(Waiting::new(engine, messages)));
    for due in [0, 10] {
        let contenders: Vec<Contender> = vec![
            (
                "a thousand are not due",
                Box::new(|| runtime.block_on(few.pass(due))),
            ),
            (
                "a million are not due",
                Box::new(|| runtime.block_on(many.pass(due))),
            ),
        ];
        let title = format!("A `drain` on {engine:?}, with {due} outcomes due");
        race(&title, 30, contenders).ratio("a million are not due", "a thousand are not due");
    }
}

/// The pushes that it is compared with have the ledger and its upkeep too.
pub(crate) async fn flood(engine: Engine) {
    const MESSAGES: usize = 100_000;
    let (database, inbox) = empty(engine).await;
    inbox.ledger().await.unwrap();
    let each_push = push_at_full_speed(&inbox, deliveries(MESSAGES / 2)).await;
    inbox.close().await.unwrap();
    drop(database);

    let (database, inbox) = empty(engine).await;
    let tool = Inbox::open(&database.url).await.unwrap();
    let ledger = tool.ledger().await.unwrap();
    let trackings = (0..MESSAGES).map(|_| tracking(&fresh_id()).timeout(Duration::ZERO));
    ledger.track_all(trackings).await.unwrap();
    ledger.catch_up().await.unwrap();
    tool.close().await.unwrap();
    settle(&database).await;

    inbox.ledger().await.unwrap();
    let is_raised = async |rows: &str| {
        database
            .count(&format!("(SELECT 1 FROM {rows} LIMIT 1) AS one"))
            .await
            > 0
    };
    while !is_raised("sent_webhook_events").await {
        sleep(Duration::from_millis(5)).await;
    }
    let started = Instant::now();
    let mut pushes = Vec::new();
    while is_raised(
        "sent_webhook_messages WHERE ledger_due_at IS NOT NULL ORDER BY ledger_due_at DESC",
    )
    .await
    {
        let pushed = Instant::now();
        push(inbox.clone(), delivered(&fresh_id())).await;
        pushes.push(pushed.elapsed());
        sleep(Duration::from_millis(10)).await;
    }
    let each = started.elapsed() / MESSAGES as u32;
    assert_eq!(
        database
            .count("sent_webhook_events WHERE event_id IS NULL")
            .await,
        MESSAGES
    );
    println!("\n{MESSAGES} messages that time out together on {engine:?}");
    println!(
        "  {each:.1?} an outcome, and {each_push:.1?} a push: {:.2} of the rate of pushes",
        each_push.div_duration_f64(each)
    );
    println!(
        "  {} live pushes meanwhile, whose median and longest took {:.0?}",
        pushes.len(),
        spread(pushes)
    );
}
