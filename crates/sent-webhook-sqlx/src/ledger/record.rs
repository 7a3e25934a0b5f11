//! What the user adds to the ledger: changes of consent from elsewhere, and settings.

use std::{collections::BTreeSet, time::Duration};

use sent_webhook::{
    Event, Payload,
    dedupe::Key,
    ledger::{ConsentEvent, ConsentStatus},
};
use tokio::time::Instant;

use super::{
    Ledger, Settings,
    facts::{self, Source},
    settings::{Keyword, Setting},
};
use crate::{
    Error,
    backend::{Backend, Pass},
    executor::Operation,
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
        let executor = &self.inbox.executor;
        let now = executor
            .run(Operation::READ, |db| Box::pin(db.now()))
            .await?;
        let mut last_batch = None;
        for changes in changes.chunks(facts::BATCH_SIZE) {
            if let Some(started) = last_batch {
                executor.give_way(started).await;
            }
            let fact = |change| facts::of_consent(change, &rand::random::<[u8; 16]>(), now);
            let facts: Vec<_> = changes.iter().filter_map(fact).collect();
            last_batch = Some(Instant::now());
            executor
                .run(Operation::WRITE, |db| Box::pin(db.insert_facts(&facts)))
                .await?;
            self.inbox.keeper.report(changes.len());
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
        let key = [facts::message_key(&message.message_id)];
        let event_key = Key::of_event_key("repaired", &event.key());
        let scope = &self.inbox.scope;
        let record = self.inbox.keeper.step(|db| {
            Box::pin(async move {
                let known = db.facts(scope, &key).await?;
                let namespaces: BTreeSet<_> = known.iter().map(|fact| &fact.namespace).collect();
                let received_at = db.now().await?;
                let mut new = Vec::new();
                for namespace in namespaces {
                    let event_key = Key::of_event_key(namespace, &event_key.to_string());
                    let source = Source {
                        event: event.clone(),
                        event_key: event_key.as_bytes(),
                        event_id: None,
                        namespace,
                        received_at,
                    };
                    new.extend(source.facts(&Settings::default()));
                }
                db.insert_facts(&new).await.map(drop)
            })
        });
        record.await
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
    /// removes an opt-out. Setting a word that is already set reads no texts.
    pub async fn set_keyword(&self, word: &str, meaning: ConsentStatus) -> Result<(), Error> {
        let keyword = Setting::Keyword(Keyword {
            namespace: self.inbox.scope.namespace().map(str::to_owned),
            word: word.trim().to_uppercase(),
            meaning,
        });
        let keeper = &self.inbox.keeper;
        // A text that is an opt-out by today's keywords has to stay one.
        keeper.fold_waiting().await?;
        if keeper.has_unread_texts().await? {
            keeper.catch_up().await?;
        }
        let change = keeper.step(|db| Box::pin(change_keyword(db, &keyword)));
        if change.await? {
            keeper.catch_up().await?;
        }
        Ok(())
    }

    /// How long a message is kept after its last event (default: 90 days). It is kept in the
    /// database, and applies to every namespace. Consent is never pruned.
    pub async fn set_retention(&self, retention: Duration) -> Result<(), Error> {
        let retention = Setting::RetentionMillis(millis(retention).unsigned_abs());
        let store = self
            .inbox
            .executor
            .run(Operation::WRITE, |db| Box::pin(retention.store(db)));
        store.await.map(drop)
    }
}

/// Returns whether it is a change.
async fn change_keyword(db: &mut (dyn Backend + '_), keyword: &Setting) -> Result<bool, Error> {
    let is_change = keyword.store(db).await?;
    if is_change {
        // A push that has read the old keywords commits first, so the pass includes its rows.
        db.lock_settings().await?;
        db.restart_pass(Pass::Keywords).await?;
    }
    Ok(is_change)
}
