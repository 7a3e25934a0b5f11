//! Questions about all the messages at once.
//!
//! The table for SQL has a row for each namespace, while these answers count a message once. So
//! the table counts the messages that are in one namespace, and the others are merged from their
//! facts. Without a table that is up to date, they all are.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sent_webhook::{
    event::{Channel, MessageStatus},
    ledger::MessageState,
};
use serde::Serialize;

use super::{Ledger, facts, if_permitted, message::Message, tables::scope_of_cells};
use crate::{
    Error,
    backend::{FactKind, KeyBytes, Stage},
    executor::Operation,
};

/// The messages for [`Ledger::unfinished`], which has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct UnfinishedFilter {
    until: Timestamp,
    stages: &'static [Stage],
    limit: usize,
}

impl UnfinishedFilter {
    /// Those that are in flight, with a status from no later than this time.
    pub fn until(time: Timestamp) -> Self {
        Self {
            until: time,
            stages: &[Stage::InFlight],
            limit: 100,
        }
    }

    /// Also those that have failed, which a reroute may still deliver.
    pub fn include_failed(mut self) -> Self {
        self.stages = &[Stage::InFlight, Stage::Failed];
        self
    }

    /// Lists at most this many (default: 100). All are counted.
    pub fn limit(mut self, messages: usize) -> Self {
        self.limit = messages;
        self
    }

    fn matches(&self, message: &Message) -> bool {
        // A status that is dated ahead is as old as its receipt.
        let since = message.status_at().min(message.last_received);
        self.stages.contains(&message.stage()) && since <= self.until
    }
}

/// What [`Ledger::unfinished`] found. That method has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// How many there are.
    pub count: u64,
    /// The oldest of them first, each with the time when it reached its status.
    pub oldest: Vec<(MessageState, Timestamp)>,
}

/// How many messages stand alike. [`Ledger::summary`] gives these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StatusCount {
    /// Their status.
    pub status: MessageStatus,
    /// The channel of that status.
    pub channel: Option<Channel>,
    /// Why they failed or were stopped.
    pub reason_code: Option<String>,
    /// How many there are.
    pub count: u64,
}

/// Keeps the oldest of the messages that it is given.
struct Oldest {
    limit: usize,
    messages: BTreeMap<(Timestamp, KeyBytes), MessageState>,
}

