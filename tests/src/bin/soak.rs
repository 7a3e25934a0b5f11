//! Three replicas under kills, freezes, restarts, stalls and a failover. Each has the ledger, and an
//! ordered worker that claims ahead, tracks messages and answers bursts.
//!
//! ```sh
//! cargo build --release -p sent-webhook-tests --bins
//! .ci/with-postgres target/release/soak postgres COUNT SEED [MODE]
//! target/release/soak sqlite COUNT SEED [MODE]
//! ```
//!
//! | Mode | What changes |
//! |---|---|
//! | `--no-bursts` | each text is answered alone |
//! | `--old-snapshot` | after the failover, a transaction holds its snapshot for ten minutes |
//! | `--sends` | the count is of sends, to a stand-in for Sent that misbehaves, and not of events |
//!
//! It exits 0 if its check finds nothing wrong. The seed fixes the faults and their order, and not where
//! they fall among the events.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    env,
    future::pending,
    net::SocketAddr,
    process::ExitCode,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sent_webhook::{BoxError, Secret, Signer};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    client::Request,
    conversations::{self, STEPS},
    database::{Database, Engine},
    program::{Process, program},
    relay::{Fault, Relay},
    sends::{self, StandIn, Webhook},
};
use tokio::{
    process::Command,
    sync::{Notify, mpsc::UnboundedReceiver},
    time::{sleep, timeout},
};

const USAGE: &str = "usage: soak sqlite|postgres COUNT SEED [--no-bursts|--old-snapshot|--sends]";
const REPLICAS: usize = 3;
/// Sent's shortest timeout.
const TIMEOUT: Duration = Duration::from_secs(5);
/// With no progress for this long, the soak fails.
const STUCK: Duration = Duration::from_secs(180);
const DONE: &str = "sent_webhook_jobs WHERE state = 'done'";
const UNFINISHED: &str = "sent_webhook_jobs WHERE state IN ('pending', 'running')";

/// A push, the three steps of a claim, a result, any commit, the sweeper's merge, the raising of
/// outcomes, and the fixing of a burst.
const STATEMENTS: [&str; 9] = [
    "INSERT INTO sent_webhook_events",
    "AS is_due",
    "AS jobs",
    "state = 'running', state_at",
    "token = NULL",
    "COMMIT",
    "INSERT INTO sent_webhook_messages",
    "SET LOCAL idle_in_transaction_session_timeout",
    "SET burst",
];

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Bursts,
    NoBursts,
    OldSnapshot,
    Sends,
}

struct Soak {
    secret: Secret,
    url: String,
    api_url: String,
    mode: Mode,
    relay: Option<Relay>,
    has_failed_over: Notify,
    /// A crash would end the old snapshot.
    spares_the_database: Cell<bool>,
    addresses: RefCell<Vec<SocketAddr>>,
    acknowledged: Cell<usize>,
    refused: Cell<usize>,
    last_acknowledged: Cell<Instant>,
    longest_refusal: Cell<Duration>,
}

impl Soak {
    async fn start_replica(&self, index: usize) -> Result<Process, BoxError> {
        let path = env::current_exe()?.with_file_name("soak-replica");
        let mut command = program(&path.to_string_lossy());
        command.env("DATABASE_URL", &self.url);
        command.args((self.mode == Mode::NoBursts).then_some("--no-bursts"));
        if self.mode == Mode::Sends {
            command
                .env("SENT_API_KEY", "soak")
                .env("SENT_BASE_URL", &self.api_url);
        }
        let mut process =
            Process::start(command.env("SENT_DM_WEBHOOK_SECRET", self.secret.reveal()));
        let address = process.address().await;
        self.addresses.borrow_mut()[index] = address;
        Ok(process)
    }

    /// A contact's events are sent one after another, so the order in which they must run is certain.
    async fn converse(&self, contact: usize) {
        for step in 0..STEPS {
            let id = conversations::event_id(contact, step);
            let body = conversations::sample(contact, step).body();
            self.deliver(contact * STEPS + step, &id, body).await;
            self.acknowledged.update(|count| count + 1);
        }
    }

    /// Tries one replica after another until the event is acknowledged. Every seventh is sent twice.
    async fn deliver(&self, number: usize, id: &str, body: Bytes) {
        let signer = Signer::new(self.secret.clone());
        let mut copies = if number.is_multiple_of(7) { 2 } else { 1 };
        for replica in number.. {
            let address = self.addresses.borrow()[replica % REPLICAS];
            let request = Request::signed(&signer, id, body.clone());
            if let Ok(Ok(answer)) = timeout(TIMEOUT, request.send(address)).await
                && answer.status == 200
            {
                let refusal = self.last_acknowledged.replace(Instant::now()).elapsed();
                self.longest_refusal.update(|longest| longest.max(refusal));
                copies -= 1;
                if copies == 0 {
                    return;
                }
            } else {
                assert!(
                    self.last_acknowledged.get().elapsed() < STUCK,
                    "pushes are stuck"
                );
                self.refused.update(|count| count + 1);
                sleep(Duration::from_millis(20)).await;
            }
        }
    }

