use std::{fmt, sync::OnceLock};

use bytes::Bytes;
use jiff::Timestamp;
use sent_webhook::{
    Delivery, Event, dedupe::Key, event::InvalidJson, internal::ReceiverDescription,
    ledger::PhoneNumber,
};

use super::{JobId, JobState, Origin, Queue, Receivers, Requests, SendOutcome, json};

/// The body of a row whose contact was erased.
pub(crate) const ERASED_BODY: &[u8] = b"{}";

/// An event and its job, as they are stored.
#[derive(Clone)]
pub(crate) struct EntryRow {
    pub(crate) id: JobId,
    pub(crate) state: JobState,
    pub(crate) state_at: Timestamp,
    pub(crate) queue: Queue,
    pub(crate) attempts: u32,
    pub(crate) last_error: Option<String>,
    pub(crate) received_at: Timestamp,
    pub(crate) origin: Origin,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) signed_id: String,
    pub(crate) event_key: Key,
    pub(crate) body: Bytes,
}

/// A row of the inbox. `Debug` leaves out its body and its error.
///
/// ```no_run
/// use sent_webhook_sqlx::{Inbox, JobState, ListFilter};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let inbox = Inbox::open("sqlite:inbox.db").await?;
/// println!("{} are dead", inbox.counts().await?.dead);
///
/// for entry in inbox.list(&ListFilter::default().state(JobState::Dead)).await? {
///     println!("{} failed with {:?}", entry.id(), entry.last_error());
///     if entry.event()?.name() == "contact.opt_out" {
///         inbox.retry(entry.id()).await?;
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Entry {
    row: EntryRow,
    event: OnceLock<Result<Event, InvalidJson>>,
    outcome: OnceLock<Option<Box<SendOutcome>>>,
    requests: OnceLock<Option<Box<Requests>>>,
    /// If it is being worked as the first text of a burst, the others.
    pub(crate) followers: Vec<Entry>,
    /// The length of the tenant's name, which ends the namespace.
    tenant_length: Option<usize>,
}

impl Entry {
    pub(crate) fn new(row: EntryRow) -> Self {
        Self {
            row,
            event: OnceLock::new(),
            outcome: OnceLock::new(),
            requests: OnceLock::new(),
            followers: Vec::new(),
            tenant_length: None,
        }
    }

    /// A first attempt at a delivery that is in no inbox.
    pub(crate) fn unstored(delivery: &Delivery) -> Self {
        let now = Timestamp::now();
        let row = EntryRow {
            id: JobId(0),
            state: JobState::Running,
            state_at: now,
            queue: Queue::Live,
            attempts: 1,
            last_error: None,
            received_at: now,
            origin: Origin::Delivery,
            namespace: delivery.namespace().to_owned(),
            event_id: delivery.event_id().map(str::to_owned),
            signed_id: delivery.signed_id().to_owned(),
            event_key: delivery.keys().event(),
            body: delivery.body().clone(),
        };
        let mut entry = Self::new(row);
        entry.event = delivery.event().cloned().into();
        entry.find_tenant(&Receivers(Vec::from_iter(
            ReceiverDescription::of_delivery(delivery),
        )));
        entry
    }

    pub(crate) fn find_tenant(&mut self, receivers: &Receivers) {
        self.tenant_length = receivers.tenant_of(self.namespace()).map(str::len);
    }

    #[cfg(feature = "testing")]
    pub(crate) fn row_mut(&mut self) -> &mut EntryRow {
        &mut self.row
    }

    /// The row's number.
    pub fn id(&self) -> JobId {
        self.row.id
    }

    /// The event, parsed on first use. It was verified before it was stored, and is not again.
    ///
    /// # Errors
    ///
    /// The body is no JSON object. That of an [`outcome`](Self::outcome) never is.
    pub fn event(&self) -> Result<&Event, InvalidJson> {
        let event = self.event.get_or_init(|| Event::from_slice(&self.row.body));
        event.as_ref().map_err(Clone::clone)
    }

