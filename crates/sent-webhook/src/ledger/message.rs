use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Event, Payload,
    event::{Channel, MessageStatus},
    ledger::{PhoneNumber, latest_believable},
};

/// What is known of one message that you sent. The [module](super) has an example.
///
/// It keeps the best report of each channel, and its status is the best of those:
///
/// 1. Read beats delivered, which beats filtered, blocked and cancelled, which beat the rest,
///    whatever the times.
/// 2. Otherwise the later wins, fractions of a second included. No time counts as the earliest.
/// 3. At the same time, the order is failed, sent, routed, scheduled, queued.
/// 4. But at the same time, a route that is still in flight beats another route's failure, since
///    that is a reroute. `sent`, `auto` and a missing channel are no route.
///
/// Its serde form can be stored, and every later release reads it. `Debug` leaves out the recipient.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageState {
    #[serde(rename = "id")]
    message_id: String,
    /// With `others`, the best report of each route, in the order of their names.
    first: StatusReport,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<StatusReport>,
    /// The last failure, once it is no longer its channel's best report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<StatusReport>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "to")]
    recipient: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "parent")]
    parent_message_id: Option<String>,
    /// By the status in upper case.
    reached: BTreeMap<String, Timestamp>,
}

/// One status of a message on one channel. [`MessageState`] gives them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StatusReport {
    /// The status.
    pub status: MessageStatus,
    /// The channel of the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    /// When the status was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Why it failed or was stopped, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why it failed or was stopped, as a code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason_code: Option<String>,
}

impl StatusReport {
    /// The real channel, if the message had been routed.
    fn route(&self) -> Option<String> {
        let channel = self.channel.as_ref();
        let routed = channel.filter(|channel| !matches!(**channel, Channel::SENT | Channel::AUTO));
        routed.map(|channel| channel.as_str().to_ascii_lowercase())
    }

    /// Rules 1 and 2.
    fn standing(&self) -> (u8, Option<Timestamp>) {
        let class = match self.status {
            MessageStatus::READ => 3,
            MessageStatus::DELIVERED => 2,
            _ => self.status.is_final().into(),
        };
        (class, self.at)
    }

    /// Rules 1 to 3. The rest only settles ties, so that the order of arrival never does.
    fn order(&self) -> impl Ord + '_ {
        let names = (
            self.status.as_str(),
            self.channel.as_ref().map(Channel::as_str),
        );
        let details = (
            self.route().is_some(),
            names,
            &self.reason_code,
            &self.reason,
        );
        (self.standing(), self.status.rank(), details)
    }

    fn is_in_flight(&self) -> bool {
        use MessageStatus as Is;
        matches!(
            self.status,
            Is::QUEUED | Is::SCHEDULED | Is::ROUTED | Is::SENT
        )
    }

    fn is_failure(&self) -> bool {
        use MessageStatus as Is;
        matches!(self.status, Is::FAILED | Is::FILTERED | Is::BLOCKED)
    }
}

/// Names the recipient of a state that came from no event.
pub fn with_recipient(mut state: MessageState, recipient: &PhoneNumber) -> MessageState {
    state.recipient = Some(recipient.to_string());
    state
}

fn best<'a>(reports: impl Iterator<Item = &'a StatusReport>) -> Option<&'a StatusReport> {
    reports.max_by(|a, b| a.order().cmp(&b.order()))
}

impl MessageState {
    /// What one event says, if it is a message's status.
    pub fn from_event(event: &Event) -> Option<Self> {
        let Payload::Message(message) = event.payload() else {
            return None;
        };
        let mut state = Self::new(
            &message.message_id,
            message.status.clone(),
            event.occurred_at(),
        );
        state.first.channel.clone_from(&message.channel);
        state.first.reason.clone_from(&message.reason);
        state.first.reason_code.clone_from(&message.reason_code);
        state.recipient.clone_from(&message.outbound_number);
        state
            .parent_message_id
            .clone_from(&message.parent_message_id);
        Some(state)
    }

    /// A status that came from elsewhere, such as Sent's API or an older table of yours.
    pub fn new(message_id: &str, status: MessageStatus, at: Option<Timestamp>) -> Self {
        let name = status.as_str().to_ascii_uppercase();
        Self {
            message_id: message_id.to_owned(),
            first: StatusReport {
                status,
                channel: None,
                at,
                reason: None,
                reason_code: None,
            },
            others: Vec::new(),
            failure: None,
            recipient: None,
            parent_message_id: None,
            reached: at.map(|at| (name, at)).into_iter().collect(),
        }
    }

