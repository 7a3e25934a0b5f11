use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{Channel, ChannelStatus, MessageStatus, TemplateStatus};

/// An event's data, by family.
///
/// A later release may type more families, so match `_` and then the
/// [name](super::Event::name), rather than `Unknown`.
///
/// ```
/// use sent_webhook::{Event, Payload};
///
/// fn describe(event: &Event) -> String {
///     match event.payload() {
///         Payload::Message(message) => format!("{} is {}", message.message_id, message.status),
///         Payload::Inbound(inbound) => format!("{} attachments", inbound.media.len()),
///         Payload::Template(template) => format!("{:?}", template.status),
///         Payload::Contact(contact) => format!("opted out: {}", contact.opt_out),
///         Payload::Channel(change) => format!("{} is {:?}", change.channel, change.status),
///         Payload::Link(link) => format!("link {}", link.record_id),
///         Payload::Call(call) => format!("{:?} seconds", call.duration_seconds),
///         _ => format!("not handled: {}", event.name()),
///     }
/// }
///
/// let stop = Event::from_slice(br#"{"event":"contact.opt_out","payload":{"from":"+12025550143"}}"#)?;
/// assert_eq!(describe(&stop), "opted out: true");
/// # Ok::<(), sent_webhook::event::InvalidJson>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Payload {
    /// A message that you sent changed status.
    Message(Message),
    /// Someone sent you a message: `message.received`.
    Inbound(Inbound),
    /// A template's review moved.
    Template(Template),
    /// A contact opted in or out, or sent a keyword.
    Contact(Contact),
    /// A sender's registration moved.
    Channel(ChannelChange),
    /// A tracked link was used or ended.
    Link(Link),
    /// A call moved.
    Call(Call),
    /// A family that this release does not type, or a payload without the fields that give it
    /// meaning. Its data is in [`Event::json`](super::Event::json).
    Unknown,
}

/// A change in the status of a message that you sent. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// The id that Sent's API gave the message.
    pub message_id: String,
    /// The new status.
    pub status: MessageStatus,
    /// The channel of this attempt.
    pub channel: Option<Channel>,
    /// When the status changed, to the second.
    pub updated_at: Option<Timestamp>,
    /// The account that sent it.
    pub account_id: Option<String>,
    /// The recipient.
    pub outbound_number: Option<String>,
    /// The template's id.
    pub template_id: Option<String>,
    /// The template's name.
    pub template_name: Option<String>,
    /// The agent that sent it.
    pub agent_id: Option<String>,
    /// The text, cut at 3,072 characters.
    pub body: Option<String>,
    /// Why it failed or was stopped, in words.
    pub reason: Option<String>,
    /// Why it failed or was stopped, as a code.
    pub reason_code: Option<String>,
    /// Why it is held.
    pub schedule_reason: Option<String>,
    /// When a held message will go out.
    pub scheduled_at: Option<Timestamp>,
    /// For a resend, the first message of its chain.
    pub parent_message_id: Option<String>,
    pub(super) emitted_at: Option<Timestamp>,
}

/// A message that someone sent you. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inbound {
    /// The contact who wrote: `from` in the older form.
    pub inbound_number: String,
    /// Your number: `to` in the older form.
    pub outbound_number: Option<String>,
    /// The message's id, which the older form lacks.
    pub message_id: Option<String>,
    /// What they wrote.
    pub text: Option<String>,
    /// The channel that it came by.
    pub channel: Option<Channel>,
    /// When it reached Sent.
    pub received_at: Option<Timestamp>,
    /// When Sent last changed its record.
    pub updated_at: Option<Timestamp>,
    /// The account that received it.
    pub account_id: Option<String>,
    /// Its attachments.
    pub media: Vec<Media>,
    /// The advert or post that led to it.
    pub referral: Option<Value>,
    /// The carrier, in the older form only.
    pub provider: Option<String>,
    pub(super) emitted_at: Option<Timestamp>,
}

/// An attachment of an [`Inbound`] message. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Media {
    /// Where to fetch it.
    pub url: Option<String>,
    /// Its media type.
    pub mime_type: Option<String>,
    /// Its size.
    pub size_bytes: Option<u64>,
    /// Its SHA-256.
    pub hash_sha256: Option<String>,
}

