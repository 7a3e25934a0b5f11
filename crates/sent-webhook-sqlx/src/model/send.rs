//! What is stored about a send. The JSON of these types is a stored format.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    dedupe::Key,
    event::Channel,
    ledger::{PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use super::{Queue, SendReason};

/// The body of a send's job. Nothing else holds its text or its parameters.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Requests {
    pub(crate) to: PhoneNumber,
    pub(crate) reference: String,
    /// One for each step.
    pub(crate) steps: Vec<Request>,
}

/// Sent takes a call for a repeat only if both of these are the same.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) idempotency_key: String,
    pub(crate) body: String,
}

/// A row of `sent_webhook_sends`.
#[derive(Clone)]
pub(crate) struct SendRow {
    pub(crate) namespace: String,
    /// The event key of its job. It is random, since a reference that was withdrawn gets a new job.
    pub(crate) job: Key,
    pub(crate) record: SendRecord,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SendRecord {
    pub(crate) reference: String,
    pub(crate) to: PhoneNumber,
    pub(crate) is_reply: bool,
    pub(crate) is_campaign: bool,
    /// A keyed hash of the content and the channels, which tells a repeat from another message.
    pub(crate) fingerprint: String,
    /// A keyed hash of the text that a reply answers, if the reference does not come from that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) answers: Option<String>,
    pub(crate) created_at: Timestamp,
    pub(crate) due_at: Timestamp,
    pub(crate) expires_at: Timestamp,
    pub(crate) timeout: Duration,
    pub(crate) settle: Duration,
    /// The message, and its fallback if it has one.
    pub(crate) steps: Vec<Step>,
    /// How many calls in a row have failed.
    pub(crate) setbacks: u32,
    /// After one has, no other starts before this.
    pub(crate) retry_at: Option<Timestamp>,
    pub(crate) withdrawn: Option<Withdrawn>,
    pub(crate) ending: Option<Ending>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// `None` leaves the choice to Sent.
    pub(crate) channel: Option<Channel>,
    pub(crate) progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    /// A fallback, which starts at the latest this long after the first step was accepted.
    InReserve(Duration),
    /// It is to be sent, and Sent has certainly not accepted it.
    Open,
    /// A call that started at this time may have been accepted. It is stored before that call.
    InDoubt(Timestamp),
    Accepted {
        at: Timestamp,
        message_id: String,
        /// When Sent's API last told us its status.
        read_at: Option<Timestamp>,
    },
    NotSent(SendReason),
    /// It may have been accepted, and we can no longer find out.
    Unknown(SendReason),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Withdrawn {
    InTime(Timestamp),
    /// No more calls are made, and the outcome comes.
    TooLate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) at: Timestamp,
    pub(crate) verdict: Verdict,
    pub(crate) reason: Option<SendReason>,
    /// The index of the step that decided.
    pub(crate) step: usize,
}

impl Step {
    pub(crate) fn message_id(&self) -> Option<&str> {
        match &self.progress {
            Progress::Accepted { message_id, .. } => Some(message_id),
            _ => None,
        }
    }

    pub(crate) fn accepted_at(&self) -> Option<Timestamp> {
        match self.progress {
            Progress::Accepted { at, .. } => Some(at),
            _ => None,
        }
    }

    pub(crate) fn may_have_left(&self) -> bool {
        matches!(
            self.progress,
            Progress::InDoubt(_) | Progress::Accepted { .. } | Progress::Unknown(_)
        )
    }
}

impl SendRecord {
    pub(crate) fn state(&self) -> SendState {
        if let Some(Withdrawn::InTime(_)) = self.withdrawn {
            SendState::Withdrawn
        } else if self.ending.is_some() {
            SendState::Done
        } else if self.sent_at().is_some() {
            SendState::Sent
        } else if self.steps.iter().any(Step::may_have_left) {
            SendState::Sending
        } else {
            SendState::Queued
        }
    }

