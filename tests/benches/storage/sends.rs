//! The outbox, against a stand-in for Sent that takes 50 ms over each call and delivers no webhook.

use std::{
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use futures_util::{StreamExt, future::BoxFuture, stream};
use jiff::Timestamp;
use sent_webhook_sqlx::{Handlers, Inbox, Outbox, Outgoing, Sent, Worker};
use sent_webhook_tests::{
    database::{Database, Engine},
    race::{Contender, race},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, time::sleep};

use crate::{On, deliveries, empty, memory, number, push};

type Work = fn(Inbox, Outbox) -> BoxFuture<'static, ()>;

const AT_ONCE: usize = 32;
const SENDS: usize = 1600;

fn next_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Relaxed)
}

fn message(template: &str) -> Outgoing {
    Outgoing::template(
        number(next_number()).parse().unwrap(),
        template,
        [("time", "15:00")],
    )
}

/// When a call arrived, and for which template.
type Call = (Instant, String);

struct Api {
    url: String,
    calls: mpsc::UnboundedReceiver<Call>,
}

impl Api {
    async fn start() -> Self {
        async fn accept(
            State(calls): State<mpsc::UnboundedSender<Call>>,
            Json(body): Json<Value>,
        ) -> (StatusCode, Json<Value>) {
            calls
                .send((
                    Instant::now(),
                    body["template"]["name"].as_str().unwrap().to_owned(),
                ))
                .ok();
            sleep(Duration::from_millis(50)).await;
            let recipient =
                json!({ "message_id": format!("m-{}", next_number()), "to": body["to"][0] });
            (
                StatusCode::ACCEPTED,
                Json(json!({ "data": { "recipients": [recipient] } })),
            )
        }
        let (report, calls) = mpsc::unbounded_channel();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new()
            .route("/v3/messages", post(accept))
            .with_state(report);
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, calls }
    }

    async fn next_call(&mut self) -> Call {
        self.calls.recv().await.unwrap()
    }

    /// The time between two calls, over the next `SENDS`.
    async fn pace(&mut self) -> Duration {
        let mut times = Vec::new();
        for _ in 0..SENDS {
            times.push(self.next_call().await.0);
        }
        let steady = &times[2 * AT_ONCE..];
        (steady[steady.len() - AT_ONCE] - steady[0]) / (steady.len() - AT_ONCE) as u32
    }
}

struct Sender {
    api: Api,
    inbox: Inbox,
    outbox: Outbox,
    database: Database,
}

impl Sender {
    async fn open(engine: Engine) -> Self {
        let (database, inbox) = empty(engine).await;
        Self {
            api: Api::start().await,
            outbox: inbox.outbox().await.unwrap(),
            inbox,
            database,
        }
    }

    fn worker(&self) -> Worker {
        let worker = self.inbox.worker_with(Handlers::new()).concurrency(AT_ONCE);
        worker.send_with(Sent::new("bench").base_url(&self.api.url))
    }

    async fn fill(&self, thousands: usize, at: Timestamp) {
        for _ in 0..thousands {
            self.outbox
                .send_all((0..1000).map(|_| message("campaign").at(at)))
                .await
                .unwrap();
        }
    }

    async fn pace(&mut self) -> Duration {
        self.outbox
            .send_all((0..SENDS).map(|_| message("campaign")))
            .await
            .unwrap();
        let mut pace = Duration::ZERO;
        self.worker()
            .run(async { pace = self.api.pace().await })
            .await;
        pace
    }

    /// How long a single send takes to reach the API, after it is stored.
    async fn delay(&mut self) -> Duration {
        self.outbox.send(message("code")).await.unwrap();
        let stored_at = Instant::now();
        loop {
            let (at, template) = self.api.next_call().await;
            if template == "code" {
                return at - stored_at;
            }
        }
    }
}