    /// The outcome of a send or a [tracked](crate::Ledger::track) message, if the row is that and no event.
    pub fn outcome(&self) -> Option<&SendOutcome> {
        if self.row.origin != Origin::Outcome {
            return None;
        }
        let read = || json::read_own(&self.row.body).map(Box::new);
        self.outcome.get_or_init(read).as_deref()
    }

    /// The reference of a send, if the row is the outbox's job for it and no event. No handler gets such a job.
    pub fn send_reference(&self) -> Option<&str> {
        Some(&self.requests()?.reference)
    }

    pub(crate) fn requests(&self) -> Option<&Requests> {
        if self.row.origin != Origin::Send {
            return None;
        }
        let read = || json::read_own(&self.row.body).map(Box::new);
        self.requests.get_or_init(read).as_deref()
    }

    /// The number of the event's contact, or the recipient of the outcome or the send.
    pub fn contact(&self) -> Option<PhoneNumber> {
        PhoneNumber::from_payload(self.written_contact()?)
    }

    pub(crate) fn written_contact(&self) -> Option<&str> {
        match self.row.origin {
            Origin::Outcome => self.outcome()?.recipient().map(PhoneNumber::as_str),
            Origin::Send => Some(self.requests()?.to.as_str()),
            Origin::Delivery | Origin::Log => self.event().ok()?.contact(),
        }
    }

    /// The body, exactly as it arrived.
    pub fn body(&self) -> &Bytes {
        &self.row.body
    }

    /// The delivery's [event id](sent_webhook::Delivery::event_id).
    pub fn event_id(&self) -> Option<&str> {
        self.row.event_id.as_deref()
    }

    /// The delivery's [signed id](sent_webhook::Delivery::signed_id).
    pub fn signed_id(&self) -> &str {
        &self.row.signed_id
    }

    /// The delivery's [namespace](sent_webhook::Delivery::namespace).
    pub fn namespace(&self) -> &str {
        &self.row.namespace
    }

    /// The name of its [`Tenant`](sent_webhook::Tenant), if the receiver has tenants.
    pub fn tenant(&self) -> Option<&str> {
        let namespace = self.namespace();
        namespace.get(namespace.len().checked_sub(self.tenant_length?)?..)
    }

    /// When it was stored, by the database's clock.
    pub fn received_at(&self) -> Timestamp {
        self.row.received_at
    }

    /// Whether it came from Sent's delivery log, through [`Inbox::recover`](crate::Inbox::recover).
    /// Its event id is then the log row's id, which may not be the one that Sent delivered it with.
    pub fn is_recovered(&self) -> bool {
        self.row.origin == Origin::Log
    }

    /// Whether it had finished, as done or dead, and was then made to run again. Its effects may
    /// have happened already.
    pub fn is_replay(&self) -> bool {
        self.row.queue == Queue::Replays
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.row.body == ERASED_BODY
    }

    pub(crate) fn event_key(&self) -> Key {
        self.row.event_key
    }

    /// Where the work stands.
    pub fn state(&self) -> JobState {
        self.row.state
    }

    /// How many attempts have started, a running one included.
    pub fn attempts(&self) -> u32 {
        self.row.attempts
    }

    /// Why the latest attempt to fail did so. It may quote the event, so it is untrusted text.
    pub fn last_error(&self) -> Option<&str> {
        self.row.last_error.as_deref()
    }

    /// When a worker may next claim it: for a running job, the end of its lease.
    pub fn due_at(&self) -> Option<Timestamp> {
        matches!(self.row.state, JobState::Pending | JobState::Running).then_some(self.row.state_at)
    }

    /// When it became done or dead.
    pub fn finished_at(&self) -> Option<Timestamp> {
        matches!(self.row.state, JobState::Done | JobState::Dead).then_some(self.row.state_at)
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("id", &self.row.id)
            .field("state", &self.row.state)
            .field("attempts", &self.row.attempts)
            .field("namespace", &self.row.namespace)
            .field("event_id", &self.row.event_id)
            .finish_non_exhaustive()
    }
}
