//! Where sends stand. It only reads.

use std::time::Duration;

use sent_webhook::ledger::{PhoneNumber, Verdict};
use tokio::time::{Instant, sleep_until};

use super::Outbox;
use crate::{
    database::{Db, Operation},
    error::{Error, ErrorKind},
    model::{Ending, SendOutcome, SendRow, SendState, StoredSend},
    scope::Scope,
    sending::News,
    tables::sends,
    time::CENTURY,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The sends for [`Outbox::list`], which has an example: by default, the newest 100.
#[derive(Clone, Debug)]
#[must_use]
pub struct SendFilter {
    state: Option<SendState>,
    to: Option<PhoneNumber>,
    reference: Option<String>,
    limit: usize,
}

impl Default for SendFilter {
    fn default() -> Self {
        Self {
            state: None,
            to: None,
            reference: None,
            limit: 100,
        }
    }
}

impl SendFilter {
    /// Only sends in this state.
    pub fn state(mut self, state: SendState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only sends to this contact.
    pub fn to(mut self, number: PhoneNumber) -> Self {
        self.to = Some(number);
        self
    }

    /// Only sends with this reference, of which each tenant can have one.
    pub fn reference(mut self, reference: &str) -> Self {
        self.reference = Some(reference.to_owned());
        self
    }

    /// At most this many.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }
}

impl Outbox {
    /// Where a send stands, or `None` if none has that reference.
    ///
    /// # Errors
    ///
    /// The handle covers several tenants, its name looks mistyped, or the database failed.
    pub async fn get(&self, reference: &str) -> Result<Option<StoredSend>, Error> {
        let read = self.inbox.database.run(Operation::LOOKUP, |db| {
            Box::pin(async move {
                let key = SendRow::key_of(&self.namespace(db).await?, reference);
                sends::read(db, &[key]).await
            })
        });
        Ok(read.await?.first().map(SendRow::to_stored))
    }

    /// Lists sends, newest first.
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{Error, Outbox, SendFilter, SendState};
    ///
    /// async fn print_queued(outbox: &Outbox) -> Result<(), Error> {
    ///     for send in outbox.list(&SendFilter::default().state(SendState::Queued)).await? {
    ///         println!("{} is due at {}", send.reference, send.due_at);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get), unless the handle is [for all tenants](Self::for_all_tenants).
    pub async fn list(&self, filter: &SendFilter) -> Result<Vec<StoredSend>, Error> {
        let database = &self.inbox.database;
        let mut inbox = self.inbox.clone();
        if !inbox.names.is_for_all_tenants() {
            let namespace = database.run(Operation::LOOKUP, |db| Box::pin(self.namespace(db)));
            inbox = inbox.in_scope(Scope::of(&namespace.await?));
        }
        let scope = &inbox.scope().await?;
        let rows = match (&filter.reference, &filter.to) {
            (_, Some(number)) => inbox.sends_to(number).await?.into_iter().rev().collect(),
            (Some(reference), None) => {
                database
                    .run(Operation::LOOKUP, |db| {
                        Box::pin(sends::with_reference(db, scope, reference))
                    })
                    .await?
            }
            (None, None) => {
                database
                    .run(Operation::SCAN, |db| {
                        Box::pin(sends::list(db, scope, filter.state, filter.limit))
                    })
                    .await?
            }
        };
        let all = rows.iter().map(SendRow::to_stored);
        let wanted = all
            .filter(|send| filter.state.is_none_or(|state| send.state == state))
            .filter(|send| {
                filter
                    .reference
                    .as_ref()
                    .is_none_or(|own| send.reference == *own)
            });
        Ok(wanted.take(filter.limit).collect())
    }

    /// Waits for a send's outcome, for a request that cannot go on without it, as with a one-time code.
    ///
    /// After `timeout` it gives [`TimedOut`](Verdict::TimedOut). The send goes on all the same, and
    /// `on_outcome` gets its real outcome. It looks every 100 ms at first, and every second later on.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use sent_webhook_sqlx::{Error, Outbox, Outgoing, Verdict};
    ///
    /// async fn arrives(outbox: &Outbox, code: Outgoing) -> Result<bool, Error> {
    ///     let send = outbox.send(code).await?;
    ///     let outcome = outbox.wait(&send.reference, Duration::from_secs(20)).await?;
    ///     Ok(outcome.verdict() == Verdict::Delivered)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`NoSuchSend`](ErrorKind::NoSuchSend) if none has that reference, or it was withdrawn. Otherwise
    /// as for [`get`](Self::get).
    pub async fn wait(&self, reference: &str, timeout: Duration) -> Result<SendOutcome, Error> {
        let started = Instant::now();
        let ends_at = started + timeout.min(CENTURY);
        let database = &self.inbox.database;
        let namespace = database
            .run(Operation::LOOKUP, |db| Box::pin(self.namespace(db)))
            .await?;
        loop {
            let is_over = Instant::now() >= ends_at;
            let look = database.run(Operation::LOOKUP, |db| {
                Box::pin(look(db, &namespace, reference))
            });
            match look.await {
                Ok(Look::Ended(outcome)) => return Ok(outcome),
                Ok(Look::SoFar(outcome)) if is_over => return Ok(outcome),
                Err(error) if is_over || !error.is_transient() => return Err(error),
                Ok(Look::SoFar(_)) | Err(_) => {}
            }
            let pause = (started.elapsed() / 10).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            sleep_until(ends_at.min(Instant::now() + pause)).await;
        }
    }
}

enum Look {
    Ended(SendOutcome),
    SoFar(SendOutcome),
}

async fn look(db: &mut Db<'_>, namespace: &str, reference: &str) -> Result<Look, Error> {
    let row = sends::read(db, &[SendRow::key_of(namespace, reference)])
        .await?
        .pop();
    let Some(row) = row.filter(|row| row.record.state() != SendState::Withdrawn) else {
        let message = format!("no send has the reference {reference:?}, or it was withdrawn");
        return Err(Error::new(ErrorKind::NoSuchSend, message));
    };
    let record = &row.record;
    let news = News::read(db, &row).await?;
    // A delivery is certain, so there is no need to wait for the send's job.
    if let Some(ending) = record.ending.clone().or_else(|| news.delivery()) {
        return Ok(Look::Ended(news.outcome(record, &ending)));
    }
    let unknown = Ending {
        at: record.created_at,
        verdict: Verdict::TimedOut,
        reason: None,
        step: record
            .steps
            .iter()
            .rposition(|step| step.message_id().is_some())
            .unwrap_or(0),
    };
    Ok(Look::SoFar(news.outcome(record, &unknown)))
}
