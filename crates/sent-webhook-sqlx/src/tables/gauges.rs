//! Counts that stop at a limit, so that they cost the same however large a backlog is.

use super::{entries::Cursor, jobs::in_state};
use crate::{
    database::{Db, sql},
    error::Result,
    metrics::Gauges,
    model::{JobId, JobState, Queue},
};

const MAX_COUNT: i64 = 100_000;
/// How many rows are looked through for the oldest.
const SAMPLE_SIZE: i64 = 5000;
/// The sweeper raises an outcome within a second or two.
const OVERDUE_AFTER_MILLIS: i64 = 10_000;

pub(crate) async fn read(db: &mut Db<'_>) -> Result<Gauges> {
    let start = JobId(i64::MIN);
    let dialect = db.dialect();
    let first = |state, columns: &str, limit: &str| {
        let rows = in_state(dialect, state, Cursor::After(start), "true");
        format!("(SELECT {columns} {rows} LIMIT {limit}) AS first")
    };
    let count = |state: JobState| {
        let rows = first(state, "1", ":limit");
        format!("(SELECT count(*) FROM {rows}) AS {}", state.as_str())
    };
    // A send that is tried again and again keeps its lane's alarm ahead.
    let oldest_send = |queue: Queue, name: &str| {
        let queue = queue as i64;
        format!(
            "(SELECT min(ready_at) FROM sent_webhook_lanes WHERE queue = {queue}) AS {name}_lane,
             (SELECT min(outbox_due_at) FROM sent_webhook_sends
              WHERE outbox_queue = {queue} AND outbox_due_at IS NOT NULL) AS {name}_send"
        )
    };
    sql(format!(
        "SELECT {}, {}, {}, now_ms() AS now,
             (SELECT min(state_at) FROM {} WHERE queue = 0) AS oldest_job,
             (SELECT min(ready_at) FROM sent_webhook_lanes WHERE queue = 0) AS oldest_lane,
             {}, {},
             (SELECT min(received_at) FROM (
                 SELECT received_at FROM sent_webhook_message_updates ORDER BY key LIMIT :sample
             ) AS updates) AS oldest_update,
             (SELECT min(received_at) FROM (
                 SELECT received_at FROM sent_webhook_consent_events WHERE standing = 'new' ORDER BY key LIMIT :sample
             ) AS changes WHERE EXISTS (SELECT 1 FROM sent_webhook_settings WHERE name = 'ledger')) AS oldest_change,
             (SELECT count(*) FROM (
                 SELECT 1 FROM sent_webhook_messages
                 WHERE ledger_due_at IS NOT NULL AND ledger_due_at < now_ms() - :overdue ORDER BY ledger_due_at LIMIT :limit
             ) AS due) AS overdue",
        count(JobState::Pending),
        count(JobState::Running),
        count(JobState::Dead),
        first(JobState::Pending, "state_at, queue", ":sample"),
        oldest_send(Queue::Sends, "single"),
        oldest_send(Queue::Campaigns, "campaign"),
    ))
    .bind("from", start)
    .bind("limit", MAX_COUNT)
    .bind("sample", SAMPLE_SIZE)
    .bind("overdue", OVERDUE_AFTER_MILLIS)
    .fetch_one(db, |row| {
        let now: i64 = row.get("now")?;
        let age = |column| Ok::<_, crate::error::Error>(row.get::<Option<i64>>(column)?.map_or(0, |at| now - at));
        Ok(Gauges {
            pending: row.get("pending")?,
            running: row.get("running")?,
            dead: row.get("dead")?,
            due_for_millis: age("oldest_job")?.max(age("oldest_lane")?),
            ledger_lag_millis: age("oldest_update")?.max(age("oldest_change")?),
            send_due_for_millis: age("single_lane")?.max(age("single_send")?),
            campaign_due_for_millis: age("campaign_lane")?.max(age("campaign_send")?),
            overdue_outcomes: row.get("overdue")?,
        })
    })
    .await
}
