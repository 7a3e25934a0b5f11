//! What a claim does with one lane. It needs no database.

use std::time::Duration;

use crate::{
    model::{JobId, JobState, Queue},
    tables::leases::{OpenJob, Order},
    time::millis,
};

const MAX_BURST_TEXTS: usize = 50;
/// A burst's first text is in it whatever its size.
const MAX_BURST_BYTES: u64 = 256 * 1024;
/// A burst waits for at most this many times its quiet period, from its first text.
const MAX_QUIET_PERIODS: i64 = 10;

#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) order: Order,
    /// If texts are handled in bursts, how long a contact has to have paused. It needs an order.
    pub(super) quiet: Option<Duration>,
    /// The most jobs to lease from one lane.
    pub(super) depth: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Next {
    /// In order, these run one after another.
    Lease(Vec<JobId>),
    /// These texts are one call of the handler.
    Burst(Vec<JobId>),
    /// This job or burst has an expired lease.
    Recover(Vec<JobId>),
    SleepUntil(i64),
    Empty,
}

/// Puts a lane's jobs in the order that [`next`] needs.
pub(super) fn sort(jobs: &mut Vec<OpenJob>, order: Order) {
    match order {
        Order::None => jobs.sort_by_key(|job| (job.queue, job.state_at, job.id)),
        Order::ByContact => {
            jobs.sort_by(|a, b| (a.queue, &a.position, a.id).cmp(&(b.queue, &b.position, b.id)));
        }
    }
    jobs.dedup_by_key(|job| job.id);
}

pub(super) fn next(jobs: &[OpenJob], mode: Mode, now: i64) -> Next {
    match mode.order {
        Order::None => in_any_order(jobs, mode, now),
        Order::ByContact => in_order(jobs, mode, now),
    }
}

fn is_running(job: &OpenJob) -> bool {
    job.state == JobState::Running
}

fn ids<'a>(jobs: impl Iterator<Item = &'a OpenJob>) -> Vec<JobId> {
    jobs.map(|job| job.id).collect()
}

fn in_any_order(jobs: &[OpenJob], mode: Mode, now: i64) -> Next {
    let due = || jobs.iter().filter(|job| job.state_at <= now);
    if let Some(expired) = due().find(|job| is_running(job)) {
        return Next::Recover(vec![expired.id]);
    }
    match due().next() {
        Some(first) => Next::Lease(ids(due()
            .filter(|job| job.queue == first.queue)
            .take(mode.depth))),
        None => jobs
            .iter()
            .map(|job| job.state_at)
            .min()
            .map_or(Next::Empty, Next::SleepUntil),
    }
}

fn in_order(jobs: &[OpenJob], mode: Mode, now: i64) -> Next {
    let Some(first) = jobs.first() else {
        return Next::Empty;
    };
    let lease_ends = jobs
        .iter()
        .filter(|job| is_running(job))
        .map(|job| job.state_at);
    let free_at = lease_ends.fold(first.state_at, i64::max);
    if free_at > now {
        return Next::SleepUntil(free_at);
    }

    let is_for_burst = |job: &OpenJob| mode.quiet.is_some() && job.thread.is_some();
    let is_fixed = is_for_burst(first) && first.burst.is_some();
    let together = || {
        ids(jobs
            .iter()
            .filter(|job| job.id == first.id || (is_fixed && job.burst == first.burst)))
    };
    match mode.quiet {
        _ if is_running(first) => Next::Recover(together()),
        _ if is_fixed => Next::Burst(together()),
        Some(quiet) if is_for_burst(first) => gather(first, jobs, millis(quiet), now),
        _ => {
            let can_follow = |job: &&OpenJob| {
                job.state_at <= now
                    && job.queue == first.queue
                    && !is_running(job)
                    && !is_for_burst(job)
            };
            Next::Lease(ids(jobs.iter().take_while(can_follow).take(mode.depth)))
        }
    }
}

/// Makes a burst of `first` and the texts after it, unless more may yet come.
fn gather(first: &OpenJob, jobs: &[OpenJob], quiet: i64, now: i64) -> Next {
    let could_join = |job: &&OpenJob| {
        job.thread == first.thread
            && job.queue == first.queue
            && job.burst.is_none()
            && !is_running(job)
    };
    let mut texts = Vec::new();
    let mut bytes = 0;
    let mut earliest = first.received_at;
    let mut latest = first.received_at;
    for text in jobs.iter().filter(could_join) {
        // Replays all wait at once, so only their times tell which belong together.
        let is_apart = first.queue == Queue::Replays && latest + quiet < text.received_at;
        bytes += text.bytes;
        if !texts.is_empty() && (is_apart || bytes > MAX_BURST_BYTES) {
            return Next::Burst(texts);
        }
        texts.push(text.id);
        if texts.len() == MAX_BURST_TEXTS {
            return Next::Burst(texts);
        }
        earliest = earliest.min(text.received_at);
        latest = latest.max(text.received_at);
    }
    let ends_at = (latest + quiet).min(earliest + quiet * MAX_QUIET_PERIODS);
    if ends_at > now {
        Next::SleepUntil(ends_at)
    } else {
        Next::Burst(texts)
    }
}

#[cfg(test)]
mod tests {
    use sent_webhook::dedupe::Key;

    use super::*;

    const NOW: i64 = 1000;
    const UNORDERED: Mode = Mode {
        order: Order::None,
        quiet: None,
        depth: 3,
    };
    const ORDERED: Mode = Mode {
        order: Order::ByContact,
        ..UNORDERED
    };
    const BURSTS: Mode = Mode {
        quiet: Some(Duration::from_millis(10)),
        ..ORDERED
    };

