//! The lists of tracked messages.

use std::cmp::Reverse;

use sent_webhook::dedupe::Key;

use super::{Ledger, lookup::parse_numbers};
use crate::{
    database::Db,
    error::Error,
    facts::Messages,
    model::{Record, TrackedMessage, keys},
    tables::message_lists::{self, Listed},
};

impl Ledger {
    /// A message's reference and verdict, or `None` if it is not tracked.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn tracked(&self, id: &str) -> Result<Option<TrackedMessage>, Error> {
        let keys = [keys::message(id)];
        let all = self.look_up(|db| Box::pin(self.read_tracked(db, &keys, None, |_| true)));
        Ok(all.await?.pop())
    }

    /// The messages that were tracked with exactly this reference, newest first.
    ///
    /// # Errors
    ///
    /// The handle covers several tenants, or the database failed.
    pub async fn tracked_by_reference(
        &self,
        reference: &str,
    ) -> Result<Vec<TrackedMessage>, Error> {
        let has_it = |record: &Record| {
            record
                .tracked()
                .and_then(|tracked| tracked.reference.as_deref())
                == Some(reference)
        };
        self.look_up(|db| {
            Box::pin(async move {
                let only = self.tracking_namespace(db).await?;
                let scope = self.inbox.names.scope(db).await?;
                let keys = message_lists::with_reference(db, &scope, reference).await?;
                self.read_tracked(db, &keys, only.as_deref(), has_it).await
            })
        })
        .await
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
    /// The text is no phone number, the handle covers several tenants, or the database failed.
    pub async fn tracked_to(
        &self,
        number: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<TrackedMessage>, Error> {
        let spellings = &parse_numbers([number])?.remove(0).spellings();
        let read = self.look_up(|db| {
            Box::pin(async move {
                let only = self.tracking_namespace(db).await?;
                let keys = self
                    .newest_to(db, spellings, Listed::Tracked(only.as_deref()), limit)
                    .await?;
                self.read_tracked(db, &keys, only.as_deref(), |record| record.is_to(spellings))
                    .await
            })
        });
        let mut messages = read.await?;
        messages.truncate(limit);
        Ok(messages)
    }

    /// The one namespace whose references this handle may show, or `None` if it is for all tenants.
    async fn tracking_namespace(&self, db: &mut Db<'_>) -> Result<Option<String>, Error> {
        let names = &self.inbox.names;
        if names.is_for_all_tenants() {
            return Ok(None);
        }
        names.one_or_only(db).await.map(Some)
    }

    /// Newest first.
    async fn read_tracked(
        &self,
        db: &mut Db<'_>,
        keys: &[Key],
        only: Option<&str>,
        is_wanted: impl Fn(&Record) -> bool,
    ) -> Result<Vec<TrackedMessage>, Error> {
        let scope = self.inbox.names.scope(db).await?;
        let all = Messages::read(db, keys).await?;
        all.check(keys)?;
        let mut tracked = Vec::new();
        for &key in std::collections::BTreeSet::from_iter(keys) {
            for (namespace, record) in all.namespaces(key) {
                if scope.covers(namespace)
                    && only.is_none_or(|only| only == namespace)
                    && is_wanted(record)
                {
                    tracked.extend(record.as_tracked(namespace));
                }
            }
        }
        tracked.sort_by_key(|message| Reverse(message.tracked_at));
        Ok(tracked)
    }
}
