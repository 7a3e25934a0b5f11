//! Takes messages to track.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use sent_webhook::{dedupe::Key, ledger::PhoneNumber};

use super::Ledger;
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    facts::{Messages, erased},
    model::{Report, Tracked, Update, keys},
    tables::{BATCH_SIZE, messages, settings},
    time::timestamp,
};

pub(crate) const DEFAULT_SETTLE: Duration = Duration::from_secs(60);
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// It ends after Sent's third attempt at an event.
const DEFAULT_GRACE: Duration = Duration::from_secs(6 * 60);
const MAX_ID_BYTES: usize = 255;
/// The tables for SQL hold this much whole.
pub(crate) const MAX_REFERENCE_BYTES: usize = 500;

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

    fn to_update(&self, namespace: &str, now: i64) -> Update {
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
            send: None,
        };
        Report::of_tracking(&self.message_id, tracked).to_update(namespace, now)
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
    /// changes nothing, even after an erasure. Until an event says more, the ledger has the message as queued.
    ///
    /// Only events in exactly this handle's namespace count. With tenants, use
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
    /// too long, the timeout is longer than the ledger's retention, or this handle is not for
    /// one tenant or receiver. Otherwise the database failed, and it is safe to call again.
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
        let check = self.look_up(|db| Box::pin(self.check_trackings(db, &trackings)));
        let namespace = check.await?;
        for trackings in trackings.chunks(BATCH_SIZE) {
            let store = self.inbox.database.run(Operation::TRACK, |db| {
                Box::pin(store_trackings(db, &namespace, trackings))
            });
            store.await?;
        }
        Ok(())
    }

    /// On a connection of the user's.
    pub(super) async fn track_on(
        &self,
        db: &mut Db<'_>,
        trackings: &[Tracking],
    ) -> Result<(), Error> {
        let namespace = self.check_trackings(db, trackings).await?;
        for trackings in trackings.chunks(BATCH_SIZE) {
            store_trackings(db, &namespace, trackings).await?;
        }
        Ok(())
    }

    /// Returns their namespace.
    async fn check_trackings(
        &self,
        db: &mut Db<'_>,
        trackings: &[Tracking],
    ) -> Result<String, Error> {
        let retention = settings::read(db).await?.retention();
        for tracking in trackings {
            tracking.check()?;
            if tracking.timeout > retention {
                return Err(invalid(format!(
                    "the timeout of {:?} is longer than the ledger keeps a message, which is {retention:?}",
                    tracking.timeout
                )));
            }
        }
        self.own_namespace(db).await
    }

    /// The namespace whose events decide a verdict. It fails if this handle would never hear of a message.
    pub(super) async fn own_namespace(&self, db: &mut Db<'_>) -> Result<String, Error> {
        let names = &self.inbox.names;
        let checked = async {
            let namespace = names.one(db).await?;
            names.require_plausible(db, &namespace).await?;
            Ok(namespace)
        };
        checked.await.map_err(|error: Error| match error.kind() {
            ErrorKind::AmbiguousNamespace | ErrorKind::UnknownNamespace => {
                error.with_kind(ErrorKind::InvalidTracking)
            }
            _ => error,
        })
    }

    /// A value for the `Idempotency-Key` of the send that has this reference. With it, a request
    /// that is repeated within a day gets the first 202 again, and sends nothing.
    ///
    /// It is the same in every process and release, and differs between namespaces.
    pub fn idempotency_key(&self, reference: &str) -> String {
        format!(
            "reference-{}",
            Key::of_event_key(&self.inbox.names.as_written(), reference)
        )
    }
}

/// Two calls at once may each store a tracking of one message. Only one of those counts.
async fn store_trackings(
    db: &mut Db<'_>,
    namespace: &str,
    trackings: &[Tracking],
) -> Result<(), Error> {
    let now = settings::now(db).await?;
    let keys: Vec<_> = trackings
        .iter()
        .map(|tracking| keys::message(&tracking.message_id))
        .collect();
    let known = Messages::read(db, &keys).await?;
    let recipients = trackings.iter().map(|tracking| &tracking.to);
    let messages: Vec<_> = keys.iter().copied().zip(recipients).collect();
    let are_erased = erased::are_erased(db, namespace, &messages).await?;
    let mut seen = HashSet::new();
    let mut new = Vec::new();
    for ((tracking, key), is_erased) in trackings.iter().zip(keys).zip(are_erased) {
        let is_tracked = known
            .get(key, namespace)
            .is_some_and(|record| record.tracked().is_some());
        if !is_tracked && !is_erased && seen.insert(key) {
            new.push(tracking.to_update(namespace, now));
        }
    }
    messages::insert_updates(db, &new).await
}
