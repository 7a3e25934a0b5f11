//! Plays Sent's log against `reconcile`, from a seed. `TEST_SEEDS` asks for more seeds.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    env,
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use fastrand::Rng;
use http::StatusCode;
use jiff::Timestamp;
use sent_webhook::{BoxError, testing::Sample};
use sent_webhook_sqlx::{Inbox, ListFilter};
use sent_webhook_tests::{
    database::{Database, Engine},
    program::Process,
    signal::until,
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use crate::{
    receivers::serve,
    run::Shell,
    stand_in::{success, webhook},
};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Delivered,
    Failed,
    /// The first attempt was stored and answered late, and the second was a duplicate.
    AnsweredLate,
    /// It shows as retrying, and Sent has given up.
    Abandoned,
    Retrying,
}

struct LogRow {
    /// Its event's message id too.
    id: String,
    sample: Sample,
    created_at: Timestamp,
    fate: Fate,
}

impl LogRow {
    fn json(&self) -> Value {
        let (status, attempts, answer) = match self.fate {
            Fate::Delivered => ("DELIVERED", 1, ""),
            Fate::Failed => ("FAILED", 4, ""),
            Fate::AnsweredLate => ("DELIVERED", 2, r#"{"status":"duplicate"}"#),
            Fate::Abandoned | Fate::Retrying => ("RETRYING", 2, ""),
        };
        json!({
            "id": self.id, "created_at": self.created_at.to_string(), "delivery_status": status,
            "delivery_attempts": attempts, "response_body": answer,
            "event_data": serde_json::from_slice::<Value>(&self.sample.body()).unwrap(),
        })
    }
}

/// How a log behaves. Each chance is for one request.
#[derive(Clone, Copy, Debug)]
struct Habits {
    max_page_size: usize,
    largest_tie: usize,
    shuffles_ties: bool,
    tells_total: bool,
    growth: f64,
    expiry: f64,
    failure: f64,
}

struct Log {
    rng: Rng,
    habits: Habits,
    inbox: Inbox,
    /// Newest first.
    rows: Vec<LogRow>,
    rows_made: usize,
    requests: watch::Sender<usize>,
}

impl Log {
    async fn add(&mut self, created_at: Timestamp, fate: Fate) {
        self.rows_made += 1;
        let id = format!("row-{}", self.rows_made);
        let sample = Sample::new("message.delivered").unwrap().message_id(&id);
        if matches!(fate, Fate::Delivered | Fate::AnsweredLate) {
            self.inbox.push(&sample.delivery()).await.unwrap();
        }
        self.rows.insert(
            0,
            LogRow {
                id,
                sample,
                created_at,
                fate,
            },
        );
    }

    async fn fill(&mut self, rows: usize) {
        let mut time = Timestamp::now() - 20 * HOUR;
        while self.rows.len() < rows {
            let is_old = self.rows.len() < rows / 2;
            time = if is_old {
                time
            } else {
                time.max(Timestamp::now() - HOUR)
            } + Duration::from_secs(1);
            for _ in 0..self.rng.usize(1..=self.habits.largest_tie) {
                let waiting = if is_old {
                    Fate::Abandoned
                } else {
                    Fate::Retrying
                };
                let fate =
                    self.rng
                        .choice([Fate::Delivered, Fate::Failed, Fate::AnsweredLate, waiting]);
                self.add(time, fate.unwrap()).await;
            }
        }
    }

    /// What happens between two requests.
    async fn live(&mut self) {
        while self.rng.f64() < self.habits.growth {
            self.add(Timestamp::now(), Fate::Delivered).await;
        }
        if self.rng.f64() < self.habits.expiry {
            self.rows.pop();
        }
        let index = self.rng.usize(..self.rows.len());
        let row = &mut self.rows[index];
        if row.fate == Fate::Retrying {
            self.inbox.push(&row.sample.delivery()).await.unwrap();
            row.fate = Fate::Delivered;
        }
        if self.habits.shuffles_ties {
            self.rng.shuffle(&mut self.rows);
            self.rows.sort_by_key(|row| Reverse(row.created_at));
        }
    }

