//! Marks the changes that later ones have replaced, and keeps `sent_webhook_consent` equal to the lookups.

use std::collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry};

use sent_webhook::{
    dedupe::Key,
    internal::{latest_of_each_kind, usual_spelling},
    ledger::{ConsentState, PhoneNumber},
};

use super::Sweeper;
use crate::{
    database::{Db, Operation},
    error::Result,
    facts::consent::{History, accounts_in, histories},
    model::{Change, Standing},
    scope::Scope,
    tables::{
        accounts,
        consent::{self, ConsentRow},
        consent_events,
    },
    time::timestamp,
};

/// On SQLite, a push waits for one such batch at most.
const BATCH_SIZE: usize = 500;

impl Sweeper {
    /// Deals with every change and every account that is new now.
    pub(crate) async fn update_consent(&self) -> Result<()> {
        let work = self.work().await?;
        if work.has_new_accounts {
            self.step(|db| Box::pin(see_accounts(db))).await?;
        } else if !work.has_new_changes {
            return Ok(());
        }
        let mut after = None;
        loop {
            let keys = self.database.run(Operation::READ, move |db| {
                Box::pin(consent_events::new_keys(db, after, BATCH_SIZE))
            });
            let keys = keys.await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.step_on(&keys, |db, keys| Box::pin(update(db, keys)))
                .await?;
            after = keys.last().copied();
        }
    }

    /// Has every change in a scope looked at again.
    pub(super) async fn renew_consent(&self, scope: &Scope) -> Result<()> {
        let mut after = None;
        loop {
            let renew = self.step(move |db| {
                Box::pin(async move {
                    let keys = consent_events::keys(db, scope, after, BATCH_SIZE).await?;
                    consent_events::renew(db, &keys).await?;
                    Ok(keys.last().copied())
                })
            });
            after = renew.await?;
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

async fn see_accounts(db: &mut Db<'_>) -> Result<()> {
    if accounts::mark_seen(db).await? {
        consent_events::renew_those_that_use_accounts(db).await?;
    }
    Ok(())
}

async fn update(db: &mut Db<'_>, keys: &[Key]) -> Result<()> {
    let mut changes = consent_events::standing(db, keys).await?;
    changes.retain(|change| keys.binary_search(&change.key).is_ok());
    changes.sort_unstable_by(|a, b| a.id().cmp(&b.id()));
    let mut marked = Vec::new();
    for changes in changes.chunk_by(|a, b| a.key == b.key) {
        marked.extend(mark(changes)?);
    }
    consent_events::save(db, &marked).await?;
    remake_rows(db, &changes).await
}

/// Those of one key's changes that get another standing.
fn mark(changes: &[Change]) -> Result<Vec<Change>> {
    let mut events = Vec::new();
    for change in changes {
        events.push((change.for_rules(&[])?, timestamp(change.received_at)));
    }
    let latest = latest_of_each_kind(events);
    let mut marked = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let standing = if latest.contains(&index) {
            Standing::Current
        } else {
            Standing::Replaced
        };
        if standing != change.standing {
            marked.push(Change {
                standing,
                ..change.clone()
            });
        }
    }
    Ok(marked)
}

/// Makes the rows again of everyone whom these changes bear on, or did. It needs the sweeper's lock.
pub(crate) async fn remake_rows(db: &mut Db<'_>, changes: &[Change]) -> Result<()> {
    let by_contact_id = changes.iter().filter(|change| change.has_only_id());
    let contact_keys: Vec<_> = by_contact_id.map(|change| change.key).collect();
    let linked = consent_events::numbers_of_contacts(db, &contact_keys).await?;
    let named = changes.iter().filter_map(|change| change.contact.as_ref());
    let numbers: BTreeSet<PhoneNumber> = named
        .chain(&linked)
        .filter_map(|number| number.parse().ok())
        .collect();
    let numbers: Vec<_> = numbers.into_iter().collect();

    let mut accounts = HashMap::<String, ConsentState>::new();
    let no_accounts = ConsentState::default();
    let mut spellings = Vec::new();
    let mut rows = Vec::new();
    for history in histories(db, &numbers).await? {
        let uses_accounts = history.uses_accounts();
        for ((namespace, contact), key) in places(&history) {
            let scope = Scope::of(&namespace);
            if uses_accounts && let Entry::Vacant(place) = accounts.entry(namespace.clone()) {
                place.insert(accounts_in(db, &scope).await?);
            }
            let consent = history.consent(
                &scope,
                None,
                accounts.get(&namespace).unwrap_or(&no_accounts),
            );
            rows.extend(consent.evidence.map(|evidence| ConsentRow {
                namespace,
                contact,
                status: consent.status,
                evidence,
                key,
                uses_accounts,
            }));
        }
        spellings.extend(history.spellings);
    }
    consent::replace(db, &spellings, rows).await
}

/// A number gets a row in each namespace where a change names it, and so does its usual spelling.
fn places(history: &History) -> BTreeMap<(String, PhoneNumber), Key> {
    let mut places = BTreeMap::new();
    for (change, event) in &history.changes {
        if let Some(number) = event.number()
            && change.contact.is_some()
        {
            for number in [number.clone(), usual_spelling(number)] {
                places.insert((change.namespace.clone(), number), change.key);
            }
        }
    }
    places
}
