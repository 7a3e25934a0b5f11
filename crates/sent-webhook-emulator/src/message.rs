//! A message as the emulator keeps it, and the events that tell of it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use sent_webhook::{
    event::{Channel, MessageStatus},
    internal,
    ledger::PhoneNumber,
    testing::Sample,
};
use tokio::task::AbortHandle;
use uuid::Uuid;

/// Sent cuts an event's `body` here, and the emulator keeps no more.
const MAX_TEXT_CHARS: usize = 3072;

/// The account's own number, as in the core's samples.
pub(crate) const SENDER: &str = "+12025550100";

/// That of the core's samples, so that a test can mix them with the emulator's events.
pub(crate) fn sample_account_id() -> String {
    let event = sample("message.sent").event();
    internal::account_id(&event).unwrap_or_default().to_owned()
}

pub(crate) fn sample(name: &str) -> Sample {
    Sample::new(name).expect("the emulator raises only events that have samples")
}

/// The same for a number or a name in every run.
pub(crate) fn id_of(name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes())
}

/// A message that was sent through the emulator. [`Emulator::wait_for_messages`](crate::Emulator::wait_for_messages)
/// has an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SentMessage {
    /// The id that the API answered with.
    pub id: String,
    /// The recipient.
    pub to: PhoneNumber,
    /// Its text, cut at 3,072 characters. A template has none.
    pub text: Option<String>,
    /// The template's name, or else its id.
    pub template: Option<String>,
    /// The template's parameters.
    pub parameters: BTreeMap<String, String>,
    /// The numbers that it may be sent from, on any channel, if the request named some.
    pub senders: Vec<String>,
    /// Where it stands now.
    pub status: MessageStatus,
    /// The channel of that status.
    pub channel: Channel,
}

/// What the messages of one send share.
#[derive(Default)]
pub(crate) struct Content {
    pub(crate) text: Option<String>,
    pub(crate) template_id: Option<Uuid>,
    pub(crate) template_name: Option<String>,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) senders: Vec<String>,
    /// Whether it needs an open conversation.
    pub(crate) is_free_text: bool,
}

impl Content {
    pub(crate) fn of_text(text: &str) -> Self {
        Self {
            text: Some(text.chars().take(MAX_TEXT_CHARS).collect()),
            is_free_text: true,
            ..Self::default()
        }
    }

    pub(crate) fn template(&self) -> Option<String> {
        let id = || self.template_id.map(|id| id.to_string());
        self.template_name.clone().or_else(id)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reason {
    pub(crate) code: &'static str,
    pub(crate) text: &'static str,
}

/// A status that a message has reached.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) status: MessageStatus,
    pub(crate) channel: Channel,
    pub(crate) reason: Option<Reason>,
    pub(crate) at: Timestamp,
}

impl Step {
    pub(crate) fn now(status: MessageStatus, channel: Channel) -> Self {
        Self {
            status,
            channel,
            reason: None,
            at: Timestamp::now(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Outbound,
    Inbound,
}

pub(crate) struct Message {
    pub(crate) id: Uuid,
    pub(crate) direction: Direction,
    pub(crate) contact: PhoneNumber,
    pub(crate) content: Arc<Content>,
    /// `None` for automatic routing.
    pub(crate) pinned_channel: Option<Channel>,
    pub(crate) parent: Option<Uuid>,
    /// For the first message of a chain.
    pub(crate) latest_resend: Option<Uuid>,
    /// When it is released, if it is ever held.
    pub(crate) scheduled_at: Option<Timestamp>,
    pub(crate) first: Step,
    pub(crate) later: Vec<Step>,
    /// The task that moves it on.
    pub(crate) life: Option<AbortHandle>,
}

impl Message {
    pub(crate) fn current(&self) -> &Step {
        self.later.last().unwrap_or(&self.first)
    }

    /// Oldest first.
    pub(crate) fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        std::iter::once(&self.first).chain(&self.later)
    }

    pub(crate) fn end_life(&mut self) {
        if let Some(life) = self.life.take() {
            life.abort();
        }
    }

    pub(crate) fn as_sent(&self) -> Option<SentMessage> {
        (self.direction == Direction::Outbound).then(|| SentMessage {
            id: self.id.to_string(),
            to: self.contact.clone(),
            text: self.content.text.clone(),
            template: self.content.template(),
            parameters: self.content.parameters.clone(),
            senders: self.content.senders.clone(),
            status: self.current().status.clone(),
            channel: self.current().channel.clone(),
        })
    }

    /// The event for its present status.
    pub(crate) fn status_event(&self) -> Sample {
        let step = self.current();
        let content = &self.content;
        let name = format!("message.{}", step.status.as_str().to_ascii_lowercase());
        let mut event = sample(&name)
            .at(step.at)
            .message_id(&self.id.to_string())
            .contact(self.contact.as_str())
            .channel(&step.channel)
            .with("body", content.text.clone())
            .with("template_id", content.template_id.map(|id| id.to_string()))
            .with("template_name", content.template_name.clone());
        if let Some(reason) = step.reason {
            event = event
                .with("reason_code", reason.code)
                .with("reason", reason.text);
        }
        if let Some(parent) = self.parent {
            event = event.with("parent_message_id", parent.to_string());
        }
        if let Some(release) = self.scheduled_at
            && matches!(
                step.status,
                MessageStatus::SCHEDULED | MessageStatus::CANCELLED
            )
        {
            event = event.with("scheduled_at", format!("{release:.0}"));
        }
        event
    }
}

/// A message that is forgotten leaves no task behind.
impl Drop for Message {
    fn drop(&mut self) {
        self.end_life();
    }
}
