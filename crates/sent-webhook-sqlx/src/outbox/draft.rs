//! Checks a message, and makes its row and its job. It needs no database.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use sent_webhook::{dedupe::Key, event::Channel, internal::usual_spelling, ledger::PhoneNumber};
use serde::Serialize;
use url::Url;
use uuid::Uuid;

use super::outgoing::{Content, Outgoing, Template};
use crate::{
    error::{Error, ErrorKind, Result},
    ledger::MAX_REFERENCE_BYTES,
    model::{NewEvent, Origin, Progress, Request, Requests, SendRecord, SendRow, Step, json, keys},
    time::CENTURY,
};

const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// What the database says, for all the messages of one call.
pub(super) struct Context {
    pub(super) namespace: String,
    pub(super) salt: String,
    pub(super) retention: Duration,
    pub(super) now: Timestamp,
    pub(super) is_campaign: bool,
}

pub(super) struct Draft {
    pub(super) row: SendRow,
    pub(super) job: NewEvent,
    /// The key of the message that it replies to.
    pub(super) replies_to: Option<Key>,
}

#[derive(Serialize)]
struct Body<'a> {
    to: [&'a str; 1],
    #[serde(flatten)]
    content: &'a Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<[&'a Channel; 1]>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    channels: BTreeMap<&'a str, [Senders<'a>; 1]>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    media_urls: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
}

#[derive(Default, Serialize)]
struct Senders<'a> {
    from: Vec<&'a str>,
}

/// No message quotes the content, which can hold a one-time code.
fn require(condition: bool, message: &'static str) -> Result<()> {
    if condition {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::InvalidSend, message))
    }
}

fn is_plain(text: &str) -> bool {
    !text.contains(['\n', '\r', '\t']) && !text.contains("     ")
}

fn carries_media(channel: &Channel) -> bool {
    matches!(*channel, Channel::MMS | Channel::SENT)
}

impl Outgoing {
    fn channels(&self) -> impl Iterator<Item = &Channel> {
        let fallbacks = self.fallbacks.iter().map(|(channel, _)| channel);
        [&self.channel].into_iter().chain(fallbacks)
    }

    fn check_content(&self) -> Result<()> {
        match &self.content {
            Content::Text(text) => {
                let has_media = !self.media_urls.is_empty();
                let is_all_media = has_media && self.channels().all(carries_media);
                require(is_all_media || !text.trim().is_empty(), "the text is empty")?;
                require(
                    is_plain(text),
                    "Sent refuses a text with a line break, a tab or over four spaces in a row",
                )?;
                require(
                    has_media || self.channels().all(|channel| *channel != Channel::MMS),
                    "a text on MMS needs media",
                )
            }
            Content::Template {
                template,
                parameters,
            } => {
                match template {
                    Template::Name(name) => {
                        require(!name.trim().is_empty(), "the template's name is empty")?;
                    }
                    Template::Id(id) => {
                        require(Uuid::try_parse(id).is_ok(), "the template's id is no UUID")?;
                    }
                }
                require(
                    parameters.values().all(|value| is_plain(value)),
                    "Sent refuses a parameter with a line break, a tab or over four spaces in a row",
                )
            }
        }
    }

    fn check_channels(&self) -> Result<()> {
        let is_known = |channel: &Channel| {
            matches!(
                *channel,
                Channel::SMS | Channel::MMS | Channel::WHATSAPP | Channel::RCS
            )
        };
        require(
            self.channels()
                .all(|channel| is_known(channel) || *channel == Channel::SENT)
                && self.senders.iter().all(|(channel, _)| is_known(channel)),
            "a message's channel is sms, mms, whatsapp or rcs",
        )?;
        require(self.fallbacks.len() <= 1, "a send has at most one fallback")?;
        require(
            self.senders.iter().all(|(_, from)| !from.trim().is_empty()),
            "a sender is empty",
        )?;
        let is_https = |url: &String| Url::parse(url).is_ok_and(|url| url.scheme() == "https");
        require(
            self.media_urls.iter().all(is_https),
            "media needs an https:// URL",
        )?;
        let is_mms = !self.media_urls.is_empty() || self.subject.is_some();
        require(
            !is_mms || self.channels().any(carries_media),
            "only MMS takes media or a subject. On WhatsApp, an image is the parameter `header_image`",
        )
    }

    fn check_terms(&self, retention: Duration) -> Result<()> {
        if let Some(reference) = &self.reference {
            let fits = !reference.trim().is_empty() && reference.len() <= MAX_REFERENCE_BYTES;
            require(
                fits && !reference.contains('\0'),
                "a reference is 1 to 500 bytes of text, with no NUL",
            )?;
        }
        if let (Some(at), Some(expires)) = (self.at, self.expires) {
            require(at < expires, "the message would expire before it is due")?;
        }
        require(
            self.timeout <= retention,
            "the timeout is longer than the ledger keeps a message",
        )
    }

