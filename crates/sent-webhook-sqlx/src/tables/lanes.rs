//! A lane is an alarm clock for one contact's jobs, with one rule: `ready_at` is never later than the
//! time when its next job can run. Ringing early is always safe.
//!
//! Anyone may wake a lane. Only a claim, which has locked it and then read its jobs, may put it to sleep.

use sent_webhook::dedupe::Key;

use crate::{
    database::{Db, Rows, Statement, sql},
    error::Result,
    model::{JobId, Queue},
    scope::{Share, consumer},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alarm {
    pub(crate) queue: Queue,
    pub(crate) at: i64,
    /// Of two lanes that ring at once, the one with the older job goes first.
    pub(crate) job: JobId,
}

pub(crate) struct Lane {
    pub(crate) key: Key,
    pub(crate) namespace: String,
    pub(crate) alarm: Alarm,
}

/// A statement that wakes the lanes of the unfinished jobs in a table or a subquery.
///
/// `DO UPDATE` locks the row even when it writes nothing, so a claim that has read the lane without
/// these jobs commits first. The order keeps two of these statements from deadlocking.
pub(super) fn wake_those_of(jobs: &str) -> String {
    format!(
        "INSERT INTO sent_webhook_lanes AS known (lane, namespace, consumer, queue, ready_at, job)
         SELECT lane, namespace, consumer, min(queue), least(min(state_at), now_ms()), min(id) FROM {jobs}
         WHERE state || '' IN ('pending', 'running') GROUP BY lane, namespace, consumer ORDER BY lane
         ON CONFLICT (lane) DO UPDATE SET
             queue = least(known.queue, excluded.queue), ready_at = least(known.ready_at, excluded.ready_at)
         WHERE excluded.queue < known.queue OR excluded.ready_at < known.ready_at"
    )
}

/// Call it after adding jobs or making them due, and last in that transaction.
pub(crate) async fn wake(db: &mut Db<'_>, jobs: &[JobId]) -> Result<()> {
    sql(wake_those_of(
        "(SELECT * FROM sent_webhook_jobs WHERE id = ANY (:ids)) AS jobs",
    ))
    .list("ids", jobs.iter().copied())
    .run(db)
    .await
}

/// For lanes that have lost a job, which may have held others back.
pub(super) async fn ring(db: &mut Db<'_>, lanes: &[Key]) -> Result<()> {
    sql("UPDATE sent_webhook_lanes SET ready_at = least(ready_at, now_ms()) WHERE lane = ANY (:lanes)")
        .list("lanes", lanes)
        .run(db)
        .await
}

/// The lanes of one queue in a share, in the order of their alarms.
fn in_order(share: &Share, queue: &str, condition: &str) -> String {
    let (index, of_consumer) = match share.scope.namespace().map(consumer) {
        _ if !share.except.is_empty() => ("by_time", "NOT (consumer = ANY (:except))"),
        None | Some("") => ("by_time", "true"),
        Some(_) => (
            "by_consumer",
            "consumer = :consumer AND length(consumer) > 0",
        ),
    };
    format!(
        "FROM sent_webhook_lanes /* INDEXED BY sent_webhook_lanes_{index} */
         WHERE {of_consumer} AND queue = {queue} AND {condition} AND in_scope() ORDER BY ready_at, job"
    )
}

fn with_share<'a>(statement: Statement<'a>, share: &'a Share) -> Statement<'a> {
    let consumer = share.scope.namespace().map(consumer).unwrap_or_default();
    statement
        .scope(&share.scope)
        .bind("consumer", consumer.as_bytes())
        .list("except", share.except.iter().map(String::as_bytes))
}

pub(crate) struct Locked {
    /// The first that are due, in order.
    pub(crate) due: Vec<Lane>,
    /// Those that were asked for by their keys, and are not among the others.
    pub(crate) named: Vec<Lane>,
    /// It means nothing if there are no lanes.
    pub(crate) now: i64,
}

/// Locks up to `limit` due lanes, and the `named` ones. It passes over those that are locked already.
pub(crate) async fn lock(
    db: &mut Db<'_>,
    share: &Share,
    queue: Queue,
    limit: usize,
    named: &[Key],
) -> Result<Locked> {
    const COLUMNS: &str = "lane, namespace, queue, ready_at, job";
    let due = in_order(share, ":queue", "ready_at <= now_ms()");
    let statement = sql(format!(
        "SELECT *, true AS is_due, now_ms() AS now FROM (SELECT {COLUMNS} {due} LIMIT :limit FOR UPDATE SKIP LOCKED) AS due
         UNION ALL
         SELECT *, false, now_ms() FROM (
             SELECT {COLUMNS} FROM sent_webhook_lanes WHERE lane = ANY (:named) FOR UPDATE SKIP LOCKED
         ) AS named"
    ));
    let statement = with_share(statement, share)
        .bind("queue", queue)
        .bind("limit", limit);
    let mut locked = Locked {
        due: Vec::new(),
        named: Vec::new(),
        now: 0,
    };
    let read = statement
        .list("named", named)
        .even_if_empty()
        .fetch(db, |row| {
            let lane = Lane {
                key: row.get("lane")?,
                namespace: row.namespace()?,
                alarm: Alarm {
                    queue: row.get("queue")?,
                    at: row.get("ready_at")?,
                    job: row.get("job")?,
                },
            };
            locked.now = row.get("now")?;
            if row.get("is_due")? {
                locked.due.push(lane);
            } else {
                locked.named.push(lane);
            }
            Ok(())
        });
    read.await?;
    locked.due.sort_by_key(|lane| lane.alarm);
    let due: std::collections::HashSet<_> = locked.due.iter().map(|lane| lane.key).collect();
    locked.named.retain(|lane| !due.contains(&lane.key));
    Ok(locked)
}

pub(crate) async fn existing(db: &mut Db<'_>, lanes: &[Key]) -> Result<Vec<Key>> {
    sql("SELECT lane FROM sent_webhook_lanes WHERE lane = ANY (:lanes)")
        .list("lanes", lanes)
        .fetch(db, |row| row.get("lane"))
        .await
}

/// For each of these queues that has a lane, the milliseconds until its first alarm.
pub(crate) async fn next_alarms(
    db: &mut Db<'_>,
    share: &Share,
    queues: &[Queue],
) -> Result<Vec<(Queue, i64)>> {
    let first = in_order(share, "asked.number", "true");
    let statement = sql(format!(
        "SELECT number, (SELECT ready_at {first} LIMIT 1) - now_ms() AS wait FROM :asked"
    ));
    let asked = Rows::default().column("number", queues.iter().copied());
    let read = with_share(statement, share)
        .table("asked", asked)
        .fetch(db, |row| {
            let queue = row.get("number")?;
            Ok(row.get::<Option<i64>>("wait")?.map(|wait| (queue, wait)))
        });
    Ok(read.await?.into_iter().flatten().collect())
}

/// Sets the alarms of lanes that this transaction has locked.
pub(crate) async fn save(db: &mut Db<'_>, lanes: &[Lane]) -> Result<()> {
    let lanes = || lanes.iter();
    let rows = Rows::default()
        .column("lane", lanes().map(|lane| lane.key))
        .column("namespace", lanes().map(|lane| lane.namespace.as_bytes()))
        .column(
            "consumer",
            lanes().map(|lane| consumer(&lane.namespace).as_bytes()),
        )
        .column("queue", lanes().map(|lane| lane.alarm.queue))
        .column("ready_at", lanes().map(|lane| lane.alarm.at))
        .column("job", lanes().map(|lane| lane.alarm.job));
    sql("INSERT INTO sent_webhook_lanes (lane, namespace, consumer, queue, ready_at, job) SELECT * FROM :new WHERE true
         ON CONFLICT (lane) DO UPDATE SET queue = excluded.queue, ready_at = excluded.ready_at, job = excluded.job")
    .table("new", rows)
    .run(db)
    .await
}

pub(crate) async fn delete(db: &mut Db<'_>, lanes: &[Key]) -> Result<()> {
    sql("DELETE FROM sent_webhook_lanes WHERE lane = ANY (:lanes)")
        .list("lanes", lanes)
        .run(db)
        .await
}