    async fn fault(
        &self,
        rng: &mut fastrand::Rng,
        replicas: &mut [Process],
    ) -> Result<&str, BoxError> {
        let index = rng.usize(..REPLICAS);
        let kinds = match self.relay {
            None => 10,
            Some(_) if self.spares_the_database.get() => 19,
            Some(_) => 20,
        };
        Ok(match (rng.u8(..kinds), &self.relay) {
            (0..4, _) => {
                replicas[index].signal("KILL");
                replicas[index] = self.start_replica(index).await?;
                "kill"
            }
            (4..7, _) => {
                replicas[index].terminate();
                assert!(
                    replicas[index].status().await.success(),
                    "a clean stop failed"
                );
                replicas[index] = self.start_replica(index).await?;
                "restart"
            }
            (7..10, _) | (_, None) => {
                // Some are longer than the replicas' lease.
                replicas[index].signal("STOP");
                sleep(Duration::from_millis(rng.u64(500..8000))).await;
                replicas[index].signal("CONT");
                "freeze"
            }
            (10..19, Some(relay)) => {
                let faults = [
                    Fault::StallRequest,
                    Fault::StallAnswer,
                    Fault::CutRequest,
                    Fault::CutAnswer,
                ];
                relay.plan(
                    STATEMENTS[rng.usize(..STATEMENTS.len())],
                    faults[rng.usize(..faults.len())],
                );
                "stalled or cut connection"
            }
            _ => {
                postgres("stop").await?;
                postgres("start").await?;
                "database crash"
            }
        })
    }
}

