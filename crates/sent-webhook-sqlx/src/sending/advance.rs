//! One transaction in a send's life: records the last call's answer, and decides what comes next.
//!
//! It holds the send's row, so a withdrawal comes before it or after it. It holds the job's row, so a
//! status that it has not seen wakes the job after it.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    Event,
    ledger::{Consent, Verdict},
};
use tokio::time::Instant;

use super::{
    ReplyLimit, Sender,
    call::{Meaning, Response},
    line::Line,
    longest_wait,
    news::News,
    next::{Next, next},
};
use crate::{
    database::Db,
    error::{Error, ErrorKind, Result},
    facts::{self, Messages, consent::consents},
    model::{
        Ending, Entry, Lease, OfSend, Progress, Report, SendOutcome, SendReason, SendRecord,
        SendRow, Setting, Step, Tracked, Update, keys,
    },
    scope::Scope,
    tables::{
        events,
        leases::{self, Transition},
        messages, sends, settings,
    },
    time::{millis, timestamp},
};

/// Each refusal counts towards locking the key, so it is left alone for this long.
const REFUSED_KEY_PAUSE: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RATE_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RATE_PAUSE: Duration = Duration::from_secs(60 * 60);

/// A call that is to be made, now that its transaction has committed.
#[derive(Clone)]
pub(super) enum Call {
    Send {
        step: usize,
        /// Whether an earlier call may have been accepted.
        is_repeat: bool,
        /// A time before consent was read.
        checked_at: Instant,
    },
    Read {
        step: usize,
        message_id: String,
        asked_at: Timestamp,
    },
}

pub(super) enum Move {
    Call(Call),
    /// The transaction has ended the job's lease.
    Rest(Transition),
    /// The same, and it has stored the outcome.
    End {
        verdict: Verdict,
        time_to_delivery: Option<Duration>,
    },
    /// The send was erased, and its job is all that is left.
    Gone,
}

/// What the attempt may do next.
#[derive(Clone, Copy)]
pub(super) enum Means<'a> {
    Turn(&'a Line),
    /// It has given up its turn, and gets another from its next attempt.
    NoTurn,
    /// It has no key, for this reason.
    NoKey(&'a str),
}

pub(super) struct Advance<'a> {
    pub(super) sender: &'a Sender,
    pub(super) job: &'a Entry,
    pub(super) lease: Lease,
    pub(super) means: Means<'a>,
    pub(super) last: Option<&'a (Call, Response)>,
}

