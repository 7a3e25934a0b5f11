//! Takes messages to track.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    dedupe::Key,
    event::MessageStatus,
    internal,
    ledger::{MessageState, PhoneNumber},
};

use super::Tracked;
use crate::{
    Error, ErrorKind, Ledger,
    backend::{Backend, Fact, FactKind, Tables},
    executor::Operation,
    ledger::{
        Settings, facts,
        message::{Details, Report},
    },
    scope::Scope,
    time::timestamp,
};

pub(super) const DEFAULT_SETTLE: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// It ends after Sent's third attempt at an event.
const DEFAULT_GRACE: Duration = Duration::from_secs(6 * 60);
const MAX_ID_BYTES: usize = 255;
/// The tables for SQL hold this much whole.
const MAX_REFERENCE_BYTES: usize = 500;

/// The event key of the fact that tracks a message, which no event has.
const EVENT_KEY: &[u8] = b"tracked";

/// A message that you have sent, and how long to wait for news of it. [`Ledger::track`] has an example.
#[derive(Clone, Debug)]
#[must_use = "nothing is tracked until this is given to `Ledger::track`"]
pub struct Tracking {
    message_id: String,
    to: PhoneNumber,
    reference: Option<String>,
    timeout: Duration,
    settle: Duration,
    grace: Duration,
    deadline: Option<Timestamp>,
}

impl Tracking {
    /// `message_id` is the one in Sent's 202, and `to` is its recipient.
    pub fn new(message_id: &str, to: PhoneNumber) -> Self {
        Self {
            message_id: message_id.trim().to_owned(),
            to,
            reference: None,
            timeout: DEFAULT_TIMEOUT,
            settle: DEFAULT_SETTLE,
            grace: DEFAULT_GRACE,
            deadline: None,
        }
    }

    /// Your own name for what the message is about, which comes back with its outcome (at most 500
    /// bytes). Several messages can share one.
    pub fn reference(mut self, reference: &str) -> Self {
        self.reference = Some(reference.to_owned());
        self
    }

    /// How long the message may stay in flight before it has timed out (default: 15 minutes). This
    /// counts from now or, if Sent holds the message as scheduled, from its release.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long to wait for another route or a resend, from when a failure is received (default: 1
    /// minute). The timeout ends this wait too.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// How long Sent's retries get to arrive after an outage of yours (default: 6 minutes).
    ///
    /// If no process kept the ledger for over 10 s while the message was waiting, it neither times
    /// out nor settles until this long after one does again. That happens once at most.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// A time by which the message gets its verdict, whatever Sent's schedule or an outage would allow.
    pub fn deadline(mut self, deadline: Timestamp) -> Self {
        self.deadline = Some(deadline);
        self
    }

    fn check(&self) -> Result<(), Error> {
        check_id(&self.message_id)?;
        let bytes = self.reference.as_deref().map_or(0, str::len);
        if bytes > MAX_REFERENCE_BYTES {
            return Err(invalid(format!(
                "a reference has at most {MAX_REFERENCE_BYTES} bytes, and this one has {bytes}"
            )));
        }
        Ok(())
    }

    fn to_fact(&self, namespace: &str, now: i64) -> Fact {
        let queued = MessageState::new(&self.message_id, MessageStatus::QUEUED, None);
        let tracked = Tracked {
            at: timestamp(now),
            to: self.to.clone(),
            reference: self.reference.clone(),
            timeout: self.timeout,
            settle: self.settle,
            grace: self.grace,
            deadline: self.deadline,
            put_off_until: None,
            verdict: None,
        };
        let report = Report {
            state: internal::with_recipient(queued, &self.to),
            details: Details {
                tracked: Some(tracked),
                ..Details::default()
            },
        };
        Fact {
            key: facts::message_key(&self.message_id),
            // Two namespaces may track one message in the same millisecond.
            event_key: [EVENT_KEY, Key::of_event_key(namespace, "").as_bytes()].concat(),
            received_at: now,
            kind: FactKind::Message,
            namespace: namespace.to_owned(),
            json: facts::to_json(&report),
        }
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidTracking, message)
}

pub(super) fn check_id(message_id: &str) -> Result<(), Error> {
    match message_id.trim().len() {
        1..=MAX_ID_BYTES => Ok(()),
        0 => Err(invalid("the message's id is empty".to_owned())),
        bytes => Err(invalid(format!(
            "a message's id has at most {MAX_ID_BYTES} bytes, and this one has {bytes}"
        ))),
    }
}

