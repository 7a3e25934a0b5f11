//! Notes when each tracked message is due, and stores its job once it is.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use jiff::Timestamp;
use sent_webhook::{
    internal::{Forecast, forecast},
    ledger::Verdict,
};
use tokio::time::{Instant, sleep};

use super::{
    SendOutcome, Tracked,
    evidence::{Case, Evidence, StoredTracking},
    outage::Outage,
};
use crate::{
    Error, ErrorKind,
    backend::{Backend, Due, Fact, KeyBytes, MessageRow, NewRow, Tables},
    executor::Operation,
    ledger::{Keeper, facts::message_key},
    metrics,
    time::PRUNE_INTERVAL,
};

/// On SQLite, a push waits for one such batch at most.
const BATCH_SIZE: usize = 1000;

/// A tracked message that has no verdict yet.
struct Undecided<'a> {
    key: KeyBytes,
    namespace: &'a str,
    case: &'a Case,
    tracking: &'a StoredTracking,
}

impl Evidence {
    fn undecided(&self, key: KeyBytes) -> impl Iterator<Item = Undecided<'_>> {
        self.cases(key).filter_map(move |(namespace, case)| {
            let tracking = case.tracking.as_ref()?;
            tracking.tracked.verdict.is_none().then_some(Undecided {
                key,
                namespace,
                case,
                tracking,
            })
        })
    }

    fn forecast(&self, message: &Undecided, tracked: &Tracked) -> Forecast {
        forecast(
            &tracked.terms(),
            &self.chain(message.key, message.namespace),
        )
    }
}