impl Advance<'_> {
    pub(super) async fn run(&self, db: &mut Db<'_>) -> Result<Move> {
        let Some((mut send, now)) = sends::lock_by_job(db, self.job.event_key()).await? else {
            return Ok(Move::Gone);
        };
        if !leases::lock(db, self.lease).await? {
            return Err(Error::new(
                ErrorKind::LeaseLost,
                "another attempt has the send",
            ));
        }
        if send.to_stored().ended_at.is_some() {
            return Ok(Move::Gone);
        }
        let now = timestamp(now);
        let stored = send.record.clone();
        if let Some((call, response)) = self.last {
            self.record(db, &mut send, call, &response.meaning, now)
                .await?;
        }
        let chosen = self.choose(db, &mut send, now).await?;
        if send.record != stored {
            sends::update(db, &[&send]).await?;
        }
        match &chosen {
            Move::Rest(transition) => drop(leases::end(db, &[self.lease], transition).await?),
            Move::End { .. } => drop(leases::end(db, &[self.lease], &Transition::Complete).await?),
            Move::Call(_) | Move::Gone => {}
        }
        tracing::trace!("committing a move");
        Ok(chosen)
    }

    async fn record(
        &self,
        db: &mut Db<'_>,
        send: &mut SendRow,
        call: &Call,
        meaning: &Meaning,
        now: Timestamp,
    ) -> Result<()> {
        let record = &mut send.record;
        let failures = record.setbacks;
        record.setbacks = 0;
        record.retry_at = None;
        match (call, meaning) {
            (&Call::Send { step, .. }, Meaning::Accepted { message_id }) => {
                record.steps[step].progress = Progress::Accepted {
                    at: now,
                    message_id: message_id.clone(),
                    read_at: None,
                };
                let update = self.tracking(send, &send.record.steps[step]);
                return messages::insert_updates(db, update.as_slice()).await;
            }
            (&Call::Send { step, .. }, Meaning::KeyConflict) => {
                record.steps[step].progress = Progress::Unknown(SendReason::KeyConflict);
                return Ok(());
            }
            (&Call::Read { step, asked_at, .. }, Meaning::Read(status)) => {
                if let Progress::Accepted { read_at, .. } = &mut record.steps[step].progress {
                    *read_at = Some(asked_at);
                }
                return add_if_news(db, &send.namespace, status.as_ref()).await;
            }
            _ => {}
        }

        if let &Call::Send {
            step, is_repeat, ..
        } = call
        {
            if !is_repeat && !matches!(meaning, Meaning::Unanswered) {
                record.steps[step].progress = Progress::Open;
            }
            if let Meaning::Refused(reason) = meaning {
                give_up(&mut record.steps[step], reason.clone());
                return Ok(());
            }
        }
        record.setbacks = failures;
        self.set_back(record, now);
        if let Means::Turn(line) = self.means
            && let Some(wait) = pause(db, line, meaning, now).await?
        {
            record.retry_at = now.checked_add(wait.min(longest_wait(record.queue()))).ok();
        }
        Ok(())
    }

    fn set_back(&self, record: &mut SendRecord, now: Timestamp) {
        record.setbacks = record.setbacks.saturating_add(1);
        let backoff = self.sender.backoff.at_most(longest_wait(record.queue()));
        // With no wait at all, the attempt would never end.
        let wait = backoff.after(record.setbacks).max(Duration::from_millis(1));
        record.retry_at = now.checked_add(wait).ok();
    }

    async fn choose(&self, db: &mut Db<'_>, send: &mut SendRow, now: Timestamp) -> Result<Move> {
        let news = News::read(db, send).await?;
        loop {
            let call = match next(&send.record, &news, now) {
                Next::SleepUntil(time) => return Ok(self.rest(now, time)),
                Next::End(ending) => return self.end(db, send, &news, ending).await,
                Next::GiveUp(step, reason) => {
                    give_up(&mut send.record.steps[step], reason);
                    send.record.setbacks = 0;
                    continue;
                }
                Next::StartFallback => {
                    send.record.steps[1].progress = Progress::Open;
                    continue;
                }
                Next::Call(step) => {
                    let checked_at = Instant::now();
                    if let Some(reason) = self.obstacle(db, send, now).await? {
                        give_up(&mut send.record.steps[step], reason);
                        continue;
                    }
                    let is_repeat = send.record.steps[step].may_have_left();
                    Call::Send {
                        step,
                        is_repeat,
                        checked_at,
                    }
                }
                Next::Ask(step) => Call::Read {
                    step,
                    message_id: send.record.steps[step]
                        .message_id()
                        .unwrap_or_default()
                        .to_owned(),
                    asked_at: now,
                },
            };
            match self.means {
                Means::NoTurn => return Ok(self.rest(now, now)),
                Means::NoKey(_) => self.set_back(&mut send.record, now),
                Means::Turn(line) => return self.start(db, line, send, call, now).await,
            }
        }
    }

    async fn obstacle(
        &self,
        db: &mut Db<'_>,
        send: &SendRow,
        now: Timestamp,
    ) -> Result<Option<SendReason>> {
        let record = &send.record;
        let names = self.sender.inbox.names.of(Scope::of(&send.namespace));
        let consent = consents(db, &names, None, std::slice::from_ref(&record.to)).await?;
        if consent.iter().any(Consent::is_opted_out) {
            return Ok(Some(SendReason::OptedOut));
        }
        if record.is_reply && !record.steps.iter().any(Step::may_have_left) {
            let ReplyLimit { replies, period } = self.sender.reply_limit;
            let since = timestamp(now.as_millisecond() - millis(period));
            if sends::count_replies(db, send, since, now.as_millisecond()).await? >= replies.into()
            {
                return Ok(Some(SendReason::ReplyLimit));
            }
        }
        Ok(None)
    }

    /// Lets a call go ahead, unless its key is paused.
    async fn start(
        &self,
        db: &mut Db<'_>,
        line: &Line,
        send: &mut SendRow,
        call: Call,
        now: Timestamp,
    ) -> Result<Move> {
        let names = [line.key.to_string(), line.profile.to_string()];
        let paused_until = settings::paused_until(db, &names).await?.map(timestamp);
        if let Some(until) = paused_until.filter(|&until| until > now) {
            // It wakes to see whether it has expired, or its key has been replaced.
            let expiry = Some(send.record.expires_at).filter(|&expiry| expiry > now);
            let longest = longest_wait(send.record.queue());
            return Ok(self.rest(now, until.min(now + longest).min(expiry.unwrap_or(until))));
        }
        if let Call::Send {
            step,
            is_repeat: false,
            ..
        } = call
        {
            send.record.steps[step].progress = Progress::InDoubt(now);
        }
        Ok(Move::Call(call))
    }

    fn rest(&self, now: Timestamp, until: Timestamp) -> Move {
        // The database counts in milliseconds, and a job that woke early would only sleep again.
        let delay = until.duration_since(now).unsigned_abs() + Duration::from_micros(999);
        let trouble = match (self.means, self.last) {
            (Means::NoKey(why), _) => Some(why),
            (_, Some((_, response)))
                if !matches!(
                    response.meaning,
                    Meaning::Accepted { .. } | Meaning::Read(_)
                ) =>
            {
                Some(response.summary.as_str())
            }
            _ => None,
        };
        Move::Rest(match trouble {
            Some(error) => Transition::Postpone {
                delay,
                error: error.into(),
            },
            None => Transition::Sleep(delay),
        })
    }

    async fn end(
        &self,
        db: &mut Db<'_>,
        send: &mut SendRow,
        news: &News,
        ending: Ending,
    ) -> Result<Move> {
        let outcome = news.outcome(&send.record, &ending);
        let took = news
            .delivery()
            .map(|delivery| delivery.at.duration_since(send.record.leaves_at()));
        send.record.ending = Some(ending);
        let steps = send.record.steps.iter();
        let verdicts: Vec<_> = steps.filter_map(|step| self.tracking(send, step)).collect();
        messages::insert_updates(db, &verdicts).await?;
        let job = outcome.to_job(&send.namespace, SendOutcome::event_key_of_send(send.job));
        events::insert_outcomes(db, &[job]).await?;
        Ok(Move::End {
            verdict: outcome.verdict,
            time_to_delivery: took.map(|took| took.try_into().unwrap_or_default()),
        })
    }

    /// Tells the ledger which send a message belongs to and, once there is one, its verdict.
    fn tracking(&self, send: &SendRow, step: &Step) -> Option<Update> {
        let record = &send.record;
        let at = step.accepted_at()?;
        let tracked = Tracked {
            at,
            to: record.to.clone(),
            reference: Some(record.reference.clone()),
            timeout: record.timeout,
            settle: record.settle,
            grace: Duration::ZERO,
            deadline: None,
            put_off_until: None,
            verdict: record.ending.as_ref().map(|ending| ending.verdict),
            send: Some(OfSend {
                job: self.job.id().0,
                is_reply: record.is_reply,
            }),
        };
        Some(
            Report::of_tracking(step.message_id()?, tracked)
                .to_update(&send.namespace, at.as_millisecond()),
        )
    }
}

