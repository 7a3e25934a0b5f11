//! What users ask of the ledger, and what they add to it.
//!
//! | Module | Job |
//! |---|---|
//! | `lookup`, `transaction` | consent and messages, by their keys |
//! | `lists`, `tracked`, `overview` | answers that start from the tables for SQL |
//! | `track`, `wait` | a message's verdict, as a job or as a future |
//! | `record`, `saved` | changes of consent from elsewhere, settings and upkeep |

mod lists;
mod lookup;
mod overview;
mod record;
mod saved;
mod track;
mod tracked;
mod transaction;
mod wait;

use std::sync::Arc;

pub(crate) use self::track::{DEFAULT_SETTLE, DEFAULT_TIMEOUT, MAX_REFERENCE_BYTES};
use self::wait::Waiters;
pub use self::{
    overview::{StatusCount, Unfinished, UnfinishedFilter},
    track::Tracking,
    transaction::LedgerReader,
};
use crate::{
    error::Error,
    inbox::Inbox,
    model::{Entry, Setting},
    schema::Purpose,
};

/// What became of each message, and who has opted out. [`Inbox::ledger`] opens it.
///
/// The ledger is part of the database, so a STOP counts from the moment that it is acknowledged,
/// whichever process stored it. The [rules](sent_webhook::ledger) are the core's. Sent remains the
/// authority on consent: the ledger knows only the events that reached it. Clones are cheap.
///
/// ```
/// use sent_webhook::{event::MessageStatus, testing::Sample};
/// use sent_webhook_sqlx::Inbox;
///
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite:{}/inbox.db", folder.path().display());
/// let inbox = Inbox::connect(&url).await?;
/// let ledger = inbox.ledger().await?;
///
/// inbox.push(&Sample::new("message.received")?.contact("+15555550142").text("STOP").delivery()).await?;
/// assert!(ledger.consent("+1 (555) 555-0142").await?.is_opted_out());
///
/// inbox.push(&Sample::new("message.delivered")?.message_id("m-1").delivery()).await?;
/// assert_eq!(ledger.message("m-1").await?.unwrap().status(), &MessageStatus::DELIVERED);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Ledger {
    pub(crate) inbox: Inbox,
    account_id: Option<String>,
    waiters: Arc<Waiters>,
}

impl Inbox {
    /// Opens the ledger, and switches it on if the database has had none.
    ///
    /// A new ledger first reads every stored event, which takes a while on a large inbox. Until this inbox
    /// is closed or dropped, it then keeps the tables for SQL up to date, and raises the outcomes that
    /// are due. A role that may only read, or a standby, leaves that to other processes.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn ledger(&self) -> Result<Ledger, Error> {
        let settings = self.sweeper.settings().await?;
        if !settings.has_ledger {
            let switch_on = self.sweeper.start_refold(&Setting::Ledger(true)).await;
            switch_on.map_err(|error| error.context("cannot switch the ledger on"))?;
        }
        if !settings.has_ledger || settings.refold.is_some() {
            self.sweeper
                .if_permitted(self.sweeper.finish_refold())
                .await?;
        }
        // A tool that is run during an outage must not make the service seem to be up.
        if self.purpose == Purpose::Service {
            self.shared.sweeping.start(self.sweeper.clone().keep());
        }
        Ok(Ledger {
            inbox: self.clone(),
            account_id: None,
            waiters: Arc::default(),
        })
    }

    /// Whether any process has opened a ledger in this database. Every push then adds to it.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn has_ledger(&self) -> Result<bool, Error> {
        Ok(self.sweeper.settings().await?.has_ledger)
    }
}

impl Ledger {
    /// A handle that answers for a job's own namespace. Use it in handlers, where it is right
    /// whatever the receiver's namespace and tenants are.
    ///
    /// ```no_run
    /// use sent_webhook::{BoxError, event::Inbound};
    /// use sent_webhook_sqlx::{Job, Ledger};
    ///
    /// async fn answer(reply: Inbound, job: Job, ledger: Ledger) -> Result<(), BoxError> {
    ///     if !ledger.for_job(&job).consent(&reply.inbound_number).await?.is_opted_out() {
    ///         println!("an answer may be sent");
    ///     }
    ///     Ok(())
    /// }
    /// ```
    #[must_use]
    pub fn for_job(&self, job: &Entry) -> Self {
        self.in_namespace(job.namespace())
    }

    /// A handle that answers for one tenant, as [`Inbox::for_tenant`] does.
    #[must_use]
    pub fn for_tenant(&self, tenant: &str) -> Self {
        self.on(self.inbox.for_tenant(tenant))
    }

    /// A handle that lists the tracked messages of all tenants together, for an operator's tools.
    #[must_use]
    pub fn for_all_tenants(&self) -> Self {
        self.on(self.inbox.for_all_tenants())
    }

    fn on(&self, inbox: Inbox) -> Self {
        Self {
            inbox,
            ..self.clone()
        }
    }

    /// A handle that answers only for this namespace, and the tenants under it. Give the whole
    /// name: it replaces this handle's own.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        self.on(self.inbox.in_namespace(namespace))
    }

    /// A handle that gives consent only for this Sent account. Otherwise, a contact has opted out
    /// if they have in any.
    #[must_use]
    pub fn for_account(&self, account_id: &str) -> Self {
        Self {
            account_id: Some(account_id.to_owned()),
            ..self.clone()
        }
    }
}
