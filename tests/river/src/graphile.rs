//! The inbox with `prefetch`, beside `graphile_worker` with its local queue, on PostgreSQL.
//!
//! Each side's jobs are stored first. The time runs from the worker's start until it has stopped
//! with every result recorded. Our jobs are stored by another `Inbox` than the worker's.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use sent_webhook::{BoxError, Event, Payload, testing::Sample};
use sent_webhook_sqlx::{Inbox, Job};
use serde::{Deserialize, Serialize};
use sqlx::types::chrono::Utc;
use tokio::{runtime::Runtime, sync::Notify};

use crate::{
    database::{Database, Engine},
    race::{Contender, race, wanted},
};

const JOBS: usize = 6000;
const HELD: usize = 200;
const ROUNDS: usize = 15;

#[derive(Clone, Copy)]
struct Case {
    contacts: usize,
    concurrency: usize,
    is_ordered: bool,
}

/// Contacts write in turn. Each text is the number of texts that its contact has written before.
fn samples(case: Case) -> impl Iterator<Item = Sample> {
    let text = Sample::new("message.received").unwrap().event();
    let first = text.occurred_at().unwrap();
    (0..JOBS).map(move |index| {
        let step = index / case.contacts;
        Sample::new("message.received")
            .unwrap()
            .contact(&format!("+1555{:07}", index % case.contacts))
            .text(&step.to_string())
            .at(first + Duration::from_secs(step as u64))
    })
}

/// What both handlers do: parse the event, and check that it is its contact's next.
#[derive(Debug, Default)]
struct Check {
    seen: Mutex<Seen>,
    all_ran: Notify,
}

#[derive(Debug, Default)]
struct Seen {
    next_steps: HashMap<String, usize>,
    jobs: usize,
    out_of_order: usize,
}

impl Check {
    fn handle(&self, event: &Event) {
        let Payload::Inbound(text) = event.payload() else {
            return;
        };
        let step = text.text.as_ref().and_then(|text| text.parse().ok());
        let mut seen = self.seen.lock().unwrap();
        let next = seen
            .next_steps
            .entry(text.inbound_number.clone())
            .or_default();
        let is_in_order = step == Some(*next);
        *next += 1;
        seen.out_of_order += usize::from(!is_in_order);
        seen.jobs += 1;
        if seen.jobs == JOBS {
            self.all_ran.notify_one();
        }
    }

    fn verify(&self, case: Case) {
        let seen = self.seen.lock().unwrap();
        assert_eq!(seen.jobs, JOBS);
        assert!(
            !case.is_ordered || seen.out_of_order == 0,
            "{} jobs ran out of order",
            seen.out_of_order
        );
    }
}

/// What one job took.
struct Times {
    store: Duration,
    work: Duration,
}

async fn ours(case: Case) -> Times {
    let database = Database::new(Engine::Postgres).await;
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let check = Arc::new(Check::default());
    let worker = || {
        let check = Arc::clone(&check);
        let worker = inbox.worker(move |job: Job| {
            let handled = job.event().map(|event| check.handle(event));
            std::future::ready(handled.map_err(BoxError::from))
        });
        let worker = worker.concurrency(case.concurrency).prefetch(HELD);
        if case.is_ordered {
            worker.ordered_by_contact()
        } else {
            worker
        }
    };
    let receiver = Inbox::connect(&database.url).await.unwrap();
    let deliveries: Vec<_> = samples(case).map(|sample| sample.delivery()).collect();
    let storing = Instant::now();
    for batch in deliveries.chunks(500) {
        let pushes = batch.iter().map(|delivery| receiver.push(delivery));
        futures_util::future::try_join_all(pushes).await.unwrap();
    }

    let started = Instant::now();
    let waiting = Arc::clone(&check);
    let run = worker().run(async move { waiting.all_ran.notified().await });
    tokio::spawn(run).await.unwrap();
    let took = started.elapsed();
    check.verify(case);
    assert_eq!(
        database
            .count("sent_webhook_jobs WHERE state = 'done'")
            .await,
        JOBS
    );
    Times {
        store: (started - storing) / JOBS as u32,
        work: took / JOBS as u32,
    }
}

#[derive(Clone, Deserialize, Serialize)]
struct SentEvent {
    body: String,
}

impl TaskHandler for SentEvent {
    const IDENTIFIER: &'static str = "sent_event";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        let check = context.get_ext::<Arc<Check>>().unwrap();
        check.handle(&Event::from_slice(self.body.as_bytes()).unwrap());
    }
}

async fn graphile(case: Case) -> Times {
    let database = Database::new(Engine::Postgres).await;
    let check = Arc::new(Check::default());
    let worker = WorkerOptions::default()
        .database_url(&database.url)
        .concurrency(case.concurrency)
        .local_queue(LocalQueueConfig::default().with_size(HELD))
        .complete_job_batch_delay(Duration::from_millis(1))
        .listen_os_shutdown_signals(false)
        .define_job::<SentEvent>()
        .add_extension(Arc::clone(&check));
    let worker = worker.init().await.unwrap();

    // It orders a queue's jobs by when they are to run.
    let first = Utc::now() - Duration::from_secs(60);
    let mut jobs = Vec::new();
    for (index, sample) in samples(case).enumerate() {
        let event = sample.event();
        let spec = JobSpec {
            queue_name: event
                .contact()
                .filter(|_| case.is_ordered)
                .map(str::to_owned),
            run_at: Some(first + Duration::from_millis(index as u64)),
            ..JobSpec::default()
        };
        let body = event.json().to_owned();
        jobs.push((SentEvent { body }, spec));
    }
    let storing = Instant::now();
    for batch in jobs.chunks(500) {
        let batch: Vec<_> = batch
            .iter()
            .map(|(job, spec)| (job.clone(), spec))
            .collect();
        worker.create_utils().add_jobs(&batch).await.unwrap();
    }

    let started = Instant::now();
    let stop = async {
        check.all_ran.notified().await;
        worker.request_shutdown();
    };
    tokio::join!(worker.run(), stop).0.unwrap();
    let took = started.elapsed();
    check.verify(case);
    assert_eq!(database.count("graphile_worker._private_jobs").await, 0);
    Times {
        store: (started - storing) / JOBS as u32,
        work: took / JOBS as u32,
    }
}

pub(crate) fn compare(runtime: &Runtime) {
    for (contacts, concurrency, is_ordered) in [
        (1000, 4, true),
        (1000, 64, true),
        (20, 64, true),
        (1000, 4, false),
        (1000, 64, false),
    ] {
        let case = Case {
            contacts,
            concurrency,
            is_ordered,
        };
        let order = if is_ordered { "in-order" } else { "unordered" };
        if !wanted(&format!("graphile-{order}-{contacts}-{concurrency}.")) {
            continue;
        }
        let title = format!("A job of {contacts} contacts, {order}, {concurrency} at once");
        run(runtime, &title, case, |times| times.work);
    }
    if wanted("graphile-store.") {
        let case = Case {
            contacts: 1000,
            concurrency: 4,
            is_ordered: true,
        };
        run(runtime, "Storing a job in order", case, |times| times.store);
    }
}

fn run(runtime: &Runtime, title: &str, case: Case, time: fn(Times) -> Duration) {
    let contenders: Vec<Contender> = vec![
        ("prefetch", Box::new(|| time(runtime.block_on(ours(case))))),
        (
            "graphile_worker",
            Box::new(|| time(runtime.block_on(graphile(case)))),
        ),
    ];
    race(title, ROUNDS, contenders).ratio("graphile_worker", "prefetch");
}