fn give_up(step: &mut Step, reason: SendReason) {
    step.progress = if step.may_have_left() {
        Progress::Unknown(reason)
    } else {
        Progress::NotSent(reason)
    };
}

/// Pauses the key on every replica, if the answer asks for that. Returns for how long.
async fn pause(
    db: &mut Db<'_>,
    line: &Line,
    meaning: &Meaning,
    now: Timestamp,
) -> Result<Option<Duration>> {
    let (key, wait) = match meaning {
        Meaning::KeyRefused => (line.key, REFUSED_KEY_PAUSE),
        Meaning::Forbidden => (line.profile, REFUSED_KEY_PAUSE),
        Meaning::RateLimited(wait) => (
            line.profile,
            wait.unwrap_or(DEFAULT_RATE_PAUSE).min(LONGEST_RATE_PAUSE),
        ),
        _ => return Ok(None),
    };
    let key = key.to_string();
    let until = now.as_millisecond() + millis(wait);
    if settings::paused_until(db, std::slice::from_ref(&key)).await? < Some(until) {
        settings::write(db, &Setting::Pause { key, until }).await?;
    }
    // A `Retry-After` of 0 must not make the calls spin.
    Ok(Some(wait).filter(|wait| !wait.is_zero()))
}

/// Adding a failure again would make it settle again.
async fn add_if_news(db: &mut Db<'_>, namespace: &str, status: Option<&Event>) -> Result<()> {
    let Some((event, report)) = status.and_then(|event| Some((event, Report::of(event)?))) else {
        return Ok(());
    };
    let key = keys::message(report.state.message_id());
    let known = Messages::read(db, &[key]).await?;
    if known
        .get(key, namespace)
        .is_none_or(|known| known.is_changed_by(report))
    {
        facts::add_reading(db, namespace, event).await?;
    }
    Ok(())
}
