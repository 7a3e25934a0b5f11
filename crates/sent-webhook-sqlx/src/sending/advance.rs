//! One move in a send's life: records the last call's answer, and decides what comes next. `batch` has locked
//! the send, and saves the result.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use sent_webhook::{Event, dedupe::Key, ledger::Verdict};
use tokio::time::Instant;

use super::{
    ReplyLimit,
    call::{Meaning, Response},
    line::Line,
    longest_wait,
    news::News,
    next::{Next, next},
};
use crate::{
    backoff::Backoff,
    database::Db,
    error::Result,
    facts::{self, Messages},
    model::{
        Ending, Lease, NewEvent, OfSend, Progress, Report, SendOutcome, SendReason, SendRecord,
        SendRow, Setting, Step, Tracked, Update, keys,
    },
    tables::{leases::Transition, sends, settings},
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
    /// Another attempt has the send.
    LeaseLost,
}

impl Move {
    /// How it ends the job's lease, if it does.
    pub(super) fn transition(&self) -> Option<&Transition> {
        match self {
            Self::Rest(transition) => Some(transition),
            Self::End { .. } => Some(&Transition::Complete),
            Self::Call(_) | Self::Gone | Self::LeaseLost => None,
        }
    }
}

/// What the attempt may do next.
#[derive(Clone)]
pub(super) enum Means {
    Turn(Arc<Line>),
    /// It has given up its turn, and gets another from its next attempt.
    NoTurn,
    /// It has no key, for this reason.
    NoKey(String),
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) reply_limit: ReplyLimit,
    pub(super) backoff: Backoff,
}

/// An attempt's request for its send's next move.
pub(super) struct Advance {
    /// The job's event key.
    pub(super) job: Key,
    pub(super) lease: Lease,
    pub(super) means: Means,
    pub(super) last: Option<(Call, Response)>,
}

#[derive(Clone, Copy)]
pub(super) struct Permission {
    pub(super) is_opted_out: bool,
    /// A time before consent was read.
    pub(super) checked_at: Instant,
}

/// Until when each line is paused, by its profile, for those that a transaction has asked about.
pub(super) type Pauses = HashMap<Key, Option<Timestamp>>;

/// A send that is locked, and what is to be stored with it.
pub(super) struct Moving<'a> {
    pub(super) advance: &'a Advance,
    rules: &'a Rules,
    now: Timestamp,
    stored: SendRecord,
    pub(super) send: SendRow,
    pub(super) updates: Vec<Update>,
    pub(super) outcome: Option<NewEvent>,
}

impl<'a> Moving<'a> {
    pub(super) fn new(
        advance: &'a Advance,
        rules: &'a Rules,
        send: SendRow,
        now: Timestamp,
    ) -> Self {
        Self {
            advance,
            rules,
            now,
            stored: send.record.clone(),
            send,
            updates: Vec::new(),
            outcome: None,
        }
    }

    pub(super) fn changed_row(&self) -> Option<&SendRow> {
        Some(&self.send).filter(|send| send.record != self.stored)
    }

