//! Verify, deduplicate and parse webhooks from [Sent](https://sent.dm).
//!
//! This is the core, with no framework, runtime or database. Most applications want an adapter
//! in its place: `sent-webhook-axum`, `sent-webhook-actix` or `sent-webhook-tower`.
//!
//! ```
//! use sent_webhook::{Payload, Secret, Signer, Verifier};
//!
//! let secret = Secret::generate()?;
//! let body = r#"{
//!     "field": "message",
//!     "event": "message.delivered",
//!     "payload": { "message_id": "m-1", "message_status": "DELIVERED" }
//! }"#;
//! let headers = Signer::new(secret.clone()).sign("msg_1", body.as_bytes())?;
//!
//! let delivery = Verifier::new(secret).verify(&headers, body)?;
//! let Payload::Message(message) = delivery.event()?.payload() else {
//!     panic!("a status is a message event");
//! };
//! assert!(message.status.is_final());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | check a signature and its time | [`Verifier`] |
//! | also limit the body, drop duplicates and answer refusals | [`Receiver`] |
//! | read what happened | [`Event`] and the [`event`] module |
//! | know what became of a message, and who has opted out | the [`ledger`] module |
//! | know which spellings of a phone number are one line | the `phonenumber` feature |
//! | keep duplicates out across processes | the [`dedupe`] module |
//! | answer a voice callback | the [`voice`] module |
//! | test a handler | [`Signer`], and the `testing` feature |

#![warn(clippy::unwrap_used, clippy::exhaustive_structs)]

pub mod dedupe;
mod delivery;
pub mod event;
mod headers;
#[doc(hidden)]
pub mod internal;
mod json;
pub mod ledger;
mod phone;
pub mod receiver;
mod rejection;
mod secret;
#[cfg(feature = "shutdown")]
mod shutdown;
mod signer;
#[cfg(feature = "testing")]
pub mod testing;
mod verifier;
pub mod voice;

#[cfg(feature = "shutdown")]
pub use self::shutdown::Shutdown;
pub use self::{
    delivery::Delivery,
    headers::{Headers, WebhookVersion},
    rejection::{Rejection, RejectionKind},
    secret::{Fingerprint, Secret, SecretError, SecretErrorKind, Secrets},
    signer::{InvalidId, Signer},
    verifier::Verifier,
};
#[doc(no_inline)]
pub use self::{
    event::{Event, Payload},
    receiver::{Outcome, Receiver, Tenant, TenantRequest},
};

/// An error from code that the application supplies: a store or a tenant lookup.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
