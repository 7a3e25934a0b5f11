use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Agent, Call, ChannelChange, Contact, Inbound, Link, Message, Template,
    family::{self, Body, Declared, Family, Personal},
};

/// Declares [`Payload`], and passes each question on to the family.
macro_rules! families {
    ($(#[$doc:meta])* pub enum Payload { $($(#[$variant_doc:meta])* $variant:ident($family:ty),)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Payload {
            $($(#[$variant_doc])* $variant($family),)*
            /// A family that this release does not type, or a payload that lacks a required field.
            /// Its data is in [`Event::json`](super::Event::json).
            Unknown,
        }

        impl Payload {
            /// Returns the family as a name spells it, and no payload if a required field is missing.
            pub(super) fn read<'a>(stated: &'a str, body: &Body) -> (&'a str, Option<Self>) {
                $(if let Some(spelling) = family::spelling::<$family>(stated) && <$family>::claims(body) {
                    return (spelling, <$family>::read(body).map(Self::$variant));
                })*
                (stated, Some(Self::Unknown))
            }

            #[cfg(feature = "metrics")]
            pub(crate) const FAMILIES: &[&str] = &[$(<$family>::NAME,)* "unknown"];

            #[cfg(feature = "metrics")]
            pub(crate) fn family(&self) -> &'static str {
                match self { $(Self::$variant(_) => <$family>::NAME,)* Self::Unknown => "unknown" }
            }

            pub(super) fn implied_action(&self) -> Option<&str> {
                match self { $(Self::$variant(payload) => payload.implied_action(),)* Self::Unknown => None }
            }

            pub(crate) fn personal(&self) -> Personal<'_> {
                match self { $(Self::$variant(payload) => payload.personal(),)* Self::Unknown => Personal::default() }
            }

            pub(crate) fn account_id(&self) -> Option<&str> {
                match self { $(Self::$variant(payload) => payload.account_id(),)* Self::Unknown => None }
            }

            pub(super) fn contact(&self) -> Option<&str> {
                match self { $(Self::$variant(payload) => payload.contact(),)* Self::Unknown => None }
            }

            pub(super) fn occurred_at(&self) -> Option<Timestamp> {
                match self { $(Self::$variant(payload) => payload.occurred_at(),)* Self::Unknown => None }
            }

            pub(super) fn identity(&self, emitted_at: Option<Timestamp>) -> Option<Value> {
                match self { $(Self::$variant(payload) => payload.identity(emitted_at),)* Self::Unknown => None }
            }
        }

        impl fmt::Debug for Redacted<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self.0 {
                    $(Payload::$variant(payload) => payload.fmt_redacted(f),)*
                    Payload::Unknown => f.write_str("Unknown"),
                }
            }
        }
    };
}

families! {
    /// An event's data, by family.
    ///
    /// A later release may type more families, so match `_` and then the
    /// [name](super::Event::name), rather than `Unknown`.
    ///
    /// `{:?}` leaves out phone numbers and the text of messages, so it is safe to log. `{:#?}` shows them.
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
    ///         Payload::Agent(agent) => format!("step {:?}", agent.sequence),
    ///         _ => format!("not handled: {}", event.name()),
    ///     }
    /// }
    ///
    /// let stop = Event::from_slice(br#"{"event":"contact.opt_out","payload":{"from":"+12025550143"}}"#)?;
    /// assert_eq!(describe(&stop), "opted out: true");
    /// # Ok::<(), sent_webhook::event::InvalidJson>(())
    /// ```
    pub enum Payload {
        /// Someone sent you a message: `message.received`.
        Inbound(Inbound),
        /// A message that you sent changed status.
        Message(Message),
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
        /// A Sent Agent did something.
        Agent(Agent),
    }
}

impl Payload {
    /// Its ids, statuses and times, with no phone number or text even under `{:#?}`.
    ///
    /// ```
    /// let event = sent_webhook::testing::Sample::new("message.received")?.text("code 4815").event();
    /// let line = format!("{:?}", event.payload().redacted());
    /// assert!(line.starts_with("Inbound { message_id") && !line.contains("code 4815"));
    /// # Ok::<(), sent_webhook::BoxError>(())
    /// ```
    pub fn redacted(&self) -> impl fmt::Debug {
        Redacted(self)
    }
}

struct Redacted<'a>(&'a Payload);
