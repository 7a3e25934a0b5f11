//! Merges the facts of a key into an answer.

use std::collections::{HashMap, HashSet};

use sent_webhook::ledger::{Consent, ConsentState, MessageState, PhoneNumber};

use super::{Ledger, facts};
use crate::{
    Error, ErrorKind, JobTransaction,
    backend::{Backend, KeyBytes},
    time::timestamp,
};

/// So that a long list never makes one statement run past its deadline.
pub(super) const BATCH_SIZE: usize = 1000;

pub(super) fn message_keys(ids: impl IntoIterator<Item: AsRef<str>>) -> Vec<KeyBytes> {
    ids.into_iter()
        .map(|id| facts::message_key(id.as_ref()))
        .collect()
}

pub(super) fn numbers(
    texts: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<PhoneNumber>, Error> {
    let texts = Vec::from_iter(texts);
    let parse = |(index, text): (usize, &_)| {
        AsRef::<str>::as_ref(text)
            .parse::<PhoneNumber>()
            .map_err(|error| {
                let error = Error::new(ErrorKind::InvalidPhoneNumber, error.to_string());
                match texts.len() {
                    1 => error,
                    all => error.context(format_args!("number {} of {all}", index + 1)),
                }
            })
    };
    texts.iter().enumerate().map(parse).collect()
}

impl Ledger {
    pub(super) async fn read_messages(
        &self,
        db: &mut (dyn Backend + '_),
        keys: &[KeyBytes],
    ) -> Result<Vec<Option<MessageState>>, Error> {
        let mut states = HashMap::<Vec<u8>, MessageState>::new();
        for (key, _, _, json) in db.facts(&self.inbox.scope, keys).await? {
            let fact: MessageState = facts::read(&json)?;
            match states.get_mut(&key) {
                Some(state) => state.merge(fact),
                None => drop(states.insert(key, fact)),
            }
        }
        Ok(keys
            .iter()
            .map(|key| states.get(&key[..]).cloned())
            .collect())
    }

    pub(super) async fn read_consents(
        &self,
        db: &mut (dyn Backend + '_),
        numbers: &[PhoneNumber],
    ) -> Result<Vec<Consent>, Error> {
        let mut state = ConsentState::default();
        let mut keys = Vec::from_iter(numbers.iter().map(facts::number_key));
        let by_key = HashMap::<_, _>::from_iter(keys.iter().copied().zip(numbers));
        // First by number, and then by the contacts that those events name.
        while !keys.is_empty() {
            let mut contacts = HashSet::new();
            for (key, _, received_at, json) in db.facts(&self.inbox.scope, &keys).await? {
                let event = facts::read_consent(&json, by_key.get(&key[..]).copied())?;
                contacts.extend(
                    event
                        .number()
                        .and(event.contact_id())
                        .map(facts::contact_key),
                );
                state.merge(event, timestamp(received_at));
            }
            keys = contacts.into_iter().collect();
        }
        let consent = |number| state.consent(number, self.account_id.as_deref());
        Ok(numbers.iter().map(consent).collect())
    }
}

/// The ledger's reads, inside a transaction of yours. [`Ledger::within`] has an example.
#[derive(Debug)]
pub struct LedgerReader<'a, T> {
    pub(super) ledger: &'a Ledger,
    pub(super) transaction: &'a mut T,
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
        self.ledger
            .read_messages(self.transaction.connection().0, &keys)
            .await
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
        let numbers = self::numbers(numbers)?;
        self.ledger
            .read_consents(self.transaction.connection().0, &numbers)
            .await
    }
}
