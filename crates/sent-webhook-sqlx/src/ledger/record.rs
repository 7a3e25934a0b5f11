//! What the user adds to the ledger, its settings, and the upkeep that can be asked for.

use std::{collections::BTreeSet, time::Duration};

use sent_webhook::{
    Event, Payload,
    ledger::{ConsentEvent, ConsentStatus, Keywords},
};
use tokio::time::Instant;

use super::Ledger;
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    facts::{self, Messages, erased},
    gate::Need,
    model::{Change, Keyword, Report, Setting, Settings, keys},
    scope::Scope,
    tables::{BATCH_SIZE, consent_events, settings},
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
    ///
    /// A change that is dated before its contact was [erased](crate::Inbox::erase) is kept only under a hash.
    ///
    /// It refuses a namespace that is not [known](crate::Inbox::add_tenant) while others are, and then
    /// records nothing. If the database fails, it says how many were recorded, and it is safe to give all again.
    pub async fn record(
        &self,
        changes: impl IntoIterator<Item = ConsentEvent>,
    ) -> Result<(), Error> {
        let scope = self.inbox.scope().await?;
        let changes: Vec<_> = changes
            .into_iter()
            .map(|change| self.narrow(&scope, change))
            .collect();
        if self.inbox.names.is_for_a_tenant() {
            // Also if its name is empty, as from an unset variable, which would record for every tenant.
            self.require_known().await?;
        } else {
            let mut namespaces: BTreeSet<_> = changes.iter().map(ConsentEvent::namespace).collect();
            namespaces.remove("");
            for namespace in namespaces {
                self.in_namespace(namespace).require_known().await?;
            }
        }
        let now = self.inbox.now().await?;
        for (index, batch) in changes.chunks(BATCH_SIZE).enumerate() {
            let started = Instant::now();
            let row = |event| Change::new(event, &rand::random::<[u8; 16]>(), now);
            let rows: Vec<_> = batch.iter().filter_map(row).collect();
            let insert = self.import(&rows);
            insert.await.map_err(|error| match index * BATCH_SIZE {
                0 => error,
                done => error.context(format_args!(
                    "recorded only the first {done} of {}",
                    changes.len()
                )),
            })?;
            self.inbox.sweeper.report(batch.len());
            if batch.len() == BATCH_SIZE {
                self.inbox.database.give_way(started).await;
            }
        }
        Ok(())
    }

    pub(super) async fn import(&self, changes: &[Change]) -> Result<(), Error> {
        let database = &self.inbox.database;
        let rows = database.run(Operation::READ, |db| {
            Box::pin(erased::to_import(db, changes))
        });
        let rows = rows.await?;
        let insert = database.run(Operation::WRITE, |db| {
            Box::pin(consent_events::insert(db, &rows))
        });
        insert.await
    }

    /// Adds a status that came from Sent's API to each namespace that has the message, within this
    /// handle's. It raises no job of its own. `sent-webhook ledger repair` calls this.
    #[doc(hidden)]
    pub async fn record_status(&self, event: &Event) -> Result<(), Error> {
        self.inbox.gate.wait(Need::Ledger).await?;
        // Under the lock, so that it cannot bring back a message that is being erased.
        self.inbox
            .sweeper
            .step(|db| Box::pin(self.add_status(db, event)))
            .await
    }

    /// Whether [`record_status`](Self::record_status) would change a message's status, or put off its release.
    #[doc(hidden)]
    pub async fn is_news(&self, event: &Event) -> Result<bool, Error> {
        let Some(report) = Report::of(event) else {
            return Ok(false);
        };
        let key = keys::message(report.state.message_id());
        let Some(known) = self.records(&[key]).await?.remove(&key) else {
            return Ok(false);
        };
        Ok(known.is_changed_by(report))
    }

    async fn add_status(&self, db: &mut Db<'_>, event: &Event) -> Result<(), Error> {
        let Payload::Message(message) = event.payload() else {
            return Ok(());
        };
        let key = keys::message(&message.message_id);
        let scope = self.inbox.names.scope(db).await?;
        let known = Messages::read(db, &[key]).await?;
        for (namespace, _) in known.namespaces(key) {
            if scope.covers(namespace) {
                facts::add_reading(db, namespace, event).await?;
            }
        }
        Ok(())
    }

    fn narrow(&self, scope: &Scope, mut change: ConsentEvent) -> ConsentEvent {
        if let Some(namespace) = scope.namespace() {
            change = change.in_namespace(namespace);
        }
        if let Some(account_id) = &self.account_id {
            change = change.for_account(account_id);
        }
        change
    }

    /// Whether Sent acts on a text itself, so that you should not answer it: it is one of Sent's
    /// keywords, HELP and INFO included, or one that you have [added](Self::set_keyword).
    pub async fn is_keyword(&self, text: &str) -> Result<bool, Error> {
        let scope = self.inbox.scope().await?;
        let settings = self.look_up(|db| Box::pin(settings::read(db))).await?;
        Ok(settings
            .keywords_in(scope.namespace().unwrap_or_default())
            .contains(text))
    }

    /// Gives a word the meaning that your Sent account gives it, in this handle's namespace.
    /// `Unknown` takes an added word's meaning away again.
    ///
    /// Keywords are kept in the database. A change also counts for the texts that the inbox still
    /// has, so this reads them all again. That can add an opt-out or remove an opt-in, but it never
    /// does the opposite. Setting a word that is already set reads no texts.
    ///
    /// It fails if the word would keep another meaning, as Sent's own keywords always do, or if the
    /// handle's name differs from a known one only in case.
    pub async fn set_keyword(&self, word: &str, meaning: ConsentStatus) -> Result<(), Error> {
        let keyword = Keyword {
            namespace: self.inbox.scope().await?,
            word: word.trim().to_uppercase(),
            meaning,
        };
        let sweeper = &self.inbox.sweeper;
        // A service sets its keywords each time that it starts, and must not wait for an upgrade then.
        let settings = sweeper.settings().await?;
        check_keyword(&keyword, &settings)?;
        if settings.keywords.contains(&keyword) {
            return sweeper.finish_refold().await;
        }
        // A text that is an opt-out by today's keywords has to stay one.
        self.inbox.gate.wait(Need::Ledger).await?;
        self.inbox.refuse_misspelt_name().await?;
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
        self.inbox.sweeper.rebuild(&self.inbox.scope().await?).await
    }
}

fn check_keyword(keyword: &Keyword, settings: &Settings) -> Result<(), Error> {
    let Keyword {
        word,
        namespace,
        meaning,
    } = keyword;
    let mut after = Settings::default();
    let others = settings
        .keywords
        .iter()
        .filter(|other| other.namespace != *namespace);
    after.keywords = others.chain([keyword]).cloned().collect();
    let keywords = after.keywords_in(namespace.namespace().unwrap_or_default());
    let problem = if word.is_empty() {
        "a keyword cannot be empty".to_owned()
    } else if keywords.meaning(word) == *meaning
        && keywords.contains(word) == (*meaning != ConsentStatus::Unknown)
    {
        return Ok(());
    } else if Keywords::default().contains(word) {
        format!("{word:?} is one of Sent's own keywords, and Sent acts on it whatever is set here")
    } else {
        format!("{word:?} is set for a wider namespace too: change it there")
    };
    Err(Error::new(ErrorKind::InvalidConsent, problem))
}