async fn bare(api: &mut Api) -> Duration {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("{}/v3/messages", api.url);
    let call = async |n| {
        let body = json!({ "to": [number(n)], "template": { "name": "campaign", "parameters": { "time": "15:00" } } });
        client
            .post(&url)
            .json(&body)
            .send()
            .await
            .unwrap()
            .bytes()
            .await
            .unwrap();
    };
    stream::iter(0..SENDS)
        .for_each_concurrent(AT_ONCE, call)
        .await;
    api.pace().await
}

fn pacer<'a>(name: &'static str, (runtime, _): On<'a>, sender: &'a mut Sender) -> Contender<'a> {
    (name, Box::new(move || runtime.block_on(sender.pace())))
}

pub(crate) fn rate(on @ (runtime, engine): On) {
    let mut api = runtime.block_on(Api::start());
    let mut sender = runtime.block_on(Sender::open(engine));
    let contenders = vec![
        pacer("the outbox", on, &mut sender),
        (
            "a bare client",
            Box::new(|| runtime.block_on(bare(&mut api))),
        ),
    ];
    race(
        &format!("A message sent from {engine:?}, {AT_ONCE} at once"),
        5,
        contenders,
    )
    .ratio("a bare client", "the outbox");
}

pub(crate) fn behind_a_campaign((runtime, engine): On) {
    runtime.block_on(async {
        println!("\nA single send's wait for its call in {engine:?}");
        for thousands in [0, 100] {
            let mut sender = Sender::open(engine).await;
            sender.fill(thousands, Timestamp::now()).await;
            let worker = tokio::spawn(sender.worker().run(pending::<()>()));
            let mut delays = Vec::new();
            for _ in 0..41 {
                sleep(Duration::from_millis(100)).await;
                delays.push(sender.delay().await);
            }
            delays.sort();
            let resident = memory("VmRSS");
            println!("  {thousands:>3},000 campaign sends waiting: median {:.0?}, longest {:.0?}, {resident} MB", delays[20], delays[40]);
            worker.abort();
        }
    });
}

pub(crate) fn beside_scheduled(on @ (runtime, engine): On) {
    let mut none = runtime.block_on(Sender::open(engine));
    let mut million = runtime.block_on(Sender::open(engine));
    let before = memory("VmRSS");
    runtime.block_on(million.fill(1000, Timestamp::now() + Duration::from_hours(24)));
    runtime.block_on(
        million
            .database
            .execute(million.database.either("SELECT 1", "CHECKPOINT")),
    );

    let report = |what: &str, rounds, contenders: Vec<Contender<'_>>| {
        race(
            &format!("{what} in {engine:?}, beside sends that are not due"),
            rounds,
            contenders,
        )
        .ratio("a million", "none");
    };
    report(
        "A message sent",
        3,
        vec![
            pacer("none", on, &mut none),
            pacer("a million", on, &mut million),
        ],
    );
    let timer = |name, sender: &Sender, work: Work| -> Contender {
        let (inbox, outbox) = (sender.inbox.clone(), sender.outbox.clone());
        let run = move || {
            let started = Instant::now();
            for _ in 0..50 {
                runtime.block_on(work(inbox.clone(), outbox.clone()));
            }
            started.elapsed() / 50
        };
        (name, Box::new(run))
    };
    let store = |_, outbox: Outbox| {
        Box::pin(async move {
            drop(
                outbox
                    .send(message("code").at(Timestamp::MAX))
                    .await
                    .unwrap(),
            );
        }) as _
    };
    report(
        "A send stored",
        20,
        vec![
            timer("none", &none, store),
            timer("a million", &million, store),
        ],
    );
    let workers =
        [&none, &million].map(|sender| runtime.spawn(sender.worker().run(pending::<()>())));
    let receive = |inbox, _| Box::pin(push(inbox, deliveries(1).remove(0))) as _;
    report(
        "An event pushed while a worker runs",
        20,
        vec![
            timer("none", &none, receive),
            timer("a million", &million, receive),
        ],
    );
    println!("  memory went from {before} to {} MB", memory("VmRSS"));
    for worker in workers {
        worker.abort();
    }
}
