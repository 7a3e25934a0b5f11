//! The rules for what became of a message, and for who has opted out.
//!
//! Events arrive late, twice and in any order. Each state here is built by merging, and comes
//! out the same for every order and any repetition. `sent-webhook-sqlx` keeps these states for
//! you. For tables of your own, store a state as JSON and merge each new event into it.
//!
//! ```
//! use sent_webhook::{event::MessageStatus, ledger::MessageState, testing::Sample};
//!
//! let event = |name| Sample::new(name).map(|sample| sample.message_id("m-1").event());
//! let mut state = MessageState::from_event(&event("message.delivered")?).unwrap();
//! state.merge(MessageState::from_event(&event("message.failed")?).unwrap());
//! assert_eq!(state.status(), &MessageStatus::DELIVERED);
//! # Ok::<(), sent_webhook::BoxError>(())
//! ```

pub(crate) mod consent;
pub(crate) mod consent_event;
mod consent_rules;
mod keywords;
pub(crate) mod message;
pub(crate) mod outcome;

pub use self::{
    consent::{Consent, ConsentState, ConsentStatus, Evidence},
    consent_event::ConsentEvent,
    keywords::Keywords,
    message::{MessageState, StatusReport},
    outcome::Verdict,
};
pub use crate::phone::{InvalidPhoneNumber, PhoneNumber};

/// An event that is dated later than this counts from its receipt.
fn latest_believable(received_at: jiff::Timestamp) -> jiff::Timestamp {
    const MAX_CLOCK_SKEW: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);
    received_at
        .checked_add(MAX_CLOCK_SKEW)
        .unwrap_or(jiff::Timestamp::MAX)
}
