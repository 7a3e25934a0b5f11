//! Removes what the search has found, in an order that a second call can finish.

use sent_webhook::ledger::PhoneNumber;
use serde::Serialize;
use tokio::time::Instant;

use super::search::{Found, with_record};
use crate::{
    Error, Inbox, JobId, SendOutcome,
    backend::{Backend, Extension, Fact, KeyBytes},
    executor::Operation,
    ledger::facts,
    schema,
    time::timestamp,
};

/// Rows changed by one transaction, so that it never holds up a push for long.
const BATCH_SIZE: usize = 100;

/// What [`Inbox::erase`] did. That method has an example.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The person's own rows, which are now done and empty.
    pub rows: u64,
    /// Other contacts' rows, from which the number was removed.
    pub mentions: u64,
    /// The rows that were deleted from the ledger.
    pub ledger_rows: u64,
    /// Whether they had opted out. If so, the ledger still says so.
    pub opt_out_kept: bool,
}

impl Inbox {
    /// Removes a person from the inbox, the ledger and its tables for SQL, within this handle's
    /// namespace. Every [spelling](PhoneNumber::spellings) of the number counts.
    ///
    /// Their rows become done, with the body `{}`. A job that is running on one can no longer
    /// commit, and a message to them that is tracked gets no outcome. What remains is the rows' ids, keys and times, hashes of the number and of their
    /// message and contact ids, and any opt-out that stands. Someone who has the database can
    /// find a number from its hash by trying them all. Events that arrive later are stored as usual.
    ///
    /// It reads the whole inbox and ledger, but writes in small batches and does not hold up pushes.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// let inbox = sent_webhook_sqlx::Inbox::open("sqlite:inbox.db").await?;
    /// let number = "+1 555 555 0142".parse()?;
    /// println!("{} events are held", inbox.export(&number).await?.entries.len());
    /// println!("{} were erased", inbox.erase(&number).await?.rows);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database failed, and calling it again finishes the work. If the role may not create the
    /// tables that record erasures, the error has the SQL to run.
    pub async fn erase(&self, number: &PhoneNumber) -> Result<Erased, Error> {
        schema::install(&self.executor, Extension::Erasures).await?;
        let until = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.now()))
            .await?;
        // A trigger takes the person out of the tables for SQL.
        self.triggers.check().await?;
        self.triggers.require_for_ledger()?;
        // A row that is about to be emptied may say something about others too.
        self.keeper.rights().await?;
        self.keeper.fold_waiting().await?;
        let found = self.find_person(number, timestamp(until)).await?;

        // The records come first, so that a second call can finish what this one begins.
        self.record_erasure(&found, until).await?;
        let opt_outs = found.consent.standing_opt_outs(&found.person)?;
        let keep = self.executor.run(Operation::TRANSACTION, |db| {
            Box::pin(self.keep_opt_outs(db, &found, &opt_outs))
        });
        keep.await?;

        self.empty_rows(&found.own).await?;
        for &id in &found.mentions {
            self.remove_mention(&found, id).await?;
        }
        let mut erased = Erased {
            rows: found.own.len() as u64,
            mentions: found.mentions.len() as u64,
            ledger_rows: 0,
            opt_out_kept: !opt_outs.is_empty(),
        };
        if found.has_ledger {
            self.erase_from_ledger(&found, until, &mut erased).await?;
        }
        Ok(erased)
    }

    async fn record_erasure(&self, found: &Found, until: i64) -> Result<(), Error> {
        let person = facts::number_key(&found.person.number);
        for keys in found.person.own_keys().chunks(BATCH_SIZE) {
            let started = Instant::now();
            let record = self.executor.run(Operation::WRITE, |db| {
                Box::pin(db.record_erasure(&self.scope, person, keys, until))
            });
            record.await?;
            self.executor.give_way(started).await;
        }
        Ok(())
    }

    async fn keep_opt_outs(
        &self,
        db: &mut (dyn Backend + '_),
        found: &Found,
        opt_outs: &[Fact],
    ) -> Result<(), Error> {
        let numbers = found.person.number_keys();
        db.replace_erased_opt_outs(&self.scope, &numbers, opt_outs)
            .await?;
        if found.has_ledger {
            db.insert_facts(opt_outs).await?;
        }
        Ok(())
    }

    async fn empty_rows(&self, ids: &[JobId]) -> Result<(), Error> {
        for ids in ids.chunks(BATCH_SIZE) {
            let ids: Vec<i64> = ids.iter().map(|&id| id.into()).collect();
            let started = Instant::now();
            self.executor
                .run(Operation::WRITE, |db| Box::pin(db.erase_rows(&ids)))
                .await?;
            self.keeper.report(ids.len());
            self.executor.give_way(started).await;
        }
        Ok(())
    }

    async fn remove_mention(&self, found: &Found, id: JobId) -> Result<(), Error> {
        let Some(entry) = self.get(id).await? else {
            return Ok(());
        };
        let body = found.person.redact(entry.body());
        let body = body.as_ref().map_or(&entry.body()[..], String::as_bytes);
        let error = found
            .person
            .redact(entry.last_error().unwrap_or_default().as_bytes());
        let error = error.as_ref().map(String::as_bytes);
        let started = Instant::now();
        let rewrite = self.executor.run(Operation::WRITE, |db| {
            Box::pin(db.rewrite_row(id.into(), body, error))
        });
        rewrite.await?;
        self.keeper.report(1);
        self.executor.give_way(started).await;
        Ok(())
    }

    /// A trigger deletes the rows of the tables for SQL with the facts.
    async fn erase_from_ledger(
        &self,
        found: &Found,
        until: i64,
        erased: &mut Erased,
    ) -> Result<(), Error> {
        // Waits for any process that read a body before it was emptied, and is folding it in.
        self.keeper.fold_waiting().await?;
        for keys in found.message_keys.chunks(BATCH_SIZE) {
            let delete = self
                .keeper
                .step(|db| Box::pin(self.delete_messages(db, found, keys, until)));
            erased.ledger_rows += delete.await?;
        }
        let replace = self
            .keeper
            .step(|db| Box::pin(self.replace_consent(db, found, until)));
        let (deleted, opt_out_kept) = replace.await?;
        erased.ledger_rows += deleted;
        erased.opt_out_kept = opt_out_kept;
        Ok(())
    }

    async fn delete_messages(
        &self,
        db: &mut (dyn Backend + '_),
        found: &Found,
        keys: &[KeyBytes],
        until: i64,
    ) -> Result<u64, Error> {
        let mut facts = db.facts(&self.scope, keys).await?;
        facts.retain(|fact| fact.received_at <= until && found.owns(fact));
        // An outcome may have been raised since the search. None can be after this commit.
        let outcomes: Vec<_> = facts
            .iter()
            .map(|fact| SendOutcome::event_key(&fact.namespace, fact.key))
            .collect();
        let jobs = db.ids_with_event_keys(&outcomes).await?;
        db.erase_rows(&jobs).await?;
        db.delete_facts(&facts).await
    }

    /// Replaces the person's consent facts with the opt-outs that stand, in one transaction so that
    /// those are never absent. Returns how many facts went, and whether any opt-out stands.
    async fn replace_consent(
        &self,
        db: &mut (dyn Backend + '_),
        found: &Found,
        until: i64,
    ) -> Result<(u64, bool), Error> {
        let keys = [found.person.number_keys(), found.contact_keys.clone()].concat();
        let mut facts = db.facts(&self.scope, &keys).await?;
        // A STOP may have been committed since the search.
        let mut consent = found.consent.clone();
        consent.add(&found.person, &facts)?;
        let opt_outs = consent.standing_opt_outs(&found.person)?;

        facts.retain(|fact| {
            fact.received_at <= until && found.owns(fact) && !opt_outs.contains(fact)
        });
        let deleted = db.delete_facts(&facts).await?;
        self.keep_opt_outs(db, found, &opt_outs).await?;
        Ok((deleted, !opt_outs.is_empty()))
    }
}

impl Found {
    pub(super) fn owns(&self, fact: &Fact) -> bool {
        self.person.number_keys().contains(&fact.key)
            || with_record(fact, |record| self.person.owns(record))
    }
}
