//! Leases jobs: locks the lanes that are due, reads their jobs, leases what may run, and sets each
//! lane's alarm again. It needs a transaction.
//!
//! The jobs are read by a second statement. One statement would miss a job that a push commits between
//! its snapshot and its lock, and would then put the lane to sleep over it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use sent_webhook::dedupe::Key;
use tokio::time::Instant;

use super::{
    held::HeldJobs,
    next::{self, Mode, Next, next},
};
use crate::{
    database::Db,
    error::Result,
    facts::names::Names,
    model::{JobId, JobState, Queue},
    mutex::lock,
    scope::Share,
    tables::{
        lanes::{self, Alarm, Lane},
        leases::{self, Grant, OpenJob, Order, Transition},
    },
    time::millis,
};

/// The most jobs in one turn.
const MAX_DEPTH: usize = 32;
/// How many of a contact's jobs are looked through for the texts of a burst.
const BURST_WINDOW: usize = 250;
/// How soon a lane rings again if it has an expired lease that has to wait, or a job whose row is locked.
const PUT_OFF_MILLIS: i64 = 1000;

pub(super) struct Claim {
    pub(super) names: Names,
    pub(super) queues: [Queue; 2],
    pub(super) order: Order,
    pub(super) quiet: Option<Duration>,
    pub(super) grant: Grant,
    /// How many jobs to lease at most. A burst counts as one.
    pub(super) room: usize,
    pub(super) sharing: Sharing,
    /// Lanes in which a lease of this worker's has ended, or one of another's has expired.
    pub(super) visit: Vec<Key>,
    /// Those of them that go before the lanes that are due, each with when its turn began.
    pub(super) going_on: HashMap<Key, Instant>,
    /// Whether it may take over one expired lease.
    pub(super) may_recover: bool,
    pub(super) held: Arc<HeldJobs>,
    /// What it has tried to lease, in case the answer to its commit never comes.
    pub(super) attempted: Mutex<Vec<Leased>>,
}

/// What decides how many of one contact's jobs an ordered worker leases together.
#[derive(Clone, Copy)]
pub(super) struct Sharing {
    /// How many jobs the worker may hold.
    pub(super) capacity: usize,
    pub(super) turns_held: usize,
}

impl Sharing {
    /// A job waits for the commit that records the one before it, so a worker holds as many contacts as
    /// it can. They share those commits.
    fn depth(self, lanes: usize) -> usize {
        let turns = self.turns_held + lanes;
        (self.capacity / turns.max(1)).clamp(1, MAX_DEPTH)
    }
}

/// A job, or the texts of a burst.
#[derive(Clone)]
pub(super) struct Leased {
    pub(super) lane: Key,
    pub(super) ids: Vec<JobId>,
    pub(super) bytes: u64,
    pub(super) is_recovered: bool,
    /// If that was in an earlier claim.
    pub(super) turn_began: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Claimed {
    /// The jobs of each turn run one after another. With no order, a turn has one.
    pub(super) turns: Vec<Vec<Leased>>,
    /// Lanes that were to be visited, and were locked.
    pub(super) unvisited: Vec<Key>,
    /// Lanes with an expired lease that was not taken over.
    pub(super) expired: Vec<Key>,
    /// Whether another claim would find more at once.
    pub(super) has_more: bool,
    /// Otherwise, how long it is until the next alarm.
    pub(super) next_alarm: Option<Duration>,
}

/// A lane that this claim has locked.
struct Visit {
    lane: Lane,
    jobs: Vec<OpenJob>,
    /// A lane that is not due yet gets its turn only after all that are.
    has_turn: bool,
    turn_began: Option<Instant>,
}

impl Claim {
    pub(super) async fn run(&self, db: &mut Db<'_>) -> Result<Claimed> {
        let share = &self.names.to_work(db).await?;
        let mut claimed = Claimed::default();
        let mut named = &self.visit[..];
        for queue in self.queues {
            self.run_on(db, share, queue, named, &mut claimed).await?;
            named = &[];
            if claimed.has_more {
                break;
            }
            let alarms = lanes::next_alarms(db, share, &self.queues).await?;
            let first = alarms.iter().map(|(_, wait)| *wait).min();
            claimed.next_alarm =
                first.map(|wait| Duration::from_millis(wait.try_into().unwrap_or(0)));
            if !alarms
                .iter()
                .any(|&(later, wait)| later > queue && wait <= 0)
            {
                break;
            }
        }
        Ok(claimed)
    }

