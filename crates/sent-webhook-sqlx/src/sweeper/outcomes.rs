//! Gives each tracked message one outcome: its verdict and its job are stored in one commit.

use std::time::Duration;

use sent_webhook::{dedupe::Key, internal::Forecast, ledger::Verdict};

use super::{Sweeper, outage::grace_for};
use crate::{
    database::{Db, Operation},
    error::Result,
    facts::Messages,
    metrics,
    model::{Outage, SendOutcome, Tracked},
    tables::{events, messages, sweeping},
};

/// On SQLite, a push waits for one such batch at most.
const BATCH_SIZE: usize = 500;

/// An outcome that was stored, for the metrics.
struct Raised {
    verdict: Verdict,
    time_to_delivery: Option<Duration>,
}

impl Sweeper {
    /// Merges the updates, and stores the job of each tracked message that is due, if this role may.
    /// Returns how many.
    pub(crate) async fn raise_outcomes(&self) -> Result<usize> {
        // The time comes first, so that a verdict takes in all that was acknowledged before it.
        let Some((outage, work)) = self.wind_the_clock().await? else {
            return Ok(0);
        };
        let now = work.now;
        if work.has_updates {
            self.merge_updates().await?;
        } else if work.first_due_at.is_none_or(|at| at > now) {
            return Ok(0);
        }

        let mut total = 0;
        let mut left_out = Vec::new();
        loop {
            let limit = BATCH_SIZE + left_out.len();
            let keys = self.database.run(Operation::READ, |db| {
                Box::pin(messages::due_keys(db, now, limit))
            });
            let mut keys = keys.await?;
            keys.retain(|key| !left_out.contains(key));
            if keys.is_empty() {
                return Ok(total);
            }
            let steps = self.step_on(&keys, move |db, keys| {
                Box::pin(raise(db, keys, outage, now))
            });
            let (raised, failed) = steps.await?;
            left_out.extend(failed);
            for outcome in raised.iter().flatten() {
                metrics::count_outcome(outcome.verdict, outcome.time_to_delivery);
                total += 1;
            }
            self.arrivals.send_replace(());
        }
    }
}

async fn raise(db: &mut Db<'_>, keys: &[Key], outage: Outage, now: i64) -> Result<Vec<Raised>> {
    let mut all = Messages::read(db, keys).await?;
    all.check(keys)?;
    all.add_chains(db, &[]).await?;

    let mut jobs = Vec::new();
    let mut raised = Vec::new();
    for &key in keys {
        let undecided = all.namespaces(key).filter_map(|(namespace, record)| {
            Some((namespace.clone(), record.undecided()?.clone()))
        });
        for (namespace, mut tracked) in undecided.collect::<Vec<_>>() {
            let forecast = |tracked: &Tracked| all.forecast(key, &namespace, &tracked.terms());
            let due = decide(&mut tracked, forecast, outage, now);
            if due.is_some_and(|forecast| forecast.verdict == Verdict::TimedOut) {
                warn_if_heard_elsewhere(&all, key, &namespace);
            }
            let Some(record) = all.get_mut(key, &namespace) else {
                continue;
            };
            if let Some(Forecast {
                verdict, due_at, ..
            }) = due
            {
                let outcome = SendOutcome {
                    verdict,
                    message_id: record.state().message_id().to_owned(),
                    recipient: Some(tracked.to.clone()),
                    reference: tracked.reference.clone(),
                    state: Some(record.state().clone()),
                    send: None,
                };
                jobs.push(outcome.to_job(&namespace, SendOutcome::event_key(&namespace, key)));
                let took = due_at.duration_since(record.first_received).try_into();
                raised.push(Raised {
                    verdict,
                    time_to_delivery: (verdict == Verdict::Delivered)
                        .then(|| took.unwrap_or_default()),
                });
            }
            record.details.tracked = Some(tracked);
        }
    }
    all.save(db).await?;
    sweeping::hurry(db).await?;
    events::insert_outcomes(db, &jobs).await?;
    Ok(raised)
}

/// Gives a tracking its verdict if that is due, unless an outage puts it off.
fn decide(
    tracked: &mut Tracked,
    forecast: impl Fn(&Tracked) -> Forecast,
    outage: Outage,
    now: i64,
) -> Option<Forecast> {
    let is_due = |forecast: &Forecast| forecast.due_at.as_millisecond() <= now;
    let mut due = Some(forecast(tracked)).filter(is_due)?;
    if due.rests_on_silence
        && let Some(until) = grace_for(outage, tracked)
    {
        tracked.put_off_until = Some(until);
        due = Some(forecast(tracked)).filter(is_due)?;
    }
    tracked.verdict = Some(due.verdict);
    Some(due)
}

fn warn_if_heard_elsewhere(all: &Messages, key: Key, namespace: &str) {
    let heard = all
        .namespaces(key)
        .filter(|(_, record)| !record.state().history().is_empty());
    let heard: Vec<_> = heard.map(|(namespace, _)| namespace.as_str()).collect();
    if let Some(&heard_in) = heard.first()
        && !heard.contains(&namespace)
    {
        tracing::warn!(
            tracked_in = namespace,
            heard_in,
            "a message timed out, since its events are in another namespace than its tracking"
        );
    }
}