async fn postgres(action: &str) -> Result<String, BoxError> {
    let output = Command::new(env::var("TEST_POSTGRES_CTL")?)
        .arg(action)
        .output()
        .await?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

impl Soak {
    /// Queues a send for each contact, and delivers the stand-in's events for as long as this runs.
    async fn send(
        &self,
        contacts: usize,
        stand_in: &StandIn,
        mut raised: UnboundedReceiver<Webhook>,
    ) -> Result<(), BoxError> {
        // As a tool, this process leaves the ledger's upkeep to the replicas.
        let outbox = Inbox::open(&self.url).await?.outbox().await?;
        let deliver = async |webhook: Webhook| {
            let sample = &webhook.sample;
            self.deliver(webhook.contact, sample.event_id(), sample.body())
                .await;
            stand_in.note_acknowledged(&webhook);
        };
        let queue = async |contact: usize| {
            // The faults are to fall among the calls, and not before most of them.
            while contact > stand_in.contacts_reached() + 2000 {
                sleep(Duration::from_millis(50)).await;
            }
            if let Some(stop) = sends::first_stop(contact) {
                deliver(stop).await;
            }
            while outbox.send(sends::message(contact)).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
            self.acknowledged.update(|count| count + 1);
        };
        tokio::join!(
            stream::iter(0..contacts).for_each_concurrent(8, queue),
            stream::poll_fn(|context| raised.poll_recv(context)).for_each_concurrent(96, deliver),
        );
        Ok(())
    }

    /// Holds a snapshot, and prints each minute's rates from a minute before until a minute after.
    async fn hold_a_snapshot(&self, database: &Database) -> Result<(), BoxError> {
        self.spares_the_database.set(true);
        let mut held = None;
        let mut before = (self.acknowledged.get(), database.count(DONE).await);
        for minute in 0..12 {
            if minute == 1 {
                let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM sent_webhook_lanes";
                held = Some(database.pool.begin_with(begin).await?);
            } else if let Some(transaction) = held.take_if(|_| minute == 11) {
                transaction.rollback().await?;
            }
            sleep(Duration::from_secs(60)).await;
            let now = (self.acknowledged.get(), database.count(DONE).await);
            let snapshot = if held.is_some() {
                "an old snapshot"
            } else {
                "no old snapshot"
            };
            println!(
                "with {snapshot}: {} events acknowledged and {} jobs done a second",
                (now.0 - before.0) / 60,
                (now.1 - before.1) / 60
            );
            before = now;
        }
        self.spares_the_database.set(false);
        Ok(())
    }

    /// Causes faults until all `count` are acknowledged and no job is left. Returns how many of each.
    async fn cause_faults(
        &self,
        database: &Database,
        replicas: &mut [Process],
        count: usize,
        seed: u64,
    ) -> Result<BTreeMap<&str, u32>, BoxError> {
        let started = Instant::now();
        let mut faults = BTreeMap::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut standby = self.relay.as_ref();
        let failover_after = if self.mode == Mode::OldSnapshot {
            count / 10
        } else {
            count / 2
        };
        let mut most_done = 0;
        let mut last_progress = Instant::now();
        loop {
            sleep(Duration::from_millis(rng.u64(2000..8000))).await;
            let fault = match standby.take_if(|_| self.acknowledged.get() > failover_after) {
                Some(relay) => {
                    relay.switch_to(postgres("failover").await?.trim().parse()?);
                    self.has_failed_over.notify_one();
                    "failover"
                }
                None => self.fault(&mut rng, replicas).await?,
            };
            *faults.entry(fault).or_default() += 1;
            let acknowledged = self.acknowledged.get();
            eprintln!(
                "{:.0?}: {fault}; {acknowledged} acknowledged",
                started.elapsed()
            );
            // Counting is slow, so it waits until the senders have ended.
            if acknowledged < count {
                last_progress = Instant::now();
                continue;
            }
            let left = database.count(UNFINISHED).await;
            eprintln!("  {left} jobs are left");
            if left == 0 {
                return Ok(faults);
            }
            // The number that is left can rise meanwhile, since each outcome is a new job.
            let done = database.count(DONE).await;
            if done > most_done {
                most_done = done;
                last_progress = Instant::now();
            }
            assert!(last_progress.elapsed() < STUCK, "jobs are stuck");
        }
    }
}

fn arguments() -> Result<(Engine, usize, u64, Mode), BoxError> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let [engine, count, seed, mode @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let engine = match *engine {
        "sqlite" => Engine::Sqlite,
        "postgres" => Engine::Postgres,
        _ => return Err(USAGE.into()),
    };
    let mode = match mode {
        [] => Mode::Bursts,
        ["--no-bursts"] => Mode::NoBursts,
        ["--old-snapshot"] if engine == Engine::Postgres => Mode::OldSnapshot,
        ["--sends"] => Mode::Sends,
        _ => return Err(USAGE.into()),
    };
    Ok((
        engine,
        count.parse::<usize>()?.next_multiple_of(STEPS),
        seed.parse()?,
        mode,
    ))
}

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    let (engine, count, seed, mode) = arguments()?;
    let mut database = Database::new(engine).await;
    let mut relay = None;
    if engine == Engine::Postgres {
        postgres("standby").await?;
        let url = &relay.insert(Relay::to(&database.url).await).url;
        database.pool = sqlx::AnyPool::connect_lazy(url)?;
    }
    let (stand_in, api_url, raised) = StandIn::start(seed).await;
    let soak = Soak {
        secret: Secret::generate()?,
        url: relay
            .as_ref()
            .map_or(&database.url, |relay| &relay.url)
            .clone(),
        api_url,
        mode,
        relay,
        has_failed_over: Notify::new(),
        spares_the_database: Cell::new(false),
        addresses: RefCell::new(vec![([127, 0, 0, 1], 0).into(); REPLICAS]),
        acknowledged: Cell::new(0),
        refused: Cell::new(0),
        last_acknowledged: Cell::new(Instant::now()),
        longest_refusal: Cell::default(),
    };
    Inbox::connect(&database.url).await?.close().await?;
    conversations::create_effects(&database).await;
    let mut replicas = Vec::new();
    for index in 0..REPLICAS {
        replicas.push(soak.start_replica(index).await?);
    }

    let started = Instant::now();
    soak.last_acknowledged.set(started);
    let load = async {
        if mode == Mode::Sends {
            soak.send(count, &stand_in, raised).await?;
        } else {
            stream::iter(0..count / STEPS)
                .for_each_concurrent(96, |contact| soak.converse(contact))
                .await;
        }
        pending().await
    };
    let snapshot = async {
        if mode == Mode::OldSnapshot {
            soak.has_failed_over.notified().await;
            soak.hold_a_snapshot(&database).await?;
        }
        pending().await
    };
    let faults = tokio::select! {
        failed = load => return failed,
        failed = snapshot => return failed,
        faults = soak.cause_faults(&database, &mut replicas, count, seed) => faults?,
    };

    // Only the replicas' own upkeep fills the ledger's tables, and raises the last outcomes.
    let waiting = Instant::now();
    while conversations::has_work_left(&database).await && waiting.elapsed() < STUCK {
        sleep(Duration::from_secs(1)).await;
    }
    println!(
        "{count} acknowledged on {engine:?} in {:.0?}, with seed {seed}",
        started.elapsed()
    );
    println!("faults: {faults:?}");
    let recovered = database
        .count("sent_webhook_jobs WHERE last_error IS NOT NULL")
        .await;
    println!("jobs that failed or lost their worker, and ran again: {recovered}");
    println!(
        "requests that failed and were sent again: {}",
        soak.refused.get()
    );
    println!(
        "longest time with no push acknowledged: {:.1?}",
        soak.longest_refusal.get()
    );
    let has_passed = if mode == Mode::Sends {
        let findings = stand_in.check(&database, count).await;
        println!("the stand-in: {stand_in:?}\n{findings:?}");
        findings == sends::Findings::default()
    } else {
        let findings = conversations::check(&database, 0..count / STEPS).await;
        println!("{findings:?}");
        findings == conversations::Findings::default()
    };
    Ok(if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
