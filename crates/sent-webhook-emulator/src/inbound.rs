//! A contact writes.

use std::sync::Arc;

use sent_webhook::{
    event::{Channel, MessageStatus},
    ledger::{ConsentStatus, Keywords, PhoneNumber},
};
use uuid::Uuid;

use crate::{
    Error,
    account::Sent,
    activity::Activity,
    courier,
    message::{Content, Direction, Message, SENDER, Step, id_of, sample},
};

const MAX_TEXT_CHARS: usize = 4096;
/// About how much memory an opt-out takes.
const OPT_OUT_BYTES: usize = 100;

#[derive(Clone, Copy)]
enum Keyword {
    OptOut,
    OptIn,
    Help,
}

impl Keyword {
    fn of(text: &str) -> Option<Self> {
        let is_help = |word: &&str| text.trim().eq_ignore_ascii_case(word);
        match Keywords::default().meaning(text) {
            ConsentStatus::OptedOut => Some(Self::OptOut),
            ConsentStatus::OptedIn => Some(Self::OptIn),
            _ => ["HELP", "INFO"].iter().any(is_help).then_some(Self::Help),
        }
    }

    fn event_name(self) -> &'static str {
        match self {
            Self::OptOut => "contact.opt_out",
            Self::OptIn => "contact.opt_in",
            Self::Help => "contact.help",
        }
    }
}

/// Returns the message's id.
pub(crate) fn receive(
    sent: &Arc<Sent>,
    from: PhoneNumber,
    text: &str,
    channel: Channel,
) -> Result<Uuid, Error> {
    if text.chars().count() > MAX_TEXT_CHARS {
        return Err(Error::new("a contact's text has at most 4,096 characters"));
    }
    let id = Uuid::new_v4();
    let keyword = Keyword::of(text);
    let step = Step::now(MessageStatus::from("RECEIVED"), channel.clone());
    let received_at = step.at;

    // Sent changes consent before it raises any event.
    let has_opted_out = sent.update(|account| {
        match keyword {
            Some(Keyword::OptOut) => account.opted_out.insert(from.clone(), (), OPT_OUT_BYTES),
            Some(Keyword::OptIn) => account.opted_out.remove(&from),
            Some(Keyword::Help) | None => {}
        }
        let message = Message {
            id,
            direction: Direction::Inbound,
            contact: from.clone(),
            content: Arc::new(Content::of_text(text)),
            pinned_channel: None,
            parent: None,
            scheduled_at: None,
            first: step,
            later: Vec::new(),
            life: None,
        };
        account
            .messages
            .insert(id, message, Message::BYTES + text.len());
        account.has_opted_out(&from)
    });
    sent.report(|| Activity::Inbound {
        message_id: id.to_string(),
        from: from.clone(),
        text: text.to_owned(),
    });

    let event = |name| {
        sample(name)
            .at(received_at)
            .message_id(&id.to_string())
            .contact(from.as_str())
            .channel(&channel)
            .text(text)
    };
    courier::publish(sent, &from, &event("message.received"));
    if let Some(keyword) = keyword {
        let event = event(keyword.event_name())
            .with("contact_id", id_of(from.as_str()).to_string())
            .with("opt_out", has_opted_out)
            .with("to", (channel != Channel::RCS).then_some(SENDER));
        courier::publish(sent, &from, &event);
    }
    Ok(id)
}
