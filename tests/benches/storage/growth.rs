//! What a claim and a listing cost as the table grows, and as its statistics go stale.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use sent_webhook::BoxError;
use sent_webhook_sqlx::{Inbox, JobState, ListFilter};
use sent_webhook_tests::{
    database::Database,
    race::{Contender, race},
};
use tokio::sync::Notify;

use crate::{On, deliveries, empty, push};

const JOBS: usize = 30;

async fn filled((_, engine): On<'_>, rows: &[(usize, &str)]) -> (Database, Inbox) {
    let (database, inbox) = empty(engine).await;
    for (rows, state) in rows {
        database.fill(*rows, state).await;
        // Only the done rows get into the statistics, as in a quiet hour before a burst.
        if *state == "done" {
            database
                .execute(database.either("ANALYZE", "VACUUM ANALYZE"))
                .await;
        }
    }
    (database, inbox)
}

/// Times a worker's claim and completion.
fn claimer<'a>(name: &'static str, on: On<'a>, inbox: &'a Inbox) -> Contender<'a> {
    let run = async move || {
        join_all(
            deliveries(JOBS)
                .into_iter()
                .map(|delivery| push(inbox.clone(), delivery)),
        )
        .await;
        let (starts, enough) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Notify::new()));
        let (record, stop) = (Arc::clone(&starts), Arc::clone(&enough));
        let worker = inbox.worker(move |_| {
            let mut starts = record.lock().unwrap();
            starts.push(Instant::now());
            if starts.len() == JOBS {
                stop.notify_one();
            }
            async { Ok::<_, BoxError>(()) }
        });
        worker.concurrency(1).run(enough.notified()).await;
        let starts = starts.lock().unwrap();
        (starts[JOBS - 1] - starts[0]) / (JOBS - 1) as u32
    };
    (name, Box::new(move || on.0.block_on(run())))
}

fn lister<'a>(name: &'static str, on: On<'a>, inbox: &'a Inbox, state: JobState) -> Contender<'a> {
    let run = move || -> Duration {
        let started = Instant::now();
        let filter = ListFilter::default().state(state).limit(50);
        on.0.block_on(inbox.list(&filter)).unwrap();
        started.elapsed()
    };
    (name, Box::new(run))
}

pub(crate) fn run(on: On) {
    let tables = [
        ("a thousand done", &[(1000, "done")][..]),
        ("a million done", &[(1_000_000, "done")]),
        ("a thousand pending", &[(1000, "pending")]),
        ("a million pending", &[(1_000_000, "pending")]),
        (
            "half a million of each",
            &[(500_000, "done"), (500_000, "pending")],
        ),
    ];
    let tables = tables.map(|(name, rows)| (name, on.0.block_on(filled(on, rows))));
    let report = |title: String, like_the_mixed, contenders| {
        let results = race(&title, 30, contenders);
        results.ratio("a million done", "a thousand done");
        results.ratio("a million pending", "a thousand pending");
        results.ratio("half a million of each", like_the_mixed);
    };
    for state in [JobState::Done, JobState::Pending, JobState::Dead] {
        let listers = tables
            .iter()
            .map(|(name, (_, inbox))| lister(name, on, inbox, state));
        let lists_as_many = match state {
            JobState::Pending => "a thousand pending",
            _ => "a thousand done",
        };
        report(
            format!("The newest 50 {state} rows listed in {:?}", on.1),
            lists_as_many,
            listers.collect(),
        );
    }
    let claimers = tables
        .iter()
        .map(|(name, (_, inbox))| claimer(name, on, inbox));
    report(
        format!("A job claimed and completed in {:?}", on.1),
        "a thousand done",
        claimers.collect(),
    );
}