    /// The rows that a run from now on must account for.
    fn due(&self) -> HashSet<String> {
        let settled = Timestamp::now() - HOUR / 2;
        let rows = self
            .rows
            .iter()
            .filter(|row| row.fate != Fate::Retrying && row.created_at < settled);
        rows.map(|row| row.id.clone()).collect()
    }
}

async fn page(
    State(log): State<Arc<Mutex<Log>>>,
    Query(query): Query<HashMap<String, usize>>,
) -> Response {
    let mut log = log.lock().await;
    log.requests.send_modify(|requests| *requests += 1);
    log.live().await;
    if log.rng.f64() < log.habits.failure {
        return (StatusCode::BAD_GATEWAY, [("retry-after", "0")]).into_response();
    }
    let size = query["page_size"].min(log.habits.max_page_size);
    let rows = log
        .rows
        .chunks(size)
        .nth(query["page"] - 1)
        .unwrap_or_default();
    success(json!({
        "events": rows.iter().map(LogRow::json).collect::<Vec<_>>(),
        "pagination": {
            "has_more": log.rows.len() > query["page"] * size,
            "total_count": log.habits.tells_total.then_some(log.rows.len()),
        },
    }))
}

struct Game {
    database: Database,
    inbox: Inbox,
    log: Arc<Mutex<Log>>,
    shell: Shell,
    pruned: HashSet<String>,
}

impl Game {
    async fn new(rng: Rng, habits: Habits, rows: usize) -> Self {
        let database = Database::new(Engine::Sqlite).await;
        let inbox = Inbox::connect(&database.url)
            .await
            .unwrap()
            .push_timeout(HOUR);
        let mut log = Log {
            rng,
            habits,
            inbox: inbox.clone(),
            rows: Vec::new(),
            rows_made: 0,
            requests: watch::Sender::new(0),
        };
        log.fill(rows).await;
        let log = Arc::new(Mutex::new(log));
        let router = Router::new().route("/v3/webhooks/w1/events", get(page));
        let router = router.fallback(async || success(webhook("w1", 2)));
        let url = serve(router.with_state(Arc::clone(&log))).await;
        let shell = Shell::new()
            .with("SENT_BASE_URL", url)
            .with("DATABASE_URL", &database.url);
        let pruned = HashSet::new();
        Self {
            database,
            inbox,
            log,
            shell,
            pruned,
        }
    }

    /// The ids of the rows whose events are stored. None may be there twice, or be back after a prune.
    async fn stored(&self) -> HashSet<String> {
        let mut ids = HashSet::new();
        for entry in self
            .inbox
            .list(&ListFilter::default().limit(u32::MAX))
            .await
            .unwrap()
        {
            let body: Value = serde_json::from_slice(entry.body()).unwrap();
            let id = body["payload"]["message_id"].as_str().unwrap().to_owned();
            assert!(
                !self.pruned.contains(&id) && ids.insert(id.clone()),
                "{id} was stored twice"
            );
        }
        ids
    }

    /// Returns whether the run was sure.
    async fn run(&self) -> bool {
        let due = self.log.lock().await.due();
        let report = self.shell.run("reconcile w1 --json").await.exits(0).json();
        let stored = self.stored().await;
        if report["result"] == "unsure" {
            return false;
        }
        let log = self.log.lock().await;
        // A log that does not tell its size can hide that its last rows have expired.
        let still_logged = log.due();
        let mut lost = due
            .iter()
            .filter(|id| !stored.contains(*id) && !self.pruned.contains(*id));
        let lost = lost.find(|id| still_logged.contains(*id));
        assert_eq!(lost, None, "{:?}: {report}", log.habits);
        true
    }

    async fn kill_a_run(&self, requests: usize) {
        let so_far = self.log.lock().await.requests.clone();
        let target = *so_far.borrow() + requests;
        let mut run = Process::start(&mut self.shell.command("reconcile w1"));
        tokio::select! {
            _ = run.status() => {}
            () = until("it has come far enough", &so_far, |&so_far| so_far >= target) => {}
        }
    }

    async fn restore(&self, rows_kept: usize) {
        self.database
            .execute(&format!(
                "DELETE FROM sent_webhook_jobs WHERE id > {rows_kept}; DELETE FROM sent_webhook_events WHERE id > {rows_kept}"
            ))
            .await;
    }

    async fn prune(&mut self) {
        self.pruned.extend(self.stored().await);
        let worker = self.inbox.worker(async |_| Ok::<_, BoxError>(()));
        worker.retention(Duration::ZERO).drain().await.unwrap();
    }
}

#[tokio::test]
async fn each_missing_event_is_recovered_once_or_the_run_is_unsure() {
    let seeds = env::var("TEST_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    let mut runs = 0;
    let mut sure_runs = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let habits = Habits {
            max_page_size: rng.choice([7, 20, 100]).unwrap(),
            largest_tie: rng.choice([1, 2, 5, 40]).unwrap(),
            shuffles_ties: rng.u8(..4) > 0,
            tells_total: rng.bool(),
            growth: rng.choice([0.0, 0.3, 0.6]).unwrap(),
            expiry: rng.choice([0.0, 0.0, 0.1]).unwrap(),
            failure: 0.03,
        };
        let mut game = Game::new(rng.fork(), habits, 150).await;
        for _ in 0..3 {
            match rng.u8(..8) {
                0..2 => {
                    game.kill_a_run(rng.usize(1..=150 / habits.max_page_size + 2))
                        .await;
                }
                2..5 => game.restore(rng.usize(..100)).await,
                5 => game.prune().await,
                _ => {}
            }
            runs += 1;
            sure_runs += usize::from(game.run().await);
        }
    }
    assert!(
        sure_runs * 3 > runs,
        "only {sure_runs} of {runs} runs were sure"
    );
}

#[tokio::test]
async fn rows_that_change_places_within_a_second_are_all_found() {
    let habits = Habits {
        max_page_size: 100,
        largest_tie: 40,
        shuffles_ties: true,
        tells_total: false,
        growth: 0.0,
        expiry: 0.0,
        failure: 0.0,
    };
    let game = Game::new(Rng::with_seed(1), habits, 1000).await;
    game.restore(0).await;
    assert!(game.run().await);
}
