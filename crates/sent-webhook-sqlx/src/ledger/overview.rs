//! Questions about all the messages at once.
//!
//! The table for SQL has a row for each namespace, while these answers count a message once. So
//! the table counts the messages that are in one namespace, and the others are merged one by one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sent_webhook::{
    dedupe::Key,
    event::{Channel, MessageStatus},
    ledger::MessageState,
};
use serde::Serialize;

use super::Ledger;
use crate::{
    database::Operation,
    error::Error,
    gate::Need,
    model::{Record, Stage},
    tables::{
        BATCH_SIZE,
        message_lists::{self, StatusGroup},
        messages,
    },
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

    fn matches(&self, message: &Record) -> bool {
        // A status that is dated a little ahead is as old as its receipt.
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
    messages: BTreeMap<(Timestamp, Key), MessageState>,
}

impl Oldest {
    fn add(&mut self, key: Key, message: Record) {
        self.messages
            .insert((message.status_at(), key), message.heard.state);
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
        let scope = &self.inbox.scope().await?;
        let mut count = 0;
        let mut oldest = Oldest {
            limit: filter.limit,
            messages: BTreeMap::new(),
        };
        self.merge_updates().await?;
        for &stage in filter.stages {
            let read = self.inbox.database.run(Operation::SCAN, |db| {
                Box::pin(message_lists::unfinished(
                    db,
                    scope,
                    stage,
                    filter.until,
                    filter.limit,
                ))
            });
            let (more, keys) = read.await?;
            count += more;
            for (key, message) in self.records(&keys).await? {
                if filter.matches(&message) {
                    oldest.add(key, message);
                }
            }
        }
        let merged = self.for_each_record(Which::Shared, |key, message| {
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

    /// Counts the messages by status, channel and reason code, in that order. With `since`, it counts
    /// only those that reached their status then or later.
    pub async fn summary(&self, since: Option<Timestamp>) -> Result<Vec<StatusCount>, Error> {
        let scope = &self.inbox.scope().await?;
        let since = since.unwrap_or(Timestamp::MIN);
        let mut counts = BTreeMap::<StatusGroup, u64>::new();
        self.merge_updates().await?;
        let groups = self.inbox.database.run(Operation::SCAN, |db| {
            Box::pin(message_lists::status_groups(db, scope, since))
        });
        for (group, count) in groups.await? {
            *counts.entry(group).or_default() += count;
        }
        let merged = self.for_each_record(Which::Shared, |_, message| {
            if message.status_at() >= since {
                let current = message.state().current();
                let group = StatusGroup {
                    status: current.status.as_str().to_ascii_uppercase(),
                    channel: current.channel.as_ref().map(Channel::to_string),
                    reason_code: current.reason_code.clone(),
                };
                *counts.entry(group).or_default() += 1;
            }
        });
        merged.await?;
        let counts = counts.into_iter().map(|(group, count)| StatusCount {
            status: group.status.as_str().into(),
            channel: group.channel.as_deref().map(Channel::from),
            reason_code: group.reason_code,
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
        self.inbox.gate.wait(Need::Ledger).await?;
        self.for_each_record(Which::All, |_, message| {
            visit(message.heard.state, message.last_received);
        })
        .await
    }

    /// For a role that may only read, the counts trail as the table does.
    async fn merge_updates(&self) -> Result<(), Error> {
        self.inbox.gate.wait(Need::Ledger).await?;
        self.inbox
            .sweeper
            .if_permitted(self.inbox.sweeper.merge_updates())
            .await
    }

    async fn for_each_record(
        &self,
        which: Which,
        mut visit: impl FnMut(Key, Record),
    ) -> Result<(), Error> {
        let scope = &self.inbox.scope().await?;
        let mut after = None;
        loop {
            let keys = self
                .inbox
                .database
                .run(Operation::SCAN, move |db| match which {
                    Which::All => Box::pin(messages::keys(db, scope, after, BATCH_SIZE)),
                    Which::Shared => Box::pin(message_lists::shared(db, scope, after, BATCH_SIZE)),
                });
            let keys = keys.await?;
            if keys.is_empty() {
                return Ok(());
            }
            for (key, record) in self.records(&keys).await? {
                visit(key, record);
            }
            after = keys.last().copied();
        }
    }
}

#[derive(Clone, Copy)]
enum Which {
    All,
    /// Those that are in several namespaces, which the table's counts leave out.
    Shared,
}
