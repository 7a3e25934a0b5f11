//! The ledger keeps a fact for each event, and merges the facts of a key when it is asked.
//!
//! | Module | Job |
//! |---|---|
//! | `facts`, `message`, `settings` | what is stored, and how it is read |
//! | `lookup`, `consent`, `transaction` | answers that take in everything that was acknowledged |
//! | `lists`, `overview` | answers that start from the tables for SQL |
//! | `push`, `record` | what a push adds, and what the user does |
//! | `outcomes` | tracked messages and their verdicts |
//! | `keeper`, `upkeep` | who does the work below, and when |
//! | `fold`, `upgrade`, `tables`, `prune`, `audit` | that work |

mod audit;
mod consent;
pub(crate) mod facts;
mod fold;
mod keeper;
mod lists;
mod lookup;
pub(crate) mod message;
mod outcomes;
mod overview;
mod prune;
mod push;
mod record;
mod settings;
mod tables;
mod transaction;
mod upgrade;
mod upkeep;

use std::time::Duration;

use sent_webhook::internal::load_tables;
use tokio::time::Instant;

pub(crate) use self::{
    keeper::Keeper, prune::Clearance, push::Batch, settings::Settings, upgrade::refusal,
};
pub use self::{
    outcomes::{SendOutcome, TrackedMessage, Tracking},
    overview::{StatusCount, Unfinished, UnfinishedFilter},
    transaction::LedgerReader,
};
use crate::{
    Entry, Error, Inbox,
    backend::{Extension, Fault, Tables},
    executor::Operation,
    schema,
};

/// How long opening spends on work that lookups do not wait for. The upkeep does the rest.
const OPENING_PATIENCE: Duration = Duration::from_secs(2);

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
    inbox: Inbox,
    account_id: Option<String>,
}

impl Inbox {
    /// Opens the ledger, and creates its tables if they are missing.
    ///
    /// It first folds in every row that was stored without its facts, which takes a while on a
    /// large inbox that has had no ledger. Until this inbox is closed or dropped, it then keeps the
    /// ledger and its tables for SQL up to date, and raises the outcomes that are due. A role that may only read, or a standby, leaves
    /// that to other processes.
    ///
    /// # Errors
    ///
    /// The database failed. If the role may not create the tables, the error has the SQL to run.
    pub async fn ledger(&self) -> Result<Ledger, Error> {
        schema::install(&self.executor, Extension::Ledger).await?;
        let install = self.keeper.install_reports().await?;
        tokio::task::spawn_blocking(load_tables).await.ok();
        self.watch_triggers().await?;
        self.copy_erased_opt_outs().await?;
        self.keeper.rights().await?;
        let catch_up = async {
            self.keeper.audit().await?;
            self.keeper.fold_waiting().await?;
            if self.keeper.has_unread_texts().await? {
                return self.keeper.finish_folding().await;
            }
            let deadline = Instant::now() + OPENING_PATIENCE;
            self.keeper.refold(Some(deadline)).await
        };
        if_permitted(catch_up.await)?;
        self.upkeep
            .start(self.keeper.clone().keep(install, self.purpose));
        Ok(Ledger {
            inbox: self.clone(),
            account_id: None,
        })
    }

    /// Whether any process has created a ledger in this database. Every push then adds to it.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn has_ledger(&self) -> Result<bool, Error> {
        Ok(self.keeper.rights().await?.installed != Tables::None)
    }

    /// For a ledger that is newer than an erasure.
    async fn copy_erased_opt_outs(&self) -> Result<(), Error> {
        if !schema::is_installed(&self.executor, Extension::Erasures).await? {
            return Ok(());
        }
        let missing = self.executor.run(Operation::SCAN, |db| {
            Box::pin(db.erased_opt_outs_not_in_ledger())
        });
        let missing = match missing.await {
            Err(error) if error.fault() == Fault::Permanent => {
                tracing::warn!(%error, "could not check that the ledger has the opt-outs of erased contacts");
                return Ok(());
            }
            missing => missing?,
        };
        for facts in missing.chunks(facts::BATCH_SIZE) {
            let copy = self
                .executor
                .run(Operation::WRITE, |db| Box::pin(db.insert_facts(facts)));
            let context = "cannot add the opt-outs of erased contacts to the ledger";
            copy.await.map_err(|error| error.context(context))?;
        }
        Ok(())
    }
}

/// Returns whether some upkeep was done. SQLite says that a file is read-only only when a write
/// fails, and reads have to work then.
fn if_permitted<T>(upkeep: Result<T, Error>) -> Result<bool, Error> {
    match upkeep {
        Ok(_) => Ok(true),
        Err(error) if error.fault() == Fault::Permanent => {
            tracing::warn!(%error, "could not bring the ledger up to date");
            Ok(false)
        }
        Err(error) => Err(error),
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

    /// A handle that answers for one tenant under this handle's namespace. For a receiver with
    /// `.namespace("billing")`, that is `ledger.in_namespace("billing").for_tenant("acme")`.
    #[must_use]
    pub fn for_tenant(&self, tenant: &str) -> Self {
        match self.inbox.scope.namespace() {
            None | Some("") => self.in_namespace(tenant),
            Some(namespace) => self.in_namespace(&format!("{namespace}/{tenant}")),
        }
    }

    /// A handle that answers only for this namespace, and the tenants under it. Give the whole
    /// name: it replaces this handle's own.
    ///
    /// A question about consent logs a warning, once, if the namespace has had no events and others have.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            inbox: self.inbox.in_namespace(namespace),
            ..self.clone()
        }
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
