//! The soak's scenario for the outbox: a stand-in for Sent that misbehaves and keeps a record, a send for
//! each contact, and a check of the outcomes against that record.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use bytes::Bytes;
use futures_util::stream;
use sent_webhook::{event::Channel, testing::Sample};
use sent_webhook_sqlx::Outgoing;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use crate::{conversations::number, database::Database};

/// A sender that paid no heed to a STOP would go on calling for this long after it.
const FAILS_AFTER_STOP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Story {
    Delivered,
    Fails,
    FallsBack,
    /// It is delivered, and no webhook says so.
    Silent,
    StopsFirst,
    /// The contact writes STOP at the first call, and the calls fail until well after that.
    StopsMeanwhile,
}

fn story(contact: usize) -> Story {
    match contact % 20 {
        0 => Story::Fails,
        1 | 2 => Story::FallsBack,
        3 => Story::Silent,
        4 => Story::StopsFirst,
        5 => Story::StopsMeanwhile,
        _ => Story::Delivered,
    }
}

/// The one message that a contact is sent.
pub fn message(contact: usize) -> Outgoing {
    let template = Outgoing::template(
        number(contact).parse().unwrap(),
        "soak",
        [("n", contact.to_string())],
    );
    let template = template
        .reference(&contact.to_string())
        .settle(Duration::ZERO)
        .via(Channel::WHATSAPP);
    match story(contact) {
        Story::Fails => template,
        _ => template.or_else(Channel::SMS, Duration::from_secs(20)),
    }
}

/// An event that the stand-in has raised.
#[derive(Debug)]
pub struct Webhook {
    /// Whom it is about.
    pub contact: usize,
    /// The event.
    pub sample: Sample,
}

fn stop(contact: usize) -> Webhook {
    let sample = Sample::new("message.received")
        .unwrap()
        .contact(&number(contact))
        .text("STOP");
    Webhook { contact, sample }
}

/// The STOP that has to be acknowledged before the contact's message is queued, if they have one.
pub fn first_stop(contact: usize) -> Option<Webhook> {
    (story(contact) == Story::StopsFirst).then(|| stop(contact))
}

#[derive(Default)]
struct Contact {
    last_call: Option<Instant>,
    stopped_at: Option<Instant>,
    /// The channel of each message that was accepted.
    accepted: Vec<String>,
}

struct Record {
    rng: fastrand::Rng,
    webhooks: mpsc::UnboundedSender<Webhook>,
    contacts: HashMap<usize, Contact>,
    /// The body that was accepted under each key, and its message's id.
    keys: HashMap<String, (Bytes, String)>,
    changed_bodies: usize,
    calls: usize,
    faults: HashMap<&'static str, usize>,
}

/// It is not a whole Sent, so that it can keep up with three replicas.
#[derive(Clone)]
pub struct StandIn(Arc<Mutex<Record>>);

impl std::fmt::Debug for StandIn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let record = self.0.lock().unwrap();
        write!(
            f,
            "{} calls, {} messages, {:?}",
            record.calls,
            record.keys.len(),
            record.faults
        )
    }
}

fn status_of(contact: usize, channel: &str) -> &'static str {
    match (story(contact), channel) {
        (Story::Fails, _) | (Story::FallsBack, "whatsapp") => "failed",
        _ => "delivered",
    }
}

impl Record {
    fn fault(&mut self, name: &'static str, in_10_000: u32) -> bool {
        let happens = self.rng.u32(..10_000) < in_10_000;
        *self.faults.entry(name).or_default() += usize::from(happens);
        happens
    }

    /// Returns the message's id.
    fn accept(&mut self, key: &str, bytes: Bytes, contact: usize, channel: &str) -> String {
        if let Some((first, id)) = self.keys.get(key) {
            self.changed_bodies += usize::from(*first != bytes);
            return id.clone();
        }
        let id = format!("{contact}-{channel}");
        self.keys.insert(key.to_owned(), (bytes, id.clone()));
        self.contacts
            .entry(contact)
            .or_default()
            .accepted
            .push(channel.to_owned());
        if story(contact) != Story::Silent {
            let sample = Sample::new(&format!("message.{}", status_of(contact, channel))).unwrap();
            let sample = sample.message_id(&id).contact(&number(contact));
            self.webhooks.send(Webhook { contact, sample }).unwrap();
        }
        id
    }
}

