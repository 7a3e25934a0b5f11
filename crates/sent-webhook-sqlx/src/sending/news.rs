//! What the ledger has heard of a send's steps.

use jiff::Timestamp;
use sent_webhook::{
    event::MessageStatus,
    internal::{Forecast, Terms},
    ledger::{MessageState, Verdict},
};

use crate::{
    database::Db,
    error::Result,
    facts::Messages,
    model::{
        Ending, Record, SendDetails, SendOutcome, SendReason, SendRecord, SendRow, Step, keys,
    },
};

/// One for each step, which is `None` unless Sent has accepted it.
#[derive(Default)]
pub(crate) struct News(pub(super) Vec<Option<Fate>>);

#[derive(Clone)]
pub(super) struct Fate {
    pub(super) forecast: Forecast,
    pub(super) state: Option<MessageState>,
    /// Whether Sent holds it for quiet hours, or did.
    pub(super) was_held: bool,
}

impl Fate {
    fn status(&self) -> Option<&MessageStatus> {
        self.state.as_ref().map(MessageState::status)
    }

    pub(super) fn reason(&self) -> Option<SendReason> {
        if self.forecast.verdict != Verdict::Undelivered {
            return None;
        }
        let report = self.state.as_ref()?.current();
        let code = report.reason_code.clone();
        Some(match report.status {
            MessageStatus::CANCELLED => SendReason::Cancelled,
            MessageStatus::FAILED => SendReason::of_code(code, SendReason::RouteFailed),
            _ => SendReason::of_code(code, SendReason::Refused),
        })
    }

    /// Sent says never to send again what it has filtered.
    pub(super) fn is_filtered(&self) -> bool {
        self.status() == Some(&MessageStatus::FILTERED)
    }
}

fn was_held(record: &Record) -> bool {
    let history = record.state().history();
    *record.state().status() == MessageStatus::SCHEDULED
        || history
            .iter()
            .any(|(status, _)| *status == MessageStatus::SCHEDULED)
}

impl News {
    pub(crate) async fn read(db: &mut Db<'_>, send: &SendRow) -> Result<Self> {
        Ok(Self::read_all(db, &[send]).await?.remove(0))
    }

    /// In the order given.
    pub(super) async fn read_all(db: &mut Db<'_>, sends: &[&SendRow]) -> Result<Vec<Self>> {
        let steps = sends.iter().flat_map(|send| &send.record.steps);
        let ids: Vec<_> = steps
            .filter_map(Step::message_id)
            .map(str::to_owned)
            .collect();
        let keys: Vec<_> = ids.iter().map(|id| keys::message(id)).collect();
        let mut messages = Messages::read(db, &keys).await?;
        messages.check(&keys)?;
        messages.add_chains(db, &ids).await?;
        Ok(sends
            .iter()
            .map(|send| Self::among(&messages, send))
            .collect())
    }

    fn among(messages: &Messages, send: &SendRow) -> Self {
        let record = &send.record;
        let fate = |step: &Step| {
            let key = keys::message(step.message_id()?);
            let heard = messages.get(key, &send.namespace);
            Some(Fate {
                forecast: messages.forecast(
                    key,
                    &send.namespace,
                    &terms(record, step.accepted_at()?),
                ),
                state: heard.map(|heard| heard.state().clone()),
                was_held: heard.is_some_and(was_held),
            })
        };
        Self(record.steps.iter().map(fate).collect())
    }

    pub(super) fn of(&self, step: usize) -> Option<&Fate> {
        self.0.get(step)?.as_ref()
    }

    /// The send's ending, if a step has been delivered.
    pub(crate) fn delivery(&self) -> Option<Ending> {
        let is_delivered = |&step: &usize| {
            self.of(step)
                .is_some_and(|fate| fate.forecast.verdict == Verdict::Delivered)
        };
        let step = (0..self.0.len()).find(is_delivered)?;
        Some(Ending {
            at: self.of(step)?.forecast.due_at,
            verdict: Verdict::Delivered,
            reason: None,
            step,
        })
    }

    pub(crate) fn outcome(&self, record: &SendRecord, ending: &Ending) -> SendOutcome {
        let message_id = record.steps.get(ending.step).and_then(Step::message_id);
        SendOutcome {
            verdict: ending.verdict,
            message_id: message_id.unwrap_or_default().to_owned(),
            recipient: Some(record.to.clone()),
            reference: Some(record.reference.clone()),
            state: self.of(ending.step).and_then(|fate| fate.state.clone()),
            send: Some(SendDetails {
                reason: ending.reason.clone(),
                is_reply: record.is_reply,
            }),
        }
    }
}

/// An outage needs no grace here, since Sent's API is asked before a silence counts.
fn terms(record: &SendRecord, accepted_at: Timestamp) -> Terms {
    Terms {
        tracked_at: accepted_at,
        timeout: record.timeout,
        settle: record.settle,
        put_off_until: None,
        deadline: None,
    }
}
