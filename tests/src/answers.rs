//! What a stored database answers through the public API. A fixture is kept with the answers that
//! its release gave, and every later release must give the same.

use jiff::Timestamp;
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_sqlx::{Entry, Inbox, Job, Ledger, ListFilter, SendFilter, UnfinishedFilter};
use serde_json::{Map, Value, json};

/// The namespaces that the fixtures use.
pub const NAMESPACES: [&str; 3] = ["app", "app/north", "app/south"];

/// The `index`th of the contacts that the fixtures use.
pub fn contact(index: usize) -> String {
    format!("+155555501{index:02}")
}

fn contacts() -> Vec<String> {
    let mut contacts: Vec<_> = (1..=20).map(contact).collect();
    contacts.extend(["+525555550142".to_owned(), "+5215555550142".to_owned()]);
    contacts
}

fn message_ids() -> Vec<String> {
    (1..=12).map(|index| format!("m-{index}")).collect()
}

/// It runs no job, and opens the ledger.
pub async fn answers(inbox: &Inbox) -> Value {
    let ledger = inbox.ledger().await.unwrap();
    let mut answers = json!({
        "counts": inbox.counts().await.unwrap(),
        "jobs": jobs(inbox).await,
        "namespaces": ledger.namespaces().await.unwrap(),
        "everywhere": in_scope(&ledger).await,
    });
    for namespace in NAMESPACES {
        let inbox = inbox.in_namespace(namespace);
        let ledger = ledger.in_namespace(namespace);
        answers[namespace] = in_scope(&ledger).await;
        answers[namespace]["counts"] = json!(inbox.counts().await.unwrap());
        if namespace != "app" {
            answers[namespace]["trackings"] = trackings(&ledger).await;
            answers[namespace]["exports"] = exports(&inbox).await;
        }
    }
    answers
}

/// What the outbox holds, by reference.
pub async fn sends(inbox: &Inbox) -> Value {
    let outbox = inbox.outbox().await.unwrap().for_all_tenants();
    let mut sends = outbox.list(&SendFilter::default()).await.unwrap();
    sends.sort_by(|a, b| a.reference.cmp(&b.reference));
    json!(sends)
}

async fn jobs(inbox: &Inbox) -> Vec<Value> {
    let entries = inbox.list(&ListFilter::default().limit(1000)).await;
    entries.unwrap().iter().map(describe).collect()
}

fn describe(entry: &Entry) -> Value {
    json!({
        "id": i64::from(entry.id()),
        "state": entry.state().as_str(),
        "attempts": entry.attempts(),
        "last_error": entry.last_error(),
        "due_at": entry.due_at(),
        "finished_at": entry.finished_at(),
        "received_at": entry.received_at(),
        "namespace": entry.namespace(),
        "event_id": entry.event_id(),
        "signed_id": entry.signed_id(),
        "is_replay": entry.is_replay(),
        "is_recovered": entry.is_recovered(),
        "is_outcome": entry.outcome().is_some(),
        "body": String::from_utf8_lossy(entry.body()),
    })
}

async fn in_scope(ledger: &Ledger) -> Value {
    let mut consent = Map::new();
    let mut messages_to = Map::new();
    for contact in contacts() {
        let answer = ledger.consent(&contact).await.unwrap();
        if answer.evidence.is_some() {
            consent.insert(contact.clone(), json!(answer));
        }
        let messages = ledger.messages_to(&contact, 10).await.unwrap();
        let ids: Vec<_> = messages.iter().map(|state| state.message_id()).collect();
        if !ids.is_empty() {
            messages_to.insert(contact, json!(ids));
        }
    }
    let mut opt_outs = Vec::new();
    let listed = ledger.for_each_opt_out(|number, _| opt_outs.push(number));
    listed.await.unwrap();
    let unfinished = UnfinishedFilter::until(Timestamp::MAX).include_failed();
    json!({
        "consent": consent,
        "opt_outs": opt_outs,
        "messages": ledger.messages(message_ids()).await.unwrap(),
        "messages_to": messages_to,
        "resends": ledger.resends("m-2").await.unwrap(),
        "summary": ledger.summary(None).await.unwrap(),
        "unfinished": ledger.unfinished(&unfinished).await.unwrap(),
    })
}

async fn trackings(ledger: &Ledger) -> Value {
    let mut by_id = Vec::new();
    for id in message_ids() {
        by_id.extend(ledger.tracked(&id).await.unwrap());
    }
    json!({
        "by_id": by_id,
        "by_reference": ledger.tracked_by_reference("visit-7").await.unwrap(),
        "to": ledger.tracked_to(contact(11), 10).await.unwrap(),
        "idempotency_key": ledger.idempotency_key("visit-7"),
    })
}

async fn exports(inbox: &Inbox) -> Value {
    let mut exports = Map::new();
    for contact in contacts() {
        let number: PhoneNumber = contact.parse().unwrap();
        let export = inbox.export(&number).await.unwrap();
        let ids = export.entries.iter().map(|entry| i64::from(entry.id()));
        let ids: Vec<_> = ids.collect();
        if ids.is_empty() && export.messages.is_empty() && export.consent.is_empty() {
            continue;
        }
        let export = json!({
            "entries": ids,
            "messages": export.messages,
            "tracked": export.tracked,
            "consent": export.consent,
            "mentions": export.mentions,
            "erased_at": export.erased_at,
        });
        exports.insert(contact, export);
    }
    exports.into()
}

/// What must be the same on every attempt at a job, in every release.
pub fn attempt(job: &Job, texts: usize) -> String {
    format!("{} {texts} {}", job.id(), job.idempotency_key())
}
