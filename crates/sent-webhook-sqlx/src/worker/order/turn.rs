//! Decides which jobs are in each contact's turn, and leases them.

use std::collections::HashMap;

use crate::{
    Error,
    backend::{Backend, Change, Claim, ClaimedRow, KeyBytes, Lease, Transition, Turn},
    worker::batch::LeasedTurn,
};

/// The most jobs in one turn.
const MAX_LENGTH: usize = 32;

/// Most of what a turn costs is shared among this many. More would be wasted on turns that end early.
const MAX_SUCCESSORS: usize = 8;

/// A job waits for the commit that records the one before it, so a worker that claims ahead holds
/// at least this many contacts if it can. They share those commits.
const MIN_TURNS: usize = 64;

/// What decides how many of a contact's jobs are claimed together.
#[derive(Clone, Copy)]
pub(in crate::worker) struct Ahead {
    /// How many jobs the worker may hold.
    pub(in crate::worker) capacity: usize,
    pub(in crate::worker) concurrency: usize,
    pub(in crate::worker) turns_held: usize,
    pub(in crate::worker) uses_successors: bool,
}

impl Ahead {
    /// How many jobs of each turn to lease. It shares the capacity among the contacts that have work.
    fn depth(self, turns_due: usize, limit: usize) -> usize {
        let mut turns = self.turns_held + turns_due;
        if !self.uses_successors {
            turns = turns.min(self.concurrency.max(MIN_TURNS));
        } else if turns_due == limit {
            // More contacts are waiting, and can use all the room.
            return 1;
        }
        (self.capacity / turns.max(1)).clamp(1, MAX_LENGTH)
    }

    /// Adds its contact's next jobs to each turn, and leaves out the turns beyond `limit` leases in
    /// all. Returns whether it reached that limit.
    pub(super) async fn lengthen(
        self,
        db: &mut (dyn Backend + '_),
        turns: &mut Vec<Turn>,
        limit: usize,
    ) -> Result<bool, Error> {
        let depth = self.depth(turns.len(), limit);
        let mut successors = 0;
        if self.uses_successors {
            successors = MAX_SUCCESSORS.min(MAX_LENGTH - depth);
        }
        if depth + successors == 1 || turns.is_empty() {
            return Ok(false);
        }

        let contacts: Vec<_> = turns.iter().map(|turn| turn.contact.key).collect();
        let max_places = limit + successors * turns.len();
        let places = db
            .first_places(&contacts, depth + successors, max_places)
            .await?;
        let by_contact = places.chunk_by(|a, b| a.contact == b.contact);
        let by_contact: HashMap<_, _> = by_contact
            .map(|places| (places[0].contact, places))
            .collect();

        let mut room = limit;
        turns.retain_mut(|turn| {
            if room == 0 {
                return false;
            }
            if let Some(places) = by_contact.get(&turn.contact.key) {
                // A replay waits for the other contacts' live jobs too.
                let alike = places
                    .iter()
                    .take_while(|place| place.shares_queue_with(&places[0]));
                let mut ids = alike.map(|place| place.id);
                turn.jobs = ids.by_ref().take(depth.min(room)).collect();
                turn.successors = ids.take(successors).collect();
            }
            room -= turn.jobs.len();
            true
        });
        Ok(room == 0)
    }
}

/// What a claim has leased of one contact's turn.
pub(super) struct Leased {
    pub(super) contact: KeyBytes,
    pub(super) turn: LeasedTurn,
}

/// A turn ends at the first job that cannot be leased: it waits for a retry, or is locked, or a
/// worker that keeps no order has had it.
pub(super) async fn lease(
    db: &mut (dyn Backend + '_),
    claim: &Claim<'_>,
    turns: Vec<Turn>,
) -> Result<Vec<Leased>, Error> {
    let rows = db.claim_turns(claim, &turns).await?;
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.id, row)).collect();
    let mut leased = Vec::with_capacity(turns.len());
    for turn in turns {
        let jobs: Vec<_> = turn.jobs.iter().map_while(|id| rows.remove(id)).collect();
        let mut successors = turn.successors;
        if jobs.len() < turn.jobs.len() {
            successors.clear();
        }
        leased.push(Leased {
            contact: turn.contact.key,
            turn: LeasedTurn { jobs, successors },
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
