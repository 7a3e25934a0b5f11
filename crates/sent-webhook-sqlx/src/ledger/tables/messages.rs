//! Makes the rows of `sent_webhook_messages`.

use sent_webhook::ledger::PhoneNumber;

use super::{cell, id_cell, skip_unreadable};
use crate::{
    Error,
    backend::{Backend, Fact, KeyBytes, MessageRow},
    ledger::{
        message::{self, Message},
        outcomes,
    },
    scope::Scope,
};

pub(super) async fn update(db: &mut (dyn Backend + '_), keys: &[KeyBytes]) -> Result<(), Error> {
    let mut facts = db.facts(&Scope::default(), keys).await?;
    facts.sort_unstable_by_key(|fact| fact.key);
    let mut rows = Vec::with_capacity(keys.len());
    for facts in facts.chunk_by(|a, b| a.key == b.key) {
        match rows_of_one_message(facts) {
            Ok(more) => rows.extend(more),
            Err(error) => skip_unreadable(&error),
        }
    }
    db.save_message_rows(&rows).await?;
    outcomes::reschedule(db, &rows).await
}

fn rows_of_one_message(facts: &[Fact]) -> Result<Vec<MessageRow>, Error> {
    let by_namespace = message::merge_by(facts, |fact| (fact.key, &fact.namespace))?;
    let is_shared = by_namespace.len() > 1;
    let mut rows: Vec<_> = by_namespace
        .into_iter()
        .map(|((key, namespace), message)| row(key, namespace, &message, is_shared))
        .collect();
    // Two namespaces can be one cell, and a statement cannot write a row twice.
    rows.sort_by(|a, b| a.namespace.cmp(&b.namespace));
    rows.dedup_by(|a, b| a.namespace == b.namespace);
    Ok(rows)
}

fn row(key: KeyBytes, namespace: &str, message: &Message, is_shared: bool) -> MessageRow {
    let Message { state, details, .. } = message;
    let current = state.current();
    let tracked = details.tracked.as_ref();
    MessageRow {
        namespace: cell(namespace),
        message_id: id_cell(state.message_id()),
        parent_message_id: state.parent_message_id().map(id_cell),
        contact: state.recipient().map(contact),
        status: cell(&current.status.as_str().to_ascii_uppercase()),
        stage: message.stage(),
        channel: current
            .channel
            .as_ref()
            .map(|channel| cell(channel.as_str())),
        reason_code: current.reason_code.as_deref().map(cell),
        template_id: details.template_id.as_deref().map(cell),
        template_name: details.template_name.as_deref().map(cell),
        account_id: details.account_id.as_deref().map(cell),
        first_status_at: message.first_status_at(),
        status_at: message.status_at(),
        delivered_at: message.delivered_at(),
        first_seen_at: message.first_received,
        updated_at: message.last_received,
        tracked_at: tracked.map(|tracked| tracked.at),
        reference: tracked.and_then(|tracked| tracked.reference.as_deref().map(cell)),
        verdict: tracked.and_then(|tracked| tracked.verdict),
        is_shared,
        ledger_key: key,
        ledger_namespace: namespace.to_owned(),
    }
}

fn contact(recipient: &str) -> String {
    match PhoneNumber::from_payload(recipient) {
        Some(number) => number.to_string(),
        None => cell(recipient),
    }
}
