//! Reads the facts of some keys, with those of the rows that wait to be folded in.
//!
//! A row only ever moves from waiting to folded. So reading the waiting rows first, and the stored
//! facts afterwards, misses nothing that was acknowledged, and needs neither a lock nor a write.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::BoxFuture;
use sent_webhook::ledger::MessageState;

use super::{
    Ledger, Settings,
    facts::{self, Source},
    fold, if_permitted,
    message::{self, Message},
};
use crate::{
    Error, ErrorKind,
    backend::{Backend, Fact, FactKind, KeyBytes, Pass, Tables},
    executor::Operation,
    scope::Scope,
};

/// Each lookup reads all the waiting rows, so there has to be a limit.
const MAX_WAITING_ROWS: usize = 2000;

/// The reads of one lookup.
pub(super) struct Reader<'a> {
    pub(super) scope: &'a Scope,
    tables: Tables,
    /// The facts of the waiting rows, once they have been read.
    waiting: Option<Vec<Fact>>,
    /// The stored facts about the scope's accounts, if the last read brought them along.
    own_accounts: Vec<Fact>,
    /// Whether every account has a fact, stored or waiting.
    pub(super) knows_accounts: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(scope: &'a Scope, tables: Tables) -> Self {
        Self {
            scope,
            tables,
            waiting: None,
            own_accounts: Vec::new(),
            knows_accounts: false,
        }
    }

    /// For the upkeep, which comes back to a key when a waiting row adds to it.
    pub(super) fn without_waiting_rows(scope: &'a Scope) -> Self {
        Self {
            waiting: Some(Vec::new()),
            ..Self::new(scope, Tables::Reports)
        }
    }

    /// It gives some facts from outside the scope too, among them those that are recorded above it.
    pub(super) async fn facts(
        &mut self,
        db: &mut (dyn Backend + '_),
        keys: &[KeyBytes],
    ) -> Result<Vec<Fact>, Error> {
        let accounts = facts::accounts_in(self.scope);
        let mut lookup = db.look_up(self.tables, self.scope, keys, &accounts).await?;
        if lookup.is_behind && self.waiting.is_none() {
            self.waiting = Some(waiting_facts(db, self.tables).await?);
            lookup = db.look_up(self.tables, self.scope, keys, &accounts).await?;
        }
        self.knows_accounts = lookup.knows_accounts;
        self.own_accounts = lookup.accounts;
        if let Some(waiting) = &self.waiting {
            let keys: HashSet<_> = keys.iter().collect();
            let wanted = waiting.iter().filter(|fact| keys.contains(&fact.key));
            lookup.facts.extend(wanted.cloned());
        }
        Ok(lookup.facts)
    }

    /// The facts about the accounts in a scope, of which it reads at most `limit`. Call it after
    /// [`facts`](Self::facts).
    pub(super) async fn accounts(
        &self,
        db: &mut (dyn Backend + '_),
        scope: &Scope,
        limit: usize,
    ) -> Result<Vec<Fact>, Error> {
        let mut accounts = self.own_accounts.clone();
        if accounts.is_empty() || scope.namespace() != self.scope.namespace() {
            let limit = limit.try_into().unwrap_or(i64::MAX);
            accounts = db
                .facts_in_range(scope, &facts::accounts_in(scope), limit)
                .await?;
        }
        for fact in self.waiting.iter().flatten() {
            if fact.kind == FactKind::Account && scope.covers(&fact.namespace) {
                accounts.push(fact.clone());
            }
        }
        Ok(accounts)
    }
}

pub(super) async fn waiting_facts(
    db: &mut (dyn Backend + '_),
    tables: Tables,
) -> Result<Vec<Fact>, Error> {
    let too_many = MAX_WAITING_ROWS as i64 + 1;
    let arrears = db.arrears(tables).await?;
    let mut ids = db.ids_before(arrears.before(Pass::First), too_many).await?;
    ids.extend(db.backlog(tables, too_many).await?);
    if ids.len() > MAX_WAITING_ROWS || arrears.upgraded_to.is_some() {
        let message = "too many events have yet to be folded into the ledger for it to answer: open \
                       the ledger in a process that may write to it";
        return Err(Error::new(ErrorKind::LedgerBehind, message));
    }
    let settings = Settings::read(db).await?;
    let mut waiting = Vec::new();
    for ids in ids.chunks(fold::BATCH_SIZE) {
        let rows = db.stored_events(ids).await?;
        waiting.extend(facts::of_all(&Source::of_rows(&rows), &settings));
    }
    Ok(waiting)
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Ledger {
    /// What became of a message, or `None` if no status of it is known.
    pub async fn message(&self, id: &str) -> Result<Option<MessageState>, Error> {
        Ok(self.messages([id]).await?.remove(0))
    }

    /// The same for many messages, in the order given.
    pub async fn messages(
        &self,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<MessageState>>, Error> {
        let keys = message_keys(ids);
        let messages = self.look_up_messages(&keys).await?;
        Ok(in_order(&keys, &messages))
    }

    pub(super) async fn look_up_messages(
        &self,
        keys: &[KeyBytes],
    ) -> Result<BTreeMap<KeyBytes, Message>, Error> {
        let mut messages = BTreeMap::new();
        for keys in keys.chunks(facts::BATCH_SIZE) {
            messages.extend(
                self.look_up(|db| Box::pin(self.read_messages(db, keys)))
                    .await?,
            );
        }
        Ok(messages)
    }

    pub(super) async fn read_messages(
        &self,
        db: &mut (dyn Backend + '_),
        keys: &[KeyBytes],
    ) -> Result<BTreeMap<KeyBytes, Message>, Error> {
        // Every build that writes facts writes a message's, so the first backlog is all that matters.
        let scope = &self.inbox.scope;
        let facts = Reader::new(scope, Tables::Ledger).facts(db, keys).await?;
        let in_scope = facts.iter().filter(|fact| scope.covers(&fact.namespace));
        message::merge_by(in_scope, |fact| fact.key)
    }

    /// Runs a read. If too many rows wait for it to take them in, it folds them and reads again.
    pub(super) async fn look_up<'a, T: Send + 'a>(
        &'a self,
        read: impl for<'c> Fn(&'c mut (dyn Backend + 'a)) -> BoxFuture<'c, Result<T, Error>>
        + Clone
        + Send
        + Sync
        + 'a,
    ) -> Result<T, Error> {
        let executor = &self.inbox.executor;
        match executor.run(Operation::LOOKUP, read.clone()).await {
            Err(error) if error.kind() == ErrorKind::LedgerBehind => {
                if_permitted(self.inbox.keeper.fold_waiting().await)?;
                executor.run(Operation::LOOKUP, read).await
            }
            answer => answer,
        }
    }
}

pub(super) fn message_keys(ids: impl IntoIterator<Item: AsRef<str>>) -> Vec<KeyBytes> {
    ids.into_iter()
        .map(|id| facts::message_key(id.as_ref()))
        .collect()
}

pub(super) fn in_order(
    keys: &[KeyBytes],
    messages: &BTreeMap<KeyBytes, Message>,
) -> Vec<Option<MessageState>> {
    let state = |key| Some(messages.get(key)?.state.clone());
    keys.iter().map(state).collect()
}
