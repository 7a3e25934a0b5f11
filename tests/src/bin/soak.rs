//! Three replicas under kills, freezes, restarts, stalls and a failover. Each has the ledger, and an
//! ordered worker that claims ahead, tracks messages and answers bursts. With `--no-bursts` it
//! answers each text, and leases successors.
//!
//! ```sh
//! cargo build --release -p sent-webhook-tests --bins
//! .ci/with-postgres target/release/soak postgres EVENTS SEED
//! target/release/soak sqlite EVENTS SEED
//! ```
//!
//! It exits 0 if `conversations::check` finds nothing wrong. The seed fixes the faults and their
//! order, and not where they fall among the events.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    env,
    net::SocketAddr,
    process::ExitCode,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use sent_webhook::{BoxError, Secret, Signer};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{
    client::Request,
    conversations::{self, STEPS},
    database::{Database, Engine},
    program::{Process, program},
    relay::{Fault, Relay},
};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

const USAGE: &str = "usage: soak sqlite|postgres EVENTS SEED [--no-bursts]";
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

struct Soak {
    secret: Secret,
    url: String,
    /// For the replicas.
    flags: Vec<String>,
    relay: Option<Relay>,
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
        command.args(&self.flags).env("DATABASE_URL", &self.url);
        let mut process =
            Process::start(command.env("SENT_DM_WEBHOOK_SECRET", self.secret.reveal()));
        let address = process.address().await;
        self.addresses.borrow_mut()[index] = address;
        Ok(process)
    }

    /// A contact's events are sent one after another, so the order in which they must run is certain.
    async fn converse(&self, contact: usize) {
        for step in 0..STEPS {
            self.deliver(contact, step).await;
        }
    }

    /// Tries one replica after another until the event is acknowledged. Every seventh is sent twice.
    async fn deliver(&self, contact: usize, step: usize) {
        let number = contact * STEPS + step;
        let body = conversations::sample(contact, step).body();
        let id = conversations::event_id(contact, step);
        let signer = Signer::new(self.secret.clone());
        let mut copies = if number.is_multiple_of(7) { 2 } else { 1 };
        for replica in number.. {
            let address = self.addresses.borrow()[replica % REPLICAS];
            let request = Request::signed(&signer, &id, body.clone());
            if let Ok(Ok(answer)) = timeout(TIMEOUT, request.send(address)).await
                && answer.status == 200
            {
                let refusal = self.last_acknowledged.replace(Instant::now()).elapsed();
                self.longest_refusal.update(|longest| longest.max(refusal));
                copies -= 1;
                if copies == 0 {
                    return self.acknowledged.update(|count| count + 1);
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
        Ok(
            match (
                rng.u8(..if self.relay.is_some() { 20 } else { 10 }),
                &self.relay,
            ) {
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
            },
        )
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

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [engine, events, seed, flags @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    if flags.iter().any(|flag| flag != "--no-bursts") {
        return Err(USAGE.into());
    }
    let engine = match engine.as_str() {
        "sqlite" => Engine::Sqlite,
        "postgres" => Engine::Postgres,
        _ => return Err(USAGE.into()),
    };
    let contacts = events.parse::<usize>()?.div_ceil(STEPS);
    let events = contacts * STEPS;
    let seed = seed.parse()?;
    let mut database = Database::new(engine).await;
    let mut relay = None;
    if engine == Engine::Postgres {
        postgres("standby").await?;
        let url = &relay.insert(Relay::to(&database.url).await).url;
        database.pool = sqlx::AnyPool::connect_lazy(url)?;
    }
    let soak = Soak {
        secret: Secret::generate()?,
        url: relay
            .as_ref()
            .map_or(&database.url, |relay| &relay.url)
            .clone(),
        flags: flags.to_vec(),
        relay,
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

    let (started, mut faults) = (Instant::now(), BTreeMap::<_, u32>::new());
    soak.last_acknowledged.set(started);
    let senders =
        stream::iter(0..contacts).for_each_concurrent(96, |contact| soak.converse(contact));
    let chaos = async {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut standby = soak.relay.as_ref();
        let mut most_done = 0;
        let mut last_progress = Instant::now();
        loop {
            sleep(Duration::from_millis(rng.u64(2000..8000))).await;
            let fault = match standby.take_if(|_| soak.acknowledged.get() > events / 2) {
                Some(relay) => {
                    relay.switch_to(postgres("failover").await?.trim().parse()?);
                    "failover"
                }
                None => soak.fault(&mut rng, &mut replicas).await?,
            };
            *faults.entry(fault).or_default() += 1;
            let acknowledged = soak.acknowledged.get();
            eprintln!(
                "{:.0?}: {fault}; {acknowledged} acknowledged",
                started.elapsed()
            );
            // Counting is slow, so it waits until the senders have ended.
            if acknowledged < events {
                last_progress = Instant::now();
                continue;
            }
            let left = database.count(UNFINISHED).await;
            eprintln!("  {left} jobs are left");
            if left == 0 {
                return Ok::<_, BoxError>(());
            }
            // The number that is left can rise meanwhile, since each outcome is a new job.
            let done = database.count(DONE).await;
            if done > most_done {
                most_done = done;
                last_progress = Instant::now();
            }
            assert!(last_progress.elapsed() < STUCK, "jobs are stuck");
        }
    };
    tokio::try_join!(
        async {
            senders.await;
            Ok(())
        },
        chaos
    )?;

    // Only the replicas' own upkeep fills the ledger's tables, and raises the last outcomes.
    let waiting = Instant::now();
    while conversations::has_work_left(&database).await && waiting.elapsed() < STUCK {
        sleep(Duration::from_secs(1)).await;
    }
    let findings = conversations::check(&database, 0..contacts).await;
    println!(
        "{events} events acknowledged on {engine:?} in {:.0?}, with seed {seed}",
        started.elapsed()
    );
    println!("faults: {faults:?}");
    println!("{findings:?}");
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
    Ok(if findings == conversations::Findings::default() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
