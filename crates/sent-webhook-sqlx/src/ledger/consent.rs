//! Gathers what bears on a contact's consent, for the core's rules to decide.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use sent_webhook::ledger::{Consent, ConsentEvent, ConsentState, ConsentStatus, PhoneNumber};

use super::{
    Ledger,
    facts::{self, Account},
    lookup::Reader,
};
use crate::{
    Error, ErrorKind,
    backend::{Backend, Fact, KeyBytes},
    scope::Scope,
    time::timestamp,
};

/// With more than this in the question's namespaces, the accounts count as uncertain.
const MAX_ACCOUNTS: usize = 1000;

pub(super) struct Answer {
    pub(super) consent: Consent,
    /// The keys that it depends on, besides those of the number's spellings.
    pub(super) sources: Vec<KeyBytes>,
}

struct Person {
    spellings: Vec<PhoneNumber>,
    /// Each with the time when it was received.
    events: Vec<(ConsentEvent, Timestamp)>,
    /// Why one of their facts cannot be read.
    error: Option<Error>,
}

impl Person {
    fn number_keys(&self) -> Vec<KeyBytes> {
        self.spellings.iter().map(facts::number_key).collect()
    }

    fn contact_keys(&self) -> Vec<KeyBytes> {
        let events = self.events.iter();
        let ids: BTreeSet<_> = events.filter_map(|(event, _)| event.contact_id()).collect();
        ids.into_iter().map(facts::contact_key).collect()
    }

    /// The other contacts' events matter only if an opt-in could have lifted an opt-out in part.
    fn depends_on_accounts(&self) -> bool {
        let is_opt_in = |event: &ConsentEvent| event.status() == ConsentStatus::OptedIn;
        let is_wide_opt_out = |event: &ConsentEvent| {
            event.status() == ConsentStatus::OptedOut
                && (event.is_recorded() || event.account_id().is_none())
        };
        let events = || self.events.iter().map(|(event, _)| event);
        events().any(is_opt_in) && events().any(is_wide_opt_out)
    }
}

