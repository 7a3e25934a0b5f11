//! The opt-outs that outlive an erasure.

use std::collections::BTreeSet;

use sent_webhook::{
    internal::latest_of_each_kind,
    ledger::{ConsentEvent, ConsentState, ConsentStatus},
};

use super::person::Person;
use crate::{
    Error,
    backend::{Fact, FactKind},
    ledger::facts,
    time::timestamp,
};

/// The events that bear on a person's consent, in the order of their receipt.
#[derive(Clone, Default)]
pub(super) struct History(BTreeSet<(i64, ConsentEvent)>);

impl History {
    /// Passes over the facts that are not about consent.
    pub(super) fn add(&mut self, person: &Person, facts: &[Fact]) -> Result<(), Error> {
        for fact in facts.iter().filter(|fact| fact.kind == FactKind::Consent) {
            let event = facts::read_consent(fact, &person.spellings)?;
            self.0.insert((fact.received_at, event));
        }
        Ok(())
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &ConsentEvent> {
        self.0.iter().map(|(_, event)| event)
    }

    /// The opt-outs that still count anywhere, as facts that hold neither number nor contact id.
    pub(super) fn standing_opt_outs(&self, person: &Person) -> Result<Vec<Fact>, Error> {
        // A recorded opt-out also counts for tenants, where only a recorded opt-in lifts it.
        let mut opt_ins = ConsentState::default();
        let mut recorded_opt_ins = ConsentState::default();
        let latest = self.latest();
        for &(received_at, event) in &latest {
            if event.status() == ConsentStatus::OptedIn {
                opt_ins.merge(event.clone(), timestamp(received_at));
                if event.is_recorded() {
                    recorded_opt_ins.merge(event.clone(), timestamp(received_at));
                }
            }
        }

        let mut standing = Vec::new();
        for (received_at, event) in latest {
            if event.status() != ConsentStatus::OptedOut {
                continue;
            }
            let number = event.number().unwrap_or(&person.number);
            let fact = facts::of_erased_opt_out(event, number, received_at);
            let mut state = if event.is_recorded() {
                recorded_opt_ins.clone()
            } else {
                opt_ins.clone()
            };
            state.merge(
                facts::read_consent(&fact, &person.spellings)?,
                timestamp(received_at),
            );
            if state
                .consent_in(None, &person.spellings, None)
                .is_opted_out()
            {
                standing.push(fact);
            }
        }
        Ok(standing)
    }

    fn latest(&self) -> Vec<(i64, &ConsentEvent)> {
        let all: Vec<_> = self.0.iter().map(|(at, event)| (*at, event)).collect();
        let events = all
            .iter()
            .map(|&(at, event)| (event.clone(), timestamp(at)));
        let indexes = latest_of_each_kind(events.collect());
        indexes.into_iter().map(|index| all[index]).collect()
    }
}
