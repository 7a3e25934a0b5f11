//! What is stored about a message. The JSON of these types is a stored format.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    event::MessageStatus,
    internal::{Heard, Terms},
    ledger::{ConsentEvent, MessageState, PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{JobId, cell, json, keys};

/// One status of a message, or the start of its tracking.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) state: MessageState,
    /// When Sent will release a message that it holds.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "release")]
    pub(crate) scheduled_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) details: Details,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Details {
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "account")]
    pub(crate) account_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "template")]
    pub(crate) template_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "name")]
    pub(crate) template_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tracked: Option<Tracked>,
}

impl Report {
    pub(crate) fn of(event: &Event) -> Option<Self> {
        let Payload::Message(message) = event.payload() else {
            return None;
        };
        let is_held = message.status == MessageStatus::SCHEDULED;
        Some(Self {
            state: MessageState::from_event(event)?,
            scheduled_at: message.scheduled_at.filter(|_| is_held),
            details: Details {
                account_id: sent_webhook::internal::account_id(event).map(str::to_owned),
                template_id: message.template_id.clone(),
                template_name: message.template_name.clone(),
                tracked: None,
            },
        })
    }

    pub(crate) fn of_tracking(message_id: &str, tracked: Tracked) -> Self {
        let queued = MessageState::new(message_id, MessageStatus::QUEUED, None);
        Self {
            state: sent_webhook::internal::with_recipient(queued, &tracked.to),
            scheduled_at: None,
            details: Details {
                tracked: Some(tracked),
                ..Details::default()
            },
        }
    }

    /// The opt-out that it reveals, if Sent refused the send for that reason.
    pub(crate) fn refusal(&self) -> Option<ConsentEvent> {
        let opt_out = ConsentEvent::from_refusal(&self.state)?;
        Some(match &self.details.account_id {
            Some(account_id) => opt_out.for_account(account_id),
            None => opt_out,
        })
    }

    pub(crate) fn to_update(&self, namespace: &str, received_at: i64) -> Update {
        let tracked = self
            .details
            .tracked
            .as_ref()
            .filter(|tracked| !tracked.is_reply());
        Update {
            key: keys::message(self.state.message_id()),
            namespace: namespace.to_owned(),
            received_at,
            contact: self.state.recipient().map(cell::contact),
            parent_message_id: self.state.parent_message_id().map(cell::message_id),
            reference: tracked.and_then(|tracked| tracked.reference.as_deref().map(cell::text)),
            report: json::write(self),
        }
    }
}

/// A row of `sent_webhook_message_updates`.
#[derive(Clone)]
pub(crate) struct Update {
    pub(crate) key: Key,
    pub(crate) namespace: String,
    pub(crate) received_at: i64,
    pub(crate) contact: Option<String>,
    pub(crate) parent_message_id: Option<String>,
    pub(crate) reference: Option<String>,
    pub(crate) report: Vec<u8>,
}

/// What a message's reports add up to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) heard: Heard,
    pub(crate) details: Details,
    #[serde(
        rename = "from",
        with = "jiff::fmt::serde::timestamp::millisecond::required"
    )]
    pub(crate) first_received: Timestamp,
    #[serde(
        rename = "until",
        with = "jiff::fmt::serde::timestamp::millisecond::required"
    )]
    pub(crate) last_received: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    InFlight,
    /// A reroute can still deliver it.
    Failed,
    Final,
}

impl Stage {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::InFlight => "in_flight",
            Self::Failed => "failed",
            Self::Final => "final",
        }
    }
}

impl Record {
    pub(crate) fn new(report: Report, received_at: Timestamp) -> Self {
        Self {
            heard: Heard::new(report.state, received_at, report.scheduled_at),
            details: report.details,
            first_received: received_at,
            last_received: received_at,
        }
    }

    /// It gives the same in any order, and however often a report is merged.
    pub(crate) fn merge(&mut self, other: Self) {
        self.heard.merge(other.heard);
        let (own, other_details) = (&mut self.details, other.details);
        own.account_id = own.account_id.take().max(other_details.account_id);
        own.template_id = own.template_id.take().max(other_details.template_id);
        own.template_name = own.template_name.take().max(other_details.template_name);
        let trackings = own.tracked.take().into_iter().chain(other_details.tracked);
        own.tracked = trackings.min_by_key(Tracked::precedence);
        self.first_received = self.first_received.min(other.first_received);
        self.last_received = self.last_received.max(other.last_received);
    }

    pub(crate) fn state(&self) -> &MessageState {
        &self.heard.state
    }

    pub(crate) fn tracked(&self) -> Option<&Tracked> {
        self.details.tracked.as_ref()
    }