    async fn run_on(
        &self,
        db: &mut Db<'_>,
        share: &Share,
        queue: Queue,
        named: &[Key],
        claimed: &mut Claimed,
    ) -> Result<()> {
        let room = self.room - claimed.turns.iter().map(Vec::len).sum::<usize>();
        let limit = room.saturating_sub(self.going_on.len().min(named.len()));
        let locked = lanes::lock(db, share, queue, limit, named).await?;
        let now = locked.now;
        let is_queue_longer = locked.due.len() == limit;
        claimed.has_more = is_queue_longer;
        let due = locked.due.into_iter().map(|lane| (lane, true));
        let others = locked
            .named
            .into_iter()
            .map(|lane| (lane, !is_queue_longer));
        let visit = |(lane, has_turn): (Lane, bool)| Visit {
            has_turn: has_turn || self.going_on.contains_key(&lane.key),
            turn_began: self.going_on.get(&lane.key).copied(),
            lane,
            jobs: Vec::new(),
        };
        let mut visits: Vec<_> = due.chain(others).map(visit).collect();

        let found: HashSet<_> = visits.iter().map(|visit| visit.lane.key).collect();
        let missing: Vec<_> = named
            .iter()
            .copied()
            .filter(|lane| !found.contains(lane))
            .collect();
        claimed
            .unvisited
            .extend(lanes::existing(db, &missing).await?);

        let candidates = visits.iter().filter(|visit| visit.has_turn).count();
        let mode = Mode {
            order: self.order,
            quiet: self.quiet,
            depth: match self.order {
                Order::None => room.div_ceil(candidates.max(1)).max(1),
                Order::ByContact => self.sharing.depth(candidates),
            },
        };
        self.read_jobs(db, &mut visits, mode, now).await?;
        let may_recover =
            self.may_recover && !claimed.turns.iter().flatten().any(|job| job.is_recovered);
        let wanted = choose(
            &mut visits,
            mode,
            queue,
            room,
            may_recover,
            now,
            &mut claimed.expired,
        );
        self.lease(db, &mut visits, wanted, now, claimed).await?;

        let mut sleeping = Vec::new();
        let mut empty = Vec::new();
        for mut visit in visits {
            let Some(alarm) = visit.alarm(mode, now, &mut claimed.expired) else {
                empty.push(visit.lane.key);
                continue;
            };
            claimed.has_more |= alarm.at <= now && alarm.queue <= queue;
            if alarm != visit.lane.alarm {
                sleeping.push(Lane {
                    alarm,
                    ..visit.lane
                });
            }
        }
        lanes::save(db, &sleeping).await?;
        lanes::delete(db, &empty).await
    }

    async fn read_jobs(
        &self,
        db: &mut Db<'_>,
        visits: &mut [Visit],
        mode: Mode,
        now: i64,
    ) -> Result<()> {
        let size = match self.order {
            // One more shows when the lane is next due.
            Order::None => mode.depth + 1,
            Order::ByContact => mode.depth,
        };
        self.read_windows(db, visits.iter_mut().collect(), size, now)
            .await?;
        let may_have_more_texts = |visit: &&mut Visit| {
            let starts_burst = |first: &OpenJob| first.thread.is_some() && first.burst.is_none();
            self.quiet.is_some()
                && visit.jobs.len() >= size
                && visit.jobs.first().is_some_and(starts_burst)
        };
        self.read_windows(
            db,
            visits.iter_mut().filter(may_have_more_texts).collect(),
            BURST_WINDOW,
            now,
        )
        .await
    }

    async fn read_windows(
        &self,
        db: &mut Db<'_>,
        visits: Vec<&mut Visit>,
        size: usize,
        now: i64,
    ) -> Result<()> {
        let keys: Vec<_> = visits.iter().map(|visit| visit.lane.key).collect();
        let mut by_lane = HashMap::<Key, Vec<OpenJob>>::new();
        for mut job in leases::open_jobs(db, &keys, self.order, size).await? {
            // An outage can expire the leases of our own jobs too, but those are alive.
            if is_expired(&job, now) && self.held.contains(job.id) {
                job.state_at = now + PUT_OFF_MILLIS;
            }
            by_lane.entry(job.lane).or_default().push(job);
        }
        for visit in visits {
            visit.jobs = by_lane.remove(&visit.lane.key).unwrap_or_default();
            next::sort(&mut visit.jobs, self.order);
        }
        Ok(())
    }