    pub(crate) fn queue(&self) -> Queue {
        if self.is_campaign {
            Queue::Campaigns
        } else {
            Queue::Sends
        }
    }

    /// When its first call should start.
    pub(crate) fn leaves_at(&self) -> Timestamp {
        self.due_at.max(self.created_at)
    }

    fn sent_at(&self) -> Option<Timestamp> {
        self.steps.iter().find_map(Step::accepted_at)
    }

    /// The step that decided, or else the last that has started.
    pub(crate) fn current_step(&self) -> Option<&Step> {
        match &self.ending {
            Some(ending) => self.steps.get(ending.step),
            None => {
                let has_started = |step: &&Step| !matches!(step.progress, Progress::InReserve(_));
                self.steps.iter().rfind(has_started)
            }
        }
    }
}

impl SendRow {
    pub(crate) fn key_of(namespace: &str, reference: &str) -> Key {
        Key::of_event_key(&format!("\0send\0{namespace}"), reference)
    }

    pub(crate) fn key(&self) -> Key {
        Self::key_of(&self.namespace, &self.record.reference)
    }

    pub(crate) fn to_stored(&self) -> StoredSend {
        let record = &self.record;
        let step = record.current_step();
        let ending = record.ending.as_ref();
        StoredSend {
            namespace: self.namespace.clone(),
            reference: record.reference.clone(),
            to: record.to.clone(),
            state: record.state(),
            channel: step.and_then(|step| step.channel.clone()),
            message_id: step.and_then(Step::message_id).map(str::to_owned),
            verdict: ending.map(|ending| ending.verdict),
            reason: ending.and_then(|ending| ending.reason.clone()),
            is_reply: record.is_reply,
            is_new: false,
            created_at: record.created_at,
            due_at: record.due_at,
            expires_at: record.expires_at,
            sent_at: record.sent_at(),
            ended_at: match record.withdrawn {
                Some(Withdrawn::InTime(at)) => Some(at),
                _ => ending.map(|ending| ending.at),
            },
        }
    }
}

/// Where a send stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SendState {
    /// Sent has not accepted it, so it can be withdrawn.
    Queued,
    /// A call is under way, or its answer was lost and it will be repeated.
    Sending,
    /// Sent has accepted it, and it has no outcome yet.
    Sent,
    /// It has its outcome.
    Done,
    /// It was withdrawn in time, and its reference is free.
    Withdrawn,
}

impl SendState {
    /// `queued`, `sending`, `sent`, `done` or `withdrawn`, as the `state` column has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Sending => "sending",
            Self::Sent => "sent",
            Self::Done => "done",
            Self::Withdrawn => "withdrawn",
        }
    }
}

impl fmt::Display for SendState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What the outbox holds under a reference, apart from the message's text and parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoredSend {
    /// The namespace that it was sent in.
    pub namespace: String,
    /// Your reference, or the one that was made for it.
    pub reference: String,
    /// The recipient.
    pub to: PhoneNumber,
    /// Where it stands.
    pub state: SendState,
    /// The channel of its current or deciding step, or `None` where Sent chooses.
    pub channel: Option<Channel>,
    /// Sent's id for that step.
    pub message_id: Option<String>,
    /// `None` until it has its outcome.
    pub verdict: Option<Verdict>,
    /// As [`SendOutcome::reason`](crate::SendOutcome::reason).
    pub reason: Option<SendReason>,
    /// Whether it answers a text.
    pub is_reply: bool,
    /// Whether the call that returned this stored it. It is false for a repeat.
    #[serde(skip)]
    pub is_new: bool,
    /// When it was stored, by the database's clock.
    pub created_at: Timestamp,
    /// No call starts before this.
    pub due_at: Timestamp,
    /// No call starts after this.
    pub expires_at: Timestamp,
    /// When Sent first accepted a step.
    pub sent_at: Option<Timestamp>,
    /// When it got its outcome, or was withdrawn.
    pub ended_at: Option<Timestamp>,
}
