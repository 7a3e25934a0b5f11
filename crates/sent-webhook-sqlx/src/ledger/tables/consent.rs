//! Makes the rows of `sent_webhook_consent`, and chooses the facts that lookups read.

use std::collections::{BTreeMap, BTreeSet};

use sent_webhook::{
    internal::{latest_of_each_kind, usual_spelling},
    ledger::{Consent, ConsentEvent, PhoneNumber},
};

use super::{cell, skip_unreadable};
use crate::{
    Error,
    backend::{Backend, ConsentRow, Fact, KeyBytes, Link},
    ledger::{consent::answers, facts, lookup::Reader},
    scope::Scope,
    time::timestamp,
};

/// For each namespace, the numbers that get a row there, and the key of the facts that name them.
type Places = BTreeMap<String, BTreeMap<PhoneNumber, KeyBytes>>;

pub(super) async fn update(db: &mut (dyn Backend + '_), keys: &[KeyBytes]) -> Result<(), Error> {
    let numbers = choose_latest(db, keys).await?;

    // A change to one spelling changes the rows of all.
    let spellings = numbers.iter().flat_map(PhoneNumber::spellings);
    let mut all_keys: Vec<_> = spellings.map(|number| facts::number_key(&number)).collect();
    all_keys.extend(keys);
    let everywhere = Scope::default();
    let latest = Reader::without_waiting_rows(&everywhere)
        .facts(db, &all_keys)
        .await?;

    let keys_with_facts: BTreeSet<_> = latest.iter().map(|fact| fact.key).collect();

    let mut rows = Vec::new();
    let mut links = Vec::new();
    for (namespace, places) in places(&latest) {
        let scope = Scope::of(&namespace);
        let numbers: Vec<_> = places.keys().cloned().collect();
        let mut reader = Reader::without_waiting_rows(&scope);
        let answers = answers(db, &mut reader, &numbers, None).await?;
        for ((number, number_key), answer) in places.into_iter().zip(answers) {
            match answer {
                Ok(answer) => {
                    rows.extend(row(&namespace, &number, number_key, answer.consent));
                    let link = |source_key| Link {
                        source_key,
                        number_key,
                    };
                    links.extend(answer.sources.into_iter().map(link));
                    for key in number.spellings().iter().map(facts::number_key) {
                        if key != number_key && keys_with_facts.contains(&key) {
                            links.push(link(facts::removal_key(key)));
                        }
                    }
                }
                Err(error) => skip_unreadable(&error),
            }
        }
    }
    // Two namespaces can be one cell, and a statement cannot write a row twice.
    rows.sort_by(|a, b| (&a.contact, &a.namespace).cmp(&(&b.contact, &b.namespace)));
    rows.dedup_by(|a, b| (&a.contact, &a.namespace) == (&b.contact, &b.namespace));

    db.delete_other_consent_rows(&all_keys, &rows).await?;
    db.save_consent_rows(&rows).await?;
    db.replace_links(&all_keys, &links).await
}

/// Marks the facts that can still bear on an answer, and only those. Returns the numbers that they name.
async fn choose_latest(
    db: &mut (dyn Backend + '_),
    keys: &[KeyBytes],
) -> Result<BTreeSet<PhoneNumber>, Error> {
    let mut history = db.history(keys).await?;
    history.sort_unstable_by(|(a, _), (b, _)| a.id().cmp(&b.id()));

    let mut numbers = BTreeSet::new();
    let mut to_mark = Vec::new();
    let mut to_unmark = Vec::new();
    for history in history.chunk_by(|(a, _), (b, _)| a.key == b.key) {
        let read =
            |(fact, _): &(Fact, bool)| Ok((facts::read(&fact.json)?, timestamp(fact.received_at)));
        let events: Result<Vec<(ConsentEvent, _)>, Error> = history.iter().map(read).collect();
        let Ok(events) = events.inspect_err(skip_unreadable) else {
            continue;
        };
        numbers.extend(events.iter().find_map(|(event, _)| event.number()).cloned());
        let latest = latest_of_each_kind(events);
        for (index, (fact, is_marked)) in history.iter().enumerate() {
            match (latest.contains(&index), is_marked) {
                (true, false) => to_mark.push(fact.clone()),
                (false, true) => to_unmark.push(fact.clone()),
                _ => {}
            }
        }
    }
    db.mark_latest(&to_mark).await?;
    db.unmark_latest(&to_unmark).await?;
    Ok(numbers)
}

/// A number gets a row wherever a fact names it, and so does its usual spelling. An erased opt-out
/// names no number.
fn places(facts: &[Fact]) -> Places {
    let mut places = Places::new();
    for fact in facts {
        let event = facts::read::<ConsentEvent>(&fact.json).ok();
        let Some(number) = event.as_ref().and_then(ConsentEvent::number) else {
            continue;
        };
        let numbers = places.entry(fact.namespace.clone()).or_default();
        numbers.insert(number.clone(), fact.key);
        numbers.entry(usual_spelling(number)).or_insert(fact.key);
    }
    places
}

/// Gives `None` if the consent is unknown.
fn row(
    namespace: &str,
    number: &PhoneNumber,
    key: KeyBytes,
    consent: Consent,
) -> Option<ConsentRow> {
    let evidence = consent.evidence?;
    Some(ConsentRow {
        namespace: cell(namespace),
        contact: number.to_string(),
        consent: consent.status.as_str(),
        since: evidence.at,
        event: evidence.event.as_deref().map(cell),
        event_id: evidence.event_id.as_deref().map(cell),
        source: evidence.source.as_deref().map(cell),
        account_id: evidence.account_id.as_deref().map(cell),
        evidence_namespace: cell(&evidence.namespace),
        ledger_key: key,
        ledger_namespace: namespace.to_owned(),
    })
}
