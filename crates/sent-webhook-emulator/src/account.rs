//! All that the emulator remembers, behind one lock.

use std::{
    collections::VecDeque,
    fmt::Display,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use hashlink::LruCache;
use sent_webhook::ledger::PhoneNumber;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::{
    activity::Activity,
    contact::Contact,
    error::Error,
    fault::Fault,
    limits::RequestCounts,
    message::{Message, SentMessage},
    replay::Replay,
    webhook::{Reach, Webhook},
};

/// How many messages, contacts and idempotency keys it keeps, of each.
const MAX_KEPT: usize = 100_000;
/// The webhooks share these equally.
const MAX_LOG_ROWS: usize = 250_000;
const MAX_WEBHOOKS: usize = 200;

pub(crate) struct Options {
    pub(crate) account_id: String,
    /// With one, statuses are delivered out of order.
    pub(crate) seed: Option<u64>,
    pub(crate) reach: Reach,
    pub(crate) observer: Option<Box<dyn Fn(Activity) + Send + Sync>>,
}

/// What the emulator's tasks share.
pub(crate) struct Sent {
    pub(crate) options: Options,
    account: Mutex<Account>,
    lives: AtomicUsize,
    changed: Notify,
}

impl Sent {
    pub(crate) fn new(options: Options) -> Self {
        let account = Account {
            messages: LruCache::new(MAX_KEPT),
            messages_sent: 0,
            contacts: LruCache::new(MAX_KEPT),
            webhooks: Vec::new(),
            losses: Losses::default(),
            replays: LruCache::new(MAX_KEPT),
            send_faults: VecDeque::new(),
            read_faults: VecDeque::new(),
            calls: 0,
            requests: RequestCounts::default(),
        };
        Self {
            options,
            account: Mutex::new(account),
            lives: AtomicUsize::new(0),
            changed: Notify::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Account) -> T) -> T {
        read(&self.lock())
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Account) -> T) -> T {
        let value = change(&mut self.lock());
        self.changed.notify_waiters();
        value
    }

    /// Calls `check` now and after each change, until it gives something.
    pub(crate) async fn wait_for<T>(&self, check: impl Fn(&mut Account) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// How many messages have statuses still to come, apart from those that the user has scheduled.
    pub(crate) fn lives(&self) -> usize {
        self.lives.load(SeqCst)
    }

    pub(crate) fn report(&self, activity: impl FnOnce() -> Activity) {
        if let Some(observer) = &self.options.observer {
            observer(activity());
        }
    }
}

/// Counts among [`Sent::lives`] for as long as it is kept.
pub(crate) struct UnderWay(Arc<Sent>);

impl UnderWay {
    pub(crate) fn new(sent: &Arc<Sent>) -> Self {
        sent.lives.fetch_add(1, SeqCst);
        Self(Arc::clone(sent))
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.lives.fetch_sub(1, SeqCst);
        self.0.changed.notify_waiters();
    }
}

pub(crate) struct Account {
    /// Oldest first, since they are only ever peeked at.
    pub(crate) messages: LruCache<Uuid, Message>,
    pub(crate) messages_sent: u64,
    contacts: LruCache<PhoneNumber, Contact>,
    /// Oldest first.
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) losses: Losses,
    pub(crate) replays: LruCache<String, Replay>,
    pub(crate) send_faults: VecDeque<Fault>,
    pub(crate) read_faults: VecDeque<Fault>,
    /// How many requests the API has had.
    pub(crate) calls: u64,
    pub(crate) requests: RequestCounts,
}

impl Account {
    pub(crate) fn webhook(&mut self, id: Uuid) -> Option<&mut Webhook> {
        self.webhooks.iter_mut().find(|webhook| webhook.id == id)
    }

    pub(crate) fn add_webhook(&mut self, webhook: Webhook) -> Result<(), Error> {
        if self.webhooks.len() == MAX_WEBHOOKS {
            return Err(Error::new(format_args!(
                "the emulator keeps at most {MAX_WEBHOOKS} webhooks"
            )));
        }
        self.webhooks.push(webhook);
        self.trim_logs();
        Ok(())
    }

    fn log_share(&self) -> usize {
        MAX_LOG_ROWS / self.webhooks.len().max(1)
    }

    /// Returns how many events it has forgotten that were still to be delivered.
    pub(crate) fn trim_logs(&mut self) -> usize {
        let share = self.log_share();
        let webhooks = self.webhooks.iter_mut();
        let undelivered = webhooks.map(|webhook| webhook.log.trim(share)).sum();
        self.losses
            .add(undelivered, "its receiver was too far behind");
        undelivered
    }

    /// Whether even the quickest receiver has half a log of events still to come.
    pub(crate) fn is_far_behind(&self) -> bool {
        let active = self.webhooks.iter().filter(|webhook| webhook.is_active);
        let least = active.map(|webhook| webhook.log.open_rows()).min();
        least.is_some_and(|rows| rows > self.log_share() / 2)
    }

    /// An attempt can still be in flight when its webhook is switched off.
    pub(crate) fn has_open_deliveries(&self) -> bool {
        let mut webhooks = self.webhooks.iter();
        webhooks.any(|webhook| webhook.log.open_rows() > 0)
    }

    pub(crate) fn contact(&self, number: &PhoneNumber) -> Contact {
        self.contacts.peek(number).copied().unwrap_or_default()
    }

    pub(crate) fn update_contact(
        &mut self,
        number: &PhoneNumber,
        change: impl FnOnce(&mut Contact),
    ) {
        let mut contact = self.contact(number);
        change(&mut contact);
        self.contacts.insert(number.clone(), contact);
    }

    pub(crate) fn sent_messages(&self, to: Option<&PhoneNumber>) -> Vec<SentMessage> {
        let messages = self.messages.iter().map(|(_, message)| message);
        let wanted = messages.filter(|message| to.is_none_or(|to| message.contact == *to));
        wanted.filter_map(Message::as_sent).collect()
    }
}

/// The events that will never reach a webhook that subscribes to them.
#[derive(Default)]
pub(crate) struct Losses {
    events: usize,
    first_cause: String,
}

impl Losses {
    pub(crate) fn add(&mut self, events: usize, cause: impl Display) {
        if self.events == 0 && events > 0 {
            self.first_cause = cause.to_string();
        }
        self.events += events;
    }

    pub(crate) fn into_result(self) -> Result<(), Error> {
        let cause = self.first_cause;
        match self.events {
            0 => Ok(()),
            1 => Err(Error::new(format_args!("1 event was lost, since {cause}"))),
            events => Err(Error::new(format_args!(
                "{events} events were lost, the first since {cause}"
            ))),
        }
    }
}