/// The consent of each number in the reader's scope, in the order given. A fact that cannot be
/// read fails only its own number.
pub(super) async fn answers(
    db: &mut (dyn Backend + '_),
    reader: &mut Reader<'_>,
    numbers: &[PhoneNumber],
    account_id: Option<&str>,
) -> Result<Vec<Result<Answer, Error>>, Error> {
    let person = |number: &PhoneNumber| Person {
        spellings: number.spellings(),
        events: Vec::new(),
        error: None,
    };
    let mut people: Vec<_> = numbers.iter().map(person).collect();
    add_events(db, reader, &mut people, Person::number_keys).await?;
    add_events(db, reader, &mut people, Person::contact_keys).await?;

    let mut with_accounts = ConsentState::default();
    if people.iter().any(Person::depends_on_accounts) {
        with_accounts = read_accounts(db, reader).await?;
    }

    let mut answers = Vec::with_capacity(people.len());
    for person in people {
        if let Some(error) = person.error {
            answers.push(Err(error));
            continue;
        }
        let mut sources = person.contact_keys();
        let mut state = ConsentState::default();
        if person.depends_on_accounts() {
            sources.push(facts::accounts_key());
            state = with_accounts.clone();
        }
        for (event, received_at) in person.events {
            state.merge(event, received_at);
        }
        let consent = state.consent_in(reader.scope.namespace(), &person.spellings, account_id);
        answers.push(Ok(Answer { consent, sources }));
    }
    Ok(answers)
}

/// Gives each person the events under their `keys`, with one read for them all.
async fn add_events(
    db: &mut (dyn Backend + '_),
    reader: &mut Reader<'_>,
    people: &mut [Person],
    keys: fn(&Person) -> Vec<KeyBytes>,
) -> Result<(), Error> {
    let keys_by_person: Vec<_> = people.iter().map(keys).collect();
    let all_keys = keys_by_person.concat();
    if all_keys.is_empty() {
        return Ok(());
    }
    let mut by_key = HashMap::<KeyBytes, Vec<Fact>>::new();
    for fact in reader.facts(db, &all_keys).await? {
        by_key.entry(fact.key).or_default().push(fact);
    }
    for (person, keys) in people.iter_mut().zip(keys_by_person) {
        for fact in keys.iter().filter_map(|key| by_key.get(key)).flatten() {
            match facts::read_consent(fact, &person.spellings) {
                Ok(event) => person.events.push((event, timestamp(fact.received_at))),
                Err(error) => person.error = Some(error),
            }
        }
    }
    Ok(())
}

/// A state that knows the namespaces in the reader's scope and, if they are certain, their accounts.
async fn read_accounts(
    db: &mut (dyn Backend + '_),
    reader: &Reader<'_>,
) -> Result<ConsentState, Error> {
    let accounts = reader.accounts(db, reader.scope, MAX_ACCOUNTS + 1).await?;
    let is_certain = reader.knows_accounts && accounts.len() <= MAX_ACCOUNTS;
    let mut state = ConsentState::default();
    for fact in accounts {
        let Account { account_id } = facts::read(&fact.json)?;
        state.merge_accounts(&fact.namespace, account_id.filter(|_| is_certain));
    }
    Ok(state)
}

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

impl Ledger {
    /// A contact's consent. The number can be written as people type it, and every
    /// [spelling](PhoneNumber::spellings) of it counts.
    ///
    /// # Errors
    ///
    /// Do not send then. The text is no phone number or has no country code, the database failed,
    /// or the ledger is [too far behind](ErrorKind::LedgerBehind).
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
        for numbers in numbers.chunks(facts::BATCH_SIZE) {
            consents.extend(
                self.look_up(|db| Box::pin(self.read_consents(db, numbers)))
                    .await?,
            );
        }
        Ok(consents)
    }

    /// The namespaces that have had events, of those that this handle covers.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn namespaces(&self) -> Result<Vec<String>, Error> {
        let scope = &self.inbox.scope;
        let accounts = self.look_up(|db| {
            Box::pin(async move {
                let mut reader = Reader::new(scope, self.inbox.keeper.known_rights().readable);
                reader.facts(db, &[]).await?;
                reader.accounts(db, scope, usize::MAX).await
            })
        });
        let namespaces: BTreeSet<_> = accounts
            .await?
            .into_iter()
            .map(|fact| fact.namespace)
            .collect();
        Ok(namespaces.into_iter().collect())
    }

    pub(super) async fn read_consents(
        &self,
        db: &mut (dyn Backend + '_),
        numbers: &[PhoneNumber],
    ) -> Result<Vec<Consent>, Error> {
        self.inbox.triggers.require_for_ledger()?;
        let tables = self.inbox.keeper.known_rights().readable;
        let mut reader = Reader::new(&self.inbox.scope, tables);
        let answers = answers(db, &mut reader, numbers, self.account_id.as_deref()).await?;
        self.check_namespace(db, &reader).await?;
        answers
            .into_iter()
            .map(|answer| Ok(answer?.consent))
            .collect()
    }

    /// A mistaken namespace knows of no STOP, so its answers would permit every send.
    async fn check_namespace(
        &self,
        db: &mut (dyn Backend + '_),
        reader: &Reader<'_>,
    ) -> Result<(), Error> {
        let keeper = &self.inbox.keeper;
        let Some(namespace) = reader.scope.namespace() else {
            return Ok(());
        };
        if !reader.knows_accounts || keeper.has_checked(namespace) {
            return Ok(());
        }
        let Some(other) = reader.accounts(db, &Scope::default(), 1).await?.pop() else {
            return Ok(());
        };
        let has_events = !reader.accounts(db, reader.scope, 1).await?.is_empty();
        if keeper.mark_checked(namespace) && !has_events {
            tracing::warn!(
                namespace,
                other = other.namespace,
                "the ledger was asked about consent in a namespace that has had no events, while \
                 others have: unless it is new, check its name, or use `Ledger::for_job`"
            );
        }
        Ok(())
    }
}
