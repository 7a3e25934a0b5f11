//! Reads what the core's rule needs to know of some messages and their resends.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use sent_webhook::{internal::Heard, ledger::MessageState};

use super::Tracked;
use crate::{
    Error,
    backend::{Backend, Fact, KeyBytes, Tables},
    ledger::{
        facts::{self, message_key},
        lookup::Reader,
        message::Report,
        tables::{id_cell, skip_unreadable},
    },
    scope::Scope,
    time::timestamp,
};

/// What one namespace has heard of one message.
pub(super) struct Case {
    pub(super) state: MessageState,
    events: Vec<Heard>,
    /// The one that counts, if there are several.
    pub(super) tracking: Option<StoredTracking>,
}

pub(super) struct StoredTracking {
    pub(super) tracked: Tracked,
    state: MessageState,
    fact: Fact,
}

impl StoredTracking {
    /// Its fact, with other contents.
    pub(super) fn changed_to(&self, tracked: Tracked) -> Fact {
        let mut report = Report {
            state: self.state.clone(),
            details: Default::default(),
        };
        report.details.tracked = Some(tracked);
        Fact {
            json: facts::to_json(&report),
            ..self.fact.clone()
        }
    }
}

impl Case {
    fn add(&mut self, fact: Fact, report: Report) {
        self.events.push(Heard {
            state: report.state.clone(),
            received_at: timestamp(fact.received_at),
            scheduled_at: report.details.scheduled_at,
        });
        if let Some(tracked) = report.details.tracked
            && (self.tracking.as_ref())
                .is_none_or(|known| Tracked::precedence(&tracked, &known.tracked).is_lt())
        {
            let state = report.state.clone();
            self.tracking = Some(StoredTracking {
                tracked,
                state,
                fact,
            });
        }
        self.state.merge(report.state);
    }

    pub(super) fn first_received(&self) -> Option<Timestamp> {
        self.events.iter().map(|event| event.received_at).min()
    }

    /// Sorts the resends of a chain by Sent's time, and within a second by ours.
    fn began(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        let first_status_at = self.state.history().first().map(|(_, at)| *at);
        (first_status_at, self.first_received())
    }

    fn parent_key(&self) -> Option<KeyBytes> {
        self.state.parent_message_id().map(message_key)
    }
}

#[derive(Default)]
pub(super) struct Evidence {
    /// By key, and then by namespace.
    cases: HashMap<KeyBytes, BTreeMap<String, Case>>,
    /// The keys of the messages that name a key's message as their parent, in any namespace.
    resends: HashMap<KeyBytes, BTreeSet<KeyBytes>>,
}

impl Evidence {
    /// The messages themselves are read from their facts. Their resends are found through the table
    /// for SQL, and so only once that has them.
    pub(super) async fn read(
        db: &mut (dyn Backend + '_),
        message_keys: &[KeyBytes],
        more_ids: &[String],
    ) -> Result<Self, Error> {
        let mut evidence = Self::default();
        evidence.add(db, message_keys).await?;

        let mut parents: Vec<_> = more_ids.iter().map(|id| id_cell(id)).collect();
        for case in evidence.cases.values().flat_map(BTreeMap::values) {
            let first = case
                .state
                .parent_message_id()
                .unwrap_or(case.state.message_id());
            parents.push(id_cell(first));
        }
        let mut resends = db.resends(&parents).await?;
        resends.retain(|key| !evidence.cases.contains_key(key));
        evidence.add(db, &resends).await?;
        Ok(evidence)
    }

    async fn add(&mut self, db: &mut (dyn Backend + '_), keys: &[KeyBytes]) -> Result<(), Error> {
        if keys.is_empty() {
            return Ok(());
        }
        let everywhere = Scope::default();
        for fact in Reader::new(&everywhere, Tables::Ledger)
            .facts(db, keys)
            .await?
        {
            let report = match Report::read(&fact) {
                Ok(report) => report,
                Err(error) => {
                    skip_unreadable(&error);
                    continue;
                }
            };
            if let Some(parent) = report.state.parent_message_id() {
                let resends = self.resends.entry(message_key(parent)).or_default();
                resends.insert(fact.key);
            }
            let cases = self.cases.entry(fact.key).or_default();
            let case = cases.entry(fact.namespace.clone()).or_insert_with(|| Case {
                state: report.state.clone(),
                events: Vec::new(),
                tracking: None,
            });
            case.add(fact, report);
        }
        Ok(())
    }

    /// Whether a message stands as not sent or not delivered, so that a resend may decide it.
    pub(super) fn has_failure(&self) -> bool {
        let cases = self.cases.values().flat_map(BTreeMap::values);
        cases.map(|case| case.state.status()).any(|status| {
            status.is_delivery_failure() || (status.is_final() && !status.is_delivered())
        })
    }

    /// Each namespace that has heard of a message.
    pub(super) fn cases(&self, key: KeyBytes) -> impl Iterator<Item = (&String, &Case)> {
        self.cases.get(&key).into_iter().flatten()
    }

    pub(super) fn case(&self, key: KeyBytes, namespace: &str) -> Option<&Case> {
        self.cases.get(&key)?.get(namespace)
    }

    /// The events of a message and of each of its resends, in one namespace.
    ///
    /// Sent names only the first message of a chain as the parent. So the resends of a resend are
    /// the later ones with the same parent.
    pub(super) fn chain(&self, key: KeyBytes, namespace: &str) -> Vec<Vec<Heard>> {
        let own = self.case(key, namespace);
        let mut chain = vec![own.map(|own| own.events.clone()).unwrap_or_default()];
        let first = own.and_then(Case::parent_key).unwrap_or(key);
        let began = own.filter(|_| first != key).map(Case::began);
        for &other in self.resends.get(&first).into_iter().flatten() {
            if let Some(resend) = self.case(other, namespace)
                && other != key
                && resend.parent_key() == Some(first)
                && began.is_none_or(|began| resend.began() > began)
            {
                chain.push(resend.events.clone());
            }
        }
        chain
    }
}