    /// Adds what `other` knows about the same message.
    pub fn merge(&mut self, other: Self) {
        let failures = self.last_failure().into_iter().chain(other.last_failure());
        let failure = best(failures).cloned();

        let mut reports: Vec<_> = self.reports().chain(other.reports()).collect();
        reports.sort_by(|a, b| (a.route(), b.order()).cmp(&(b.route(), a.order())));
        reports.dedup_by_key(|report| report.route());
        let mut reports: Vec<_> = reports.into_iter().cloned().collect();
        self.failure = failure.filter(|failure| !reports.contains(failure));
        self.first = reports.remove(0);
        self.others = reports;

        self.message_id = other.message_id.min(std::mem::take(&mut self.message_id));
        self.recipient = self.recipient.take().max(other.recipient);
        self.parent_message_id = self.parent_message_id.take().max(other.parent_message_id);
        for (status, at) in other.reached {
            let known = self.reached.entry(status).or_insert(at);
            *known = at.min(*known);
        }
    }

    /// Moves any time that is over five minutes ahead back to the second of its receipt. Call it before a
    /// [merge](Self::merge), or a status that is dated tomorrow outranks those that follow it.
    pub fn cap_times(&mut self, received_at: Timestamp) {
        let latest = latest_believable(received_at);
        let second = Timestamp::from_second(received_at.as_second()).unwrap_or(received_at);
        let reports = std::iter::once(&mut self.first)
            .chain(&mut self.others)
            .chain(&mut self.failure);
        let times = reports.filter_map(|report| report.at.as_mut());
        for time in times.chain(self.reached.values_mut()) {
            if *time > latest {
                *time = second;
            }
        }
    }

    fn reports(&self) -> impl Iterator<Item = &StatusReport> + Clone {
        std::iter::once(&self.first).chain(&self.others)
    }

    /// The report that decides the status.
    pub fn current(&self) -> &StatusReport {
        let top = best(self.reports()).unwrap_or(&self.first);
        let tied = self
            .reports()
            .filter(|report| report.standing() == top.standing());
        let is_failed = |report: &StatusReport| report.status == MessageStatus::FAILED;
        let ended_unrouted = tied
            .clone()
            .any(|report| is_failed(report) && report.route().is_none());
        let reroute = best(tied.filter(|report| report.is_in_flight() && report.route().is_some()));
        reroute
            .filter(|_| is_failed(top) && !ended_unrouted)
            .unwrap_or(top)
    }

    /// Where the message stands.
    pub fn status(&self) -> &MessageStatus {
        &self.current().status
    }

    /// The message's id.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// The best report of each channel that the message was routed to, by the channel's name.
    pub fn routes(&self) -> impl Iterator<Item = &StatusReport> {
        self.reports().filter(|report| report.route().is_some())
    }

    /// The last time that it failed, was filtered or was blocked, even if it was delivered later.
    pub fn last_failure(&self) -> Option<&StatusReport> {
        best(
            self.reports()
                .chain(&self.failure)
                .filter(|report| report.is_failure()),
        )
    }

    /// The number that it was sent to.
    pub fn recipient(&self) -> Option<&str> {
        self.recipient.as_deref()
    }

    /// For a resend, the first message of its chain.
    pub fn parent_message_id(&self) -> Option<&str> {
        self.parent_message_id.as_deref()
    }

    /// Each status that was reported with a time, and when it was first reached, earliest first.
    pub fn history(&self) -> Vec<(MessageStatus, Timestamp)> {
        let reached = self.reached.iter();
        let mut history: Vec<_> = reached
            .map(|(name, at)| (MessageStatus::from(&**name), *at))
            .collect();
        history.sort_by_key(|(status, at)| (*at, status.rank()));
        history
    }
}

impl fmt::Debug for MessageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageState")
            .field("message_id", &self.message_id)
            .field("reports", &self.reports().collect::<Vec<_>>())
            .field("last_failure", &self.last_failure())
            .field("parent_message_id", &self.parent_message_id)
            .field("reached", &self.reached)
            .finish_non_exhaustive()
    }
}

/// A carrier's reason can quote the number.
impl fmt::Debug for StatusReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatusReport")
            .field("status", &self.status)
            .field("channel", &self.channel)
            .field("at", &self.at)
            .field("reason_code", &self.reason_code)
            .finish_non_exhaustive()
    }
}
