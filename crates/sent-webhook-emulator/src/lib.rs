//! A local imitation of [Sent](https://sent.dm), for tests that need no account.
//!
//! An [`Emulator`] serves, on loopback, the part of Sent's API that leads to webhooks. It delivers
//! those signed, with Sent's retries and disabling on a compressed clock.
//!
//! ```
//! use axum::{Router, routing::post};
//! use sent_webhook::{BoxError, Receiver};
//! use sent_webhook_axum::{SentEvent, SentWebhookLayer};
//! use sent_webhook_emulator::Emulator;
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let sent = Emulator::start()?;
//!
//! let app = Router::new()
//!     .route("/", post(async |event: SentEvent| println!("{}", event.name())))
//!     .layer(SentWebhookLayer::new(Receiver::new(sent.secret())));
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//! sent.deliver_to(&format!("http://{}/", listener.local_addr()?))?;
//! tokio::spawn(axum::serve(listener, app).into_future());
//!
//! sent.send("+15555550142", "Your parcel is here.")?;
//! sent.reply("+15555550142", "Thank you!")?;
//! sent.settled().await?;
//! # Ok(()) }
//! ```
//!
//! The recipient decides what becomes of a message. These numbers are this crate's own, and mean
//! nothing to Sent.
//!
//! | The recipient | Its message |
//! |---|---|
//! | any other | is delivered, and read on WhatsApp and RCS |
//! | `+15555550101` | fails for good |
//! | `+15555550102` | fails on one route, and is delivered on the next |
//! | `+15555550103` | stays at sent |
//! | `+15555550104` | is blocked, for the balance |
//! | `+15555550105` | is delivered before the 202 is answered |
//! | `+15555550106` | is delivered, as the read API shows, but no webhook is sent or logged |
//! | `+15555550107` | is held as scheduled for a while, and then delivered |
//! | `+15555550108` | fails on WhatsApp, and is delivered on any other channel |
//!
//! It is written from Sent's documents, and has never been compared with a live account. The
//! manual's page on the emulator lists what is a guess.

#![warn(clippy::unwrap_used, clippy::exhaustive_structs)]

mod account;
mod activity;
mod api;
mod builder;
mod contact;
mod courier;
mod emulator;
mod error;
mod fate;
mod fault;
mod inbound;
mod life;
mod limits;
mod log;
mod message;
mod replay;
mod retries;
mod webhook;

pub use self::{
    builder::Builder, emulator::Emulator, error::Error, fault::Fault, message::SentMessage,
};

/// What the command needs from this crate. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        activity::{Activity, Next},
        fate::special_numbers,
        retries::{DEFAULT_RETRY_COUNT, Health, V2_GRACE, compressed, waits},
        webhook::is_loopback,
    };
}
