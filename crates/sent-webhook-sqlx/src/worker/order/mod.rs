//! Claims for a worker that runs each contact's jobs in order.
//!
//! The inbox alone says what state a job is in. The order tables decide which job runs next, and
//! are corrected here, by one worker at a time. So a job can end in any way, in any process or
//! release, without touching them. Each claim has three steps:
//!
//! 1. Give each new job a place among its contact's jobs, unless its push has.
//! 2. Choose the next job of each contact that has none running, and queue that contact. While the
//!    queue is long enough to fill them, most claims leave this to a later one.
//! 3. Give the contacts at the front of the queue their turns, and lease their next jobs. A turn
//!    can have more jobs than the worker has room for. Those are successors: each is leased by the
//!    commit that completes the one before it.
//!
//! A worker with a handler for bursts then gathers the texts among them.

mod burst;
mod place;
mod turn;

use std::time::Duration;

pub(crate) use self::burst::Bursts;
use self::place::Placed;
pub(super) use self::turn::Ahead;
use super::batch::LeasedTurn;
use crate::{
    Error,
    backend::{Backend, Choice, Claim, FreeContact, Queue},
};

/// How many contacts one claim chooses jobs for. It is well above how many one claim can free.
const MAX_CHOICES: usize = 5000;

/// How one claim goes about it.
#[derive(Clone, Copy)]
pub(super) struct Plan<'a> {
    pub(super) ahead: Option<Ahead>,
    pub(super) bursts: Option<&'a Bursts>,
    /// The most jobs to give their places.
    pub(super) batch_size: usize,
    /// The queue is likely to have contacts in it. If it does, the second step is left to a later
    /// claim, since it only adds contacts behind them.
    pub(super) expects_long_queue: bool,
}

pub(super) struct Claimed {
    pub(super) turns: Vec<LeasedTurn>,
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
    db.lock_order().await?;
    // Any job that has no place could be its contact's earliest.
    let last_queue = match place::place_new_jobs(db, plan.batch_size).await? {
        Placed::Some => return Ok(None),
        Placed::LiveJobs => Queue::Live,
        Placed::All => Queue::Replays,
    };

    let mut turns = Vec::new();
    if plan.expects_long_queue {
        turns = db.due_turns(claim.scope, Queue::Live, claim.limit).await?;
    }
    let skips_choice = !turns.is_empty();
    if !skips_choice {
        let free = db.free_contacts(MAX_CHOICES).await?;
        let choices: Vec<_> = free.into_iter().map(choose).collect();
        db.save_choices(&choices).await?;
        if choices.len() == MAX_CHOICES {
            return Ok(None);
        }
        turns = db.due_turns(claim.scope, last_queue, claim.limit).await?;
    }

    let found_long_queue = turns.len() == claim.limit;
    let mut has_more = found_long_queue || skips_choice || last_queue == Queue::Live;
    if let Some(ahead) = plan.ahead {
        has_more |= ahead.lengthen(db, &mut turns, claim.limit).await?;
    }
    let mut leased = turn::lease(db, claim, turns).await?;
    let mut waits = Vec::new();
    if let Some(bursts) = plan.bursts {
        waits = bursts.gather(db, claim.token, &mut leased).await?;
    }
    // A contact whose turn is empty has to have its next job chosen anew.
    has_more |= leased.iter().any(|leased| leased.turn.jobs.is_empty());
    let turns = leased.into_iter().map(|leased| leased.turn);
    Ok(Some(Claimed {
        turns: turns.filter(|turn| !turn.jobs.is_empty()).collect(),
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
        job: Some(first.id),
        due_at: first.due_at,
    }
}
