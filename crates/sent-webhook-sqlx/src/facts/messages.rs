//! Some messages, each merged from its row and its waiting updates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, btree_map::Entry};

use sent_webhook::{
    dedupe::Key,
    internal::{Forecast, Terms, forecast},
    ledger::Verdict,
};

use crate::{
    database::Db,
    error::{Error, Result},
    model::{JobId, Record, keys},
    scope::Scope,
    tables::{
        message_lists,
        messages::{self, MessageRow, Part},
    },
};

#[derive(Default)]
pub(crate) struct Messages {
    /// By key, and then by namespace.
    records: BTreeMap<Key, BTreeMap<String, Record>>,
    /// The keys of the messages that name a key's message as their parent, in any namespace.
    resends: HashMap<Key, BTreeSet<Key>>,
    unreadable: HashSet<Key>,
}

fn parent_key(record: &Record) -> Option<Key> {
    record.state().parent_message_id().map(keys::message)
}

impl Messages {
    pub(crate) async fn read(db: &mut Db<'_>, keys: &[Key]) -> Result<Self> {
        let mut all = Self::default();
        all.add(messages::read(db, keys).await?);
        Ok(all)
    }

    pub(crate) fn add(&mut self, parts: impl IntoIterator<Item = Part>) {
        for part in parts {
            let Ok(record) = part.record else {
                self.unreadable.insert(part.key);
                continue;
            };
            if let Some(parent) = parent_key(&record) {
                self.resends.entry(parent).or_default().insert(part.key);
            }
            match self
                .records
                .entry(part.key)
                .or_default()
                .entry(part.namespace)
            {
                Entry::Occupied(mut known) => known.get_mut().merge(record),
                Entry::Vacant(place) => drop(place.insert(record)),
            }
        }
    }

    /// Adds the rest of each chain of resends that could bear on a verdict, and the chains that start
    /// with `more_ids`.
    pub(crate) async fn add_chains(&mut self, db: &mut Db<'_>, more_ids: &[String]) -> Result<()> {
        let mut firsts: Vec<_> = more_ids.iter().map(String::as_str).collect();
        let mut keys = Vec::new();
        for record in self.records.values().flat_map(BTreeMap::values) {
            if let Some(parent) = record.state().parent_message_id() {
                firsts.push(parent);
                keys.push(keys::message(parent));
            } else if record
                .tracked()
                .is_some_and(|tracked| tracked.verdict.is_none())
            {
                firsts.push(record.state().message_id());
            }
        }
        keys.extend(message_lists::resends(db, &firsts).await?);
        // That includes those which have been removed.
        keys.retain(|key| !self.records.contains_key(key));
        self.add(messages::read(db, &keys).await?);
        Ok(())
    }

    /// Fails if any part of these messages could not be read.
    pub(crate) fn check(&self, keys: &[Key]) -> Result<()> {
        if keys.iter().any(|key| self.unreadable.contains(key)) {
            return Err(Error::unreadable());
        }
        Ok(())
    }

    /// Each namespace that has heard of a message.
    pub(crate) fn namespaces(&self, key: Key) -> impl Iterator<Item = (&String, &Record)> {
        self.records.get(&key).into_iter().flatten()
    }

    pub(crate) fn get(&self, key: Key, namespace: &str) -> Option<&Record> {
        self.records.get(&key)?.get(namespace)
    }

    pub(crate) fn get_mut(&mut self, key: Key, namespace: &str) -> Option<&mut Record> {
        self.records.get_mut(&key)?.get_mut(namespace)
    }

    pub(crate) fn remove(&mut self, key: Key, namespace: &str) -> Option<Record> {
        self.records.get_mut(&key)?.remove(namespace)
    }

    /// What all the namespaces in a scope have heard of a message.
    pub(crate) fn in_scope(&self, key: Key, scope: &Scope) -> Option<Record> {
        let covered = self
            .namespaces(key)
            .filter(|(namespace, _)| scope.covers(namespace));
        let mut records = covered.map(|(_, record)| record.clone());
        let mut all = records.next()?;
        for record in records {
            all.merge(record);
        }
        Some(all)
    }

    /// It needs [`add_chains`](Self::add_chains).
    ///
    /// Sent names only the first message of a chain as the parent. So the resends of a resend are the
    /// later ones with the same parent.
    pub(crate) fn forecast(&self, key: Key, namespace: &str, terms: &Terms) -> Forecast {
        let own = self.get(key, namespace);
        let first = own.and_then(parent_key).unwrap_or(key);
        let began = own.filter(|_| first != key).map(Record::began);
        let mut resends = Vec::new();
        for &other in self.resends.get(&first).into_iter().flatten() {
            if let Some(resend) = self.get(other, namespace)
                && other != key
                && parent_key(resend) == Some(first)
                && began.is_none_or(|began| resend.began() > began)
            {
                resends.push(&resend.heard);
            }
        }
        forecast(terms, own.map(|own| &own.heard), &resends)
    }

    /// The jobs of the sends that wait for one of these messages, where that is no longer just in flight.
    /// It needs [`add_chains`](Self::add_chains).
    pub(crate) fn sends_with_news(&self) -> Vec<JobId> {
        let mut jobs = Vec::new();
        for (&key, namespaces) in &self.records {
            for (namespace, record) in namespaces {
                if let Some((job, tracked)) = record.waiting_send()
                    && self.forecast(key, namespace, &tracked.terms()).verdict != Verdict::TimedOut
                {
                    jobs.push(job);
                }
            }
        }
        jobs
    }

    /// Writes every message that could be read, with the time when its verdict is due. It needs the
    /// sweeper's lock, and [`add_chains`](Self::add_chains).
    pub(crate) async fn save(&self, db: &mut Db<'_>) -> Result<()> {
        let mut rows = Vec::new();
        for (&key, namespaces) in &self.records {
            if self.unreadable.contains(&key) {
                continue;
            }
            for (namespace, record) in namespaces {
                let terms = record.undecided().map(|tracked| tracked.terms());
                let forecast = terms.map(|terms| self.forecast(key, namespace, &terms));
                rows.push(MessageRow {
                    key,
                    namespace,
                    record,
                    is_shared: namespaces.len() > 1,
                    due_at: forecast.map(|forecast| forecast.due_at.as_millisecond()),
                });
            }
        }
        messages::save(db, rows).await
    }
}
