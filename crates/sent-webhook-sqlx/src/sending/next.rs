//! What a send does next. It needs no database.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sent_webhook::ledger::Verdict;

use super::news::News;
use crate::model::{Ending, Progress, SendReason, SendRecord};

/// Sent remembers an idempotency key for 24 hours.
const REPEAT_WINDOW: SignedDuration = SignedDuration::from_hours(23);
/// Once a send has expired and this many reads in a row have failed, a silence counts without one.
const MAX_FAILED_READS: u32 = 3;

/// A number is the index of a step.
#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// Send it, unless consent or the limit on replies is in the way.
    Call(usize),
    /// Ask Sent's API for its status.
    Ask(usize),
    GiveUp(usize, SendReason),
    StartFallback,
    /// Put a fallback that has yet to leave back in reserve, since the first step now rules it out.
    StopFallback,
    SleepUntil(Timestamp),
    End(Ending),
}

pub(super) fn next(send: &SendRecord, news: &News, now: Timestamp) -> Next {
    if let Some(delivery) = news.delivery() {
        return Next::End(Ending {
            at: now,
            ..delivery
        });
    }
    if let [_, second] = &send.steps[..]
        && second.progress == Progress::Open
        && fallback_after(send, news, Duration::ZERO).is_none()
    {
        return Next::StopFallback;
    }
    let is_unsent = |progress: &Progress| matches!(progress, Progress::Open | Progress::InDoubt(_));
    if let Some(step) = send.steps.iter().position(|step| is_unsent(&step.progress)) {
        return towards_a_call(send, step, now);
    }
    match fallback(send, news).filter(|fallback| fallback.at.max(now) < send.expires_at) {
        Some(Fallback { at, .. }) if now < at => Next::SleepUntil(at),
        Some(Fallback {
            at,
            rests_on_silence: true,
        }) if !was_read_since(send, 0, at) => ask(send, 0, now),
        Some(_) => Next::StartFallback,
        None => towards_a_verdict(send, news, now),
    }
}

fn after(start: Timestamp, wait: impl Into<jiff::TimestampArithmetic>) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

fn towards_a_call(send: &SendRecord, step: usize, now: Timestamp) -> Next {
    let mut deadline = send.expires_at;
    if let Progress::InDoubt(since) = send.steps[step].progress {
        deadline = deadline.min(after(since, REPEAT_WINDOW));
    }
    let starts_at = send.due_at.max(send.retry_at.unwrap_or(Timestamp::MIN));
    if send.withdrawn.is_some() {
        Next::GiveUp(step, SendReason::Withdrawn)
    } else if now >= deadline {
        Next::GiveUp(step, SendReason::Expired)
    } else if now < starts_at {
        Next::SleepUntil(starts_at.min(deadline))
    } else {
        Next::Call(step)
    }
}

/// When the fallback starts, unless more is heard.
struct Fallback {
    at: Timestamp,
    rests_on_silence: bool,
}

fn fallback(send: &SendRecord, news: &News) -> Option<Fallback> {
    let [_, second] = &send.steps[..] else {
        return None;
    };
    let (&Progress::InReserve(wait), None) = (&second.progress, send.withdrawn) else {
        return None;
    };
    fallback_after(send, news, wait)
}

/// By what has become of the first step.
fn fallback_after(send: &SendRecord, news: &News, wait: Duration) -> Option<Fallback> {
    let first = send.steps.first()?;
    let is_about_the_route =
        |reason: &SendReason| matches!(reason, SendReason::Refused(_) | SendReason::RouteFailed(_));
    let at_once = Fallback {
        at: Timestamp::MIN,
        rests_on_silence: false,
    };
    if let Progress::NotSent(reason) = &first.progress {
        return is_about_the_route(reason).then_some(at_once);
    }
    let fate = news.of(0)?;
    if fate.is_filtered()
        || fate
            .reason()
            .is_some_and(|reason| !is_about_the_route(&reason))
    {
        return None;
    }
    if !fate.forecast.rests_on_silence {
        return Some(at_once);
    }
    let waited_at = Some(after(first.accepted_at()?, wait)).filter(|_| !fate.was_held);
    let settled_at =
        Some(fate.forecast.due_at).filter(|_| fate.forecast.verdict == Verdict::Undelivered);
    Some(Fallback {
        at: waited_at.into_iter().chain(settled_at).min()?,
        rests_on_silence: true,
    })
}

