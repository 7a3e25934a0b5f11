pub(crate) mod facts;
mod read;
mod settings;
mod upkeep;

use std::{sync::OnceLock, time::Duration};

use jiff::Timestamp;
use sent_webhook::ledger::{Consent, ConsentEvent, ConsentStatus, MessageState};
use tokio::task::AbortHandle;

pub use self::read::LedgerReader;
use self::settings::Setting;
pub(crate) use self::{settings::Settings, upkeep::catch_up};
use crate::{
    Error, Inbox, JobTransaction,
    backend::{Extension, Fault},
    executor::Operation,
    schema,
    time::{millis, timestamp},
};

/// What became of each message, and who has opted out. [`Inbox::ledger`] opens it.
///
/// A push writes its event's facts in its own commit, so a STOP counts from the moment that it is
/// acknowledged. The [rules](sent_webhook::ledger) are the core's. Sent remains the authority on
/// consent: the ledger knows only the events that reached it. Clones are cheap.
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

/// Whether an inbox's ledger is open. It owns the task that keeps the ledger up to date.
#[derive(Debug, Default)]
pub(crate) struct Switch(OnceLock<AbortHandle>);

impl Switch {
    pub(crate) fn is_on(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn stop_upkeep(&self) {
        self.0.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        self.stop_upkeep();
    }
}

impl Inbox {
    /// Opens the ledger, and creates its tables if they are missing.
    ///
    /// It first folds in every row that was stored without its facts, which takes a while on a
    /// large inbox that has had no ledger. From then on, this inbox and its clones write facts
    /// with each push, and fold in other processes' rows every second.
    ///
    /// # Errors
    ///
    /// The database failed. If the role may not create the tables, the error has the SQL to run.
    pub async fn ledger(&self) -> Result<Ledger, Error> {
        schema::install(&self.executor, Extension::Ledger).await?;
        self.copy_erased_opt_outs().await?;
        catch_up(&self.executor).await?;
        let upkeep = || tokio::spawn(upkeep::run(self.executor.clone())).abort_handle();
        self.ledger.0.get_or_init(upkeep);
        Ok(Ledger {
            inbox: self.clone(),
            account_id: None,
        })
    }

