//! A shared dedupe store for webhooks from [Sent](https://sent.dm), on Redis or Valkey.
//!
//! ```no_run
//! use sent_webhook::{Receiver, Verifier};
//! use sent_webhook_redis::RedisStore;
//!
//! # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
//! let store = RedisStore::connect("redis://127.0.0.1:6379").await?;
//! let receiver = Receiver::builder(Verifier::from_env()?).store(store).build();
//! # Ok(()) }
//! ```
//!
//! A claim and its completion are one script each, so each is atomic and takes one round trip.
//! Leases and retention are expiries, on the server's clock.
//!
//! The store only remembers which events were handled, so losing a key loses no event. It lets a
//! copy of that event run the handler again: a retry from Sent, or a replay in its first 5 minutes.
//!
//! - **Eviction.** Every key has an expiry, so every `maxmemory-policy` but `noeviction` can drop it.
//! - **Failover.** Replication is asynchronous, so the last moments' keys can be lost.
//! - **Restart.** Without persistence, all keys are lost.
//!
//! Everything here needs a Tokio runtime, and keeps using the one that opened it.

#![warn(clippy::unwrap_used, clippy::exhaustive_structs)]

mod connection;
mod error;
mod server;
mod store;

pub use redis;

pub use self::{error::Error, store::RedisStore};
