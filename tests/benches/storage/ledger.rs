//! What the ledger costs a push, how fast its tables follow, and its reads as it grows.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use sent_webhook::{Delivery, ledger::ConsentEvent, testing::Sample};
use sent_webhook_sqlx::{Inbox, Ledger, UnfinishedFilter};
use sent_webhook_tests::{
    database::{Database, Engine},
    race::{Contender, race},
};

use crate::{On, empty, number, push, store};

const PUSHERS: usize = 64;

fn sample(name: &str, contact: usize) -> Sample {
    Sample::new(name).unwrap().contact(&number(contact))
}

/// Each is the first event of its message, which is the most work for the tables.
fn statuses(count: usize) -> Vec<Delivery> {
    let status = |_| sample("message.delivered", fastrand::usize(..1_000_000)).delivery();
    (0..count).map(status).collect()
}

/// Returns the time for each push.
pub(crate) async fn push_at_full_speed(inbox: &Inbox, deliveries: Vec<Delivery>) -> Duration {
    let batches: Vec<_> = deliveries
        .chunks(deliveries.len() / PUSHERS)
        .map(Vec::from)
        .collect();
    let started = Instant::now();
    let tasks = batches.into_iter().map(|batch| {
        let inbox = inbox.clone();
        tokio::spawn(stream::iter(batch).for_each(move |delivery| push(inbox.clone(), delivery)))
    });
    assert!(join_all(tasks).await.iter().all(Result::is_ok));
    started.elapsed() / deliveries.len() as u32
}

/// An inbox that writes facts but has not opened the ledger, so that no upkeep runs.
async fn paused(engine: Engine) -> (Database, Inbox) {
    let (database, inbox) = empty(engine).await;
    let creator = Inbox::connect(&database.url).await.unwrap();
    creator.ledger().await.unwrap();
    creator.close().await.unwrap();
    (database, inbox)
}

pub(crate) fn pushes((runtime, engine): On) {
    let pusher = |name, state: (Database, Inbox)| -> Contender {
        let run = move || {
            let (_files, inbox) = &state;
            runtime.block_on(push_at_full_speed(inbox, statuses(16 * PUSHERS)))
        };
        (name, Box::new(run))
    };
    let contenders = vec![
        pusher("no ledger", runtime.block_on(empty(engine))),
        pusher(
            "the ledger, with its upkeep paused",
            runtime.block_on(paused(engine)),
        ),
    ];
    let results = race(
        &format!("An event stored in {engine:?}, 64 at once"),
        30,
        contenders,
    );
    results.ratio("no ledger", "the ledger, with its upkeep paused");
}

/// Each round has a new database, so that one's upkeep never runs in another's time.
pub(crate) fn burst((runtime, engine): On) {
    const EVENTS: usize = 1600 * PUSHERS;
    let without = async || {
        let (_database, inbox) = empty(engine).await;
        push_at_full_speed(&inbox, statuses(EVENTS)).await
    };
    let with = async || {
        let (database, inbox) = empty(engine).await;
        let deliveries = statuses(EVENTS);
        inbox.ledger().await.unwrap();
        let burst = push_at_full_speed(&inbox, deliveries).await;
        let ended = Instant::now();
        let notes =
            "(SELECT 1 FROM sent_webhook_message_updates ORDER BY key DESC LIMIT 1) AS last";
        while database.count(notes).await > 0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let catching_up = ended.elapsed() / EVENTS as u32;
        assert_eq!(database.count("sent_webhook_messages").await, EVENTS);
        inbox.close().await.unwrap();
        (burst, catching_up)
    };
    println!("\nA burst of {EVENTS} events in {engine:?}, with the upkeep running");
    for _ in 0..3 {
        let alone = runtime.block_on(without());
        let (burst, catching_up) = runtime.block_on(with());
        println!(
            "  {burst:.1?} an event: {:.2} of the rate with no ledger. Catching up took {:.2} of the burst's time",
            alone.div_duration_f64(burst),
            catching_up.div_duration_f64(burst),
        );
    }
}

