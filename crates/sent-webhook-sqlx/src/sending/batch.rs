//! Makes the moves of many sends in one transaction, with the same statements that one would take.
//!
//! It holds each send's row, so a withdrawal comes before it or after it. It holds each job's row, so a
//! status that it has not seen wakes the job after it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use sent_webhook::dedupe::Key;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    advance::{Advance, Move, Moving, Permission, Rules},
    news::News,
};
use crate::{
    database::{Database, Db, Operation},
    error::Result,
    facts::{consent::consents, names::Names},
    inbox::Inbox,
    model::Lease,
    scope::Scope,
    tables::{
        events,
        leases::{self, Transition},
        messages, sends,
    },
    time::timestamp,
};

const MAX_BATCH_SIZE: usize = 128;

struct Waiting {
    advance: Arc<Advance>,
    reply: oneshot::Sender<Move>,
}

/// Group commit, as for pushes: one task takes whatever is waiting.
pub(super) struct Batcher {
    /// Bounded by the worker's concurrency.
    queue: mpsc::UnboundedSender<Waiting>,
    runner: Runner,
}

#[derive(Clone)]
struct Runner {
    database: Database,
    names: Names,
    rules: Rules,
}

impl Batcher {
    /// The task ends when this is dropped.
    pub(super) fn spawn(inbox: &Inbox, rules: Rules) -> Self {
        let runner = Runner {
            database: inbox.database.clone(),
            names: inbox.names.clone(),
            rules,
        };
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(runner.clone().share_commits(waiting));
        Self { queue, runner }
    }

    pub(super) async fn make(&self, advance: Advance) -> Result<Move> {
        let advance = Arc::new(advance);
        let (reply, shared) = oneshot::channel();
        let waiting = Waiting {
            advance: Arc::clone(&advance),
            reply,
        };
        if self.queue.send(waiting).is_ok()
            && let Ok(chosen) = shared.await
        {
            return Ok(chosen);
        }
        // Its batch failed. Alone, a locked or unreadable send holds up no other.
        Ok(self
            .runner
            .run(Operation::SEND, &[advance])
            .await?
            .remove(0))
    }
}

impl Runner {
    async fn share_commits(self, mut queue: mpsc::UnboundedReceiver<Waiting>) {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, MAX_BATCH_SIZE).await > 0 {
            let advances: Vec<_> = batch
                .iter()
                .map(|waiting| Arc::clone(&waiting.advance))
                .collect();
            let moves = self.run(Operation::SHARED_SEND, &advances).await;
            for (waiting, chosen) in batch.drain(..).zip(moves.unwrap_or_default()) {
                waiting.reply.send(chosen).ok();
            }
        }
    }

    /// Returns a move for each, in the order given.
    async fn run(&self, operation: Operation, advances: &[Arc<Advance>]) -> Result<Vec<Move>> {
        self.database
            .run(operation, |db| Box::pin(self.write(db, advances)))
            .await
    }

    async fn write(&self, db: &mut Db<'_>, advances: &[Arc<Advance>]) -> Result<Vec<Move>> {
        let jobs: Vec<_> = advances.iter().map(|advance| advance.job).collect();
        let rows = sends::lock_by_jobs(db, &jobs).await?;
        let mut rows: HashMap<_, _> = rows
            .into_iter()
            .map(|(send, now)| (send.job, (send, now)))
            .collect();
        let leases: Vec<_> = advances.iter().map(|advance| advance.lease).collect();
        let held = leases::lock(db, &leases).await?;

        let mut moves = Vec::with_capacity(advances.len());
        let mut places = Vec::new();
        let mut batch = Vec::new();
        for advance in advances {
            if rows.contains_key(&advance.job) && !held.contains(&advance.lease) {
                moves.push(Move::LeaseLost);
                continue;
            }
            if let Some((send, now)) = rows.remove(&advance.job)
                && send.to_stored().ended_at.is_none()
            {
                places.push(moves.len());
                batch.push(Moving::new(advance, &self.rules, send, timestamp(now)));
            }
            moves.push(Move::Gone);
        }
        for (place, chosen) in places.into_iter().zip(self.decide(db, batch).await?) {
            moves[place] = chosen;
        }
        tracing::trace!("committing a move");
        Ok(moves)
    }

    async fn decide(&self, db: &mut Db<'_>, mut batch: Vec<Moving<'_>>) -> Result<Vec<Move>> {
        for moving in &mut batch {
            moving.record_last_call(db).await?;
        }
        let rows: Vec<_> = batch.iter().map(|moving| &moving.send).collect();
        let all_news = News::read_all(db, &rows).await?;
        let checked_at = Instant::now();
        let opted_out = self.opted_out(db, &batch).await?;

        let mut pauses = HashMap::new();
        let mut moves = Vec::with_capacity(batch.len());
        for (moving, news) in batch.iter_mut().zip(&all_news) {
            let permission = Permission {
                is_opted_out: opted_out.contains(&moving.send.job),
                checked_at,
            };
            moves.push(moving.choose(db, news, permission, &mut pauses).await?);
        }
        save(db, batch, &moves).await?;
        Ok(moves)
    }

    /// The jobs of the sends that could still make a call, and whose contacts have opted out.
    async fn opted_out(&self, db: &mut Db<'_>, batch: &[Moving<'_>]) -> Result<HashSet<Key>> {
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for send in batch.iter().map(|moving| &moving.send) {
            if send
                .record
                .steps
                .iter()
                .any(|step| step.message_id().is_none())
            {
                by_namespace.entry(&send.namespace).or_default().push(send);
            }
        }
        let mut jobs = HashSet::new();
        for (namespace, sends) in by_namespace {
            let numbers: Vec<_> = sends.iter().map(|send| send.record.to.clone()).collect();
            let answers =
                consents(db, &self.names.of(Scope::of(namespace)), None, &numbers).await?;
            for (send, consent) in sends.iter().zip(&answers) {
                if consent.is_opted_out() {
                    jobs.insert(send.job);
                }
            }
        }
        Ok(jobs)
    }
}

async fn save(db: &mut Db<'_>, batch: Vec<Moving<'_>>, moves: &[Move]) -> Result<()> {
    let changed: Vec<_> = batch.iter().filter_map(Moving::changed_row).collect();
    sends::update(db, &changed).await?;

    let mut ending = HashMap::<&Transition, Vec<Lease>>::new();
    let mut updates = Vec::new();
    let mut outcomes = Vec::new();
    for (moving, chosen) in batch.into_iter().zip(moves) {
        if let Some(transition) = chosen.transition() {
            ending
                .entry(transition)
                .or_default()
                .push(moving.advance.lease);
        }
        updates.extend(moving.updates);
        outcomes.extend(moving.outcome);
    }
    for (transition, leases) in ending {
        leases::end(db, &leases, transition).await?;
    }
    messages::insert_updates(db, &updates).await?;
    // It wakes lanes, so it comes last.
    events::insert_outcomes(db, &outcomes).await
}
