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
    advance::{Advance, Means, Move, Moving, Permission, Rules},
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
        leases::{self, Endings},
        messages, sends,
    },
    time::timestamp,
};

const MAX_BATCH_SIZE: usize = 128;

type Queue = mpsc::UnboundedReceiver<Waiting>;
type Moves = HashMap<Lease, Move>;

struct Waiting {
    advance: Arc<Advance>,
    reply: oneshot::Sender<Move>,
}

/// Group commit, as for pushes: one task takes whatever is waiting.
pub(super) struct Batcher {
    /// The moves that hold a turn go first, since no call is made in its place meanwhile.
    urgent: mpsc::UnboundedSender<Waiting>,
    /// Both are bounded by the worker's concurrency.
    others: mpsc::UnboundedSender<Waiting>,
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
        let (urgent, urgent_queue) = mpsc::unbounded_channel();
        let (others, other_queue) = mpsc::unbounded_channel();
        tokio::spawn(runner.clone().share_commits(urgent_queue, other_queue));
        Self {
            urgent,
            others,
            runner,
        }
    }

    pub(super) async fn make(&self, advance: Advance) -> Result<Move> {
        let advance = Arc::new(advance);
        let (reply, shared) = oneshot::channel();
        let waiting = Waiting {
            advance: Arc::clone(&advance),
            reply,
        };
        let queue = match advance.means {
            Means::Turn(_) => &self.urgent,
            Means::NoTurn | Means::NoKey(_) => &self.others,
        };
        if queue.send(waiting).is_ok()
            && let Ok(chosen) = shared.await
        {
            return Ok(chosen);
        }
        // Its batch failed. Alone, a locked or unreadable send holds up no other.
        let lease = advance.lease;
        let mut moves = self.runner.run(Operation::SEND, &[advance]).await?;
        Ok(moves.remove(&lease).unwrap_or(Move::Gone))
    }
}

impl Runner {
    async fn share_commits(self, mut urgent: Queue, mut others: Queue) {
        loop {
            let batch = tokio::select! {
                biased;
                Some(batch) = take_batch(&mut urgent) => batch,
                Some(batch) = take_batch(&mut others) => batch,
                else => return,
            };
            let advances: Vec<_> = batch
                .iter()
                .map(|waiting| Arc::clone(&waiting.advance))
                .collect();
            match self.run(Operation::SHARED_SEND, &advances).await {
                Ok(mut moves) => {
                    for waiting in batch {
                        let chosen = moves.remove(&waiting.advance.lease);
                        waiting.reply.send(chosen.unwrap_or(Move::Gone)).ok();
                    }
                }
                Err(error) => {
                    tracing::debug!(%error, "a shared commit failed, so each of its sends commits alone");
                }
            }
        }
    }

    /// A send that has ended or was erased gets no move.
    async fn run(&self, operation: Operation, advances: &[Arc<Advance>]) -> Result<Moves> {
        self.database
            .run(operation, |db| Box::pin(self.write(db, advances)))
            .await
    }

    async fn write(&self, db: &mut Db<'_>, advances: &[Arc<Advance>]) -> Result<Moves> {
        let jobs: Vec<_> = advances.iter().map(|advance| advance.job).collect();
        let rows = sends::lock_by_jobs(db, &jobs).await?;
        let rows: HashMap<_, _> = rows
            .iter()
            .map(|(send, now)| (send.job, (send, timestamp(*now))))
            .collect();
        let leases: Vec<_> = advances.iter().map(|advance| advance.lease).collect();
        let held = leases::lock(db, &leases).await?;

        let mut moves = Moves::new();
        let mut batch = Vec::new();
        for advance in advances {
            let Some(&(send, now)) = rows.get(&advance.job) else {
                continue;
            };
            if !held.contains(&advance.lease) {
                moves.insert(advance.lease, Move::LeaseLost);
            } else if send.to_stored().ended_at.is_none() {
                batch.push(Moving::new(advance, &self.rules, send.clone(), now));
            }
        }
        moves.extend(self.decide(db, batch).await?);
        tracing::trace!("committing a move");
        Ok(moves)
    }

    async fn decide(&self, db: &mut Db<'_>, mut batch: Vec<Moving<'_>>) -> Result<Moves> {
        for moving in &mut batch {
            moving.record_last_call(db).await?;
        }
        let rows: Vec<_> = batch.iter().map(|moving| &moving.send).collect();
        let all_news = News::read_all(db, &rows).await?;
        let checked_at = Instant::now();
        let opted_out = self.opted_out(db, &batch).await?;

        let mut pauses = HashMap::new();
        let mut moves = Moves::new();
        for (moving, news) in batch.iter_mut().zip(&all_news) {
            let permission = Permission {
                is_opted_out: opted_out.contains(&moving.send.job),
                checked_at,
            };
            let chosen = moving.choose(db, news, permission, &mut pauses).await?;
            moves.insert(moving.advance.lease, chosen);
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

async fn take_batch(queue: &mut Queue) -> Option<Vec<Waiting>> {
    let mut batch = Vec::new();
    queue.recv_many(&mut batch, MAX_BATCH_SIZE).await;
    Some(batch).filter(|batch| !batch.is_empty())
}

async fn save(db: &mut Db<'_>, batch: Vec<Moving<'_>>, moves: &Moves) -> Result<()> {
    let changed: Vec<_> = batch.iter().filter_map(Moving::changed_row).collect();
    sends::update(db, &changed).await?;

    let mut endings = Endings::default();
    for (&lease, chosen) in moves {
        if let Some(transition) = chosen.transition() {
            endings.add(&[lease], transition);
        }
    }
    endings.write(db).await?;

    let mut updates = Vec::new();
    let mut outcomes = Vec::new();
    for moving in batch {
        updates.extend(moving.updates);
        outcomes.extend(moving.outcome);
    }
    messages::insert_updates(db, &updates).await?;
    // It wakes lanes, so it comes last.
    events::insert_outcomes(db, &outcomes).await
}
