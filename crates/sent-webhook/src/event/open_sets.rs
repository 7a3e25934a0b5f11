//! Sets of names that Sent may add to at any time.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::json::{Field, FromField};

macro_rules! open_set {
    (
        $(#[$doc:meta])*
        $set:ident($repr:ident) {
            $($(#[$value_doc:meta])* $value:ident = $text:literal,)*
        }
    ) => {
        $(#[$doc])*
        ///
        /// The set is open. A known value is recognised in either case, and works as a pattern;
        /// any other keeps its text. Comparing with a `&str` ignores case.
        #[derive(Clone, PartialEq, Eq, Hash)]
        pub struct $set($repr);

        #[derive(Clone, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum $repr {
            $($value,)*
            Other(Box<str>),
        }

        impl $set {
            $($(#[$value_doc])* pub const $value: Self = Self($repr::$value);)*

            /// The value as Sent spells it.
            pub fn as_str(&self) -> &str {
                match &self.0 {
                    $($repr::$value => $text,)*
                    $repr::Other(text) => text,
                }
            }
        }

        impl From<&str> for $set {
            fn from(text: &str) -> Self {
                $(if text.eq_ignore_ascii_case($text) {
                    return Self::$value;
                })*
                Self($repr::Other(text.into()))
            }
        }

        impl FromField for $set {
            fn from_field(field: Field) -> Option<Self> {
                field.text().filter(|text| !text.is_empty()).map(Self::from)
            }
        }

        impl PartialEq<&str> for $set {
            fn eq(&self, text: &&str) -> bool {
                self.as_str().eq_ignore_ascii_case(text)
            }
        }

        impl AsRef<str> for $set {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl Serialize for $set {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> Deserialize<'de> for $set {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer).map(|text| Self::from(&*text))
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl fmt::Debug for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.as_str(), f)
            }
        }
    };
}

open_set! {
    /// Where an outbound message stands.
    ///
    /// ```
    /// use sent_webhook::event::MessageStatus;
    ///
    /// assert!(matches!(MessageStatus::from("read"), MessageStatus::READ));
    /// assert!(MessageStatus::BLOCKED.is_final());
    /// assert!(!MessageStatus::BLOCKED.is_delivery_failure());
    /// assert_eq!(MessageStatus::from("EXPIRED").as_str(), "EXPIRED");
    /// ```
    MessageStatus(MessageRepr) {
        /// Accepted by Sent. A reroute queues the message again.
        QUEUED = "QUEUED",
        /// Given to a channel.
        ROUTED = "ROUTED",
        /// Handed to the carrier.
        SENT = "SENT",
        /// It reached the recipient.
        DELIVERED = "DELIVERED",
        /// The recipient opened it. Only WhatsApp and RCS report this.
        READ = "READ",
        /// An attempt failed. A reroute may still deliver the message.
        FAILED = "FAILED",
        /// Held until a later time.
        SCHEDULED = "SCHEDULED",
        /// Withdrawn before it was sent.
        CANCELLED = "CANCELLED",
        /// Stopped by a policy, or for want of consent.
        FILTERED = "FILTERED",
        /// Stopped by the state of the account, such as its balance.
        BLOCKED = "BLOCKED",
    }
}

impl MessageStatus {
    /// Whether Sent will make no further attempt: delivered, read, filtered, blocked or
    /// cancelled. Failed is not final, and read can still follow delivered.
    pub fn is_final(&self) -> bool {
        self.is_delivered() || matches!(*self, Self::FILTERED | Self::BLOCKED | Self::CANCELLED)
    }

    /// Whether the message reached the recipient: delivered or read.
    pub fn is_delivered(&self) -> bool {
        matches!(*self, Self::DELIVERED | Self::READ)
    }

    /// Whether an attempt to deliver failed. Filtered and blocked messages were never attempted.
    pub fn is_delivery_failure(&self) -> bool {
        *self == Self::FAILED
    }

    /// Which status wins when two have the same time. It is part of the stored order keys.
    pub(crate) fn rank(&self) -> u8 {
        match *self {
            Self::QUEUED => 1,
            Self::SCHEDULED => 2,
            Self::ROUTED => 3,
            Self::SENT => 4,
            Self::FAILED => 5,
            Self::CANCELLED => 6,
            Self::BLOCKED => 7,
            Self::FILTERED => 8,
            Self::DELIVERED => 9,
            Self::READ => 10,
            _ => 0,
        }
    }

    pub(super) fn is_known(&self) -> bool {
        !matches!(self.0, MessageRepr::Other(_))
    }
}

open_set! {
    /// The way that a message or call travels.
    ///
    /// ```
    /// use sent_webhook::event::Channel;
    ///
    /// assert_eq!(Channel::from("WhatsApp"), Channel::WHATSAPP);
    /// assert_eq!(Channel::from("telegram"), "telegram");
    /// ```
    Channel(ChannelRepr) {
        /// SMS.
        SMS = "sms",
        /// MMS.
        MMS = "mms",
        /// WhatsApp.
        WHATSAPP = "whatsapp",
        /// RCS.
        RCS = "rcs",
        /// A voice call.
        VOICE = "voice",
        /// Not routed yet.
        SENT = "sent",
        /// The message ended without being routed.
        AUTO = "auto",
    }
}

open_set! {
    /// Where a template's review stands.
    ///
    /// ```
    /// use sent_webhook::event::TemplateStatus;
    ///
    /// assert_eq!(TemplateStatus::from("approved"), TemplateStatus::APPROVED);
    /// ```
    TemplateStatus(TemplateRepr) {
        /// Under review.
        PENDING = "PENDING",
        /// It can be sent.
        APPROVED = "APPROVED",
        /// The review refused it.
        REJECTED = "REJECTED",
        /// Suspended for a while.
        PAUSED = "PAUSED",
        /// Switched off.
        DISABLED = "DISABLED",
        /// Removed.
        DELETED = "DELETED",
        /// Meta moved it to another category.
        CATEGORY_UPDATED = "CATEGORY_UPDATED",
    }
}

open_set! {
    /// Where a sender's registration stands. The event's name says what changed.
    ///
    /// ```
    /// use sent_webhook::event::ChannelStatus;
    ///
    /// assert_eq!(ChannelStatus::from("active"), ChannelStatus::ACTIVE);
    /// ```
    ChannelStatus(ChannelStatusRepr) {
        /// It can send.
        ACTIVE = "ACTIVE",
        /// It is under review.
        PENDING_REVIEW = "PENDING_REVIEW",
        /// You have to supply or correct something.
        ACTION_NEEDED = "ACTION_NEEDED",
        /// It is approved, and is being set up.
        PROVISIONING = "PROVISIONING",
        /// It cannot send.
        INACTIVE = "INACTIVE",
    }
}
