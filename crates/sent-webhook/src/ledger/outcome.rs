//! The rule that gives a tracked message its verdict.

use std::{fmt, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::MessageState;
use crate::event::{Channel, MessageStatus};

/// Sent holds a message for at most 30 days. A later `scheduled_at` must not keep its outcome away.
const LONGEST_HOLD: SignedDuration = SignedDuration::from_hours(31 * 24);

/// How a send ended, as far as its webhooks tell. It is never taken back.
///
/// ```
/// use sent_webhook::ledger::Verdict;
///
/// assert_eq!(Verdict::TimedOut.to_string(), "timed_out");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It, or a resend of it, was delivered or read.
    Delivered,
    /// It was filtered, blocked or cancelled. Or it failed, and no other route or resend showed up
    /// in time.
    Undelivered,
    /// Neither had happened by the timeout. This means "unknown": the message may still arrive.
    TimedOut,
}

impl Verdict {
    /// `delivered`, `undelivered` or `timed_out`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Undelivered => "undelivered",
            Self::TimedOut => "timed_out",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How long a message is waited for.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::exhaustive_structs, reason = "it is no part of the public API")]
pub struct Terms {
    /// The timeout counts from here, or from when Sent releases a message that it holds.
    pub tracked_at: Timestamp,
    /// How long the message may stay in flight.
    pub timeout: Duration,
    /// How long a failure is given for another route or a resend to show up.
    pub settle: Duration,
    /// After an outage, neither of those two ends before this time.
    pub put_off_until: Option<Timestamp>,
    /// Nothing is waited for beyond this time.
    pub deadline: Option<Timestamp>,
}

/// What has been heard of one message, and when. Its serde form is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heard {
    /// What its events say.
    pub state: MessageState,
    /// The first receipt of a delivery.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "delivered")]
    delivered_at: Option<Timestamp>,
    /// The first receipt of the news that it was filtered, blocked or cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "stopped")]
    stopped_at: Option<Timestamp>,
    /// The last receipt of a failure.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "failed")]
    failed_at: Option<Timestamp>,
    /// The latest time at which Sent has said that it will release the message.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "release")]
    released_at: Option<Timestamp>,
    /// By Sent's clock, when it was last queued or held.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "queued")]
    queued_at: Option<Timestamp>,
}

impl Heard {
    /// One status. It has `scheduled_at` if it says that the message is held.
    pub fn new(
        mut state: MessageState,
        received_at: Timestamp,
        scheduled_at: Option<Timestamp>,
    ) -> Self {
        state.cap_times(received_at);
        let status = state.status();
        let is_queued = matches!(*status, MessageStatus::QUEUED | MessageStatus::SCHEDULED);
        let latest_release = received_at.checked_add(LONGEST_HOLD).ok();
        Self {
            delivered_at: status.is_delivered().then_some(received_at),
            stopped_at: (status.is_final() && !status.is_delivered()).then_some(received_at),
            failed_at: status.is_delivery_failure().then_some(received_at),
            released_at: scheduled_at.min(latest_release),
            queued_at: state.current().at.filter(|_| is_queued),
            state,
        }
    }

    /// It gives the same in any order, and however often a status is merged.
    pub fn merge(&mut self, other: Self) {
        let first = |a: Option<Timestamp>, b: Option<Timestamp>| a.into_iter().chain(b).min();
        self.state.merge(other.state);
        self.delivered_at = first(self.delivered_at, other.delivered_at);
        self.stopped_at = first(self.stopped_at, other.stopped_at);
        self.failed_at = self.failed_at.max(other.failed_at);
        self.released_at = self.released_at.max(other.released_at);
        self.queued_at = self.queued_at.max(other.queued_at);
    }

    /// When Sent will release it, if it is held or was.
    pub fn released_at(&self) -> Option<Timestamp> {
        self.released_at
    }

    /// Whether it was queued again in the second of its failure. If its whole life fell in that second,
    /// that was the first time.
    fn is_rerouted(&self) -> bool {
        let failure = self.state.current();
        let failed_in = failure.at.map(Timestamp::as_second);
        let began_in = self.state.history().first().map(|(_, at)| at.as_second());
        failure.channel != Some(Channel::AUTO)
            && began_in < failed_in
            && self.queued_at.map(Timestamp::as_second) == failed_in
    }

    fn standing(&self) -> Standing {
        let status = self.state.status();
        let standing = if status.is_delivered() {
            self.delivered_at.map(Standing::Delivered)
        } else if status.is_final() {
            self.stopped_at.map(Standing::Stopped)
        } else if status.is_delivery_failure() && !self.is_rerouted() {
            self.failed_at.map(Standing::Failed)
        } else {
            None
        };
        standing.unwrap_or(Standing::InFlight)
    }
}

/// The verdict that a message gets unless more is heard, and when it does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(clippy::exhaustive_structs, reason = "it is no part of the public API")]
pub struct Forecast {
    /// The verdict.
    pub verdict: Verdict,
    /// When it is due.
    pub due_at: Timestamp,
    /// Whether it rests on hearing nothing more, so that an outage casts doubt on it.
    pub rests_on_silence: bool,
}

/// Where one message of a chain stands, each with the time when we learnt so.
#[derive(Clone, Copy)]
enum Standing {
    Delivered(Timestamp),
    /// Filtered, blocked or cancelled.
    Stopped(Timestamp),
    Failed(Timestamp),
    InFlight,
}

fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `message` is `None` while nothing has been heard of it.
pub fn forecast(terms: &Terms, message: Option<&Heard>, resends: &[&Heard]) -> Forecast {
    let chain = || message.into_iter().chain(resends.iter().copied());
    let mut delivered_at = None::<Timestamp>;
    let mut stopped_at = Timestamp::MIN;
    let mut failed_at = None;
    let mut is_in_flight = message.is_none();
    for heard in chain() {
        match heard.standing() {
            Standing::Delivered(at) => delivered_at = Some(delivered_at.unwrap_or(at).min(at)),
            Standing::Stopped(at) => stopped_at = stopped_at.max(at),
            Standing::Failed(at) => failed_at = failed_at.max(Some(at)),
            Standing::InFlight => is_in_flight = true,
        }
    }

    let certain = |verdict, due_at| Forecast {
        verdict,
        due_at,
        rests_on_silence: false,
    };
    let after_silence = |verdict, due_at: Timestamp| Forecast {
        verdict,
        due_at: due_at
            .max(terms.put_off_until.unwrap_or(Timestamp::MIN))
            .min(terms.deadline.unwrap_or(Timestamp::MAX)),
        rests_on_silence: true,
    };
    let releases = chain().filter_map(|heard| heard.released_at);
    let times_out_at = after(releases.fold(terms.tracked_at, Ord::max), terms.timeout);
    if let Some(at) = delivered_at {
        certain(Verdict::Delivered, at)
    } else if is_in_flight {
        after_silence(Verdict::TimedOut, times_out_at)
    } else if let Some(at) = failed_at {
        let settles_at = after(at, terms.settle);
        after_silence(Verdict::Undelivered, settles_at.min(times_out_at))
    } else {
        certain(Verdict::Undelivered, stopped_at)
    }
}
