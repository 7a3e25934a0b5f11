//! Opt-outs as text, with all that it takes to give the same answers in another database.
//! `sent-webhook ledger opt-outs --csv` writes them, and `ledger record` reads them.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sent_webhook::{
    dedupe::Key,
    internal::with_subject,
    ledger::{ConsentEvent, Evidence, PhoneNumber},
};
use serde::{Deserialize, Serialize};

use super::{Ledger, lookup::parse_numbers};
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    facts::{
        consent::{History, adopt_misplaced, answer, histories},
        erased,
    },
    model::{Account, Change, json, keys},
    scope::Scope,
    tables::{BATCH_SIZE, accounts, consent_events},
};

/// It starts with a letter, so that a spreadsheet keeps it as text.
const PREFIX: &str = "v1_";
/// So that one text fits a spreadsheet's cell.
const MAX_ACCOUNTS: usize = 100;

/// Its JSON is a stored format.
#[derive(Serialize, Deserialize)]
struct Saved {
    changes: Vec<SavedChange>,
    /// Some of the names and accounts that were known, whoever this is about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    accounts: Vec<Account>,
}

#[derive(Serialize, Deserialize)]
struct SavedChange {
    event: ConsentEvent,
    received_at: i64,
    /// The hashes of the number and of the contact's id.
    key: u128,
    contact_key: Option<u128>,
}

impl SavedChange {
    fn of(change: &Change, namespace: &str) -> Result<Self, Error> {
        let number = |key: Key| u128::from_be_bytes(*key.as_bytes());
        Ok(Self {
            event: change.event(&[])?.in_namespace(namespace),
            received_at: change.received_at,
            key: number(change.key),
            contact_key: change.contact_key.map(number),
        })
    }

    /// It gives the same row each time.
    fn to_change(&self) -> Change {
        let key = |number: u128| Key::from_bytes(number.to_be_bytes());
        let hashed = Change::erased(&self.event, key(self.key), self.received_at);
        Change::new(&self.event, &hashed.event_key, self.received_at).unwrap_or(Change {
            contact_key: self.contact_key.map(key),
            json: json::write(&self.event),
            ..hashed
        })
    }
}

impl Saved {
    fn to_text(&self) -> String {
        format!(
            "{PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode(json::write(self))
        )
    }

    fn read(text: &str) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD
            .decode(text.strip_prefix(PREFIX)?)
            .ok()?;
        json::read(&bytes).ok()
    }
}

/// Whether a change is in a scope, or was recorded above it.
fn bears_on(scope: &Scope, event: &ConsentEvent) -> bool {
    let own = event.namespace();
    let is_above = own.is_empty()
        || scope
            .namespace()
            .is_some_and(|name| Scope::of(own).covers(name));
    scope.covers(own) || (event.is_recorded() && is_above)
}

#[doc(hidden)]
impl Ledger {
    /// As [`for_each_opt_out`](Self::for_each_opt_out), with a text for [`restore_opt_outs`](Self::restore_opt_outs).
    /// Someone who is known only by a hash has no number. Any last calls with no evidence are about nobody.
    pub async fn save_opt_outs(
        &self,
        mut visit: impl FnMut(Option<&PhoneNumber>, Option<&Evidence>, String),
    ) -> Result<(), Error> {
        let scope = &self.require_known().await?;
        let mut accounts = self
            .look_up(|db| Box::pin(accounts::in_scope(db, scope, usize::MAX)))
            .await?;
        let mut has_any = false;
        let mut cursor = Some(Cursor::Numbers(String::new()));
        while let Some(from) = cursor {
            let (people, next) = self
                .look_up(|db| Box::pin(self.next_opt_outs(db, scope, &from)))
                .await?;
            for person in people {
                let saved = Saved {
                    changes: person.changes,
                    accounts: accounts.split_off(accounts.len().saturating_sub(MAX_ACCOUNTS)),
                };
                visit(
                    person.number.as_ref(),
                    Some(&person.evidence),
                    saved.to_text(),
                );
                has_any = true;
            }
            cursor = next;
        }
        for accounts in accounts.chunks(MAX_ACCOUNTS).filter(|_| has_any) {
            let saved = Saved {
                changes: Vec::new(),
                accounts: accounts.to_vec(),
            };
            visit(None, None, saved.to_text());
        }
        Ok(())
    }

    /// How many have opted out whom [`for_each_opt_out`](Self::for_each_opt_out) cannot name.
    pub async fn count_hashed_opt_outs(&self) -> Result<usize, Error> {
        let scope = &self.inbox.scope().await?;
        let mut count = 0;
        let mut cursor = Some(Cursor::Hashes(None));
        while let Some(from) = cursor {
            let (people, next) = self
                .look_up(|db| Box::pin(self.next_opt_outs(db, scope, &from)))
                .await?;
            count += people.len();
            cursor = next;
        }
        Ok(count)
    }

