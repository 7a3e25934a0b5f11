//! The ledger's lookups, on a connection of the user's.

use sent_webhook::ledger::{Consent, MessageState};

use super::{
    Ledger, Tracking,
    lookup::{in_order, message_keys, parse_numbers},
};
use crate::{
    database::{Db, JobTransaction},
    error::Error,
    gate::Need,
};

impl Ledger {
    /// Reads or tracks inside a transaction of yours, on the inbox's database. It never waits for an
    /// upgrade, and fails with [`LedgerBehind`](crate::ErrorKind::LedgerBehind) instead.
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{Error, JobTransaction, Ledger};
    ///
    /// async fn may_send(ledger: &Ledger, transaction: &mut impl JobTransaction) -> Result<bool, Error> {
    ///     Ok(!ledger.within(transaction).consent("+15555550142").await?.is_opted_out())
    /// }
    /// ```
    pub fn within<'a, T: JobTransaction>(&'a self, transaction: &'a mut T) -> LedgerReader<'a, T> {
        LedgerReader {
            ledger: self,
            transaction,
        }
    }
}

/// The ledger, inside a transaction of yours. [`Ledger::within`] has an example.
#[derive(Debug)]
pub struct LedgerReader<'a, T> {
    ledger: &'a Ledger,
    transaction: &'a mut T,
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails as the ledger's own method does"
)]
impl<T: JobTransaction> LedgerReader<'_, T> {
    /// As [`Ledger::message`].
    pub async fn message(&mut self, id: &str) -> Result<Option<MessageState>, Error> {
        Ok(self.messages([id]).await?.remove(0))
    }

    /// As [`Ledger::messages`].
    pub async fn messages(
        &mut self,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<MessageState>>, Error> {
        let keys = message_keys(ids);
        let db = connection(self.ledger, self.transaction).await?;
        let messages = self.ledger.read_records(db, &keys).await?;
        Ok(in_order(&keys, &messages))
    }

    /// As [`Ledger::track`]. The message is tracked if the transaction commits.
    pub async fn track(&mut self, tracking: Tracking) -> Result<(), Error> {
        self.track_all([tracking]).await
    }

    /// As [`Ledger::track_all`].
    pub async fn track_all(
        &mut self,
        trackings: impl IntoIterator<Item = Tracking>,
    ) -> Result<(), Error> {
        let trackings: Vec<_> = trackings.into_iter().collect();
        let db = connection(self.ledger, self.transaction).await?;
        self.ledger.track_on(db, &trackings).await
    }

    /// As [`Ledger::consent`].
    pub async fn consent(&mut self, number: impl AsRef<str>) -> Result<Consent, Error> {
        Ok(self.consents([number]).await?.remove(0))
    }

    /// As [`Ledger::consents`].
    pub async fn consents(
        &mut self,
        numbers: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Consent>, Error> {
        let numbers = parse_numbers(numbers)?;
        let db = connection(self.ledger, self.transaction).await?;
        self.ledger.read_consents(db, &numbers).await
    }
}

async fn connection<'t>(
    ledger: &Ledger,
    transaction: &'t mut impl JobTransaction,
) -> Result<&'t mut Db<'t>, Error> {
    let db = transaction.connection().0;
    ledger.inbox.gate.check(db, Need::Ledger).await?;
    Ok(db)
}
