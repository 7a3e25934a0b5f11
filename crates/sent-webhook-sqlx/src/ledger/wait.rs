//! Waits for a message's verdict. All the calls on one ledger and its clones share each poll.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{internal::Terms, ledger::PhoneNumber};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use super::{
    Ledger,
    track::{DEFAULT_SETTLE, check_id},
};
use crate::{
    database::Db,
    error::Error,
    facts::Messages,
    model::{SendOutcome, keys},
    mutex::lock,
    tables::settings,
    time::{CENTURY, timestamp},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The next poll, which calls can still join.
#[derive(Default)]
pub(super) struct Waiters(Mutex<Option<Arc<Poll>>>);

struct Poll {
    starts_at: Instant,
    ids: Mutex<Vec<String>>,
    answer: OnceCell<Result<Arc<Answer>, Error>>,
}

struct Answer {
    /// By the database's clock, and from before the messages were read.
    now: Timestamp,
    messages: Messages,
}

impl Poll {
    fn at(starts_at: Instant) -> Arc<Self> {
        Arc::new(Self {
            starts_at,
            ids: Mutex::default(),
            answer: OnceCell::new(),
        })
    }
}

impl Waiters {
    fn join(&self, id: &str) -> Arc<Poll> {
        let mut next = lock(&self.0);
        let poll = next.get_or_insert_with(|| Poll::at(Instant::now()));
        lock(&poll.ids).push(id.to_owned());
        Arc::clone(poll)
    }

    /// Later calls join the poll after this one.
    fn close(&self, poll: &Arc<Poll>) -> Vec<String> {
        let mut next = lock(&self.0);
        if next.as_ref().is_some_and(|next| Arc::ptr_eq(next, poll)) {
            *next = Some(Poll::at(Instant::now() + POLL_INTERVAL));
        }
        lock(&poll.ids).clone()
    }
}

impl std::fmt::Debug for Waiters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Waiters").finish_non_exhaustive()
    }
}

async fn read(db: &mut Db<'_>, ids: &[String]) -> Result<Answer, Error> {
    let now = timestamp(settings::now(db).await?);
    let keys: Vec<_> = ids.iter().map(|id| keys::message(id)).collect();
    let mut messages = Messages::read(db, &keys).await?;
    messages.add_chains(db, ids).await?;
    Ok(Answer { now, messages })
}

impl Ledger {
    /// Waits for a message's outcome, for a request that cannot go on without it. After `timeout`,
    /// it is [`TimedOut`](crate::Verdict::TimedOut), or [`Undelivered`](crate::Verdict::Undelivered) if it has failed.
    ///
    /// The message need not be tracked, and this raises no job. It follows the same rule as
    /// [`track`](Self::track), so a failure is given a minute for another route unless the message is
    /// tracked with another [`settle`](crate::Tracking::settle). It looks every 100 ms, whichever
    /// replica gets the webhook, and holds no connection meanwhile.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use sent_webhook_sqlx::{Error, Ledger, Verdict};
    ///
    /// async fn code_has_arrived(ledger: &Ledger, message_id: &str) -> Result<bool, Error> {
    ///     let outcome = ledger.wait(message_id, Duration::from_secs(20)).await?;
    ///     Ok(outcome.verdict() == Verdict::Delivered)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`track`](Self::track).
    pub async fn wait(&self, message_id: &str, timeout: Duration) -> Result<SendOutcome, Error> {
        let ends_at = Instant::now() + timeout.min(CENTURY);
        check_id(message_id)?;
        let namespace = self.look_up(|db| Box::pin(self.own_namespace(db))).await?;
        loop {
            let is_over = Instant::now() >= ends_at;
            let answer = match self.poll(message_id).await {
                Err(error) if error.is_transient() && !is_over => continue,
                answer => answer?,
            };
            answer.messages.check(&[keys::message(message_id)])?;
            if let Some(outcome) = Self::outcome_by(
                &answer,
                &namespace,
                message_id,
                is_over.then_some(answer.now),
            ) {
                return Ok(outcome);
            }
        }
    }

    /// Whichever call comes first makes the poll. If it is dropped meanwhile, another does.
    async fn poll(&self, id: &str) -> Result<Arc<Answer>, Error> {
        let poll = self.waiters.join(id);
        let answer = poll.answer.get_or_init(async || {
            sleep_until(poll.starts_at).await;
            let ids = self.waiters.close(&poll);
            self.look_up(|db| Box::pin(read(db, &ids)))
                .await
                .map(Arc::new)
        });
        answer.await.clone()
    }

    fn outcome_by(
        answer: &Answer,
        namespace: &str,
        id: &str,
        deadline: Option<Timestamp>,
    ) -> Option<SendOutcome> {
        let key = keys::message(id);
        let record = answer.messages.get(key, namespace);
        let tracked = record.and_then(|record| record.tracked());
        let terms = Terms {
            tracked_at: answer.now,
            timeout: CENTURY,
            settle: tracked.map_or(DEFAULT_SETTLE, |tracked| tracked.settle),
            put_off_until: None,
            deadline,
        };
        let forecast = answer.messages.forecast(key, namespace, &terms);
        if forecast.rests_on_silence && forecast.due_at > answer.now {
            return None;
        }
        let state = record.map(|record| record.state().clone());
        let recipient = state.as_ref().and_then(|state| state.recipient());
        Some(SendOutcome {
            verdict: forecast.verdict,
            message_id: id.trim().to_owned(),
            recipient: recipient.and_then(PhoneNumber::from_payload),
            reference: tracked.and_then(|tracked| tracked.reference.clone()),
            state,
            send: None,
        })
    }
}
