//! A webhook's delivery log, which is also its queue.
//!
//! A contact's events share a lane, and each lane makes one attempt at a time, oldest first. So they
//! arrive in order unless one has to be retried.

use std::{
    collections::{BTreeSet, VecDeque},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use bytes::Bytes;
use jiff::Timestamp;
use sent_webhook::testing::Sample;
use tokio::sync::oneshot;
use uuid::Uuid;

/// How many attempts a webhook makes at once.
const LANES: usize = 16;
/// How much of a receiver's answer is kept.
pub(crate) const MAX_ANSWER_BYTES: usize = 1024;

/// An event, as each webhook gets it.
pub(crate) struct Raised {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) body: Bytes,
}

impl Raised {
    pub(crate) fn new(sample: Sample, account_id: &str) -> Self {
        let sample = sample.account_id(account_id);
        let event = sample.event();
        Self {
            id: sample.event_id().to_owned(),
            name: event.name().to_owned(),
            body: Bytes::copy_from_slice(event.json().as_bytes()),
        }
    }
}

/// Which lane, from 0.
#[derive(Clone, Copy)]
pub(crate) struct Lane(usize);

impl Lane {
    pub(crate) fn of(contact: &str) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(contact);
        Self(hash as usize % LANES)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    /// It waits for its first attempt, or for its next.
    Waiting,
    InFlight,
    Delivered,
    Failed,
}

/// How an attempt ended.
#[derive(Clone)]
pub(crate) enum Answer {
    Http { status: u16, body: String },
    TimedOut,
    NoConnection(String),
}

impl Answer {
    pub(crate) fn is_success(&self) -> bool {
        matches!(self.status(), Some(200..300))
    }

    pub(crate) fn status(&self) -> Option<u16> {
        match self {
            Self::Http { status, .. } => Some(*status),
            Self::TimedOut | Self::NoConnection(_) => None,
        }
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Http { body, .. } => body,
            Self::TimedOut => "request timed out",
            Self::NoConnection(cause) => cause,
        }
    }

    /// To follow "since".
    pub(crate) fn describe(&self) -> String {
        match self.status() {
            Some(status) => format!("the receiver answered {status} {:?}", self.text()),
            None => format!("the receiver gave no answer ({})", self.text()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retries {
    Usual,
    /// For version 1's test call.
    None,
}

pub(crate) struct Row {
    /// Sent does not say that this is the event's id, so here it is not.
    pub(crate) id: Uuid,
    pub(crate) event: Arc<Raised>,
    pub(crate) lane: Lane,
    pub(crate) retries: Retries,
    pub(crate) state: State,
    /// How many have ended.
    pub(crate) attempts: u32,
    pub(crate) answer: Option<Answer>,
    pub(crate) created_at: Timestamp,
    pub(crate) completed_at: Option<Timestamp>,
    /// Gets the first attempt's answer.
    pub(crate) receipt: Option<oneshot::Sender<Answer>>,
}

impl Row {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Waiting | State::InFlight)
    }
}

#[derive(Default)]
struct Queue {
    /// The numbers of the rows that are due.
    due: BTreeSet<u64>,
    has_courier: bool,
}

#[derive(Default)]
pub(crate) struct Log {
    /// Oldest first.
    rows: VecDeque<Row>,
    /// The number of the first of them.
    forgotten: u64,
    queues: [Queue; LANES],
    open_rows: usize,
}

impl Log {
    /// Returns the new row's number, and what gets its first attempt's answer.
    pub(crate) fn add(
        &mut self,
        event: Arc<Raised>,
        lane: Lane,
        retries: Retries,
    ) -> (u64, oneshot::Receiver<Answer>) {
        let (receipt, answered) = oneshot::channel();
        let row = Row {
            id: Uuid::new_v4(),
            event,
            lane,
            retries,
            state: State::Waiting,
            attempts: 0,
            answer: None,
            created_at: Timestamp::now(),
            completed_at: None,
            receipt: Some(receipt),
        };
        self.open_rows += 1;

        self.rows.push_back(row);
        (self.forgotten + self.rows.len() as u64 - 1, answered)
    }

    pub(crate) fn row(&mut self, number: u64) -> Option<&mut Row> {
        let index = number.checked_sub(self.forgotten)?;
        self.rows.get_mut(usize::try_from(index).ok()?)
    }

    pub(crate) fn newest_first(&self) -> impl ExactSizeIterator<Item = &Row> {
        self.rows.iter().rev()
    }

    pub(crate) fn open_rows(&self) -> usize {
        self.open_rows
    }

    /// Queues a row that is waiting. Gives its lane if the caller has to start a courier for that.
    pub(crate) fn make_due(&mut self, number: u64) -> Option<Lane> {
        let row = self.row(number).filter(|row| row.state == State::Waiting);
        let lane = row?.lane;
        let queue = &mut self.queues[lane.0];
        queue.due.insert(number);
        let had_courier = std::mem::replace(&mut queue.has_courier, true);
        (!had_courier).then_some(lane)
    }

    /// The number of a lane's next row, which is then in flight. After `None`, its courier has to end.
    pub(crate) fn take_due(&mut self, lane: Lane) -> Option<u64> {
        let queue = &mut self.queues[lane.0];
        let number = queue.due.pop_first();
        queue.has_courier = number.is_some();
        self.row(number?)?.state = State::InFlight;
        number
    }

    /// Records how the attempt that was in flight has ended.
    pub(crate) fn record(&mut self, number: u64, answer: Answer, state: State) {
        let Some(row) = self.row(number) else {
            return;
        };

        if let Some(receipt) = row.receipt.take() {
            receipt.send(answer.clone()).ok();
        }
        row.attempts += 1;
        row.answer = Some(answer);
        row.state = state;
        let has_ended = !row.is_open();
        row.completed_at = has_ended.then(Timestamp::now);

        self.open_rows -= usize::from(has_ended);
    }

    /// Fails every row that is waiting, and returns how many.
    pub(crate) fn fail_waiting(&mut self) -> usize {
        let mut failed = 0;
        for row in &mut self.rows {
            if row.state == State::Waiting {
                row.state = State::Failed;
                row.completed_at = Some(Timestamp::now());
                row.receipt = None;
                failed += 1;
            }
        }
        for queue in &mut self.queues {
            queue.due.clear();
        }
        self.open_rows -= failed;
        failed
    }

    /// Forgets the oldest rows until the rest fit, and returns how many of those were still open.
    pub(crate) fn trim(&mut self, max_rows: usize) -> usize {
        let mut open = 0;
        while self.rows.len() > max_rows
            && let Some(row) = self.rows.pop_front()
        {
            self.queues[row.lane.0].due.remove(&self.forgotten);
            self.forgotten += 1;

            open += usize::from(row.is_open());
        }
        self.open_rows -= open;
        open
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::sample;

    #[test]
    fn a_row_that_is_forgotten_leaves_its_queue() {
        let event = Arc::new(Raised::new(sample("message.sent"), "a"));
        let lane = Lane::of("+15555550142");
        let mut log = Log::default();
        for _ in 0..5 {
            let (number, _) = log.add(Arc::clone(&event), lane, Retries::Usual);
            log.make_due(number);
        }
        assert_eq!(log.take_due(lane), Some(0));
        assert_eq!(log.trim(2), 3);
        log.record(0, Answer::TimedOut, State::Failed);
        assert_eq!((log.open_rows(), log.take_due(lane)), (2, Some(3)));
    }
}
