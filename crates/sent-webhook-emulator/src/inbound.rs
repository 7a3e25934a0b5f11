//! A contact writes.

use std::{sync::Arc, time::Instant};

use sent_webhook::{
    event::{Channel, MessageStatus},
    ledger::{ConsentStatus, Keywords, PhoneNumber},
};
use uuid::Uuid;

use crate::{
    account::Sent,
    activity::Activity,
    courier,
    error::Error,
    message::{Content, Direction, Message, Step, id_of, sample},
};

const MAX_TEXT_CHARS: usize = 4096;

pub(crate) struct Text<'a> {
    pub(crate) from: PhoneNumber,
    pub(crate) to: PhoneNumber,
    pub(crate) channel: Channel,
    pub(crate) text: &'a str,
}

#[derive(Clone, Copy)]
enum Keyword {
    OptOut,
    OptIn,
    Help,
}

impl Keyword {
    fn of(text: &str) -> Option<Self> {
        let keywords = Keywords::default();
        match keywords.meaning(text) {
            ConsentStatus::OptedOut => Some(Self::OptOut),
            ConsentStatus::OptedIn => Some(Self::OptIn),
            _ => keywords.contains(text).then_some(Self::Help),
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
pub(crate) fn receive(sent: &Arc<Sent>, text: Text) -> Result<Uuid, Error> {
    let Text {
        from,
        to,
        channel,
        text,
    } = text;
    if text.chars().count() > MAX_TEXT_CHARS {
        return Err(Error::new("a contact's text has at most 4,096 characters"));
    }
    let id = Uuid::new_v4();
    let keyword = Keyword::of(text);
    let step = Step::now(MessageStatus::from("RECEIVED"), channel.clone());
    let received_at = step.at;

    // Sent changes consent before it raises any event.
    let has_opted_out = sent.update(|account| {
        account.update_contact(&from, |contact| {
            contact.has_written = true;
            if channel == Channel::WHATSAPP {
                contact.wrote_on_whatsapp_at = Some(Instant::now());
            }
            match keyword {
                Some(Keyword::OptOut) => contact.has_opted_out = true,
                Some(Keyword::OptIn) => contact.has_opted_out = false,
                Some(Keyword::Help) | None => {}
            }
        });
        let message = Message {
            id,
            direction: Direction::Inbound,
            contact: from.clone(),
            content: Arc::new(Content::of_text(text)),
            pinned_channel: None,
            parent: None,
            latest_resend: None,
            scheduled_at: None,
            first: step,
            later: Vec::new(),
            life: None,
        };
        account.messages.insert(id, message);
        account.contact(&from).has_opted_out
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
    let received = event("message.received").with("outbound_number", to.as_str());
    courier::publish(sent, &from, &received);
    if let Some(keyword) = keyword {
        let event = event(keyword.event_name())
            .with("contact_id", id_of(from.as_str()).to_string())
            .with("opt_out", has_opted_out)
            .with("to", (channel != Channel::RCS).then_some(to.as_str()));
        courier::publish(sent, &from, &event);
    }
    Ok(id)
}
