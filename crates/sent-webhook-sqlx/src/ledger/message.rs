//! A message's facts, and what they add up to.

use std::collections::{BTreeMap, btree_map::Entry};

use jiff::Timestamp;
use sent_webhook::{
    Event, Payload,
    event::MessageStatus,
    ledger::{ConsentEvent, MessageState},
};
use serde::{Deserialize, Serialize};

use super::{facts, outcomes::Tracked};
use crate::{
    Error, TrackedMessage,
    backend::{Fact, Stage},
    time::timestamp,
};

/// The JSON of a message's fact.
#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub(super) state: MessageState,
    #[serde(flatten)]
    pub(super) details: Details,
}

/// Older builds neither write nor read these.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Details {
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "account")]
    pub(super) account_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "template")]
    pub(super) template_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "name")]
    pub(super) template_name: Option<String>,
    /// When Sent will release a message that it holds.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "release")]
    pub(super) scheduled_at: Option<Timestamp>,
    /// Only on the fact that `Ledger::track` stores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) tracked: Option<Tracked>,
}

impl Report {
    pub(super) fn of(event: &Event) -> Option<Self> {
        let Payload::Message(message) = event.payload() else {
            return None;
        };
        Some(Self {
            state: MessageState::from_event(event)?,
            details: Details {
                account_id: message.account_id.clone().filter(|id| !id.is_empty()),
                template_id: message.template_id.clone(),
                template_name: message.template_name.clone(),
                scheduled_at: message
                    .scheduled_at
                    .filter(|_| message.status == MessageStatus::SCHEDULED),
                tracked: None,
            },
        })
    }

    pub(super) fn read(fact: &Fact) -> Result<Self, Error> {
        Ok(Self {
            state: facts::read(&fact.json)?,
            details: facts::read(&fact.json)?,
        })
    }

    /// The opt-out that it reveals, if Sent refused the send for that reason.
    pub(super) fn refusal(&self) -> Option<ConsentEvent> {
        let opt_out = ConsentEvent::from_refusal(&self.state)?;
        Some(match &self.details.account_id {
            Some(account_id) => opt_out.for_account(account_id),
            None => opt_out,
        })
    }
}

pub(crate) struct Message {
    pub(crate) state: MessageState,
    pub(super) details: Details,
    pub(super) first_received: Timestamp,
    pub(super) last_received: Timestamp,
}

impl Message {
    pub(super) fn read(fact: &Fact) -> Result<Self, Error> {
        let Report { state, details } = Report::read(fact)?;
        Ok(Self {
            state,
            details,
            first_received: timestamp(fact.received_at),
            last_received: timestamp(fact.received_at),
        })
    }

    /// Like the core's merge, it gives the same in any order.
    pub(super) fn merge(&mut self, other: Self) {
        self.state.merge(other.state);
        let details = &mut self.details;
        details.account_id = details.account_id.take().max(other.details.account_id);
        details.template_id = details.template_id.take().max(other.details.template_id);
        details.template_name = details
            .template_name
            .take()
            .max(other.details.template_name);
        let trackings = details
            .tracked
            .take()
            .into_iter()
            .chain(other.details.tracked);
        details.tracked = trackings.min_by(Tracked::precedence);
        self.first_received = self.first_received.min(other.first_received);
        self.last_received = self.last_received.max(other.last_received);
    }

    pub(crate) fn as_tracked(&self) -> Option<TrackedMessage> {
        Some(self.details.tracked.clone()?.describe(self.state.clone()))
    }

    /// When it reached its first status. Its receipt stands in for a time that Sent left out.
    pub(super) fn first_status_at(&self) -> Timestamp {
        let history = self.state.history();
        history.first().map_or(self.first_received, |(_, at)| *at)
    }

    /// When it reached its present status.
    pub(super) fn status_at(&self) -> Timestamp {
        self.state.current().at.unwrap_or(self.last_received)
    }

    pub(super) fn delivered_at(&self) -> Option<Timestamp> {
        if !self.state.status().is_delivered() {
            return None;
        }
        let mut history = self.state.history().into_iter();
        let delivery = history.find(|(status, _)| status.is_delivered());
        Some(delivery.map_or(self.last_received, |(_, at)| at))
    }

    pub(super) fn stage(&self) -> Stage {
        let status = self.state.status();
        if status.is_final() {
            Stage::Final
        } else if status.is_delivery_failure() {
            Stage::Failed
        } else {
            Stage::InFlight
        }
    }
}

/// Merges the facts that `group` gives the same value.
pub(crate) fn merge_by<'a, K: Ord>(
    facts: impl IntoIterator<Item = &'a Fact>,
    group: impl Fn(&'a Fact) -> K,
) -> Result<BTreeMap<K, Message>, Error> {
    let mut messages = BTreeMap::<K, Message>::new();
    for fact in facts {
        let message = Message::read(fact)?;
        match messages.entry(group(fact)) {
            Entry::Occupied(mut known) => known.get_mut().merge(message),
            Entry::Vacant(place) => {
                place.insert(message);
            }
        }
    }
    Ok(messages)
}
