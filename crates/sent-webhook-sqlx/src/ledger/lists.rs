//! Lists of messages and of opt-outs. An index only chooses, and the lookups answer.

use std::cmp::Reverse;

use sent_webhook::{
    dedupe::Key,
    ledger::{ConsentStatus, Evidence, MessageState, PhoneNumber},
};

use super::{Ledger, lookup::parse_numbers};
use crate::{
    database::Db,
    error::Error,
    model::{Record, keys},
    scope::Scope,
    tables::{
        BATCH_SIZE, consent_events,
        message_lists::{self, Listed},
    },
};

impl Ledger {
    /// The messages that were sent to a contact, newest first, up to `limit`.
    ///
    /// ```no_run
    /// # async fn last(ledger: sent_webhook_sqlx::Ledger) -> Result<(), sent_webhook::BoxError> {
    /// for message in ledger.messages_to("+1 555 555 0142", 10).await? {
    ///     println!("{} is {}", message.message_id(), message.status());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The text is no phone number, or the database failed.
    pub async fn messages_to(
        &self,
        number: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<MessageState>, Error> {
        let spellings = parse_numbers([number])?.remove(0).spellings();
        let keys = self.look_up(|db| Box::pin(self.newest_to(db, &spellings, Listed::All, limit)));
        let mut records: Vec<_> = self.records(&keys.await?).await?.into_values().collect();
        records.retain(|record| record.is_to(&spellings));
        records.sort_by_cached_key(|record| Reverse(record.began()));
        Ok(records
            .into_iter()
            .take(limit)
            .map(|record| record.heard.state)
            .collect())
    }

    /// The newest `limit` are among these.
    pub(super) async fn newest_to(
        &self,
        db: &mut Db<'_>,
        spellings: &[PhoneNumber],
        listed: Listed<'_>,
        limit: usize,
    ) -> Result<Vec<Key>, Error> {
        let scope = self.inbox.names.scope(db).await?;
        let mut keys = Vec::new();
        for spelling in spellings {
            keys.extend(
                message_lists::to_contact(db, &scope, spelling.as_str(), listed, limit).await?,
            );
        }
        Ok(keys)
    }

    /// The resends of a message, oldest first. Sent names only the first message of a chain as the
    /// parent, so for a resend this gives all the others in its chain but that first one.
    ///
    /// # Errors
    ///
    /// As for [`messages_to`](Self::messages_to).
    pub async fn resends(&self, id: &str) -> Result<Vec<MessageState>, Error> {
        let message = self.message(id).await?;
        let first = [message
            .as_ref()
            .and_then(MessageState::parent_message_id)
            .unwrap_or(id)];
        let keys = self
            .look_up(|db| Box::pin(message_lists::resends(db, &first)))
            .await?;
        let mut records = self.records(&keys).await?;
        records.remove(&keys::message(id));
        // It may be a resend only in another namespace.
        records.retain(|_, record| record.state().parent_message_id().is_some());
        let mut records: Vec<_> = records.into_values().collect();
        records.sort_by_cached_key(Record::began);
        Ok(records
            .into_iter()
            .map(|record| record.heard.state)
            .collect())
    }

    /// Gives the handle's scope.
    pub(super) async fn require_known(&self) -> Result<Scope, Error> {
        let scope = self.inbox.scope().await?;
        self.look_up(|db| Box::pin(self.inbox.names.require_known(db, &scope)))
            .await?;
        Ok(scope)
    }

    /// Calls `visit` with each contact that [`consent`](Self::consent) gives as opted out, once, by
    /// the usual [spelling](PhoneNumber::spellings) of their number and in the order of those.
    /// It leaves out those whose number is kept only as a hash: erased people, and those whose STOP was
    /// pruned before the ledger was first opened.
    ///
    /// # Errors
    ///
    /// The handle's namespace is not known while others are, or the database failed.
    pub async fn for_each_opt_out(
        &self,
        mut visit: impl FnMut(PhoneNumber, Evidence),
    ) -> Result<(), Error> {
        self.require_known().await?;
        let mut after = String::new();
        loop {
            let mut page = self
                .look_up(|db| Box::pin(consent_events::numbers(db, &after, BATCH_SIZE)))
                .await?;
            let numbers = parse_numbers(&page)?;
            for (number, consent) in numbers.iter().zip(self.consents(&numbers).await?) {
                if let (ConsentStatus::OptedOut, Some(evidence)) =
                    (consent.status, consent.evidence)
                {
                    visit(number.clone(), evidence);
                }
            }
            match page.pop() {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }
}
