//! Answers that take in everything that was acknowledged. They only read.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;
use sent_webhook::{
    dedupe::Key,
    ledger::{Consent, MessageState, PhoneNumber},
};

use super::Ledger;
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    facts::{Messages, consent::consents},
    gate::Need,
    model::{Record, keys},
    tables::{BATCH_SIZE, accounts},
};

pub(super) fn parse_numbers(
    texts: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<PhoneNumber>, Error> {
    let parsed: Vec<_> = texts
        .into_iter()
        .map(|text| text.as_ref().parse::<PhoneNumber>())
        .collect();
    let count = parsed.len();
    let mut numbers = Vec::with_capacity(count);
    for (index, number) in parsed.into_iter().enumerate() {
        let number =
            number.map_err(|error| Error::new(ErrorKind::InvalidPhoneNumber, error.to_string()));
        match number {
            Ok(number) => numbers.push(number),
            Err(error) if count == 1 => return Err(error),
            Err(error) => {
                return Err(error.context(format_args!("number {} of {count}", index + 1)));
            }
        }
    }
    Ok(numbers)
}

pub(super) fn message_keys(ids: impl IntoIterator<Item: AsRef<str>>) -> Vec<Key> {
    ids.into_iter()
        .map(|id| keys::message(id.as_ref()))
        .collect()
}

pub(super) fn in_order(keys: &[Key], records: &BTreeMap<Key, Record>) -> Vec<Option<MessageState>> {
    keys.iter()
        .map(|key| Some(records.get(key)?.state().clone()))
        .collect()
}

impl Ledger {
    /// A contact's consent. The number can be written as people type it, and every
    /// [spelling](PhoneNumber::spellings) of it counts.
    ///
    /// Under a tenant or an account that is not [known](crate::Inbox::add_tenant), a contact who has opted
    /// out anywhere has opted out. That answer has no evidence, since it is another tenant's.
    ///
    /// # Errors
    ///
    /// Do not send then. The text is no phone number or has no country code, the database failed,
    /// or it is [being upgraded](ErrorKind::LedgerBehind).
    pub async fn consent(&self, number: impl AsRef<str>) -> Result<Consent, Error> {
        Ok(self.consents([number]).await?.remove(0))
    }

    /// The same for many numbers, in the order given.
    ///
    /// # Errors
    ///
    /// As for [`consent`](Self::consent).
    pub async fn consents(
        &self,
        numbers: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Consent>, Error> {
        let numbers = parse_numbers(numbers)?;
        let mut consents = Vec::with_capacity(numbers.len());
        for numbers in numbers.chunks(BATCH_SIZE) {
            consents.extend(
                self.look_up(|db| Box::pin(self.read_consents(db, numbers)))
                    .await?,
            );
        }
        Ok(consents)
    }

    pub(super) async fn read_consents(
        &self,
        db: &mut Db<'_>,
        numbers: &[PhoneNumber],
    ) -> Result<Vec<Consent>, Error> {
        consents(db, &self.inbox.names, self.account_id.as_deref(), numbers).await
    }

    /// The namespaces that have had events or were added, of those that this handle covers.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let scope = &self.inbox.scope().await?;
        let accounts = self.look_up(|db| Box::pin(accounts::in_scope(db, scope, usize::MAX)));
        let namespaces: BTreeSet<_> = accounts
            .await?
            .into_iter()
            .map(|account| account.namespace)
            .collect();
        Ok(namespaces.into_iter().collect())
    }

    /// What became of a message, or `None` if no status of it is known.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn message(&self, id: &str) -> Result<Option<MessageState>, Error> {
        Ok(self.messages([id]).await?.remove(0))
    }

    /// The same for many messages, in the order given.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn messages(
        &self,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<MessageState>>, Error> {
        let keys = message_keys(ids);
        Ok(in_order(&keys, &self.records(&keys).await?))
    }

    /// Each of these messages that is known, merged over this handle's namespaces.
    pub(super) async fn records(&self, keys: &[Key]) -> Result<BTreeMap<Key, Record>, Error> {
        let mut records = BTreeMap::new();
        for keys in keys.chunks(BATCH_SIZE) {
            records.extend(
                self.look_up(|db| Box::pin(self.read_records(db, keys)))
                    .await?,
            );
        }
        Ok(records)
    }

    pub(super) async fn read_records(
        &self,
        db: &mut Db<'_>,
        keys: &[Key],
    ) -> Result<BTreeMap<Key, Record>, Error> {
        let scope = self.inbox.names.scope(db).await?;
        let all = Messages::read(db, keys).await?;
        all.check(keys)?;
        let record = |&key| Some((key, all.in_scope(key, &scope)?));
        Ok(keys.iter().filter_map(record).collect())
    }

    /// Runs a read, once the ledger is whole.
    pub(super) async fn look_up<'a, T: Send + 'a>(
        &'a self,
        read: impl for<'c> Fn(&'c mut Db<'a>) -> BoxFuture<'c, Result<T, Error>> + Send + Sync + 'a,
    ) -> Result<T, Error> {
        self.inbox.gate.wait(Need::Ledger).await?;
        self.inbox.database.run(Operation::LOOKUP, read).await
    }
}