impl Ledger {
    /// Has a message that you sent end in exactly one [`SendOutcome`](crate::SendOutcome), which
    /// [`on_outcome`](crate::Handlers::on_outcome) gets as a job.
    ///
    /// It makes no difference whether the message's webhooks have come already. Tracking an id again
    /// changes nothing. Until an event says more, the ledger has the message as queued.
    ///
    /// Only events in exactly this handle's namespace count, so with tenants, use
    /// [`for_tenant`](Self::for_tenant) or [`for_job`](Self::for_job). To track inside a transaction of
    /// yours, use [`within`](Self::within).
    ///
    /// ```
    /// use sent_webhook::testing::Sample;
    /// use sent_webhook_sqlx::{Handlers, Inbox, Tracking, Verdict};
    ///
    /// # #[cfg(not(feature = "sqlite"))] fn main() {}
    /// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// # let folder = tempfile::tempdir()?;
    /// # let inbox = Inbox::connect(&format!("sqlite:{}/inbox.db", folder.path().display())).await?;
    /// let ledger = inbox.ledger().await?;
    /// ledger.track(Tracking::new("m-1", "+15555550142".parse()?).reference("appointment-42")).await?;
    /// inbox.push(&Sample::new("message.blocked")?.message_id("m-1").delivery()).await?;
    ///
    /// let handlers = Handlers::new().on_outcome(async |outcome, _job| {
    ///     println!("{:?} is {}", outcome.reference(), outcome.verdict());
    ///     Ok(())
    /// });
    /// inbox.worker_with(handlers).drain().await?;
    /// assert_eq!(ledger.tracked("m-1").await?.unwrap().verdict, Some(Verdict::Undelivered));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidTracking`](ErrorKind::InvalidTracking) if the id is empty, the id or the reference is
    /// too long, the timeout is longer than the ledger's retention, or this handle has no namespace
    /// while all the events have one. Otherwise the database failed, and it is safe to call again.
    pub async fn track(&self, tracking: Tracking) -> Result<(), Error> {
        self.track_all([tracking]).await
    }

    /// The same for many messages, with one commit for each thousand.
    ///
    /// # Errors
    ///
    /// As for [`track`](Self::track). If any is invalid, none is tracked.
    pub async fn track_all(
        &self,
        trackings: impl IntoIterator<Item = Tracking>,
    ) -> Result<(), Error> {
        let trackings: Vec<_> = trackings.into_iter().collect();
        self.require_tables().await?;
        let executor = &self.inbox.executor;
        let check = executor.run(Operation::LOOKUP, |db| {
            Box::pin(self.check_trackings(db, &trackings))
        });
        check.await?;
        for trackings in trackings.chunks(facts::BATCH_SIZE) {
            let store = executor.run(Operation::TRACK, |db| {
                Box::pin(self.store_trackings(db, trackings))
            });
            store.await?;
        }
        Ok(())
    }

    /// On a connection of the user's, where it can create no table.
    pub(in crate::ledger) async fn track_on(
        &self,
        db: &mut (dyn Backend + '_),
        trackings: &[Tracking],
    ) -> Result<(), Error> {
        let is_installed = self.inbox.keeper.known_rights().installed == Tables::Reports;
        if !is_installed && db.ledger_rights().await?.installed != Tables::Reports {
            let message =
                "tracking needs the `reports` migration: `sent-webhook inbox schema` prints it";
            return Err(Error::new(ErrorKind::Database, message));
        }
        self.check_trackings(db, trackings).await?;
        for trackings in trackings.chunks(facts::BATCH_SIZE) {
            self.store_trackings(db, trackings).await?;
        }
        Ok(())
    }

    async fn check_trackings(
        &self,
        db: &mut (dyn Backend + '_),
        trackings: &[Tracking],
    ) -> Result<(), Error> {
        let retention = Settings::read(db).await?.retention();
        for tracking in trackings {
            tracking.check()?;
            if tracking.timeout > retention {
                return Err(invalid(format!(
                    "the timeout of {:?} is longer than the ledger keeps a message, which is {retention:?}",
                    tracking.timeout
                )));
            }
        }
        self.require_own_events(db).await
    }

    /// Two calls at once may each store a fact for one message. Only one of those counts.
    async fn store_trackings(
        &self,
        db: &mut (dyn Backend + '_),
        trackings: &[Tracking],
    ) -> Result<(), Error> {
        let now = db.now().await?;
        let namespace = self.own_namespace();
        let mut new: Vec<_> = trackings
            .iter()
            .map(|tracking| tracking.to_fact(namespace, now))
            .collect();
        let keys: Vec<_> = new.iter().map(|fact| fact.key).collect();
        let mut tracked = HashSet::new();
        for fact in db.facts(&Scope::of(namespace), &keys).await? {
            if fact.namespace == namespace && fact.event_key.starts_with(EVENT_KEY) {
                tracked.insert(fact.key);
            }
        }
        new.retain(|fact| tracked.insert(fact.key));
        // In one order everywhere, so that two calls cannot deadlock.
        new.sort_unstable_by_key(|fact| fact.key);
        db.insert_facts(&new).await.map(drop)
    }

    pub(super) fn own_namespace(&self) -> &str {
        self.inbox.scope.namespace().unwrap_or_default()
    }

    /// Fails if this handle has no namespace, while the ledger's events all have one.
    pub(super) async fn require_own_events(
        &self,
        db: &mut (dyn Backend + '_),
    ) -> Result<(), Error> {
        let scope = &self.inbox.scope;
        if !scope.is_everything() {
            return Ok(());
        }
        // The empty namespace sorts first.
        let first = db
            .facts_in_range(scope, &facts::accounts_in(scope), 1)
            .await?;
        match first.first() {
            Some(account) if !account.namespace.is_empty() => Err(invalid(format!(
                "this handle has no namespace, but every event is in one, such as {:?}, so it would \
                 never hear of the message: use `in_namespace`, `for_tenant` or `for_job`",
                account.namespace
            ))),
            _ => Ok(()),
        }
    }

    /// A value for the `Idempotency-Key` of the send that has this reference. With it, a request
    /// that is repeated within a day gets the first 202 again, and sends nothing.
    ///
    /// It is the same in every process and release, and differs between namespaces.
    pub fn idempotency_key(&self, reference: &str) -> String {
        format!(
            "reference-{}",
            Key::of_event_key(self.own_namespace(), reference)
        )
    }
}