impl Oldest {
    fn add(&mut self, key: KeyBytes, message: Message) {
        self.messages
            .insert((message.status_at(), key), message.state);
        if self.messages.len() > self.limit {
            self.messages.pop_last();
        }
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Ledger {
    /// The messages that have no ending status. Sent may never give one, if a carrier sends no receipt.
    ///
    /// ```no_run
    /// use jiff::{SignedDuration, Timestamp};
    /// use sent_webhook_sqlx::UnfinishedFilter;
    ///
    /// # async fn stuck(ledger: sent_webhook_sqlx::Ledger) -> Result<(), sent_webhook::BoxError> {
    /// let an_hour_ago = Timestamp::now() - SignedDuration::from_hours(1);
    /// let stuck = ledger.unfinished(&UnfinishedFilter::until(an_hour_ago)).await?;
    /// println!("{} have not moved for an hour", stuck.count);
    /// # Ok(()) }
    /// ```
    pub async fn unfinished(&self, filter: &UnfinishedFilter) -> Result<Unfinished, Error> {
        let mut count = 0;
        let mut oldest = Oldest {
            limit: filter.limit,
            messages: BTreeMap::new(),
        };
        let has_table = self.refresh_tables().await?;
        if has_table {
            for &stage in filter.stages {
                count += self.unfinished_in_table(filter, stage, &mut oldest).await?;
            }
        }
        let merged = self.for_each_uncounted(has_table, |key, message| {
            if filter.matches(&message) {
                count += 1;
                oldest.add(key, message);
            }
        });
        merged.await?;
        let oldest = oldest.messages.into_iter();
        Ok(Unfinished {
            count,
            oldest: oldest.map(|((since, _), state)| (state, since)).collect(),
        })
    }

    async fn unfinished_in_table(
        &self,
        filter: &UnfinishedFilter,
        stage: Stage,
        oldest: &mut Oldest,
    ) -> Result<u64, Error> {
        let scope = &scope_of_cells(&self.inbox.scope);
        let limit = filter.limit.try_into().unwrap_or(i64::MAX);
        let read = self.inbox.executor.run(Operation::SCAN, |db| {
            Box::pin(async move {
                let count = db.count_unfinished(scope, stage, filter.until).await?;
                let keys = db
                    .oldest_unfinished(scope, stage, filter.until, limit)
                    .await?;
                Ok((count, keys))
            })
        });
        let (count, keys) = read.await?;
        for (key, message) in self.look_up_messages(&keys).await? {
            if filter.matches(&message) {
                oldest.add(key, message);
            }
        }
        Ok(count.unsigned_abs())
    }

    /// Counts the messages by status, channel and reason code, in that order. With `since`, it counts
    /// only those that reached their status then or later.
    pub async fn summary(&self, since: Option<Timestamp>) -> Result<Vec<StatusCount>, Error> {
        let since = since.unwrap_or(Timestamp::MIN);
        let mut counts = BTreeMap::<_, u64>::new();
        let has_table = self.refresh_tables().await?;
        if has_table {
            let scope = scope_of_cells(&self.inbox.scope);
            let groups = self.inbox.executor.run(Operation::SCAN, |db| {
                Box::pin(db.status_groups(&scope, since))
            });
            for group in groups.await? {
                let key = (group.status, group.channel, group.reason_code);
                *counts.entry(key).or_default() += group.count.unsigned_abs();
            }
        }
        let merged = self.for_each_uncounted(has_table, |_, message| {
            if message.status_at() >= since {
                let current = message.state.current();
                let status = current.status.as_str().to_ascii_uppercase();
                let channel = current.channel.as_ref().map(Channel::to_string);
                *counts
                    .entry((status, channel, current.reason_code.clone()))
                    .or_default() += 1;
            }
        });
        merged.await?;
        let counts = counts
            .into_iter()
            .map(|((status, channel, reason_code), count)| StatusCount {
                status: status.as_str().into(),
                channel: channel.as_deref().map(Channel::from),
                reason_code,
                count,
            });
        Ok(counts.collect())
    }

    /// Calls `visit` with every message, and the time when its last event was received, in no
    /// useful order. Its time grows with the ledger, and its memory does not.
    pub async fn for_each_message(
        &self,
        mut visit: impl FnMut(MessageState, Timestamp),
    ) -> Result<(), Error> {
        if_permitted(self.inbox.keeper.fold_waiting().await)?;
        self.for_each_merged(|_, message| visit(message.state, message.last_received))
            .await
    }

    /// The messages that the table's counts leave out.
    async fn for_each_uncounted(
        &self,
        has_table: bool,
        mut visit: impl FnMut(KeyBytes, Message),
    ) -> Result<(), Error> {
        if !has_table {
            return self.for_each_merged(visit).await;
        }
        let scope = scope_of_cells(&self.inbox.scope);
        let mut after = Vec::new();
        loop {
            let keys = self.inbox.executor.run(Operation::SCAN, |db| {
                Box::pin(db.shared_messages(&scope, &after, facts::BATCH_SIZE as i64))
            });
            let keys = keys.await?;
            let Some(last) = keys.last() else {
                return Ok(());
            };
            after = last.to_vec();
            for (key, message) in self.look_up_messages(&keys).await? {
                visit(key, message);
            }
        }
    }

    async fn for_each_merged(&self, mut visit: impl FnMut(KeyBytes, Message)) -> Result<(), Error> {
        let mut current = None::<(KeyBytes, Message)>;
        let scan = self
            .inbox
            .keeper
            .for_each_fact(&self.inbox.scope, FactKind::Message, |fact| {
                let message = Message::read(fact)?;
                if let Some((key, known)) = &mut current
                    && *key == fact.key
                {
                    known.merge(message);
                } else if let Some((key, ended)) = current.replace((fact.key, message)) {
                    visit(key, ended);
                }
                Ok(())
            });
        scan.await?;
        if let Some((key, last)) = current {
            visit(key, last);
        }
        Ok(())
    }
}
