//! The ledger's lookups, on a connection of the user's.

use sent_webhook::ledger::{Consent, MessageState};

use super::{
    Ledger,
    consent::parse_numbers,
    lookup::{in_order, message_keys},
};
use crate::{Error, JobTransaction, Tracking};

impl Ledger {
    /// Reads or tracks inside a transaction of yours, on the inbox's database. A read never writes, so
    /// it fails if the ledger is [too far behind](crate::ErrorKind::LedgerBehind).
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
        let db = self.transaction.connection().0;
        let messages = self.ledger.read_messages(db, &keys).await?;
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
        let db = self.transaction.connection().0;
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
        let db = self.transaction.connection().0;
        self.ledger.read_consents(db, &numbers).await
    }
}