fn was_read_since(send: &SendRecord, step: usize, time: Timestamp) -> bool {
    matches!(send.steps[step].progress, Progress::Accepted { read_at, .. } if read_at >= Some(time))
}

fn ask(send: &SendRecord, step: usize, now: Timestamp) -> Next {
    match send.retry_at {
        Some(at) if now < at => Next::SleepUntil(at),
        _ => Next::Ask(step),
    }
}

fn towards_a_verdict(send: &SendRecord, news: &News, now: Timestamp) -> Next {
    let steps = 0..send.steps.len();
    let silence_ends = |step| {
        news.of(step)
            .filter(|fate| fate.forecast.rests_on_silence)
            .map(|fate| fate.forecast.due_at)
    };
    if let Some(due_at) = steps.clone().filter_map(silence_ends).max() {
        if now < due_at {
            return Next::SleepUntil(due_at);
        }
        let is_unread =
            |&step: &usize| silence_ends(step).is_some() && !was_read_since(send, step, due_at);
        let is_hopeless = now >= send.expires_at && send.setbacks >= MAX_FAILED_READS;
        if let Some(step) = steps.clone().find(is_unread).filter(|_| !is_hopeless) {
            return ask(send, step, now);
        }
    }

    let ending_by = |step: usize| {
        let (verdict, reason) = match &send.steps[step].progress {
            Progress::NotSent(reason) => (Verdict::Undelivered, Some(reason.clone())),
            Progress::Unknown(reason) => (Verdict::TimedOut, Some(reason.clone())),
            _ => news
                .of(step)
                .map(|fate| (fate.forecast.verdict, fate.reason()))?,
        };
        Some(Ending {
            at: now,
            verdict,
            reason,
            step,
        })
    };
    // A step that may still arrive decides, and otherwise the last one does.
    let endings = steps.filter_map(ending_by);
    match endings.max_by_key(|ending| (ending.verdict == Verdict::TimedOut, ending.step)) {
        Some(ending) => Next::End(ending),
        None => Next::End(Ending {
            at: now,
            verdict: Verdict::TimedOut,
            reason: None,
            step: 0,
        }),
    }
}

#[cfg(test)]
mod tests {
    use sent_webhook::{event::MessageStatus, internal::Forecast, ledger::MessageState};

    use super::{super::news::Fate, *};
    use crate::model::{Step, Withdrawn};

    const HOUR: i64 = 3600;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn accepted(read_at: Option<i64>) -> Progress {
        Progress::Accepted {
            at: at(0),
            message_id: "m".to_owned(),
            read_at: read_at.map(at),
        }
    }

    fn reserve() -> Progress {
        Progress::InReserve(Duration::from_secs(600))
    }

    fn send(steps: impl IntoIterator<Item = Progress>) -> SendRecord {
        let step = |progress| Step {
            channel: None,
            progress,
        };
        SendRecord {
            answers: None,
            reference: "r".to_owned(),
            to: "+15555550142".parse().unwrap(),
            is_reply: false,
            is_campaign: false,
            fingerprint: String::new(),
            created_at: at(0),
            due_at: at(0),
            expires_at: at(48 * HOUR),
            timeout: Duration::from_secs(900),
            settle: Duration::from_secs(60),
            steps: steps.into_iter().map(step).collect(),
            setbacks: 0,
            retry_at: None,
            withdrawn: None,
            ending: None,
        }
    }

    /// The first step has this status, whose verdict is due then.
    fn heard(status: MessageStatus, due_at: i64) -> News {
        let is_in_flight = !status.is_final() && !status.is_delivery_failure();
        News(vec![Some(Fate {
            forecast: Forecast {
                verdict: if is_in_flight {
                    Verdict::TimedOut
                } else {
                    Verdict::Undelivered
                },
                due_at: at(due_at),
                rests_on_silence: !status.is_final(),
            },
            was_held: status == MessageStatus::SCHEDULED,
            state: Some(MessageState::new("m", status, None)),
        })])
    }

