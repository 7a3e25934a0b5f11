//! Sent's API, as the outbox and the command call it.

#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    clippy::exhaustive_structs,
    reason = "apart from `Sent`, what is public here is for the command alone"
)]

pub(crate) mod http;
pub(crate) mod message;
pub(crate) mod sent;
pub(crate) mod transport;

pub use self::sent::Sent;
