//! Gathers what bears on a contact's consent, for the core's rules to decide.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sent_webhook::{
    dedupe::Key,
    internal::ERASED,
    ledger::{Consent, ConsentEvent, ConsentState, ConsentStatus, PhoneNumber},
};

use super::names::Names;
use crate::{
    database::Db,
    error::{ErrorKind, Result},
    model::{Change, keys},
    scope::Scope,
    tables::{accounts, consent_events},
    time::timestamp,
};

/// With more than this in the question's namespaces, the accounts count as uncertain.
const MAX_ACCOUNTS: usize = 1000;

/// One person's changes that are not replaced, in every namespace.
pub(crate) struct History {
    pub(crate) spellings: Vec<PhoneNumber>,
    pub(crate) changes: Vec<(Change, ConsentEvent)>,
}

/// The history of each number, in the order given.
pub(crate) async fn histories(db: &mut Db<'_>, numbers: &[PhoneNumber]) -> Result<Vec<History>> {
    let people: Vec<_> = numbers.iter().map(PhoneNumber::spellings).collect();
    let all_keys: Vec<_> = people.iter().flatten().map(keys::number).collect();
    let mut by_key = HashMap::<Key, Vec<Change>>::new();
    for change in consent_events::standing(db, &all_keys).await? {
        by_key.entry(change.key).or_default().push(change);
    }
    let under = |key: Key| by_key.get(&key).into_iter().flatten();

    let mut histories = Vec::with_capacity(people.len());
    for spellings in people {
        let by_number = || spellings.iter().map(keys::number).flat_map(under);
        let contacts: BTreeSet<_> = by_number()
            .filter_map(|change| change.contact_key)
            .collect();
        let mut changes = Vec::new();
        for change in by_number().chain(contacts.into_iter().flat_map(under)) {
            changes.push((change.clone(), change.for_rules(&spellings)?));
        }
        histories.push(History { spellings, changes });
    }
    Ok(histories)
}

/// The consent of each number, in the order given.
pub(crate) async fn consents(
    db: &mut Db<'_>,
    names: &Names,
    account_id: Option<&str>,
    numbers: &[PhoneNumber],
) -> Result<Vec<Consent>> {
    let mut histories = histories(db, numbers).await?;
    if histories.iter().all(|history| history.changes.is_empty()) {
        return answer(db, &histories, &Scope::EVERYTHING, None).await;
    }
    let resolved = match names.scope(db).await {
        Err(error) if error.kind() == ErrorKind::AmbiguousNamespace => None,
        scope => Some(scope?),
    };
    let scope = resolved
        .clone()
        .unwrap_or_else(|| Scope::of(&names.as_written()));
    adopt_misplaced(db, names, &scope, &mut histories).await?;
    let mut consents = answer(db, &histories, &scope, account_id).await?;

    let could_hide_one =
        |(history, consent): (&History, &Consent)| history.has_opt_out() && !consent.is_opted_out();
    if !histories.iter().zip(&consents).any(could_hide_one) {
        return Ok(consents);
    }
    let mut is_known = resolved.is_some() && names.is_known(db, &scope).await?;
    if is_known && let Some(id) = account_id {
        is_known = accounts::find(db, &scope, id).await?.is_some();
    }
    if !is_known {
        let anywhere = answer(db, &histories, &Scope::EVERYTHING, None).await?;
        for (own, mut wide) in consents.iter_mut().zip(anywhere) {
            if wide.is_opted_out() && !own.is_opted_out() {
                wide.evidence
                    .take_if(|evidence| !scope.covers(&evidence.namespace));
                *own = wide;
            }
        }
    }
    Ok(consents)
}

/// Moves into a namespace the recorded opt-outs that were [meant for it](Names::was_meant_for).
pub(crate) async fn adopt_misplaced(
    db: &mut Db<'_>,
    names: &Names,
    scope: &Scope,
    histories: &mut [History],
) -> Result<()> {
    let Some(name) = scope.namespace() else {
        return Ok(());
    };
    let mut imports = BTreeMap::<String, Vec<&mut ConsentEvent>>::new();
    for (_, event) in histories
        .iter_mut()
        .flat_map(|history| &mut history.changes)
    {
        if event.is_recorded() && event.status() == ConsentStatus::OptedOut {
            imports
                .entry(event.namespace().to_owned())
                .or_default()
                .push(event);
        }
    }
    for (written, events) in imports {
        if names.was_meant_for(db, &written, name).await? {
            for event in events {
                *event = event.clone().in_namespace(name);
            }
        }
    }
    Ok(())
}

/// The answers of the rules alone, whether or not the names are known.
pub(crate) async fn answer(
    db: &mut Db<'_>,
    histories: &[History],
    scope: &Scope,
    account_id: Option<&str>,
) -> Result<Vec<Consent>> {
    let mut accounts = ConsentState::default();
    if histories.iter().any(History::uses_accounts) {
        accounts = accounts_in(db, scope).await?;
    }
    Ok(histories
        .iter()
        .map(|history| history.consent(scope, account_id, &accounts))
        .collect())
}

/// A state that knows the namespaces in a scope and, if they are certain, their accounts.
pub(crate) async fn accounts_in(db: &mut Db<'_>, scope: &Scope) -> Result<ConsentState> {
    let accounts = accounts::in_scope(db, scope, MAX_ACCOUNTS + 1).await?;
    let is_certain = accounts.len() <= MAX_ACCOUNTS;
    let mut state = ConsentState::default();
    for account in accounts {
        state.merge_accounts(&account.namespace, account.id.filter(|_| is_certain));
    }
    Ok(state)
}

impl History {
    fn has_opt_out(&self) -> bool {
        self.changes
            .iter()
            .any(|(_, event)| event.status() == ConsentStatus::OptedOut)
    }

    /// Other contacts' events matter only if an opt-in could have lifted an opt-out in part.
    pub(crate) fn uses_accounts(&self) -> bool {
        let is_opt_in = |event: &ConsentEvent| event.status() == ConsentStatus::OptedIn;
        let is_wide_opt_out = |event: &ConsentEvent| {
            event.status() == ConsentStatus::OptedOut
                && (event.is_recorded() || event.account_id().is_none())
        };
        let events = || self.changes.iter().map(|(_, event)| event);
        events().any(is_opt_in) && events().any(is_wide_opt_out)
    }

    /// `accounts` must come from [`accounts_in`] this scope, if the history uses them.
    pub(crate) fn consent(
        &self,
        scope: &Scope,
        account_id: Option<&str>,
        accounts: &ConsentState,
    ) -> Consent {
        let mut state = ConsentState::default();
        if self.uses_accounts() {
            state = accounts.clone();
        }
        for (change, event) in &self.changes {
            state.merge(event.clone(), timestamp(change.received_at));
        }
        let mut consent = state.consent_in(scope.namespace(), &self.spellings, account_id);
        // An erased person's opt-in is kept only to lift their opt-out.
        let source = consent
            .evidence
            .as_ref()
            .and_then(|evidence| evidence.source.as_deref());
        if !consent.is_opted_out() && source == Some(ERASED) {
            consent.status = ConsentStatus::Unknown;
            consent.evidence = None;
        }
        consent
    }
}
