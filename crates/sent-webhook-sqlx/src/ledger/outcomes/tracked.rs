//! How a tracking is stored, and the lists of tracked messages.

use std::{cmp::Ordering, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    internal::Terms,
    ledger::{MessageState, PhoneNumber, Verdict},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Ledger,
    backend::KeyBytes,
    executor::Operation,
    ledger::{
        facts,
        lists::Listed,
        message::Message,
        tables::{cell, scope_of_cells},
    },
};

/// Part of the JSON of a message's fact, and so a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::ledger) struct Tracked {
    pub(in crate::ledger) at: Timestamp,
    pub(super) to: PhoneNumber,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::ledger) reference: Option<String>,
    pub(super) timeout: Duration,
    pub(super) settle: Duration,
    pub(super) grace: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) deadline: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) put_off_until: Option<Timestamp>,
    /// It is set in the commit that stores the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::ledger) verdict: Option<Verdict>,
}

impl Tracked {
    /// Of two trackings of one message, the lesser counts: the one with a verdict, or else the earlier.
    pub(in crate::ledger) fn precedence(a: &Self, b: &Self) -> Ordering {
        (a.verdict.is_none(), a.at).cmp(&(b.verdict.is_none(), b.at))
    }

    pub(super) fn terms(&self) -> Terms {
        Terms {
            tracked_at: self.at,
            timeout: self.timeout,
            settle: self.settle,
            put_off_until: self.put_off_until,
            deadline: self.deadline,
        }
    }

    pub(in crate::ledger) fn describe(self, state: MessageState) -> TrackedMessage {
        TrackedMessage {
            state,
            reference: self.reference,
            verdict: self.verdict,
            tracked_at: self.at,
        }
    }
}

/// A message that is [tracked](Ledger::track). [`Ledger::tracked_to`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TrackedMessage {
    /// What is known of it now, which may be more than its verdict took in.
    pub state: MessageState,
    /// Your reference.
    pub reference: Option<String>,
    /// `None` until its outcome has been stored as a job.
    pub verdict: Option<Verdict>,
    /// When it was tracked, by the database's clock.
    pub tracked_at: Timestamp,
}

impl Ledger {
    /// A message's reference and verdict, or `None` if it is not tracked.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn tracked(&self, id: &str) -> Result<Option<TrackedMessage>, Error> {
        Ok(self.newest_first(&[facts::message_key(id)]).await?.pop())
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
        self.require_tables().await?;
        self.refresh_tables().await?;
        let scope = scope_of_cells(&self.inbox.scope);
        let wanted = cell(reference);
        let keys = self.inbox.executor.run(Operation::LOOKUP, |db| {
            Box::pin(db.with_reference(&scope, &wanted))
        });
        let mut messages = self.newest_first(&keys.await?).await?;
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
        let keys = self
            .keys_of_newest(number.as_ref(), Listed::Tracked, limit)
            .await?;
        let mut messages = self.newest_first(&keys).await?;
        messages.truncate(limit);
        Ok(messages)
    }

    async fn newest_first(&self, keys: &[KeyBytes]) -> Result<Vec<TrackedMessage>, Error> {
        let messages = self.look_up_messages(keys).await?;
        let mut tracked: Vec<_> = messages.values().filter_map(Message::as_tracked).collect();
        tracked.sort_by_key(|message| std::cmp::Reverse(message.tracked_at));
        Ok(tracked)
    }
}
