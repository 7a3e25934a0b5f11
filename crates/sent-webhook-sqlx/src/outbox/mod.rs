//! What users put into the outbox, and ask of it. `sending` takes it from there.
//!
//! | Module | Job |
//! |---|---|
//! | `outgoing`, `draft` | a message, and the row and the job that it becomes |
//! | `store`, `within` | stores and withdraws sends, in our transaction or the user's |
//! | `lookup` | where sends stand |

mod draft;
mod lookup;
mod outgoing;
mod store;
mod within;

use sent_webhook::dedupe::Key;
use tokio::time::Instant;

use self::store::{BATCH_SIZE, Kind};
pub use self::{lookup::SendFilter, outgoing::Outgoing, within::OutboxWithin};
use crate::{
    database::Operation,
    error::Error,
    gate::Need,
    inbox::Inbox,
    model::{Entry, Setting, StoredSend},
    tables::settings,
};

/// Messages that are to be sent: each once, never after a STOP, and with one outcome.
///
/// [`Inbox::outbox`] opens it, with no API key. A [`Worker`](crate::Worker) that has one, in any process,
/// makes the calls. Clones are cheap.
///
/// ```no_run
/// use sent_webhook_sqlx::{Handlers, Inbox, Outgoing, Sent};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let inbox = Inbox::connect("sqlite:inbox.db").await?;
/// let outbox = inbox.outbox().await?;
/// let reminder = Outgoing::template("+15555550142".parse()?, "reminder", [("time", "15:00")]);
/// outbox.send(reminder.reference("appointment-42")).await?;
///
/// let handlers = Handlers::new().on_outcome(async |outcome, _job| {
///     println!("{:?} is {}", outcome.reference(), outcome.verdict());
///     Ok(())
/// });
/// inbox.worker_with(handlers).send_with(Sent::from_env()?).run(tokio::signal::ctrl_c()).await;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Outbox {
    inbox: Inbox,
}

/// What [`Outbox::withdraw`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the message may have left already"]
pub enum Withdrawal {
    /// Sent never accepted it, and now never will. Its reference is free.
    Withdrawn,
    /// Sent has accepted it, or may have. It gets no further call or fallback, and its outcome comes.
    TooLate,
    /// No send has that reference.
    NotFound,
}

impl Inbox {
    /// Opens the outbox, and the [ledger](Self::ledger) that it needs.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn outbox(&self) -> Result<Outbox, Error> {
        self.ledger().await?;
        if self.sweeper.settings().await?.salt.is_none() {
            let salt = &Setting::Salt(Key::from_bytes(rand::random()).to_string());
            self.database
                .run(Operation::WRITE, |db| {
                    Box::pin(settings::write_if_absent(db, salt))
                })
                .await?;
        }
        Ok(Outbox {
            inbox: self.clone(),
        })
    }
}

impl Outbox {
    /// A handle for a job's own tenant or namespace. Use it in handlers.
    #[must_use]
    pub fn for_job(&self, job: &Entry) -> Self {
        self.in_namespace(job.namespace())
    }

    /// A handle for one tenant, as [`Inbox::for_tenant`] gives.
    #[must_use]
    pub fn for_tenant(&self, tenant: &str) -> Self {
        Self {
            inbox: self.inbox.for_tenant(tenant),
        }
    }

    /// A handle that [lists](Self::list) the sends of all tenants together, for an operator's tools.
    #[must_use]
    pub fn for_all_tenants(&self) -> Self {
        Self {
            inbox: self.inbox.for_all_tenants(),
        }
    }

    /// A handle for this namespace. Give the whole name: it replaces this handle's own.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            inbox: self.inbox.in_namespace(namespace),
        }
    }

    /// Stores a message, for a worker to send. A repeat of its reference changes nothing, and returns
    /// what is stored.
    ///
    /// Consent is checked before each call to Sent, and not here. To store it together with rows of your
    /// own, use [`within`](Self::within).
    ///
    /// # Errors
    ///
    /// - [`InvalidSend`](crate::ErrorKind::InvalidSend): Sent would refuse it by its shape.
    /// - [`ReferenceInUse`](crate::ErrorKind::ReferenceInUse): the reference is another message's.
    /// - The handle covers several tenants, or its name looks mistyped.
    /// - The database failed. It is safe to call again with the same reference.
    pub async fn send(&self, message: Outgoing) -> Result<StoredSend, Error> {
        Ok(self.store(vec![message], Kind::Single).await?.remove(0))
    }

    /// The same for a campaign, with one commit for each 500. These wait until no other send is due.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send). All are checked before any is stored.
    pub async fn send_all(
        &self,
        messages: impl IntoIterator<Item = Outgoing>,
    ) -> Result<Vec<StoredSend>, Error> {
        self.store(messages.into_iter().collect(), Kind::Campaign)
            .await
    }

    async fn store(&self, messages: Vec<Outgoing>, kind: Kind) -> Result<Vec<StoredSend>, Error> {
        let database = &self.inbox.database;
        self.inbox.gate.wait(Need::Inbox).await?;
        let context = database
            .run(Operation::LOOKUP, |db| Box::pin(self.context(db, kind)))
            .await?;
        let drafts = store::drafts(&context, &messages)?;
        drop(messages);
        for batch in drafts.chunks(BATCH_SIZE).skip(1) {
            database
                .run(Operation::LOOKUP, |db| Box::pin(store::holders(db, batch)))
                .await?;
        }
        let mut stored = Vec::with_capacity(drafts.len());
        for batch in drafts.chunks(BATCH_SIZE) {
            let started = Instant::now();
            stored.extend(
                database
                    .run(Operation::OUTBOX, |db| Box::pin(store::store(db, batch)))
                    .await?,
            );
            self.inbox.sweeper.due_sends.send_replace(());
            if stored.len() < drafts.len() {
                database.give_way(started).await;
            }
        }
        Ok(stored)
    }

    /// Takes a send back, unless a call may have been accepted. To move or change a send, withdraw it and
    /// send it again.
    ///
    /// # Errors
    ///
    /// The handle covers several tenants, its name looks mistyped, or the database failed.
    pub async fn withdraw(&self, reference: &str) -> Result<Withdrawal, Error> {
        Ok(self.withdraw_all([reference]).await?.remove(0))
    }

    /// The same for many references, with the answers in the order given.
    ///
    /// # Errors
    ///
    /// As for [`withdraw`](Self::withdraw). It is safe to call again.
    pub async fn withdraw_all(
        &self,
        references: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Withdrawal>, Error> {
        let references = owned(references);
        let database = &self.inbox.database;
        let namespace = &database
            .run(Operation::LOOKUP, |db| Box::pin(self.namespace(db)))
            .await?;
        let mut answers = Vec::with_capacity(references.len());
        for batch in references.chunks(BATCH_SIZE) {
            let started = Instant::now();
            answers.extend(
                database
                    .run(Operation::OUTBOX, |db| {
                        Box::pin(store::withdraw(db, namespace, batch))
                    })
                    .await?,
            );
            if answers.len() < references.len() {
                database.give_way(started).await;
            }
        }
        Ok(answers)
    }
}

fn owned(references: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    references
        .into_iter()
        .map(|reference| reference.as_ref().to_owned())
        .collect()
}
