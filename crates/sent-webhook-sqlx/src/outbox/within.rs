//! The outbox, on a connection of the user's.

use super::{
    Outbox, Outgoing, Withdrawal, owned,
    store::{self, BATCH_SIZE, Kind},
};
use crate::{database::JobTransaction, error::Error, gate::Need, model::StoredSend, tables::sends};

impl Outbox {
    /// Sends or withdraws inside a transaction of yours, on the inbox's database. That takes effect if
    /// the transaction commits, and a worker finds a new send at its next poll.
    ///
    /// ```no_run
    /// use sent_webhook::{BoxError, event::Inbound};
    /// use sent_webhook_sqlx::{Job, JobTransaction, Outbox, Outgoing};
    ///
    /// async fn confirm(text: Inbound, job: Job, outbox: Outbox, mut change: impl JobTransaction) -> Result<(), BoxError> {
    ///     outbox.for_job(&job).within(&mut change).send(Outgoing::reply(&text, "Cancelled.")).await?;
    ///     Ok(job.commit(change).await?)
    /// }
    /// ```
    pub fn within<'a, T: JobTransaction>(&'a self, transaction: &'a mut T) -> OutboxWithin<'a, T> {
        OutboxWithin {
            outbox: self,
            transaction,
        }
    }
}

/// The outbox, inside a transaction of yours. [`Outbox::within`] has an example.
#[derive(Debug)]
pub struct OutboxWithin<'a, T> {
    outbox: &'a Outbox,
    transaction: &'a mut T,
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails as the outbox's own method does"
)]
impl<T: JobTransaction> OutboxWithin<'_, T> {
    /// As [`Outbox::send`].
    pub async fn send(&mut self, message: Outgoing) -> Result<StoredSend, Error> {
        Ok(self.store(vec![message], Kind::Single).await?.remove(0))
    }

    /// As [`Outbox::send_all`].
    pub async fn send_all(
        &mut self,
        messages: impl IntoIterator<Item = Outgoing>,
    ) -> Result<Vec<StoredSend>, Error> {
        self.store(messages.into_iter().collect(), Kind::Campaign)
            .await
    }

    async fn store(
        &mut self,
        messages: Vec<Outgoing>,
        kind: Kind,
    ) -> Result<Vec<StoredSend>, Error> {
        let db = self.transaction.connection().0;
        sends::begin_writing(db).await?;
        self.outbox.inbox.gate.check(db, Need::Inbox).await?;
        let drafts = store::drafts(&self.outbox.context(db, kind).await?, &messages)?;
        for batch in drafts.chunks(BATCH_SIZE).skip(1) {
            store::holders(db, batch).await?;
        }
        let mut stored = Vec::with_capacity(drafts.len());
        for batch in drafts.chunks(BATCH_SIZE) {
            stored.extend(store::store(db, batch).await?);
        }
        Ok(stored)
    }

    /// As [`Outbox::withdraw`]. Until the transaction ends, no call for that send starts.
    pub async fn withdraw(&mut self, reference: &str) -> Result<Withdrawal, Error> {
        Ok(self.withdraw_all([reference]).await?.remove(0))
    }

    /// As [`Outbox::withdraw_all`].
    pub async fn withdraw_all(
        &mut self,
        references: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Withdrawal>, Error> {
        let references = owned(references);
        let db = self.transaction.connection().0;
        sends::begin_writing(db).await?;
        let namespace = self.outbox.namespace(db).await?;
        let mut answers = Vec::with_capacity(references.len());
        for batch in references.chunks(BATCH_SIZE) {
            answers.extend(store::withdraw(db, &namespace, batch).await?);
        }
        Ok(answers)
    }
}