    fn verdict(next: Next) -> (Verdict, usize) {
        match next {
            Next::End(ending) => (ending.verdict, ending.step),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_call_in_doubt_is_repeated_for_23_hours_and_starts_no_fallback() {
        let doubtful = send([Progress::InDoubt(at(0)), reserve()]);
        let none = News::default();
        assert_eq!(next(&doubtful, &none, at(23 * HOUR - 1)), Next::Call(0));
        assert_eq!(
            next(&doubtful, &none, at(23 * HOUR)),
            Next::GiveUp(0, SendReason::Expired)
        );
        assert_eq!(
            next(&send([Progress::Open]), &none, at(47 * HOUR)),
            Next::Call(0)
        );
        let unknown = send([Progress::Unknown(SendReason::Refused(None)), reserve()]);
        assert_eq!(
            verdict(next(&unknown, &none, at(1))),
            (Verdict::TimedOut, 0)
        );
    }

    #[test]
    fn a_silence_starts_the_fallback_only_after_a_read() {
        for (status, due_at, starts_at) in [
            (MessageStatus::SENT, 900, 600),
            (MessageStatus::SENT, 30, 600),
            (MessageStatus::FAILED, 70, 70),
            (MessageStatus::FAILED, 650, 600),
        ] {
            let news = heard(status, due_at);
            let next = |read_at, now| next(&send([accepted(read_at), reserve()]), &news, at(now));
            assert_eq!(next(None, starts_at - 1), Next::SleepUntil(at(starts_at)));
            assert_eq!(next(Some(starts_at - 1), starts_at), Next::Ask(0));
            assert_eq!(next(Some(starts_at), starts_at), Next::StartFallback);
        }
    }

    #[test]
    fn no_fallback_follows_a_hold_a_filter_a_cancellation_or_a_withdrawal() {
        let mut send = send([accepted(Some(9 * HOUR)), reserve()]);
        let held = heard(MessageStatus::SCHEDULED, 8 * HOUR);
        assert_eq!(next(&send, &held, at(HOUR)), Next::SleepUntil(at(8 * HOUR)));
        assert_eq!(
            verdict(next(&send, &held, at(9 * HOUR))),
            (Verdict::TimedOut, 0)
        );
        for status in [MessageStatus::FILTERED, MessageStatus::CANCELLED] {
            assert_eq!(
                verdict(next(&send, &heard(status, 1), at(2))),
                (Verdict::Undelivered, 0)
            );
        }
        let blocked = heard(MessageStatus::BLOCKED, 1);
        assert_eq!(next(&send, &blocked, at(2)), Next::StartFallback);
        assert_eq!(
            verdict(next(&send, &blocked, at(48 * HOUR))),
            (Verdict::Undelivered, 0)
        );
        send.withdrawn = Some(Withdrawn::TooLate);
        assert_eq!(
            verdict(next(&send, &blocked, at(2))),
            (Verdict::Undelivered, 0)
        );
    }

    #[test]
    fn a_fallback_that_has_yet_to_leave_stops_at_the_same_news() {
        let open = send([accepted(Some(600)), Progress::Open]);
        let in_doubt = send([accepted(Some(600)), Progress::InDoubt(at(600))]);
        for status in [
            MessageStatus::FILTERED,
            MessageStatus::CANCELLED,
            MessageStatus::SCHEDULED,
        ] {
            let news = heard(status, 900);
            assert_eq!(next(&open, &news, at(700)), Next::StopFallback);
            assert_eq!(next(&in_doubt, &news, at(700)), Next::Call(1));
        }
        for status in [MessageStatus::SENT, MessageStatus::FAILED] {
            assert_eq!(next(&open, &heard(status, 900), at(700)), Next::Call(1));
        }
    }

    #[test]
    fn a_step_that_may_still_arrive_keeps_the_verdict_unknown() {
        let send = send([accepted(Some(900)), Progress::NotSent(SendReason::OptedOut)]);
        assert_eq!(
            verdict(next(&send, &heard(MessageStatus::SENT, 900), at(900))),
            (Verdict::TimedOut, 0)
        );
        assert_eq!(
            verdict(next(&send, &heard(MessageStatus::FAILED, 60), at(900))),
            (Verdict::Undelivered, 1)
        );
    }

    #[test]
    fn reads_that_fail_put_the_verdict_off_until_the_expiry() {
        let mut send = send([accepted(None), reserve()]);
        let silent = heard(MessageStatus::SENT, 900);
        assert_eq!(next(&send, &silent, at(48 * HOUR)), Next::Ask(0));
        send.setbacks = 3;
        assert_eq!(next(&send, &silent, at(47 * HOUR)), Next::Ask(0));
        assert_eq!(
            verdict(next(&send, &silent, at(48 * HOUR))),
            (Verdict::TimedOut, 0)
        );
    }
}