    async fn next_opt_outs(
        &self,
        db: &mut Db<'_>,
        scope: &Scope,
        from: &Cursor,
    ) -> Result<(Vec<OptedOut>, Option<Cursor>), Error> {
        let (mut histories, next) = match from {
            Cursor::Numbers(after) => {
                let mut page = consent_events::numbers(db, after, BATCH_SIZE).await?;
                let histories = histories(db, &parse_numbers(&page)?).await?;
                (
                    histories,
                    Some(page.pop().map_or(Cursor::Hashes(None), Cursor::Numbers)),
                )
            }
            Cursor::Hashes(after) => {
                let keys = consent_events::hashed_keys(db, *after, BATCH_SIZE).await?;
                (
                    hashed_histories(db, &keys).await?,
                    keys.last().map(|&key| Cursor::Hashes(Some(key))),
                )
            }
        };
        adopt_misplaced(db, &self.inbox.names, scope, &mut histories).await?;
        let consents = answer(db, &histories, scope, self.account_id.as_deref()).await?;
        let mut people = Vec::new();
        for (history, consent) in histories.iter().zip(consents) {
            if consent.is_opted_out()
                && let Some(evidence) = consent.evidence
            {
                let changes = history
                    .changes
                    .iter()
                    .filter(|(_, event)| bears_on(scope, event));
                people.push(OptedOut {
                    number: history
                        .spellings
                        .first()
                        .filter(|_| matches!(from, Cursor::Numbers(_)))
                        .cloned(),
                    evidence,
                    changes: changes
                        .map(|(change, event)| SavedChange::of(change, event.namespace()))
                        .collect::<Result<_, _>>()?,
                });
            }
        }
        Ok((people, next))
    }

    /// Whether a text from [`save_opt_outs`](Self::save_opt_outs) can be read, is about this number, and
    /// holds nothing from outside this namespace.
    pub fn check_saved(
        text: &str,
        number: Option<&PhoneNumber>,
        namespace: Option<&str>,
    ) -> Result<(), &'static str> {
        let saved = Saved::read(text).ok_or("its history has been changed, and cannot be read")?;
        let changes = || saved.changes.iter();
        let own: Vec<_> = number
            .iter()
            .flat_map(|number| number.spellings())
            .map(|number| keys::number(&number))
            .collect();
        if number.is_some() && !changes().any(|change| own.contains(&change.to_change().key)) {
            return Err("its history is another number's");
        }
        let scope = namespace.map(Scope::of).unwrap_or_default();
        if !changes().all(|change| bears_on(&scope, &change.event)) {
            return Err("it is from another namespace than the one that was given");
        }
        Ok(())
    }

    /// Adds what [`save_opt_outs`](Self::save_opt_outs) gave. Doing so twice changes nothing.
    pub async fn restore_opt_outs(&self, texts: &[String]) -> Result<(), Error> {
        let scope = self.inbox.scope().await?;
        let mut changes = Vec::new();
        let mut known = Vec::new();
        for text in texts {
            let saved = Saved::read(text).ok_or(Error::new(
                ErrorKind::InvalidConsent,
                "a saved opt-out cannot be read",
            ))?;
            for mut change in saved.changes {
                if !scope.covers(change.event.namespace()) {
                    change.event = change
                        .event
                        .in_namespace(scope.namespace().unwrap_or_default());
                }
                changes.push(change.to_change());
            }
            known.extend(
                saved
                    .accounts
                    .into_iter()
                    .filter(|account| scope.covers(&account.namespace)),
            );
        }
        self.import(&changes).await?;
        let database = &self.inbox.database;
        let add = database.run(Operation::WRITE, |db| {
            Box::pin(accounts::insert(db, &known))
        });
        add.await
    }
}

enum Cursor {
    Numbers(String),
    Hashes(Option<Key>),
}

struct OptedOut {
    number: Option<PhoneNumber>,
    evidence: Evidence,
    changes: Vec<SavedChange>,
}

/// The histories of those keys whose number no change names. A made-up number stands in for it.
async fn hashed_histories(db: &mut Db<'_>, keys: &[Key]) -> Result<Vec<History>, Error> {
    let stand_in = vec![erased::stand_in()?];
    let mut changes = consent_events::standing(db, keys).await?;
    changes.retain(|change| keys.binary_search(&change.key).is_ok());
    changes.sort_by_key(|change| change.key);
    let mut histories = Vec::new();
    for changes in changes.chunk_by(|a, b| a.key == b.key) {
        if changes.iter().any(|change| change.contact.is_some()) {
            continue;
        }
        let mut history = History {
            spellings: stand_in.clone(),
            changes: Vec::new(),
        };
        for change in changes {
            let event = with_subject(change.event(&[])?, stand_in.first().cloned(), None);
            history.changes.push((change.clone(), event));
        }
        histories.push(history);
    }
    Ok(histories)
}