async fn send(State(stand_in): State<StandIn>, headers: HeaderMap, bytes: Bytes) -> Response {
    let body: Value = serde_json::from_slice(&bytes).unwrap();
    let contact = body["template"]["parameters"]["n"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let mut record = stand_in.0.lock().unwrap();
    record.calls += 1;
    let known = record.contacts.entry(contact).or_default();
    let is_first_call = known.last_call.replace(Instant::now()).is_none();
    if story(contact) == Story::StopsMeanwhile
        && known
            .stopped_at
            .is_none_or(|at| at.elapsed() < FAILS_AFTER_STOP)
    {
        if is_first_call {
            record.webhooks.send(stop(contact)).unwrap();
        }
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if record.fault("429", 3) {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response();
    }
    if record.fault("500", 200) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let key = headers["idempotency-key"].to_str().unwrap();
    let id = record.accept(key, bytes, contact, body["channel"][0].as_str().unwrap());
    if record.fault("500 after accepting", 100) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    if record.fault("lost 202", 200) {
        let broken = stream::iter([Err::<Bytes, _>(io::Error::other("lost"))]);
        return (StatusCode::ACCEPTED, Body::from_stream(broken)).into_response();
    }
    let answer = json!({ "data": { "recipients": [{ "message_id": id, "to": number(contact) }] } });
    (StatusCode::ACCEPTED, Json(answer)).into_response()
}

async fn read(State(stand_in): State<StandIn>, Path(id): Path<String>) -> Response {
    if stand_in.0.lock().unwrap().fault("failed read", 500) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let (contact, channel) = id.split_once('-').unwrap();
    let contact = contact.parse().unwrap();
    let status = status_of(contact, channel).to_uppercase();
    Json(json!({ "data": { "status": status, "phone": number(contact), "channel": channel } }))
        .into_response()
}

/// How many times each thing went wrong.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    accepted_twice: usize,
    wrong_steps: usize,
    changed_bodies: usize,
    calls_after_stop: usize,
    missing_outcomes: usize,
    second_outcomes: usize,
    wrong_outcomes: usize,
}

impl StandIn {
    /// Returns it with its URL, and the events that are to be delivered.
    pub async fn start(seed: u64) -> (Self, String, mpsc::UnboundedReceiver<Webhook>) {
        let (webhooks, raised) = mpsc::unbounded_channel();
        let stand_in = Self(Arc::new(Mutex::new(Record {
            rng: fastrand::Rng::with_seed(seed),
            webhooks,
            contacts: HashMap::new(),
            keys: HashMap::new(),
            changed_bodies: 0,
            calls: 0,
            faults: HashMap::new(),
        })));
        let router = Router::new()
            .route("/v3/messages", post(send))
            .route("/v3/messages/{id}", get(read));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router.with_state(stand_in.clone())).into_future());
        (stand_in, url, raised)
    }

    /// Call it when a replica has answered 200.
    pub fn note_acknowledged(&self, webhook: &Webhook) {
        if webhook.sample.event().name() == "message.received" {
            let mut record = self.0.lock().unwrap();
            record
                .contacts
                .entry(webhook.contact)
                .or_default()
                .stopped_at = Some(Instant::now());
        }
    }

    /// How many contacts have had a call or written STOP.
    pub fn contacts_reached(&self) -> usize {
        self.0.lock().unwrap().contacts.len()
    }

    /// Checks the first `contacts`, whose sends have all ended.
    pub async fn check(&self, database: &Database, contacts: usize) -> Findings {
        let mut outcomes = HashMap::<usize, Vec<String>>::new();
        for row in database
            .texts("SELECT reference || ' ' || verdict FROM outcomes")
            .await
        {
            let (reference, verdict) = row.split_once(' ').unwrap();
            outcomes
                .entry(reference.parse().unwrap())
                .or_default()
                .push(verdict.to_owned());
        }
        let mut record = self.0.lock().unwrap();
        let mut findings = Findings {
            changed_bodies: record.changed_bodies,
            ..Findings::default()
        };
        for contact in 0..contacts {
            let known = record.contacts.entry(contact).or_default();
            let (steps, verdict): (&[&str], _) = match story(contact) {
                Story::Delivered | Story::Silent => (&["whatsapp"], "delivered"),
                Story::Fails => (&["whatsapp"], "undelivered"),
                Story::FallsBack => (&["whatsapp", "sms"], "delivered"),
                Story::StopsFirst => (&[], "undelivered"),
                // After a 500, the sender cannot know that nothing was sent.
                Story::StopsMeanwhile => (&[], "timed_out"),
            };
            findings.accepted_twice +=
                usize::from(known.accepted.windows(2).any(|pair| pair[0] == pair[1]));
            findings.wrong_steps += usize::from(known.accepted != steps);
            if let (Some(call), Some(stop)) = (known.last_call, known.stopped_at) {
                findings.calls_after_stop += usize::from(call > stop + Duration::from_secs(1));
            }
            let own = outcomes.remove(&contact).unwrap_or_default();
            findings.missing_outcomes += usize::from(own.is_empty());
            findings.second_outcomes += own.len().saturating_sub(1);
            findings.wrong_outcomes += own.iter().filter(|own| *own != verdict).count();
        }
        findings
    }
}
