//! Waits for something that happens in this process, with no polling.

use std::sync::Once;

use tokio::sync::watch;
use tracing::{Event, Subscriber};
use tracing_subscriber::{
    Layer, filter::Targets, layer::Context, prelude::*, registry::LookupSpan,
};

use crate::unless_hung;

/// The engine has a trace event for each write.
const ENGINE: &str = "sent_webhook_sqlx::database::engine";

thread_local! {
    /// A test's runtime has one thread, so it hears no other test.
    static WRITES: watch::Sender<()> = watch::Sender::new(());
}

/// Waits until a value is as `done` wants it.
pub async fn until<T>(what: &str, value: &watch::Sender<T>, done: impl FnMut(&T) -> bool) {
    let mut changes = value.subscribe();
    drop(unless_hung(what, changes.wait_for(done)).await);
}

/// Asks `done` now, and again each time that the library writes to a database in this test.
pub async fn after_writes(what: &str, mut done: impl AsyncFnMut() -> bool) {
    listen();
    let mut writes = WRITES.with(watch::Sender::subscribe);
    let waiting = async {
        while !done().await {
            writes.changed().await.unwrap();
        }
    };
    unless_hung(what, waiting).await;
}

/// Sets the subscriber of the threads that have none of their own.
pub(crate) fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::registry()
            .with(writes())
            .try_init()
            .unwrap_or_default();
    });
}

pub(crate) fn writes<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Writes.with_filter(Targets::new().with_target(ENGINE, tracing::Level::TRACE))
}

struct Writes;

impl<S: Subscriber> Layer<S> for Writes {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        WRITES.with(|writes| writes.send_replace(()));
    }
}
