//! A durable inbox and a shared dedupe store for webhooks from [Sent](https://sent.dm), on SQLite
//! or PostgreSQL.
//!
//! With an [`Inbox`], the handler only stores the delivery, and a [`Worker`] does the work. An
//! event that was acknowledged survives a crash, and a failed job is tried again.
//!
//! ```no_run
//! use axum::{Router, extract::State, http::StatusCode, routing::post};
//! use sent_webhook_axum::{BoxError, Receiver, SentEvent, SentWebhookLayer, Verifier};
//! use sent_webhook_sqlx::{Inbox, Job};
//!
//! async fn on_event(State(inbox): State<Inbox>, event: SentEvent) -> Result<(), StatusCode> {
//!     inbox.push(event.delivery()).await?; // 503 unless it is committed
//!     Ok(())
//! }
//!
//! async fn work(job: Job) -> Result<(), BoxError> {
//!     println!("{}", job.event()?.name());
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let inbox = Inbox::connect("sqlite:inbox.db").await?;
//! let stop = std::future::pending::<()>(); // or the signal that stops your server
//! tokio::spawn(inbox.worker(work).run(stop));
//!
//! // The inbox drops duplicates itself.
//! let receiver = Receiver::builder(Verifier::from_env()?).without_dedupe().build();
//! let app: Router = Router::new()
//!     .route("/webhooks/sent", post(on_event).route_layer(SentWebhookLayer::new(receiver)))
//!     .with_state(inbox);
//! # Ok(()) }
//! ```
//!
//! To handle events inline on several replicas, give each receiver a [`SqlStore`] instead.
//!
//! | Feature | Gives |
//! |---|---|
//! | `sqlite` (default) | SQLite, compiled in |
//! | `postgres` | PostgreSQL |
//! | `postgres-rustls` | PostgreSQL with TLS |
//!
//! Everything here needs a Tokio runtime, and keeps using the one that opened it.

#![warn(clippy::unwrap_used, clippy::exhaustive_structs)]

#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
compile_error!("sent-webhook-sqlx needs its `sqlite` or its `postgres` feature");

mod backend;
mod error;
mod executor;
mod inbox;
mod pool;
mod schema;
mod scope;
mod serve;
mod store;
mod time;
mod worker;

pub use sqlx;

pub use self::{
    error::{Error, ErrorKind},
    inbox::{Counts, Entry, Inbox, JobId, JobState, ListFilter, Pushed},
    pool::Pool,
    store::SqlStore,
    worker::{Job, JobTransaction, Worker},
};
