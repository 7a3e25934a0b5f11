//! The lists of tracked messages.

use std::cmp::Reverse;

use super::Ledger;
use crate::{
    error::Error,
    model::{Record, TrackedMessage, keys},
    tables::message_lists::{self, Listed},
};

fn newest_first(records: impl IntoIterator<Item = Record>) -> Vec<TrackedMessage> {
    let mut tracked: Vec<_> = records
        .into_iter()
        .filter_map(|record| record.as_tracked())
        .collect();
    tracked.sort_by_key(|message| Reverse(message.tracked_at));
    tracked
}

impl Ledger {
    /// A message's reference and verdict, or `None` if it is not tracked.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn tracked(&self, id: &str) -> Result<Option<TrackedMessage>, Error> {
        Ok(newest_first(self.records(&[keys::message(id)]).await?.into_values()).pop())
    }

    /// The messages that were tracked with exactly this reference, newest first.
    ///
    /// # Errors
    ///
    /// As for [`messages_to`](Self::messages_to).
    pub async fn tracked_by_reference(
        &self,
        reference: &str,
    ) -> Result<Vec<TrackedMessage>, Error> {
        let keys = self.look_up(|db| {
            Box::pin(message_lists::with_reference(
                db,
                &self.inbox.scope,
                reference,
            ))
        });
        let mut messages = newest_first(self.records(&keys.await?).await?.into_values());
        messages.retain(|message| message.reference.as_deref() == Some(reference));
        Ok(messages)
    }

    /// The tracked messages to a contact, newest first, up to `limit`. A reply never names the
    /// message that it answers, so this is how to find its reference.
    ///
    /// ```no_run
    /// # async fn last(ledger: sent_webhook_sqlx::Ledger) -> Result<(), sent_webhook::BoxError> {
    /// for message in ledger.tracked_to("+15555550142", 5).await? {
    ///     println!("{:?} is {}", message.reference, message.state.status());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`messages_to`](Self::messages_to).
    pub async fn tracked_to(
        &self,
        number: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<TrackedMessage>, Error> {
        let mut messages = newest_first(
            self.newest_to(number.as_ref(), Listed::Tracked, limit)
                .await?,
        );
        messages.truncate(limit);
        Ok(messages)
    }
}