/// Works out again when the tracked messages that these rows bear on are due. The rows must be saved.
pub(in crate::ledger) async fn reschedule(
    db: &mut (dyn Backend + '_),
    rows: &[MessageRow],
) -> Result<(), Error> {
    let mut keys = BTreeSet::new();
    let mut parents = Vec::new();
    for row in rows {
        if row.tracked_at.is_some() && row.verdict.is_none() {
            keys.insert(row.ledger_key);
        }
        parents.extend(row.parent_message_id.clone());
    }
    // A resend bears on the first message of its chain, and on the earlier resends.
    keys.extend(parents.iter().map(|parent| message_key(parent)));
    keys.extend(db.resends(&parents).await?);

    let keys: Vec<_> = keys.into_iter().collect();
    let evidence = Evidence::read(db, &keys, &[]).await?;
    let mut due = Vec::with_capacity(keys.len());
    for key in keys {
        let forecasts = evidence
            .undecided(key)
            .map(|message| evidence.forecast(&message, &message.tracking.tracked));
        let at = forecasts
            .map(|forecast| forecast.due_at.as_millisecond())
            .min();
        due.push(Due { key, at });
    }
    db.save_due(&due).await
}

/// An outcome that was stored, for the metrics.
struct Raised {
    verdict: Verdict,
    time_to_delivery: Option<Duration>,
}

/// What one step decides, to be written in one commit.
#[derive(Default)]
struct Decisions {
    due: Vec<Due>,
    facts: Vec<Fact>,
    jobs: Vec<NewRow>,
    raised: Vec<Raised>,
}

impl Decisions {
    /// Returns when the message is due, if it is not yet.
    fn decide(
        &mut self,
        evidence: &Evidence,
        message: &Undecided,
        outage: Outage,
        now: i64,
    ) -> Option<i64> {
        let is_due = |forecast: Forecast| forecast.due_at.as_millisecond() <= now;
        let mut tracked = message.tracking.tracked.clone();
        let mut forecast = evidence.forecast(message, &tracked);
        if !is_due(forecast) {
            return Some(forecast.due_at.as_millisecond());
        }
        if forecast.rests_on_silence
            && let Some(until) = outage.grace_for(&tracked)
        {
            tracked.put_off_until = Some(until);
            forecast = evidence.forecast(message, &tracked);
            if !is_due(forecast) {
                self.facts.push(message.tracking.changed_to(tracked));
                return Some(forecast.due_at.as_millisecond());
            }
        }

        let verdict = forecast.verdict;
        warn_if_heard_elsewhere(evidence, message, verdict);
        let outcome = SendOutcome {
            verdict,
            message_id: message.case.state.message_id().to_owned(),
            recipient: Some(tracked.to.clone()),
            reference: tracked.reference.clone(),
            state: Some(message.case.state.clone()),
        };
        self.jobs.push(outcome.to_row(message.namespace));
        let first_known_at = message.case.first_received().unwrap_or(Timestamp::MAX);
        let took = forecast.due_at.duration_since(first_known_at);
        self.raised.push(Raised {
            verdict,
            time_to_delivery: (verdict == Verdict::Delivered)
                .then(|| took.try_into().unwrap_or_default()),
        });
        tracked.verdict = Some(verdict);
        self.facts.push(message.tracking.changed_to(tracked));
        None
    }
}

fn warn_if_heard_elsewhere(evidence: &Evidence, message: &Undecided, verdict: Verdict) {
    if verdict != Verdict::TimedOut || !message.case.state.history().is_empty() {
        return;
    }
    let mut others = evidence.cases(message.key);
    if let Some((heard_in, _)) = others.find(|(_, case)| !case.state.history().is_empty()) {
        tracing::warn!(
            tracked_in = message.namespace,
            heard_in = heard_in.as_str(),
            "a message timed out, since its events are in another namespace than its tracking"
        );
    }
}

/// Does one batch of the keys that were due by `now`. Gives `None` if there were none.
async fn raise(db: &mut (dyn Backend + '_), now: i64) -> Result<Option<Vec<Raised>>, Error> {
    let keys = db.due_keys(now, BATCH_SIZE as i64).await?;
    if keys.is_empty() {
        return Ok(None);
    }
    let outage = Outage::latest(&db.clock().await?);
    let evidence = Evidence::read(db, &keys, &[]).await?;
    let mut decisions = Decisions::default();
    for key in keys {
        let later = evidence
            .undecided(key)
            .filter_map(|message| decisions.decide(&evidence, &message, outage, now));
        let at = later.min();
        decisions.due.push(Due { key, at });
    }
    for jobs in decisions.jobs.chunks(BATCH_SIZE) {
        store_jobs(db, jobs).await?;
    }
    db.insert_or_replace_facts(&decisions.facts).await?;
    db.save_due(&decisions.due).await?;
    Ok(Some(decisions.raised))
}

/// A job counts as stored only when its key is seen in the table.
async fn store_jobs(db: &mut (dyn Backend + '_), jobs: &[NewRow]) -> Result<(), Error> {
    let jobs: Vec<_> = jobs.iter().collect();
    let stored = db.insert_with_facts(Tables::Reports, &jobs, &[]).await?;
    if stored.len() < jobs.len() && db.find_copies(&jobs).await?.contains(&None) {
        db.advance_ids().await?;
        let message = "the inbox's id sequence was behind its table, as after a restore";
        return Err(Error::new(ErrorKind::Database, message));
    }
    Ok(())
}

impl Keeper {
    /// Raises the outcomes that are due at each `interval`, and shows that the ledger is kept.
    pub(crate) async fn keep_raising(&self, interval: Duration) -> Infallible {
        let passes = async {
            let mut last_warning = None::<Instant>;
            loop {
                let next_pass = sleep(interval);
                if let Err(error) = self.raise_outcomes().await {
                    self.doubt_rights();
                    if last_warning.is_none_or(|at| at.elapsed() >= PRUNE_INTERVAL) {
                        tracing::warn!(%error, "the ledger failed to raise outcomes");
                        last_warning = Some(Instant::now());
                    }
                }
                next_pass.await;
            }
        };
        tokio::select! {
            never = passes => never,
            never = self.keep_the_clock() => never,
        }
    }

    /// Stores the job of each tracked message that is due now, if this role may. Returns how many.
    pub(crate) async fn raise_outcomes(&self) -> Result<usize, Error> {
        if self.recent_rights(Operation::READ).await?.writable != Tables::Reports {
            return Ok(0);
        }
        // The time comes first, so that a verdict takes in all that was acknowledged before it.
        let clock = self.wind_the_clock().await?;
        if !clock.may_have_waiting_messages() {
            return Ok(0);
        }
        self.fold_waiting().await?;
        self.update_tables().await?;
        let first_due = self
            .executor
            .run(Operation::READ, |db| Box::pin(db.due_keys(clock.now, 1)));
        if first_due.await?.is_empty() {
            return Ok(0);
        }

        let mut total = 0;
        while let Some(raised) = self.step(|db| Box::pin(raise(db, clock.now))).await? {
            for outcome in &raised {
                metrics::count_outcome(outcome.verdict, outcome.time_to_delivery);
            }
            total += raised.len();
            self.arrivals.send_replace(());
        }

        Ok(total)
    }
}
