//! Waits for a message's verdict. All the calls of a process share each poll.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{
    internal::{Terms, forecast},
    ledger::{PhoneNumber, Verdict},
};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use super::{
    SendOutcome,
    evidence::Evidence,
    track::{DEFAULT_SETTLE, check_id},
};
use crate::{
    Error, Ledger,
    executor::Operation,
    ledger::facts::message_key,
    mutex::lock,
    time::{CENTURY, timestamp},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The next poll, which calls can still join.
#[derive(Default)]
pub(in crate::ledger) struct Waiters(Mutex<Option<Arc<Poll>>>);

struct Poll {
    starts_at: Instant,
    wanted: Mutex<Wanted>,
    answer: OnceCell<Result<Arc<Answer>, Error>>,
}

#[derive(Clone, Default)]
struct Wanted {
    ids: Vec<String>,
    thoroughness: Thoroughness,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Thoroughness {
    /// It may miss a resend that has only just shown up.
    #[default]
    Quick,
    /// It first brings the tables up to date.
    Full,
}

struct Answer {
    /// By the database's clock, and from before the evidence was read.
    now: Timestamp,
    evidence: Evidence,
    thoroughness: Thoroughness,
}

impl Poll {
    fn at(starts_at: Instant) -> Arc<Self> {
        Arc::new(Self {
            starts_at,
            wanted: Mutex::default(),
            answer: OnceCell::new(),
        })
    }
}

impl Waiters {
    fn join(&self, id: &str, thoroughness: Thoroughness) -> Arc<Poll> {
        let mut next = lock(&self.0);
        let poll = next.get_or_insert_with(|| Poll::at(Instant::now()));
        let mut wanted = lock(&poll.wanted);
        wanted.ids.push(id.to_owned());
        wanted.thoroughness = wanted.thoroughness.max(thoroughness);
        Arc::clone(poll)
    }

    /// Later calls join the poll after this one.
    fn close(&self, poll: &Arc<Poll>) -> Wanted {
        let mut next = lock(&self.0);
        if next.as_ref().is_some_and(|next| Arc::ptr_eq(next, poll)) {
            *next = Some(Poll::at(Instant::now() + POLL_INTERVAL));
        }
        lock(&poll.wanted).clone()
    }
}

impl Ledger {
    /// Waits for a message's outcome, for a request that cannot go on without it. After `timeout`,
    /// it is [`TimedOut`](Verdict::TimedOut), or [`Undelivered`](Verdict::Undelivered) if it has failed.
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
        self.require_tables().await?;
        let check = self.inbox.executor.run(Operation::LOOKUP, |db| {
            Box::pin(self.require_own_events(db))
        });
        check.await?;

        let mut thoroughness = Thoroughness::Quick;
        loop {
            let is_over = Instant::now() >= ends_at;
            if is_over {
                thoroughness = Thoroughness::Full;
            }
            let answer = self.poll(message_id, thoroughness).await?;
            let deadline = is_over.then_some(answer.now);
            thoroughness = match self.outcome_by(&answer, message_id, deadline) {
                Some(outcome) if outcome.verdict == Verdict::Delivered => return Ok(outcome),
                Some(outcome) if answer.thoroughness == Thoroughness::Full => return Ok(outcome),
                Some(_) => Thoroughness::Full,
                None => Thoroughness::Quick,
            };
        }
    }

    /// Whichever call comes first makes the poll. If it is dropped meanwhile, another does.
    async fn poll(&self, id: &str, thoroughness: Thoroughness) -> Result<Arc<Answer>, Error> {
        let waiters = self.inbox.keeper.waiters();
        let poll = waiters.join(id, thoroughness);
        let answer = poll.answer.get_or_init(async || {
            sleep_until(poll.starts_at).await;
            self.answer(waiters.close(&poll)).await.map(Arc::new)
        });
        answer.await.clone()
    }

    async fn answer(&self, wanted: Wanted) -> Result<Answer, Error> {
        let now = self
            .inbox
            .executor
            .run(Operation::LOOKUP, |db| Box::pin(db.now()));
        let now = timestamp(now.await?);
        let keys: Vec<_> = wanted.ids.iter().map(|id| message_key(id)).collect();
        let read = || self.look_up(|db| Box::pin(Evidence::read(db, &keys, &wanted.ids)));
        let mut answer = Answer {
            now,
            evidence: read().await?,
            thoroughness: wanted.thoroughness,
        };
        if wanted.thoroughness == Thoroughness::Full || answer.evidence.has_failure() {
            self.refresh_tables().await?;
            answer.evidence = read().await?;
            answer.thoroughness = Thoroughness::Full;
        }
        Ok(answer)
    }

    fn outcome_by(
        &self,
        answer: &Answer,
        id: &str,
        deadline: Option<Timestamp>,
    ) -> Option<SendOutcome> {
        let key = message_key(id);
        let case = answer.evidence.case(key, self.own_namespace());
        let tracked = case.and_then(|case| Some(&case.tracking.as_ref()?.tracked));
        let terms = Terms {
            tracked_at: answer.now,
            timeout: CENTURY,
            settle: tracked.map_or(DEFAULT_SETTLE, |tracked| tracked.settle),
            put_off_until: None,
            deadline,
        };
        let forecast = forecast(&terms, &answer.evidence.chain(key, self.own_namespace()));
        if forecast.rests_on_silence && forecast.due_at > answer.now {
            return None;
        }
        let state = case.map(|case| case.state.clone());
        let recipient = state.as_ref().and_then(|state| state.recipient());
        Some(SendOutcome {
            verdict: forecast.verdict,
            message_id: id.trim().to_owned(),
            recipient: recipient.and_then(PhoneNumber::from_payload),
            reference: tracked.and_then(|tracked| tracked.reference.clone()),
            state,
        })
    }
}