    /// A status that is due.
    fn job(id: u8) -> OpenJob {
        OpenJob {
            id: JobId(id.into()),
            lane: Key::from_bytes([0; 16]),
            state: JobState::Pending,
            state_at: 0,
            received_at: 0,
            queue: Queue::Live,
            position: vec![id],
            bytes: 450,
            thread: None,
            burst: None,
        }
    }

    fn waiting(id: u8, state_at: i64) -> OpenJob {
        OpenJob {
            state_at,
            ..job(id)
        }
    }

    fn running(id: u8, until: i64) -> OpenJob {
        OpenJob {
            state: JobState::Running,
            ..waiting(id, until)
        }
    }

    fn replay(job: OpenJob) -> OpenJob {
        OpenJob {
            queue: Queue::Replays,
            ..job
        }
    }

    fn text(id: u8, received_at: i64) -> OpenJob {
        OpenJob {
            received_at,
            thread: Some(Key::from_bytes([1; 16])),
            ..job(id)
        }
    }

    fn decide(mode: Mode, jobs: impl IntoIterator<Item = OpenJob>) -> Next {
        let mut jobs = jobs.into_iter().collect();
        sort(&mut jobs, mode.order);
        next(&jobs, mode, NOW)
    }

    fn these<const N: usize>(ids: [i64; N]) -> Vec<JobId> {
        ids.map(JobId).into()
    }

    #[test]
    fn a_lane_with_no_jobs_is_empty() {
        for mode in [UNORDERED, ORDERED, BURSTS] {
            assert_eq!(decide(mode, []), Next::Empty);
        }
    }

    #[test]
    fn with_no_order_nothing_holds_a_due_job_back() {
        let jobs = [running(1, 2000), waiting(2, 1500), job(3), replay(job(4))];
        assert_eq!(decide(UNORDERED, jobs), Next::Lease(these([3])));
        assert_eq!(
            decide(UNORDERED, [running(1, 2000), waiting(2, 1500)]),
            Next::SleepUntil(1500)
        );
        assert_eq!(
            decide(UNORDERED, [waiting(1, 1500), replay(job(2))]),
            Next::Lease(these([2]))
        );
        assert_eq!(
            decide(UNORDERED, [job(1), running(2, NOW)]),
            Next::Recover(these([2]))
        );
    }

    #[test]
    fn in_order_a_running_job_or_a_retry_holds_the_lane() {
        assert_eq!(
            decide(ORDERED, [job(1), running(2, 2000)]),
            Next::SleepUntil(2000)
        );
        assert_eq!(
            decide(ORDERED, [waiting(1, 1500), job(2)]),
            Next::SleepUntil(1500)
        );
        assert_eq!(
            decide(ORDERED, [running(1, 5), running(2, 5)]),
            Next::Recover(these([1]))
        );
    }

    #[test]
    fn a_turn_ends_at_its_depth_or_before_a_job_that_cannot_follow() {
        assert_eq!(
            decide(ORDERED, [4, 3, 2, 1].map(job)),
            Next::Lease(these([1, 2, 3]))
        );
        for third in [waiting(3, 1500), replay(job(3)), running(3, 5), text(3, 0)] {
            assert_eq!(
                decide(BURSTS, [job(1), job(2), third]),
                Next::Lease(these([1, 2]))
            );
        }
    }

    #[test]
    fn a_burst_waits_for_a_pause_but_not_for_ever() {
        assert_eq!(
            decide(BURSTS, [text(1, 980), text(2, 995)]),
            Next::SleepUntil(1005)
        );
        assert_eq!(
            decide(BURSTS, [text(1, 980), job(2), text(3, 990)]),
            Next::Burst(these([1, 3]))
        );
        assert_eq!(
            decide(BURSTS, [text(1, 900), text(2, 999)]),
            Next::Burst(these([1, 2]))
        );
    }

    #[test]
    fn a_burst_ends_at_its_limits() {
        let many = decide(BURSTS, (1..=60).map(|id| text(id, NOW)));
        assert_eq!(many, Next::Burst((1..=50).map(JobId).collect()));
        let large = |id, bytes| OpenJob {
            bytes,
            ..text(id, NOW)
        };
        assert_eq!(
            decide(BURSTS, [1, 2, 3].map(|id| large(id, 100_000))),
            Next::Burst(these([1, 2]))
        );
        assert_eq!(
            decide(BURSTS, [large(1, 1_000_000), text(2, NOW)]),
            Next::Burst(these([1]))
        );
    }

    #[test]
    fn a_burst_keeps_to_its_number_its_queue_and_its_first_attempt() {
        let elsewhere = OpenJob {
            thread: Some(Key::from_bytes([2; 16])),
            ..text(2, 0)
        };
        let jobs = [text(1, 0), elsewhere, text(3, 0), replay(text(4, 0))];
        assert_eq!(decide(BURSTS, jobs), Next::Burst(these([1, 3])));
        let replays = [text(1, 0), text(2, 10), text(3, 21)].map(replay);
        assert_eq!(decide(BURSTS, replays), Next::Burst(these([1, 2])));

        let fixed = |id| OpenJob {
            burst: Some(JobId(2)),
            ..text(id, 0)
        };
        assert_eq!(
            decide(BURSTS, [fixed(2), text(3, 0), fixed(4)]),
            Next::Burst(these([2, 4]))
        );
        assert_eq!(
            decide(BURSTS, [text(1, 0), fixed(2), fixed(4)]),
            Next::Burst(these([1]))
        );
    }
}
