//! Stores events from Sent's delivery log, and tells a lost event from a pruned one.

use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use sent_webhook::{Event, dedupe::Key};

use super::{Inbox, Pushed, entry::RECOVERED};
use crate::{
    Error,
    backend::{Extension, NewRow, RowKeys},
    executor::Operation,
    schema,
};

/// Even at the largest size that a receiver takes by default, this many fit the writer's queue.
const BATCH_SIZE: usize = 48;

/// An event from Sent's delivery log. [`Inbox::recover`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoggedEvent {
    /// The log row's `id`.
    pub id: String,
    /// The log row's `created_at`.
    pub created_at: Timestamp,
    /// The log row's `event_data`.
    pub event: Event,
}

impl LoggedEvent {
    /// Makes one from a log row's fields.
    pub fn new(id: impl Into<String>, created_at: Timestamp, event: Event) -> Self {
        Self {
            id: id.into(),
            created_at,
            event,
        }
    }

    fn into_row(self, namespace: &str) -> NewRow {
        let signed_id = format!("{RECOVERED}{}", self.id.escape_default());
        NewRow {
            keys: RowKeys {
                event: *Key::of_event_id(namespace, &self.id).as_bytes(),
                signed: *Key::of_event_key(namespace, &signed_id).as_bytes(),
            },
            namespace: namespace.to_owned(),
            event_id: Some(self.id.escape_default().to_string()),
            signed_id,
            body: Bytes::copy_from_slice(self.event.json().as_bytes()),
            event: Some(self.event),
            place: None,
        }
    }
}

impl Inbox {
    /// Stores events that were read from Sent's API, in this handle's namespace, and returns how
    /// many were new. `sent-webhook reconcile` works out which events are missing, and calls this.
    ///
    /// Nothing is verified, so never give it the body of a request. Each event is keyed by its log
    /// row's id, and is worked like any other. The jobs are queued in the order given. Events of
    /// an [erased](Self::erase) contact are left out.
    ///
    /// ```no_run
    /// use sent_webhook::{BoxError, Event};
    /// use sent_webhook_sqlx::{Inbox, LoggedEvent};
    ///
    /// async fn store(inbox: &Inbox, id: &str, created_at: &str, data: &[u8]) -> Result<u64, BoxError> {
    ///     let event = LoggedEvent::new(id, created_at.parse()?, Event::from_slice(data)?);
    ///     Ok(inbox.recover(vec![event]).await?)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The database failed. Some events may be stored, and it is safe to give them all again.
    pub async fn recover(&self, events: Vec<LoggedEvent>) -> Result<u64, Error> {
        let namespace = self.scope.namespace().unwrap_or_default();
        let mut events = self.without_erased(events).await?.into_iter();
        let mut stored = 0;
        while events.len() > 0 {
            let batch = events.by_ref().take(BATCH_SIZE);
            let pushes = batch.map(|event| self.push_row(event.into_row(namespace)));
            for pushed in try_join_all(pushes).await? {
                stored += u64::from(pushed == Pushed::Stored);
            }
        }
        Ok(stored)
    }

    /// The time up to which this handle's events may have been pruned, or `None` if no prune is on
    /// record. An event from before that time can be absent without having been lost.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn pruned_until(&self) -> Result<Option<Timestamp>, Error> {
        if !schema::is_installed(&self.executor, Extension::Prunes).await? {
            return Ok(None);
        }
        let prunes = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.prunes()))
            .await?;
        let ours = prunes
            .iter()
            .filter(|prune| prune.scope.intersect(&self.scope).is_some());
        Ok(ours.map(|prune| prune.until).max())
    }

    /// A role that may not keep this record must still be able to prune.
    pub(super) async fn record_prune(&self, until: i64) {
        // With no table, `reconcile` knows that it has no record, and says so.
        if let Err(error) = schema::install(&self.executor, Extension::Prunes).await {
            return tracing::debug!(%error, "pruning without a record of how far");
        }
        let record = self.executor.run(Operation::WRITE, |db| {
            Box::pin(db.record_prune(&self.scope, until))
        });
        if let Err(error) = record.await {
            tracing::warn!(
                %error,
                "cannot record this prune, so `reconcile` needs --retention, or it may store pruned events again"
            );
        }
    }
}
