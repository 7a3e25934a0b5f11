//! A durable inbox and a shared dedupe store for webhooks from [Sent](https://sent.dm), on SQLite
//! or PostgreSQL.
//!
//! An [`Inbox`] stores each delivery before it is acknowledged, and a [`Worker`] gives it to your
//! [`Handlers`]. An event that was acknowledged survives a crash, and a failed job is tried again.
//! The [`Ledger`] says what became of each message, and who has opted out. It gives each message that
//! you [track](Ledger::track) one outcome. With the `send` feature, an `Outbox` sends each message
//! once, and never after a STOP.
//!
//! ```no_run
//! use axum::Router;
//! use sent_webhook::{BoxError, Receiver, Shutdown};
//! use sent_webhook_sqlx::{Handlers, Inbox};
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let inbox = Inbox::connect("sqlite:inbox.db").await?;
//! let app = Router::new().route_service("/webhooks/sent", inbox.endpoint(Receiver::from_env()?));
//!
//! let handlers = Handlers::new().on_inbound(async |reply, _job| {
//!     println!("reply: {:?}", reply.text);
//!     Ok(())
//! });
//! let worker = inbox.worker_with(handlers).ordered_by_contact();
//!
//! let shutdown = Shutdown::on_signal()?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! let server = axum::serve(listener, app).with_graceful_shutdown(shutdown.requested());
//! inbox.serve(server, [worker], &shutdown).await
//! # }
//! ```
//!
//! To handle events inline on several replicas, give each receiver a [`SqlStore`] instead.
//!
//! | Feature | Gives |
//! |---|---|
//! | `sqlite` (default) | SQLite, compiled in |
//! | `postgres` | PostgreSQL |
//! | `postgres-rustls` | PostgreSQL with TLS |
//! | `send` | the outbox, which sends messages |
//! | `metrics` | metrics of requests, pushes, jobs and the queue |
//! | `testing` | a [`Job`] made from a sample |
//!
//! Everything here needs a Tokio runtime, and keeps using the one that opened it.

#![warn(clippy::unwrap_used, clippy::exhaustive_structs)]
// Every build has the table of sends, since erasure and pruning must cover what another build has stored.
#![cfg_attr(not(feature = "send"), allow(dead_code, unused_imports))]

#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
compile_error!("sent-webhook-sqlx needs its `sqlite` or its `postgres` feature");

#[cfg(feature = "send")]
mod api;
mod backoff;
mod database;
mod erasure;
mod error;
mod facts;
mod gate;
mod handlers;
mod inbox;
mod ledger;
mod metrics;
mod model;
mod mutex;
#[cfg(feature = "send")]
mod outbox;
mod push;
mod schema;
mod scope;
#[cfg(feature = "send")]
mod sending;
mod serve;
mod store;
mod sweeper;
mod tables;
mod task;
mod time;
mod upgrade;
mod worker;

pub use jiff;
#[doc(no_inline)]
pub use sent_webhook::ledger::Verdict;
pub use sqlx;

#[cfg(feature = "send")]
pub use self::{
    api::Sent,
    outbox::{Outbox, OutboxWithin, Outgoing, SendFilter, Withdrawal},
};
pub use self::{
    database::{Dialect, JobTransaction, Pool},
    erasure::{Erased, Export},
    error::{Error, ErrorKind},
    handlers::{FromEvent, Handlers, WithState},
    inbox::{Counts, Inbox, ListFilter, LoggedEvent, ReplayFilter},
    ledger::{Ledger, LedgerReader, StatusCount, Tracking, Unfinished, UnfinishedFilter},
    model::{
        Entry, JobId, JobState, SendOutcome, SendReason, SendState, StoredSend, TrackedMessage,
    },
    push::Pushed,
    store::SqlStore,
    worker::{Job, JobError, JobOutcome, JobResult, Worker},
};

/// What the command shares with the library. It is no part of the public API.
#[cfg(feature = "send")]
#[doc(hidden)]
pub mod internal {
    pub use crate::api::{
        http::{Answer, cause, client, is_private},
        message::{Reading, message_path, reading},
        sent::{api_key_from_env, variable},
        transport::Transport,
    };
}
