use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ConsentStatus, Keywords, MessageState, PhoneNumber, latest_believable};
use crate::{
    Event, Payload,
    event::{MessageStatus, made_up},
};

/// The reason code of a send that Sent has filtered because its recipient has opted out.
pub const REFUSAL_CODE: &str = "BUSINESS_004";

/// The source of the changes that are kept of an erased person.
pub const ERASED: &str = "ERASED";

/// Sent may have checked a send just before a START, and reported the refusal just after it.
const REFUSAL_LAG: Duration = Duration::from_secs(60);

/// What one event says about a contact's consent. [`ConsentState`](super::ConsentState) has an
/// example.
///
/// Its serde form can be stored, and every later release reads it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[must_use]
pub struct ConsentEvent {
    pub(super) status: ConsentStatus,
    pub(super) namespace: String,
    pub(super) account_id: Option<String>,
    pub(super) number: Option<PhoneNumber>,
    pub(super) contact_id: Option<String>,
    pub(super) at: Option<Timestamp>,
    pub(super) name: Option<String>,
    pub(super) event_id: Option<String>,
    pub(super) source: Option<String>,
}

impl ConsentEvent {
    /// Reads a contact event, or an inbound text that is a keyword.
    ///
    /// Any contact event whose `opt_out` is true withdraws consent, and only `contact.opt_in`
    /// gives it. Other contact events change nothing, but tell whose number is whose.
    pub fn from_event(event: &Event, keywords: &Keywords) -> Option<Self> {
        let is_named = |name| event.name().eq_ignore_ascii_case(name);
        let (status, contact_id, source) = match event.payload() {
            Payload::Contact(contact) => {
                let status = if contact.opt_out || is_named("contact.opt_out") {
                    ConsentStatus::OptedOut
                } else if is_named("contact.opt_in") {
                    ConsentStatus::OptedIn
                } else {
                    ConsentStatus::Unknown
                };
                (status, &contact.contact_id, contact.source.as_deref())
            }
            Payload::Inbound(inbound) => match keywords.meaning(inbound.text.as_deref()?) {
                ConsentStatus::Unknown => return None,
                status => (status, &None, Some("INBOUND_KEYWORD")),
            },
            _ => return None,
        };
        Some(Self {
            status,
            namespace: String::new(),
            account_id: made_up::account_id(event).map(str::to_owned),
            number: event.contact().and_then(PhoneNumber::from_payload),
            contact_id: contact_id.clone().filter(|id| !id.is_empty()),
            at: event.occurred_at(),
            name: Some(event.name().to_owned()),
            event_id: None,
            source: source.map(str::to_owned),
        })
    }

    /// The opt-out that Sent reveals when it filters a send with `BUSINESS_004`. Give it the
    /// message's [account](Self::for_account).
    ///
    /// It is dated a minute before the refusal, since Sent may have checked just before a START.
    pub fn from_refusal(message: &MessageState) -> Option<Self> {
        let report = message.last_failure()?;
        let code = report.reason_code.as_deref()?;
        if report.status != MessageStatus::FILTERED || !code.eq_ignore_ascii_case(REFUSAL_CODE) {
            return None;
        }
        let number = PhoneNumber::from_payload(message.recipient()?)?;
        Some(Self {
            at: report.at.and_then(|at| at.saturating_sub(REFUSAL_LAG).ok()),
            name: Some("message.filtered".to_owned()),
            ..Self::opt_out(number, REFUSAL_CODE)
        })
    }

    /// An opt-out from elsewhere, such as a web form, made now. `source` is kept as evidence.
    pub fn opt_out(number: PhoneNumber, source: &str) -> Self {
        Self {
            status: ConsentStatus::OptedOut,
            namespace: String::new(),
            account_id: None,
            number: Some(number),
            contact_id: None,
            at: Some(Timestamp::now()),
            name: None,
            event_id: None,
            source: Some(source.to_owned()),
        }
    }

    /// An opt-in from elsewhere, made now. To lift an opt-out that came from Sent, give it that
    /// opt-out's [account](Self::for_account) and [namespace](Self::in_namespace).
    pub fn opt_in(number: PhoneNumber, source: &str) -> Self {
        Self {
            status: ConsentStatus::OptedIn,
            ..Self::opt_out(number, source)
        }
    }

    /// Sets when it happened.
    pub fn at(mut self, time: Timestamp) -> Self {
        self.at = Some(time);
        self
    }

    /// Sets the Sent account that it applies to.
    pub fn for_account(mut self, account_id: &str) -> Self {
        self.account_id = Some(account_id.to_owned());
        self
    }

    /// Sets the namespace that it applies to (default: the empty one).
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.namespace);
        self
    }

    /// Sets the id of the delivery that brought it, to be kept as evidence.
    pub fn with_event_id(mut self, event_id: Option<&str>) -> Self {
        self.event_id = event_id.map(str::to_owned);
        self
    }

    /// What it changes consent to. `Unknown` means that it changes nothing.
    pub fn status(&self) -> ConsentStatus {
        self.status
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The Sent account, or `None` if it applies to every account.
    pub fn account_id(&self) -> Option<&str> {
        self.account_id.as_deref()
    }

    /// Whether you made it, with [`opt_out`](Self::opt_out) or [`opt_in`](Self::opt_in), and it did
    /// not come from Sent.
    pub fn is_recorded(&self) -> bool {
        self.name.is_none()
    }

    /// The contact's number, if the event has one that can be read.
    pub fn number(&self) -> Option<&PhoneNumber> {
        self.number.as_ref()
    }

    /// Sent's id for the contact.
    pub fn contact_id(&self) -> Option<&str> {
        self.contact_id.as_deref()
    }

    /// The time from which it counts. That is its receipt if it is an opt-out with no time, or is
    /// dated over five minutes after its receipt. An opt-in with no time has none, and overrides
    /// nothing.
    pub fn counts_from(&self, received_at: Timestamp) -> Option<Timestamp> {
        match self.at {
            Some(at) if at <= latest_believable(received_at) => Some(at),
            None if self.status != ConsentStatus::OptedOut => None,
            _ => Some(received_at),
        }
    }
}

/// The same change, of another number or contact id. A store that keeps only hashes takes them out,
/// and puts them back.
pub fn with_subject(
    event: ConsentEvent,
    number: Option<PhoneNumber>,
    contact_id: Option<String>,
) -> ConsentEvent {
    ConsentEvent {
        number,
        contact_id,
        ..event
    }
}

/// The same change, from an unknown time. Such an opt-in lifts no opt-out.
pub fn undated(event: ConsentEvent) -> ConsentEvent {
    ConsentEvent { at: None, ..event }
}

/// The time that it gives for itself, if any.
pub fn stated_time(event: &ConsentEvent) -> Option<Timestamp> {
    event.at
}

/// What is kept of an erased person's change.
pub fn anonymous(event: ConsentEvent) -> ConsentEvent {
    ConsentEvent {
        event_id: None,
        source: Some(ERASED.to_owned()),
        ..with_subject(event, None, None)
    }
}