    pub(super) async fn record_last_call(&mut self, db: &mut Db<'_>) -> Result<()> {
        let Some((call, Response { meaning, .. })) = &self.advance.last else {
            return Ok(());
        };
        let record = &mut self.send.record;
        let failures = record.setbacks;
        record.setbacks = 0;
        record.retry_at = None;
        match (call, meaning) {
            (&Call::Send { step, .. }, Meaning::Accepted { message_id }) => {
                record.steps[step].progress = Progress::Accepted {
                    at: self.now,
                    message_id: message_id.clone(),
                    read_at: None,
                };
                self.track(step);
                return Ok(());
            }
            (&Call::Send { step, .. }, Meaning::KeyConflict) => {
                record.steps[step].progress = Progress::Unknown(SendReason::KeyConflict);
                return Ok(());
            }
            (&Call::Read { step, asked_at, .. }, Meaning::Read(status)) => {
                if let Progress::Accepted { read_at, .. } = &mut record.steps[step].progress {
                    *read_at = Some(asked_at);
                }
                return add_if_news(db, &self.send.namespace, status.as_ref()).await;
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
        self.set_back();
        if let Means::Turn(line) = &self.advance.means
            && let Some(wait) = pause(db, line, meaning, self.now).await?
        {
            let record = &mut self.send.record;
            record.retry_at = self
                .now
                .checked_add(wait.min(longest_wait(record.queue())))
                .ok();
        }
        Ok(())
    }

    fn set_back(&mut self) {
        let record = &mut self.send.record;
        record.setbacks = record.setbacks.saturating_add(1);
        let backoff = self.rules.backoff.at_most(longest_wait(record.queue()));
        // With no wait at all, the attempt would never end.
        let wait = backoff.after(record.setbacks).max(Duration::from_millis(1));
        record.retry_at = self.now.checked_add(wait).ok();
    }

    pub(super) async fn choose(
        &mut self,
        db: &mut Db<'_>,
        news: &News,
        permission: Permission,
        pauses: &mut Pauses,
    ) -> Result<Move> {
        loop {
            let call = match next(&self.send.record, news, self.now) {
                Next::SleepUntil(time) => return Ok(self.rest(time)),
                Next::End(ending) => return Ok(self.end(news, ending)),
                Next::GiveUp(step, reason) => {
                    give_up(&mut self.send.record.steps[step], reason);
                    self.send.record.setbacks = 0;
                    continue;
                }
                Next::StartFallback => {
                    self.send.record.steps[1].progress = Progress::Open;
                    continue;
                }
                Next::StopFallback => {
                    self.send.record.steps[1].progress = Progress::InReserve(Duration::ZERO);
                    self.send.record.setbacks = 0;
                    continue;
                }
                Next::Call(step) => {
                    if let Some(reason) = self.obstacle(db, permission).await? {
                        give_up(&mut self.send.record.steps[step], reason);
                        continue;
                    }
                    Call::Send {
                        step,
                        is_repeat: self.send.record.steps[step].may_have_left(),
                        checked_at: permission.checked_at,
                    }
                }
                Next::Ask(step) => Call::Read {
                    step,
                    message_id: self.send.record.steps[step]
                        .message_id()
                        .unwrap_or_default()
                        .to_owned(),
                    asked_at: self.now,
                },
            };
            match &self.advance.means {
                Means::NoTurn => return Ok(self.rest(self.now)),
                Means::NoKey(_) => self.set_back(),
                Means::Turn(line) => {
                    return Ok(self.start(call, paused_until(db, line, pauses).await?));
                }
            }
        }
    }

    async fn obstacle(
        &self,
        db: &mut Db<'_>,
        permission: Permission,
    ) -> Result<Option<SendReason>> {
        if permission.is_opted_out {
            return Ok(Some(SendReason::OptedOut));
        }
        let record = &self.send.record;
        if record.is_reply && !record.steps.iter().any(Step::may_have_left) {
            let ReplyLimit { replies, period } = self.rules.reply_limit;
            let now = self.now.as_millisecond();
            let since = timestamp(now - millis(period));
            if sends::count_replies(db, &self.send, since, now).await? >= replies.into() {
                return Ok(Some(SendReason::ReplyLimit));
            }
        }
        Ok(None)
    }

    /// Lets a call go ahead, unless its key is paused.
    fn start(&mut self, call: Call, paused_until: Option<Timestamp>) -> Move {
        let now = self.now;
        if let Some(until) = paused_until.filter(|&until| until > now) {
            // It wakes to see whether it has expired, or its key has been replaced.
            let expiry = Some(self.send.record.expires_at).filter(|&expiry| expiry > now);
            if expiry.is_none() {
                // Only a read gets here. If it did not count as failed, a refused key would put the outcome off for good.
                self.send.record.setbacks = self.send.record.setbacks.saturating_add(1);
            }
            let longest = longest_wait(self.send.record.queue());
            return self.rest(until.min(now + longest).min(expiry.unwrap_or(until)));
        }
        if let Call::Send {
            step,
            is_repeat: false,
            ..
        } = call
        {
            self.send.record.steps[step].progress = Progress::InDoubt(now);
        }
        Move::Call(call)
    }

    fn rest(&self, until: Timestamp) -> Move {
        // The database counts in milliseconds, and a job that woke early would only sleep again.
        let delay = until.duration_since(self.now).unsigned_abs() + Duration::from_micros(999);
        let trouble = match (&self.advance.means, &self.advance.last) {
            (Means::NoKey(why), _) => Some(why),
            (_, Some((_, response)))
                if !matches!(
                    response.meaning,
                    Meaning::Accepted { .. } | Meaning::Read(_)
                ) =>
            {
                Some(&response.summary)
            }
            _ => None,
        };
        Move::Rest(Transition::Postpone {
            delay,
            error: trouble.map(|error| error.as_str().into()),
        })
    }

    fn end(&mut self, news: &News, ending: Ending) -> Move {
        let outcome = news.outcome(&self.send.record, &ending);
        let leaves_at = self.send.record.leaves_at();
        let took = news
            .delivery()
            .map(|delivery| delivery.at.duration_since(leaves_at));
        self.send.record.ending = Some(ending);
        for step in 0..self.send.record.steps.len() {
            self.track(step);
        }
        let key = SendOutcome::event_key_of_send(self.send.job);
        self.outcome = Some(outcome.to_job(&self.send.namespace, key));
        Move::End {
            verdict: outcome.verdict,
            time_to_delivery: took.map(|took| took.try_into().unwrap_or_default()),
        }
    }

    /// Tells the ledger which send a step's message belongs to and, once there is one, its verdict.
    fn track(&mut self, step: usize) {
        let record = &self.send.record;
        let Progress::Accepted { at, message_id, .. } = &record.steps[step].progress else {
            return;
        };
        let tracked = Tracked {
            at: *at,
            to: record.to.clone(),
            reference: Some(record.reference.clone()),
            timeout: record.timeout,
            settle: record.settle,
            grace: Duration::ZERO,
            deadline: None,
            put_off_until: None,
            verdict: record.ending.as_ref().map(|ending| ending.verdict),
            send: Some(OfSend {
                job: self.advance.lease.id.0,
                is_reply: record.is_reply,
            }),
        };
        let report = Report::of_tracking(message_id, tracked);
        self.updates
            .push(report.to_update(&self.send.namespace, at.as_millisecond()));
    }
}

async fn paused_until(
    db: &mut Db<'_>,
    line: &Line,
    pauses: &mut Pauses,
) -> Result<Option<Timestamp>> {
    if let Some(&until) = pauses.get(&line.profile) {
        return Ok(until);
    }
    let names = [line.key.to_string(), line.profile.to_string()];
    let until = settings::paused_until(db, &names).await?.map(timestamp);
    pauses.insert(line.profile, until);
    Ok(until)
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