    fn body(&self, to: &PhoneNumber, channel: &Channel) -> String {
        let is_automatic = *channel == Channel::SENT;
        let mut channels = BTreeMap::<_, [Senders; 1]>::new();
        for (own, from) in &self.senders {
            if is_automatic || own == channel {
                channels.entry(own.as_str()).or_default()[0]
                    .from
                    .push(from.trim());
            }
        }
        let body = Body {
            to: [to.as_str()],
            content: &self.content,
            channel: (!is_automatic).then_some([channel]),
            channels,
            media_urls: if carries_media(channel) {
                &self.media_urls
            } else {
                &[]
            },
            subject: self.subject.as_deref().filter(|_| carries_media(channel)),
        };
        String::from_utf8_lossy(&json::write(&body)).into_owned()
    }

    fn steps(&self) -> Vec<Step> {
        let step = |channel: &Channel, progress| Step {
            channel: Some(channel.clone()).filter(|channel| *channel != Channel::SENT),
            progress,
        };
        let mut steps = vec![step(&self.channel, Progress::Open)];
        for (channel, wait) in &self.fallbacks {
            steps.push(step(channel, Progress::InReserve(CENTURY.min(*wait))));
        }
        steps
    }
}

impl Context {
    fn hash(&self, parts: &impl Serialize) -> Key {
        Key::of_event_key(&self.salt, &String::from_utf8_lossy(&json::write(parts)))
    }

    pub(super) fn draft(&self, message: &Outgoing) -> Result<Draft> {
        let Some(to) = &message.to else {
            return Err(Error::new(
                ErrorKind::InvalidSend,
                "the text did not come from a phone number",
            ));
        };
        message.check_content()?;
        message.check_channels()?;
        message.check_terms(self.retention)?;

        let job = Key::from_bytes(rand::random());
        let reference = match (&message.reference, &message.answers) {
            (Some(reference), _) => reference.clone(),
            (None, Some(text)) => format!("reply-{}", self.hash(&("reply", &text.identity))),
            (None, None) => format!("send-{job}"),
        };
        let person = usual_spelling(to);
        let mut requests = Vec::new();
        for (index, channel) in message.channels().enumerate() {
            let body = message.body(to, channel);
            require(
                body.len() <= MAX_REQUEST_BYTES,
                "the message has over 64 KiB",
            )?;
            // An erasure frees a reference while Sent may still know its key.
            let key = self.hash(&("key", &self.namespace, &reference, &person, index));
            requests.push(Request {
                idempotency_key: format!("outbox-{key}"),
                body,
            });
        }

        let bodies: Vec<_> = message
            .channels()
            .map(|channel| message.body(&person, channel))
            .collect();
        let due_at = message.at.unwrap_or(self.now);
        let written_at = message.answers.as_ref().and_then(|text| text.written_at);
        let begins_at = message
            .at
            .or(written_at.min(Some(self.now)))
            .unwrap_or(self.now);
        let default_expiry = begins_at
            .checked_add(DEFAULT_LIFETIME)
            .unwrap_or(Timestamp::MAX);
        let text = message.answers.as_ref();
        let named_reply = text.filter(|_| message.reference.is_some());
        let record = SendRecord {
            reference: reference.clone(),
            to: to.clone(),
            is_reply: message.answers.is_some(),
            is_campaign: self.is_campaign,
            fingerprint: self.hash(&("content", &reference, bodies)).to_string(),
            answers: named_reply.map(|text| self.hash(&("reply", &text.identity)).to_string()),
            created_at: self.now,
            due_at,
            expires_at: message.expires.unwrap_or(default_expiry),
            timeout: message.timeout,
            settle: message.settle.min(CENTURY),
            steps: message.steps(),
            setbacks: 0,
            retry_at: None,
            withdrawn: None,
            ending: None,
        };
        let requests = Requests {
            to: to.clone(),
            reference,
            steps: requests,
        };
        Ok(Draft {
            replies_to: text
                .and_then(|text| text.message_id.as_deref())
                .map(keys::message),
            job: NewEvent::own(Origin::Send, &self.namespace, job, None, &requests),
            row: SendRow {
                namespace: self.namespace.clone(),
                job,
                record,
            },
        })
    }
}

impl Draft {
    /// Fails unless this may count as a repeat of a send that has its reference.
    pub(super) fn check_repeats(&self, stored: &SendRow) -> Result<()> {
        let (own, stored) = (&self.row.record, &stored.record);
        // A job that runs again may word its answer differently.
        let is_same_answer = own.is_reply
            && stored.is_reply
            && (stored.answers.is_none() || own.answers == stored.answers);
        let difference = if usual_spelling(&own.to) != usual_spelling(&stored.to) {
            "recipient"
        } else if own.fingerprint != stored.fingerprint && !is_same_answer {
            "content or channel"
        } else {
            return Ok(());
        };
        let message = format!(
            "the reference {:?} is in use, for another {difference}. To change a send, withdraw it first",
            own.reference
        );
        Err(Error::new(ErrorKind::ReferenceInUse, message))
    }
}