    /// A turn is leased whole or not at all.
    async fn lease(
        &self,
        db: &mut Db<'_>,
        visits: &mut [Visit],
        wanted: Vec<Turn>,
        now: i64,
        claimed: &mut Claimed,
    ) -> Result<()> {
        lock(&self.attempted).extend(wanted.iter().flat_map(|turn| turn.jobs.clone()));
        let ids: Vec<_> = wanted.iter().flat_map(Turn::ids).collect();
        let taken: HashSet<_> = leases::take(db, self.grant, &ids)
            .await?
            .into_iter()
            .collect();

        let mut to_release = Vec::new();
        for turn in wanted {
            let ids: Vec<_> = turn.ids().collect();
            let is_whole = ids.iter().all(|id| taken.contains(id));
            let until = now
                + if is_whole {
                    millis(self.grant.duration)
                } else {
                    PUT_OFF_MILLIS
                };
            for job in visits[turn.visit]
                .jobs
                .iter_mut()
                .filter(|job| ids.contains(&job.id))
            {
                job.state = JobState::Running;
                job.state_at = until;
            }
            if !is_whole {
                to_release.extend(
                    ids.iter()
                        .filter(|id| taken.contains(id))
                        .map(|&id| self.grant.lease(id)),
                );
                continue;
            }
            if turn.is_burst {
                leases::fix_burst(db, ids[0], &ids).await?;
            }
            // Of a turn whose worker died, only the first job can have started.
            if self.order == Order::ByContact && turn.jobs.iter().any(|job| job.is_recovered) {
                let rest = visits[turn.visit]
                    .jobs
                    .iter()
                    .filter(|job| is_expired(job, now));
                leases::free_unstarted(db, &rest.map(|job| job.id).collect::<Vec<_>>()).await?;
            }
            claimed.turns.push(turn.jobs);
        }
        leases::end(db, &to_release, &Transition::Release)
            .await
            .map(drop)
    }
}

/// Jobs that are to be leased from one lane.
struct Turn {
    /// The lane's index among the visits.
    visit: usize,
    jobs: Vec<Leased>,
    is_burst: bool,
}

impl Turn {
    fn ids(&self) -> impl Iterator<Item = JobId> {
        self.jobs.iter().flat_map(|job| job.ids.iter().copied())
    }
}

/// Shares the room among the lanes, in their order. An expired lease goes first.
fn choose(
    visits: &mut [Visit],
    mode: Mode,
    queue: Queue,
    mut room: usize,
    may_recover: bool,
    now: i64,
    expired: &mut Vec<Key>,
) -> Vec<Turn> {
    let mut turns = Vec::new();
    let mut recovering = None;
    if may_recover && room > 0 {
        for (index, visit) in visits.iter().enumerate() {
            if let Next::Recover(ids) = next(&visit.jobs, mode, now) {
                let job = Leased {
                    is_recovered: true,
                    ..visit.leased(ids)
                };
                turns.push(Turn {
                    visit: index,
                    jobs: vec![job],
                    is_burst: false,
                });
                recovering = Some(index);
                room -= 1;
                break;
            }
        }
    }
    for (index, visit) in visits.iter_mut().enumerate() {
        if room == 0 || !visit.has_turn || visit.queue() != Some(queue) || recovering == Some(index)
        {
            continue;
        }
        let turn = |jobs, is_burst| Turn {
            visit: index,
            jobs,
            is_burst,
        };
        let depth = mode.depth.min(room);
        match visit.next_without_recovering(Mode { depth, ..mode }, now, expired) {
            Next::Burst(ids) => {
                room -= 1;
                turns.push(turn(vec![visit.leased(ids)], true));
            }
            Next::Lease(ids) => {
                room -= ids.len();
                let jobs = ids.into_iter().map(|id| visit.leased(vec![id]));
                match mode.order {
                    Order::None => turns.extend(jobs.map(|job| turn(vec![job], false))),
                    Order::ByContact => turns.push(turn(jobs.collect(), false)),
                }
            }
            Next::Recover(_) | Next::SleepUntil(_) | Next::Empty => {}
        }
    }
    turns
}

fn is_expired(job: &OpenJob, now: i64) -> bool {
    job.state == JobState::Running && job.state_at <= now
}

impl Visit {
    fn queue(&self) -> Option<Queue> {
        self.jobs.iter().map(|job| job.queue).min()
    }

    fn leased(&self, ids: Vec<JobId>) -> Leased {
        let jobs = self.jobs.iter().filter(|job| ids.contains(&job.id));
        Leased {
            lane: self.lane.key,
            bytes: jobs.map(|job| job.bytes).sum(),
            ids,
            is_recovered: false,
            turn_began: self.turn_began,
        }
    }

    /// If the lane's next job has an expired lease, that is put off, and the lane is added to `expired`.
    fn next_without_recovering(&mut self, mode: Mode, now: i64, expired: &mut Vec<Key>) -> Next {
        let found = next(&self.jobs, mode, now);
        if !matches!(found, Next::Recover(_)) {
            return found;
        }
        expired.push(self.lane.key);
        for job in self.jobs.iter_mut().filter(|job| is_expired(job, now)) {
            job.state_at = now + PUT_OFF_MILLIS;
        }
        next(&self.jobs, mode, now)
    }

    /// Gives `None` if the lane has no jobs left.
    fn alarm(&mut self, mode: Mode, now: i64, expired: &mut Vec<Key>) -> Option<Alarm> {
        let known = self.lane.alarm;
        let (at, job) = match self.next_without_recovering(mode, now, expired) {
            Next::Empty => return None,
            // Ringing early is safe, and saves a write.
            Next::SleepUntil(at) if known.at > now => (at.min(known.at), known.job),
            Next::SleepUntil(at) => (at, known.job),
            // Contacts take turns: one that has had its turn goes to the back, and any other keeps its place.
            _ if mode.order == Order::ByContact => (known.at.min(now), known.job),
            Next::Lease(ids) | Next::Burst(ids) | Next::Recover(ids) => {
                let oldest = self.jobs.iter().find(|job| ids.contains(&job.id))?;
                (oldest.state_at, oldest.id)
            }
        };
        Some(Alarm {
            queue: self.queue()?,
            at,
            job,
        })
    }
}
