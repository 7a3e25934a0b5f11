//! What the user adds to the ledger, its settings, and the upkeep that can be asked for.

use std::time::Duration;

use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    ledger::{ConsentEvent, ConsentStatus},
};
use tokio::time::Instant;

use super::Ledger;
use crate::{
    database::{Db, Operation},
    error::Error,
    facts::{Messages, Source},
    gate::Need,
    model::{Change, Keyword, Setting, keys},
    tables::{BATCH_SIZE, consent_events, messages, settings},
    time::millis,
};

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Ledger {
    /// Records changes of consent from elsewhere, such as a web form or the opt-outs from before
    /// the ledger. This does not tell Sent. The handle's namespace and account, if it has them,
    /// replace each change's own.
    ///
    /// An opt-out counts for its namespace and all beneath it, and with no namespace for all. An
    /// opt-in does not lift every opt-out, so ask for the contact's [consent](Self::consent) afterwards.
    pub async fn record(
        &self,
        changes: impl IntoIterator<Item = ConsentEvent>,
    ) -> Result<(), Error> {
        let changes: Vec<_> = changes
            .into_iter()
            .map(|change| self.narrow(change))
            .collect();
        let database = &self.inbox.database;
        let now = self.inbox.now().await?;
        let mut last_batch = None;
        for changes in changes.chunks(BATCH_SIZE) {
            if let Some(started) = last_batch {
                database.give_way(started).await;
            }
            let row = |change| Change::new(change, &rand::random::<[u8; 16]>(), now);
            let rows: Vec<_> = changes.iter().filter_map(row).collect();
            last_batch = Some(Instant::now());
            database
                .run(Operation::WRITE, |db| {
                    Box::pin(consent_events::insert(db, &rows))
                })
                .await?;
            self.inbox.sweeper.report(changes.len());
        }
        Ok(())
    }

    /// Adds a status that came from Sent's API to each namespace that has the message, within this
    /// handle's. It raises no job of its own. `sent-webhook ledger repair` calls this.
    #[doc(hidden)]
    pub async fn record_status(&self, event: &Event) -> Result<(), Error> {
        let Payload::Message(message) = event.payload() else {
            return Ok(());
        };
        self.inbox.gate.wait(Need::Ledger).await?;
        // Under the lock, so that it cannot bring back a message that is being erased.
        let key = keys::message(&message.message_id);
        self.inbox
            .sweeper
            .step(|db| Box::pin(self.add_status(db, key, event)))
            .await
    }

    async fn add_status(&self, db: &mut Db<'_>, key: Key, event: &Event) -> Result<(), Error> {
        let known = Messages::read(db, &[key]).await?;
        let settings = settings::read(db).await?;
        let received_at = settings::now(db).await?;
        for (namespace, _) in known.namespaces(key) {
            if !self.inbox.scope.covers(namespace) {
                continue;
            }
            let source = Source {
                event,
                event_key: Key::of_event_key(namespace, &format!("repaired {}", event.key())),
                event_id: None,
                namespace,
                received_at,
            };
            let facts = source.facts(&settings);
            messages::insert_updates(db, facts.update.as_slice()).await?;
            consent_events::insert(db, facts.change.as_slice()).await?;
        }
        Ok(())
    }

    fn narrow(&self, mut change: ConsentEvent) -> ConsentEvent {
        if let Some(namespace) = self.inbox.scope.namespace() {
            change = change.in_namespace(namespace);
        }
        if let Some(account_id) = &self.account_id {
            change = change.for_account(account_id);
        }
        change
    }

    /// Gives a word the meaning that your Sent account gives it, in this handle's namespace.
    /// `Unknown` takes an added word's meaning away again.
    ///
    /// Keywords are kept in the database. A change also counts for the texts that the inbox still
    /// has, so this reads them all again. That can add an opt-out or remove an opt-in, but it never
    /// does the opposite. Setting a word that is already set reads no texts.
    pub async fn set_keyword(&self, word: &str, meaning: ConsentStatus) -> Result<(), Error> {
        let keyword = Keyword {
            namespace: self.inbox.scope.clone(),
            word: word.trim().to_uppercase(),
            meaning,
        };
        let sweeper = &self.inbox.sweeper;
        // A service sets its keywords each time that it starts, and must not wait for an upgrade then.
        let settings = sweeper.settings().await?;
        if settings.keywords.contains(&keyword) {
            return sweeper.finish_refold().await;
        }
        // A text that is an opt-out by today's keywords has to stay one.
        self.inbox.gate.wait(Need::Ledger).await?;
        sweeper.finish_refold().await?;
        sweeper.start_refold(&Setting::Keyword(keyword)).await?;
        sweeper.catch_up().await
    }

    /// How long a message is kept after its last event (default: 90 days). It is kept in the
    /// database, and applies to every namespace. Consent is never pruned.
    pub async fn set_retention(&self, retention: Duration) -> Result<(), Error> {
        let retention = Setting::RetentionMillis(millis(retention).unsigned_abs());
        self.inbox
            .database
            .run(Operation::WRITE, |db| {
                Box::pin(settings::write(db, &retention))
            })
            .await
    }

    /// Brings the tables for SQL up to date with everything that is stored now. They otherwise
    /// trail by a second or two, so call this in a test before you query them.
    ///
    /// It fails if the role may not write them.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.inbox.gate.wait(Need::Inbox).await?;
        self.inbox.sweeper.catch_up().await
    }

    /// Deletes the messages that are past the retention, and returns how many. An open ledger does
    /// this every minute, and so does whatever prunes the inbox.
    pub async fn prune(&self) -> Result<u64, Error> {
        self.inbox.gate.wait(Need::Ledger).await?;
        self.inbox.sweeper.prune().await
    }

    /// Reads every event of this handle's namespace again, and returns how many. It also makes that
    /// namespace's rows of the tables for SQL again. A message that was pruned stays so.
    ///
    /// Each text is read by today's keywords. That can add an opt-out or remove an opt-in, but it
    /// never does the opposite.
    pub async fn rebuild(&self) -> Result<u64, Error> {
        self.inbox.gate.wait(Need::Ledger).await?;
        self.inbox.sweeper.rebuild(&self.inbox.scope).await
    }
}