/// A step in a template's review, which happens per channel. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Template {
    /// The template's id.
    pub template_id: String,
    /// Its status.
    pub status: Option<TemplateStatus>,
    /// Its name.
    pub template_name: Option<String>,
    /// WhatsApp's id for it, which may be empty.
    pub whatsapp_template_id: Option<String>,
    /// Its language, such as `en_US`.
    pub language: Option<String>,
    /// Its category, such as `UTILITY`.
    pub category: Option<String>,
    /// The channel that was reviewed. `None` means the whole template.
    pub channel: Option<Channel>,
    /// The reviewer's reason.
    pub reason: Option<String>,
    /// The keyword action that it answers, if it is an automatic reply.
    pub auto_reply_action: Option<String>,
    /// The account that owns it.
    pub account_id: Option<String>,
}

/// A change of consent, or a keyword. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Contact {
    /// Whether the contact is opted out after this event.
    pub opt_out: bool,
    /// The contact's id.
    pub contact_id: Option<String>,
    /// How Sent learned of it, such as `INBOUND_KEYWORD`.
    pub source: Option<String>,
    /// The contact's number.
    pub from: Option<String>,
    /// Your number.
    pub to: Option<String>,
    /// What they wrote.
    pub text: Option<String>,
    /// The channel that it came by.
    pub channel: Option<Channel>,
    /// The message that carried the keyword.
    pub message_id: Option<String>,
    /// The template involved.
    pub template_id: Option<String>,
    /// The agent involved.
    pub agent_id: Option<String>,
    /// The account that owns the contact.
    pub account_id: Option<String>,
    pub(super) emitted_at: Option<Timestamp>,
}

/// A step in registering a sender on a channel. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ChannelChange {
    /// The channel.
    pub channel: Channel,
    /// Its status.
    pub status: Option<ChannelStatus>,
    /// The country, as a two-letter code.
    pub country: Option<String>,
    /// The kind of sender, such as `ALPHANUMERIC`.
    pub number_type: Option<String>,
    /// The number or name that messages come from.
    pub sender_value: Option<String>,
    /// Why, in words.
    pub reason: Option<String>,
    /// Why, as a code.
    pub reason_code: Option<String>,
    /// The details of the registration.
    pub compliance: Option<Map<String, Value>>,
    /// When it changed.
    pub updated_at: Option<Timestamp>,
    /// The account that owns it.
    pub account_id: Option<String>,
}

/// A use, or the end, of a tracked link. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Link {
    /// The link's id.
    pub record_id: String,
    /// `url` or `file`.
    pub link_kind: Option<String>,
    /// The message that carried it.
    pub message_id: Option<String>,
    /// That message's channel.
    pub channel: Option<Channel>,
    /// When it happened.
    pub occurred_at: Option<Timestamp>,
    /// Sent's guess at what made the request.
    pub traffic_class: Option<String>,
    /// The kind of device.
    pub device: Option<String>,
    /// The browser.
    pub browser: Option<String>,
    /// The country that the request came from.
    pub access_country: Option<String>,
    /// How the request ended.
    pub access_outcome: Option<String>,
    /// The host that referred it.
    pub referrer_host: Option<String>,
    /// Its HTTP method.
    pub request_method: Option<String>,
    /// The HTTP status that it got.
    pub status_code: Option<u16>,
    /// How much of a file was sent.
    pub bytes_served: Option<u64>,
    /// The link's reference key.
    pub reference_key: Option<String>,
    /// The customer that owns the link.
    pub customer_id: Option<String>,
    /// The sender profile that owns the link.
    pub sender_profile_id: Option<String>,
}

/// A step in a call. The event's name says which. See [`Payload`] for an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// The call's id.
    pub call_id: String,
    /// Your number.
    pub number: Option<String>,
    /// The channel.
    pub channel: Option<Channel>,
    /// How the call is run.
    pub mode: Option<String>,
    /// The agent on the call.
    pub agent_id: Option<String>,
    /// How long it lasted.
    pub duration_seconds: Option<u64>,
    /// What it cost. The exact digits are in [`Event::json`](super::Event::json).
    pub price: Option<f64>,
    /// Why it failed.
    pub reason: Option<String>,
    /// The recording's id.
    pub recording_id: Option<String>,
    /// When it changed.
    pub updated_at: Option<Timestamp>,
    /// The account that owns it.
    pub account_id: Option<String>,
}
