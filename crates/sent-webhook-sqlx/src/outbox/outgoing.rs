use std::{collections::BTreeMap, fmt, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    event::{Channel, Inbound},
    ledger::PhoneNumber,
};
use serde::Serialize;
use serde_json::json;

use crate::ledger::{DEFAULT_SETTLE, DEFAULT_TIMEOUT};

/// One message for one recipient. `Debug` leaves out its recipient and its content.
///
/// ```
/// use std::time::Duration;
/// use sent_webhook::event::Channel;
/// use sent_webhook_sqlx::Outgoing;
///
/// let reminder = Outgoing::template("+15555550142".parse()?, "reminder", [("time", "15:00")])
///     .reference("appointment-42")
///     .at("2027-03-03T15:00Z".parse()?)
///     .expires("2027-03-04T15:00Z".parse()?)
///     .via(Channel::WHATSAPP)
///     .or_else(Channel::SMS, Duration::from_secs(600));
/// # Ok::<(), sent_webhook::BoxError>(())
/// ```
#[derive(Clone)]
#[must_use = "nothing is sent until this is given to `Outbox::send`"]
pub struct Outgoing {
    /// `None` for a reply to something that is no phone number.
    pub(super) to: Option<PhoneNumber>,
    pub(super) content: Content,
    pub(super) answers: Option<Answered>,
    pub(super) reference: Option<String>,
    pub(super) at: Option<Timestamp>,
    pub(super) expires: Option<Timestamp>,
    pub(super) timeout: Duration,
    pub(super) settle: Duration,
    pub(super) channel: Channel,
    pub(super) fallbacks: Vec<(Channel, Duration)>,
    pub(super) senders: Vec<(Channel, String)>,
    pub(super) media_urls: Vec<String>,
    pub(super) subject: Option<String>,
}

/// As Sent's API spells it.
#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    Text(String),
    Template {
        #[serde(flatten)]
        template: Template,
        parameters: BTreeMap<String, String>,
    },
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Template {
    Name(String),
    Id(String),
}

/// The text that a reply answers.
#[derive(Clone)]
pub(super) struct Answered {
    /// The same for each copy of that text, and for no other.
    pub(super) identity: String,
    pub(super) message_id: Option<String>,
    pub(super) written_at: Option<Timestamp>,
}

impl Outgoing {
    fn new(to: Option<PhoneNumber>, content: Content) -> Self {
        Self {
            to,
            content,
            answers: None,
            reference: None,
            at: None,
            expires: None,
            timeout: DEFAULT_TIMEOUT,
            settle: DEFAULT_SETTLE,
            channel: Channel::SENT,
            fallbacks: Vec::new(),
            senders: Vec::new(),
            media_urls: Vec::new(),
            subject: None,
        }
    }

    fn of_template(
        to: PhoneNumber,
        template: Template,
        parameters: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let pairs = parameters.into_iter();
        let parameters = pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Self::new(
            Some(to),
            Content::Template {
                template,
                parameters,
            },
        )
    }

    /// An approved template, by its name. A conversation has to start with one.
    pub fn template(
        to: PhoneNumber,
        name: impl Into<String>,
        parameters: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self::of_template(to, Template::Name(name.into()), parameters)
    }

    /// The same, by the template's id.
    pub fn template_id(
        to: PhoneNumber,
        id: impl Into<String>,
        parameters: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self::of_template(to, Template::Id(id.into()), parameters)
    }

    /// Free text. Sent blocks it unless the contact has written before, or has had a template in the last
    /// 7 days. On WhatsApp, they must have written in the last 24 hours.
    pub fn text(to: PhoneNumber, text: impl Into<String>) -> Self {
        Self::new(Some(to), Content::Text(text.into()))
    }

    /// An answer to a text: to its contact, on its channel, and from the number that they wrote to.
    ///
    /// Its reference comes from that text, and the first content wins. So a job that runs again answers
    /// exactly once. Give a second answer a [`reference`](Self::reference) of its own. It expires a day
    /// after the text was written.
    pub fn reply(inbound: &Inbound, text: impl Into<String>) -> Self {
        let to = PhoneNumber::from_payload(&inbound.inbound_number);
        let mut reply = Self::new(to, Content::Text(text.into()));
        let identity = match &inbound.message_id {
            Some(id) => json!([id]),
            None => json!([
                inbound.inbound_number,
                inbound.outbound_number,
                inbound.written_at(),
                inbound.text
            ]),
        };
        reply.answers = Some(Answered {
            identity: identity.to_string(),
            message_id: inbound.message_id.clone(),
            written_at: inbound.written_at(),
        });
        reply.channel = match inbound.channel {
            // MMS needs media.
            Some(Channel::SMS | Channel::MMS) => Channel::SMS,
            Some(Channel::WHATSAPP) => Channel::WHATSAPP,
            Some(Channel::RCS) => Channel::RCS,
            _ => return reply,
        };
        let own_number = inbound
            .outbound_number
            .as_deref()
            .and_then(PhoneNumber::from_payload);
        if let Some(number) = own_number {
            reply
                .senders
                .push((reply.channel.clone(), number.to_string()));
        }
        reply
    }

    /// Your name for the message, of 1 to 500 bytes (default: a new one). Each is sent once, for as long as
    /// the ledger keeps messages.
    pub fn reference(mut self, reference: &str) -> Self {
        self.reference = Some(reference.to_owned());
        self
    }

    /// When it is due (default: now). The outbox keeps the time, so consent is checked then.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.at = Some(time);
        self
    }

    /// When it is no longer worth sending (default: a day after it is due). This cannot reach a message
    /// that Sent has accepted, and holds for quiet hours.
    pub fn expires(mut self, time: Timestamp) -> Self {
        self.expires = Some(time);
        self
    }

    /// How long a step may stay in flight before it has timed out (default: 15 minutes). This counts from
    /// Sent's 202 or, if Sent holds the message, from its release.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a failure is given for Sent to try another route (default: 1 minute).
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// Sends it on this channel alone. By default Sent chooses, and tries others after a failure.
    pub fn via(self, channel: Channel) -> Self {
        Self { channel, ..self }
    }

    /// Sends it again on `channel` once it has failed and settled, or is still failed or silent `wait` after
    /// Sent's 202. A send can have one fallback.
    ///
    /// Sent's API is asked first, in case only the webhook was lost. There is no fallback after an opt-out,
    /// an empty balance, a cancellation or a call whose fate is unknown, nor while Sent holds the message.
    pub fn or_else(mut self, channel: Channel, wait: Duration) -> Self {
        self.fallbacks.push((channel, wait));
        self
    }

    /// Permits this number or sender of yours on a channel (default: any). Call it again for more.
    pub fn sender(mut self, channel: Channel, from: impl Into<String>) -> Self {
        self.senders.push((channel, from.into()));
        self
    }

    /// Adds a public `https` URL as the media of an MMS, in place of the template's own.
    pub fn media(mut self, url: impl Into<String>) -> Self {
        self.media_urls.push(url.into());
        self
    }

    /// The subject of an MMS.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subject = Some(subject.into());
        self
    }
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing")
            .field("reference", &self.reference)
            .field("at", &self.at)
            .field("channel", &self.channel)
            .finish_non_exhaustive()
    }
}