    /// For a ledger that is newer than an erasure.
    async fn copy_erased_opt_outs(&self) -> Result<(), Error> {
        if !schema::is_installed(&self.executor, Extension::Erasures).await? {
            return Ok(());
        }
        match self
            .executor
            .run(Operation::WRITE, |db| db.copy_erased_opt_outs())
            .await
        {
            // A role that only reads must still be able to open the ledger.
            Err(error) if error.fault() == Fault::Permanent => {
                tracing::warn!(%error, "could not check that the ledger has the opt-outs of erased contacts");
                Ok(())
            }
            copied => copied,
        }
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Ledger {
    /// A handle that answers only for this namespace, and the tenants under it.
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

    /// What became of a message, or `None` if no status of it is known.
    pub async fn message(&self, id: &str) -> Result<Option<MessageState>, Error> {
        Ok(self.messages([id]).await?.remove(0))
    }

    /// The same for many messages, in the order given.
    pub async fn messages(
        &self,
        ids: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<MessageState>>, Error> {
        let (keys, mut states) = (read::message_keys(ids), Vec::new());
        for keys in keys.chunks(read::BATCH_SIZE) {
            let read = self.inbox.executor.run(Operation::LOOKUP, |db| {
                Box::pin(self.read_messages(db, keys))
            });
            states.extend(read.await?);
        }
        Ok(states)
    }

    /// A contact's consent. The number can be written as people type it.
    ///
    /// # Errors
    ///
    /// The text is no phone number or has no country code, or the database failed. Do not send then.
    pub async fn consent(&self, number: impl AsRef<str>) -> Result<Consent, Error> {
        Ok(self.consents([number]).await?.remove(0))
    }

    /// The same for many numbers, in the order given.
    pub async fn consents(
        &self,
        numbers: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Consent>, Error> {
        let (numbers, mut consents) = (read::numbers(numbers)?, Vec::new());
        for numbers in numbers.chunks(read::BATCH_SIZE) {
            let read = self.inbox.executor.run(Operation::LOOKUP, |db| {
                Box::pin(self.read_consents(db, numbers))
            });
            consents.extend(read.await?);
        }
        Ok(consents)
    }

    /// Reads inside a transaction of yours, on the inbox's database.
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{Error, JobTransaction, Ledger};
    ///
    /// async fn may_send(ledger: &Ledger, transaction: &mut impl JobTransaction) -> Result<bool, Error> {
    ///     Ok(!ledger.within(transaction).consent("+15555550142").await?.is_opted_out())
    /// }
    /// ```
    pub fn within<'a, T: JobTransaction>(&'a self, transaction: &'a mut T) -> LedgerReader<'a, T> {
        LedgerReader {
            ledger: self,
            transaction,
        }
    }

    /// Calls `visit` with every message, and the time when its last event was received, in no
    /// useful order. Its time grows with the ledger, and its memory does not.
    pub async fn for_each_message(
        &self,
        mut visit: impl FnMut(MessageState, Timestamp),
    ) -> Result<(), Error> {
        let (mut after, mut current) = (Default::default(), None::<(MessageState, i64)>);
        loop {
            let cursor = &after;
            let page = self.inbox.executor.run(Operation::SCAN, |db| {
                db.message_facts(&self.inbox.scope, cursor, 2000)
            });
            let page = page.await?;
            if page.is_empty() {
                current
                    .into_iter()
                    .for_each(|(state, at)| visit(state, timestamp(at)));
                return Ok(());
            }
            for row in page {
                let fact = facts::read(&row.3)?;
                match &mut current {
                    Some((state, at)) if row.0 == after.0 => {
                        state.merge(fact);
                        *at = row.2.max(*at);
                    }
                    _ => (current.replace((fact, row.2)).into_iter())
                        .for_each(|(state, at)| visit(state, timestamp(at))),
                }
                after = row;
            }
        }
    }

    /// Records changes of consent from elsewhere, such as a web form or the opt-outs from before
    /// the ledger. This does not tell Sent. The handle's namespace and account, if it has them,
    /// replace each change's own.
    pub async fn record(
        &self,
        changes: impl IntoIterator<Item = ConsentEvent>,
    ) -> Result<(), Error> {
        let (executor, namespace) = (&self.inbox.executor, self.inbox.scope.namespace());
        let changes = changes.into_iter().map(|change| {
            let change = namespace
                .into_iter()
                .fold(change, ConsentEvent::in_namespace);
            self.account_id
                .as_deref()
                .into_iter()
                .fold(change, ConsentEvent::for_account)
        });
        let changes = Vec::from_iter(changes);
        let now = executor.run(Operation::READ, |db| db.now()).await?;
        for changes in changes.chunks(read::BATCH_SIZE) {
            let facts = changes
                .iter()
                .filter_map(|change| facts::of_consent(change, &rand::random::<[u8; 16]>()));
            let facts = &Vec::from_iter(facts.map(|fact| (now, fact)));
            executor
                .run(Operation::WRITE, |db| db.insert_facts(facts))
                .await?;
        }
        Ok(())
    }

    /// Gives a word the meaning that your Sent account gives it, in this handle's namespace.
    /// `Unknown` takes an added word's meaning away again, but not what it has already changed.
    ///
    /// Keywords are kept in the database. A new one also counts for the texts that the inbox still
    /// has, so this reads them all again. Setting one that is already set costs one statement.
    pub async fn set_keyword(&self, word: &str, meaning: ConsentStatus) -> Result<(), Error> {
        let keyword = Setting::Keyword {
            namespace: self.inbox.scope.namespace().map(str::to_owned),
            word: word.trim().to_uppercase(),
            meaning,
        };
        if self.set(&keyword).await? {
            catch_up(&self.inbox.executor).await?;
        }
        Ok(())
    }

    /// How long a message is kept after its last event (default: 90 days). It is kept in the
    /// database, and applies to every namespace. Consent is never pruned.
    pub async fn set_retention(&self, retention: Duration) -> Result<(), Error> {
        let retention = Setting::RetentionMillis(millis(retention).unsigned_abs());
        self.set(&retention).await.map(drop)
    }

    /// Returns whether the inbox's rows have to be folded in again.
    async fn set(&self, setting: &Setting) -> Result<bool, Error> {
        let (name, value) = (
            &setting.name(),
            &serde_json::to_vec(setting).unwrap_or_default(),
        );
        let is_keyword = matches!(setting, Setting::Keyword { .. });
        let set = self.inbox.executor.run(Operation::TRANSACTION, |db| {
            Box::pin(async move {
                let refold = db.set_setting(name, value).await? && is_keyword;
                if refold {
                    db.restart_backfill(Extension::Ledger).await?;
                }
                Ok(refold)
            })
        });
        set.await
    }

    /// Deletes the messages that are past the retention, and returns how many events that was.
    /// An open ledger does this every minute.
    pub async fn prune(&self) -> Result<u64, Error> {
        upkeep::prune(&self.inbox.executor).await
    }

    /// Folds every row of the inbox in again, and returns how many. It clears nothing.
    pub async fn rebuild(&self) -> Result<u64, Error> {
        let executor = &self.inbox.executor;
        executor
            .run(Operation::WRITE, |db| {
                db.restart_backfill(Extension::Ledger)
            })
            .await?;
        catch_up(executor).await
    }
}