pub(crate) fn lookups((runtime, engine): On) {
    const PEOPLE: usize = 10_000;
    let (database, inbox) = runtime.block_on(empty(engine));
    let ledger = runtime.block_on(async {
        let ledger = inbox.ledger().await.unwrap();
        let long_ago = Timestamp::UNIX_EPOCH;
        let import = |n| ConsentEvent::opt_out(number(n).parse().unwrap(), "import").at(long_ago);
        ledger.record((0..2 * PEOPLE).map(import)).await.unwrap();
        store(
            &inbox,
            (PEOPLE..2 * PEOPLE).map(|n| sample("message.received", n).text("START")),
        )
        .await;
        store(
            &inbox,
            (2 * PEOPLE..3 * PEOPLE).map(|n| sample("contact.opt_out", n)),
        )
        .await;
        let long_history = (0..20_000)
            .map(|n| sample("message.received", 3 * PEOPLE).text(["STOP", "START"][n % 2]));
        store(&inbox, long_history).await;
        ledger.catch_up().await.unwrap();
        settle(&database).await;
        ledger
    });
    let numbers = |people: &std::ops::Range<usize>| -> Vec<_> {
        (0..100)
            .map(|_| number(fastrand::usize(people.clone())))
            .collect()
    };
    let ours = |name, people| -> Contender {
        let ledger = &ledger;
        let run = move || {
            let numbers = numbers(&people);
            let started = Instant::now();
            runtime.block_on(async {
                for number in &numbers {
                    assert!(ledger.consent(number).await.unwrap().evidence.is_some());
                }
            });
            started.elapsed() / numbers.len() as u32
        };
        (name, Box::new(run))
    };
    let contenders = vec![
        ours("an import", 0..PEOPLE),
        ours("an import and a START", PEOPLE..2 * PEOPLE),
        ours("a contact event", 2 * PEOPLE..3 * PEOPLE),
    ];
    let results = race(&format!("Consent in {engine:?}, by"), 30, contenders);
    results.ratio("an import and a START", "an import");
    results.ratio("a contact event", "an import");
    let contenders = vec![
        ours("one fact", 0..1),
        ours("20,000 facts", 3 * PEOPLE..3 * PEOPLE + 1),
    ];
    race(
        &format!("A contact's consent in {engine:?}"),
        30,
        contenders,
    )
    .ratio("20,000 facts", "one fact");
}

/// Does what autovacuum would within a minute or two.
pub(crate) async fn settle(database: &Database) {
    if database.engine == Engine::Postgres {
        database.execute("VACUUM ANALYZE").await;
    }
}

/// Each contact has ten messages. A hundred are unfinished, and a twentieth of the others have failed.
async fn ledger_of(messages: usize, engine: Engine) -> (Database, Ledger) {
    let (database, inbox) = empty(engine).await;
    let ledger = inbox.ledger().await.unwrap();
    let message = |n| {
        let name = if n % (messages / 100) == 0 {
            "message.sent"
        } else if n % 20 == 1 {
            "message.failed"
        } else {
            "message.delivered"
        };
        sample(name, n % (messages / 10))
    };
    store(&inbox, (0..messages).map(message)).await;
    ledger.catch_up().await.unwrap();
    settle(&database).await;
    (database, ledger)
}

pub(crate) fn lists((runtime, engine): On) {
    const MANY: usize = 1_000_000;
    let (_small, small) = runtime.block_on(ledger_of(1000, engine));
    let (_large, large) = runtime.block_on(ledger_of(MANY, engine));
    fn timed<'a>(
        name: &'static str,
        (runtime, _): On<'a>,
        read: impl AsyncFn() + 'a,
    ) -> Contender<'a> {
        let run = move || {
            let started = Instant::now();
            runtime.block_on(read());
            started.elapsed()
        };
        (name, Box::new(run))
    }
    let on = (runtime, engine);
    let unfinished = async |ledger: &Ledger| {
        let filter = UnfinishedFilter::until(Timestamp::now()).limit(50);
        assert_eq!(ledger.unfinished(&filter).await.unwrap().count, 100);
    };
    let contenders = vec![
        timed("a thousand", on, async || unfinished(&small).await),
        timed("a million", on, async || unfinished(&large).await),
    ];
    race(
        &format!("The unfinished messages in {engine:?}"),
        100,
        contenders,
    )
    .ratio("a million", "a thousand");

    let of_a_contact = async |ledger: &Ledger, messages: usize| {
        let contact = number(fastrand::usize(..messages / 10));
        assert_eq!(ledger.messages_to(contact, 50).await.unwrap().len(), 10);
    };
    let contenders = vec![
        timed("a thousand", on, async || of_a_contact(&small, 1000).await),
        timed("a million", on, async || of_a_contact(&large, MANY).await),
    ];
    race(
        &format!("A contact's messages in {engine:?}"),
        100,
        contenders,
    )
    .ratio("a million", "a thousand");

    let summary = timed("the summary", (runtime, engine), async || {
        let groups = large.summary(None).await.unwrap();
        assert_eq!(
            groups.iter().map(|group| group.count).sum::<u64>(),
            MANY as u64
        );
    });
    let scan = timed("reading each", (runtime, engine), async || {
        large.for_each_message(|_, _| {}).await.unwrap();
    });
    let contenders = vec![summary, scan];
    race(
        &format!("A summary of a million messages in {engine:?}"),
        5,
        contenders,
    )
    .ratio("reading each", "the summary");
}
