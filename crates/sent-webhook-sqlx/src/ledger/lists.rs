//! Lists that start from the tables for SQL. The tables only choose, and the lookups answer.

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::Timestamp;
use sent_webhook::{
    internal::usual_spelling,
    ledger::{ConsentEvent, ConsentStatus, Evidence, MessageState, PhoneNumber},
};

use super::{
    Ledger,
    consent::parse_numbers,
    facts, if_permitted,
    lookup::waiting_facts,
    message::Message,
    tables::{id_cell, scope_of_cells},
};
use crate::{
    Error,
    backend::{Extension, Fact, FactKind, KeyBytes, Tables},
    executor::Operation,
    schema,
    scope::Scope,
};

#[derive(Clone, Copy)]
pub(super) enum Listed {
    All,
    Tracked,
}

impl Ledger {
    /// The messages that were sent to a contact, newest first, up to `limit`. A reply never names
    /// the message that it answers, so this is how to find it.
    ///
    /// This and the other lists first bring the tables for SQL up to date, so on SQLite do not call
    /// them while you hold a write transaction. For a role that may only read, they trail as the tables do.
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
    /// The text is no phone number, or the database failed. If the tables for SQL are missing and
    /// the role may not create them, the error has the SQL to run.
    pub async fn messages_to(
        &self,
        number: impl AsRef<str>,
        limit: usize,
    ) -> Result<Vec<MessageState>, Error> {
        let keys = self
            .keys_of_newest(number.as_ref(), Listed::All, limit)
            .await?;
        let mut messages: Vec<_> = self.look_up_messages(&keys).await?.into_values().collect();
        messages.sort_by_cached_key(|message| Reverse(age(message)));
        let states = messages.into_iter().map(|message| message.state);
        Ok(states.take(limit).collect())
    }

    /// Up to `limit` for each spelling of the number.
    pub(super) async fn keys_of_newest(
        &self,
        number: &str,
        listed: Listed,
        limit: usize,
    ) -> Result<Vec<KeyBytes>, Error> {
        let number = parse_numbers([number])?.remove(0);
        self.require_tables().await?;
        self.refresh_tables().await?;
        let scope = &scope_of_cells(&self.inbox.scope);
        let rows = limit.try_into().unwrap_or(i64::MAX);
        let mut keys = Vec::new();
        for spelling in number.spellings() {
            let contact = spelling.as_str();
            let newest = self
                .inbox
                .executor
                .run(Operation::LOOKUP, |db| match listed {
                    Listed::All => Box::pin(db.messages_to(scope, contact, rows)),
                    Listed::Tracked => Box::pin(db.tracked_to(scope, contact, rows)),
                });
            keys.extend(newest.await?);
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
        self.require_tables().await?;
        self.refresh_tables().await?;
        let message = self.message(id).await?;
        let parent = message.as_ref().and_then(MessageState::parent_message_id);
        let first = [id_cell(parent.unwrap_or(id))];
        let keys = self
            .inbox
            .executor
            .run(Operation::LOOKUP, |db| Box::pin(db.resends(&first)));
        let mut messages = self.look_up_messages(&keys.await?).await?;
        messages.remove(&facts::message_key(id));
        // It may be a resend only in another namespace.
        messages.retain(|_, message| message.state.parent_message_id().is_some());
        let mut messages: Vec<_> = messages.into_values().collect();
        messages.sort_by_cached_key(age);
        Ok(messages.into_iter().map(|message| message.state).collect())
    }

    /// Calls `visit` with each contact that [`consent`](Self::consent) gives as opted out, once, by
    /// the usual [spelling](PhoneNumber::spellings) of their number and in the order of those.
    /// Erased people are left out, since the ledger no longer has their numbers.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn for_each_opt_out(
        &self,
        mut visit: impl FnMut(PhoneNumber, Evidence),
    ) -> Result<(), Error> {
        if !self.refresh_tables().await? {
            let numbers: Vec<_> = self.numbers_in_facts().await?.into_iter().collect();
            for numbers in numbers.chunks(facts::BATCH_SIZE) {
                self.visit_opt_outs(numbers, &mut visit).await?;
            }
            return Ok(());
        }
        // An opt-in here can be an opt-out for a tenant or an account, so every row is a candidate.
        let scope = scope_of_cells(&self.inbox.scope);
        let mut after = String::new();
        loop {
            let page = self.inbox.executor.run(Operation::SCAN, |db| {
                Box::pin(db.known_contacts(&scope, &after, facts::BATCH_SIZE as i64))
            });
            let mut page = page.await?;
            let mut numbers = parse_numbers(&page)?;
            numbers.retain(|number| usual_spelling(number) == *number);
            self.visit_opt_outs(&numbers, &mut visit).await?;
            match page.pop() {
                Some(last) => after = last,
                None => return Ok(()),
            }
        }
    }

    async fn visit_opt_outs(
        &self,
        numbers: &[PhoneNumber],
        visit: &mut impl FnMut(PhoneNumber, Evidence),
    ) -> Result<(), Error> {
        for (number, consent) in numbers.iter().zip(self.consents(numbers).await?) {
            if let (ConsentStatus::OptedOut, Some(evidence)) = (consent.status, consent.evidence) {
                visit(number.clone(), evidence);
            }
        }
        Ok(())
    }

    /// Reads the whole ledger, for when the tables cannot be trusted to have everyone.
    async fn numbers_in_facts(&self) -> Result<BTreeSet<PhoneNumber>, Error> {
        let keeper = &self.inbox.keeper;
        let mut numbers = BTreeSet::new();
        let mut add = |fact: &Fact| {
            if fact.kind == FactKind::Consent {
                let event: ConsentEvent = facts::read(&fact.json)?;
                numbers.extend(event.number().map(usual_spelling));
            }
            Ok(())
        };
        let tables = keeper.known_rights().readable;
        let waiting = self.look_up(move |db| Box::pin(waiting_facts(db, tables)));
        waiting.await?.iter().try_for_each(&mut add)?;
        let everywhere = Scope::default();
        let scan = keeper.for_each_fact(&everywhere, FactKind::Consent, add);
        scan.await?;
        Ok(numbers)
    }

    /// Creates the tables for SQL if they are missing, or fails with the SQL to run.
    pub(super) async fn require_tables(&self) -> Result<(), Error> {
        let keeper = &self.inbox.keeper;
        if keeper.recent_rights(Operation::READ).await?.readable != Tables::Reports {
            schema::install(&self.inbox.executor, Extension::Reports).await?;
            keeper.rights().await?;
        }
        Ok(())
    }

    /// Brings the tables up to date if this role may, and returns whether they are.
    pub(super) async fn refresh_tables(&self) -> Result<bool, Error> {
        let keeper = &self.inbox.keeper;
        let rights = keeper.recent_rights(Operation::READ).await?;
        if rights.readable != Tables::Reports {
            if_permitted(keeper.fold_waiting().await)?;
            return Ok(false);
        }
        if keeper.arrears(Tables::Reports).await?.is_empty() {
            return Ok(true);
        }
        let refresh = async {
            keeper.fold_waiting().await?;
            keeper.update_tables().await
        };
        Ok(if_permitted(refresh.await)? && rights.writable == Tables::Reports)
    }
}

fn age(message: &Message) -> (Timestamp, Timestamp) {
    (message.first_status_at(), message.first_received)
}
