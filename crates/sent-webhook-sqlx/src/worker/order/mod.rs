//! Claims for a worker that runs each contact's jobs in order.
//!
//! The inbox alone says what state a job is in. The order tables decide which job runs next, and
//! are corrected here, by one worker at a time. So a job can end in any way, in any process or
//! release, without touching them. Each claim has three steps:
//!
//! 1. Give each new job a place among its contact's jobs.
//! 2. Choose the next job of each contact that has none running, and queue that contact. While the
//!    queue is long enough to fill them, most claims leave this to a later one.
//! 3. Lease the next jobs of the contacts at the front of the queue. That is their turn.
//!
//! A worker with a handler for bursts then gathers the texts among them.

mod burst;
mod place;

use std::{collections::HashMap, time::Duration};

pub(crate) use self::burst::Bursts;
use self::{burst::Leased, place::Placed};
use crate::{
    Error,
    backend::{
        Backend, Change, Choice, Claim, ClaimedRow, FreeContact, Lease, Queue, Transition, Turn,
    },
};

/// How many contacts one claim chooses jobs for. It is well above how many one claim can free.
const MAX_CHOICES: usize = 5000;

/// The most jobs in one turn.
const MAX_DEPTH: usize = 32;

/// A job waits for the commit that records the one before it, so a worker that claims ahead holds
/// at least this many contacts if it can. They share those commits.
const MIN_TURNS: usize = 64;

/// What decides how many of a contact's jobs are claimed together.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// How many jobs the worker may hold.
    pub(super) capacity: usize,
    pub(super) concurrency: usize,
    pub(super) turns_held: usize,
}

impl Ahead {
    /// Shares the capacity among the contacts that have work, or as many as keep the worker busy.
    fn depth(self, turns_due: usize) -> usize {
        let turns = (self.turns_held + turns_due).clamp(1, self.concurrency.max(MIN_TURNS));
        (self.capacity / turns).clamp(1, MAX_DEPTH)
    }
}

/// How one claim goes about it.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) ahead: Option<Ahead>,
    pub(super) bursts: Option<&'a Bursts>,
    /// The most jobs to give their places.
    pub(super) batch_size: usize,
    /// The contacts in the queue are likely to fill the claim. If they do, the second step is left
    /// to a later claim, since it only adds contacts behind them.
    pub(super) expects_long_queue: bool,
}

pub(super) struct Claimed {
    pub(super) turns: Vec<Vec<ClaimedRow>>,
    /// Whether the queue had at least as many contacts as the claim could take.
    pub(super) found_long_queue: bool,
    /// Whether more may be due.
    pub(super) has_more: bool,
    /// How long each burst that may not be complete has to wait.
    pub(super) waits: Vec<Duration>,
}

/// It needs a transaction. It gives `None` if the first two steps have more than one batch to do.
pub(super) async fn claim(
    db: &mut (dyn Backend + '_),
    claim: &Claim<'_>,
    plan: Plan<'_>,
) -> Result<Option<Claimed>, Error> {
    let arrears = db.lock_order().await?;
    // Any job that has no place could be its contact's earliest.
    let last_queue = match place::place_new_jobs(db, &arrears, plan.batch_size).await? {
        Placed::Some => return Ok(None),
        Placed::LiveJobs => Queue::Live,
        Placed::All => Queue::Replays,
    };

    let mut turns = Vec::new();
    if plan.expects_long_queue {
        turns = db.due_turns(claim.scope, Queue::Live, claim.limit).await?;
    }
    if turns.len() < claim.limit {
        let free = db.free_contacts(MAX_CHOICES).await?;
        let choices: Vec<_> = free.into_iter().map(choose).collect();
        db.save_choices(&choices).await?;
        if choices.len() == MAX_CHOICES {
            return Ok(None);
        }
        turns = db.due_turns(claim.scope, last_queue, claim.limit).await?;
    }

    let found_long_queue = turns.len() == claim.limit;
    let mut has_more = found_long_queue || last_queue == Queue::Live;
    let depth = plan.ahead.map_or(1, |ahead| ahead.depth(turns.len()));
    if depth > 1 && !turns.is_empty() {
        has_more |= deepen(db, &mut turns, depth, claim.limit).await?;
    }
    let mut leased = lease(db, claim, turns).await?;
    let mut waits = Vec::new();
    if let Some(bursts) = plan.bursts {
        waits = bursts.gather(db, claim.token, &mut leased).await?;
    }
    // A contact whose turn is empty has to have its next job chosen anew.
    has_more |= leased.iter().any(|turn| turn.jobs.is_empty());
    let turns = leased.into_iter().map(|turn| turn.jobs);
    Ok(Some(Claimed {
        turns: turns.filter(|jobs| !jobs.is_empty()).collect(),
        found_long_queue,
        has_more,
        waits,
    }))
}

fn choose(free: FreeContact) -> Choice {
    let contact = free.contact;
    let Some(first) = free.first else {
        return Choice {
            contact,
            // Every position is lower.
            first_position: vec![0xff],
            job: None,
            due_at: None,
        };
    };
    Choice {
        contact,
        first_position: first.position,
        // Part of a turn can be handed back while an earlier job of it runs.
        job: free.running.or(Some(first.id)),
        due_at: first.turn.filter(|_| free.running.is_none()),
    }
}

/// Gives each turn up to `depth` jobs, and leaves out the turns beyond `limit` jobs in all. Returns
/// whether it reached that limit.
async fn deepen(
    db: &mut (dyn Backend + '_),
    turns: &mut Vec<Turn>,
    depth: usize,
    limit: usize,
) -> Result<bool, Error> {
    let contacts: Vec<_> = turns.iter().map(|turn| turn.contact.key).collect();
    let places = db.first_places(&contacts, depth, limit).await?;
    let by_contact = places.chunk_by(|a, b| a.contact == b.contact);
    let by_contact: HashMap<_, _> = by_contact
        .map(|places| (places[0].contact, places))
        .collect();
    let is_full = places.len() == limit;
    turns.retain_mut(|turn| {
        let Some(places) = by_contact.get(&turn.contact.key) else {
            return !is_full;
        };
        // A replay waits for the other contacts' live jobs too.
        let alike = places
            .iter()
            .take_while(|place| place.shares_queue_with(&places[0]));
        turn.jobs = alike.map(|place| place.id).collect();
        true
    });
    Ok(is_full)
}

/// A turn ends at the first job that cannot be leased: it waits for a retry, or is locked, or a
/// worker that keeps no order has had it.
async fn lease(
    db: &mut (dyn Backend + '_),
    claim: &Claim<'_>,
    turns: Vec<Turn>,
) -> Result<Vec<Leased>, Error> {
    let rows = db.claim_turns(claim, &turns).await?;
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
    let mut leased = Vec::with_capacity(turns.len());
    for turn in turns {
        leased.push(Leased {
            contact: turn.contact.key,
            jobs: turn.jobs.iter().map_while(|id| rows.remove(id)).collect(),
        });
    }

    let hand_back = |row: ClaimedRow| Change {
        lease: Lease {
            id: row.id,
            token: claim.token,
        },
        queue: row.queue,
        transition: Transition::Release,
    };
    let after_gaps: Vec<_> = rows.into_values().map(hand_back).collect();
    db.apply(&after_gaps).await?;
    Ok(leased)
}