    /// Its tracking, as the lists and the table for SQL show it. They leave out the outbox's replies.
    pub(crate) fn listed(&self) -> Option<&Tracked> {
        self.tracked().filter(|tracked| !tracked.is_reply())
    }

    /// Its tracking, while the sweeper has yet to give that a verdict.
    pub(crate) fn undecided(&self) -> Option<&Tracked> {
        self.tracked()
            .filter(|tracked| tracked.verdict.is_none() && tracked.send.is_none())
    }

    /// The job of the send that it is a step of, while that has no verdict.
    pub(crate) fn waiting_send(&self) -> Option<(JobId, &Tracked)> {
        let tracked = self.tracked().filter(|tracked| tracked.verdict.is_none())?;
        Some((JobId(tracked.send?.job), tracked))
    }

    /// Whether a status that was read from Sent's API says anything new.
    pub(crate) fn is_changed_by(&self, report: Report) -> bool {
        let mut merged = self.clone();
        merged.merge(Self::new(report, Timestamp::now()));
        merged.state().status() != self.state().status()
            || merged.heard.released_at() != self.heard.released_at()
    }

    pub(crate) fn is_to(&self, spellings: &[PhoneNumber]) -> bool {
        let recipient = self.state().recipient().and_then(PhoneNumber::from_payload);
        recipient.is_some_and(|recipient| spellings.contains(&recipient))
    }

    pub(crate) fn as_tracked(&self, namespace: &str) -> Option<TrackedMessage> {
        let tracked = self.listed()?;
        Some(TrackedMessage {
            state: self.state().clone(),
            reference: tracked.reference.clone(),
            verdict: tracked.verdict,
            tracked_at: tracked.at,
            namespace: namespace.to_owned(),
        })
    }

    /// When it reached its first status. Its receipt stands in for a time that Sent left out.
    pub(crate) fn first_status_at(&self) -> Timestamp {
        let history = self.state().history();
        history.first().map_or(self.first_received, |(_, at)| *at)
    }

    /// Sorts messages by Sent's time, and within a second by ours.
    pub(crate) fn began(&self) -> (Timestamp, Timestamp) {
        (self.first_status_at(), self.first_received)
    }

    /// When it reached its present status.
    pub(crate) fn status_at(&self) -> Timestamp {
        self.state().current().at.unwrap_or(self.last_received)
    }

    pub(crate) fn delivered_at(&self) -> Option<Timestamp> {
        if !self.state().status().is_delivered() {
            return None;
        }
        let mut history = self.state().history().into_iter();
        let delivery = history.find(|(status, _)| status.is_delivered());
        Some(delivery.map_or(self.last_received, |(_, at)| at))
    }

    pub(crate) fn stage(&self) -> Stage {
        let status = self.state().status();
        if status.is_final() {
            Stage::Final
        } else if status.is_delivery_failure() {
            Stage::Failed
        } else {
            Stage::InFlight
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tracked {
    pub(crate) at: Timestamp,
    pub(crate) to: PhoneNumber,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reference: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) settle: Duration,
    pub(crate) grace: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deadline: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) put_off_until: Option<Timestamp>,
    /// It is set in the commit that stores the outcome's job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) verdict: Option<Verdict>,
    /// For a step of a send. The send's job then decides, and not the sweeper.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) send: Option<OfSend>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct OfSend {
    pub(crate) job: i64,
    pub(crate) is_reply: bool,
}

impl Tracked {
    fn is_reply(&self) -> bool {
        self.send.is_some_and(|send| send.is_reply)
    }

    /// Of two trackings of one message, the lesser counts: a send's, the one with a verdict, or else the earlier.
    fn precedence(&self) -> impl Ord + use<> {
        (
            self.send.is_none(),
            self.verdict.is_none(),
            self.at,
            self.put_off_until.is_none(),
        )
    }

    pub(crate) fn terms(&self) -> Terms {
        Terms {
            tracked_at: self.at,
            timeout: self.timeout,
            settle: self.settle,
            put_off_until: self.put_off_until,
            deadline: self.deadline,
        }
    }
}

/// A message that is [tracked](crate::Ledger::track). [`Ledger::tracked_to`](crate::Ledger::tracked_to) has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TrackedMessage {
    /// What is known of it now, which may be more than its verdict took in.
    pub state: MessageState,
    /// Your reference.
    pub reference: Option<String>,
    /// `None` until its outcome has been stored as a job.
    pub verdict: Option<Verdict>,
    /// When it was tracked, by the database's clock.
    pub tracked_at: Timestamp,
    /// The namespace that it was tracked in.
    #[serde(skip)]
    pub namespace: String,
}
