//! Takes jobs from the backlog, and stores their places.

use jiff::Timestamp;

use super::{Contact, choose::read_due_at};
use crate::{
    JobId, JobState,
    backend::{
        Backend, KeyBytes, Queue, Result,
        statement::{Row, Sql, statement},
    },
    time::timestamp,
};

pub(crate) struct UnplacedJob {
    pub(crate) id: JobId,
    pub(crate) queue: Queue,
    /// What its contact's would be, if it came first. A job that is running has none.
    pub(crate) due_at: Option<i64>,
    pub(crate) received_at: Timestamp,
    pub(crate) namespace: String,
    /// `None` if it is too long to come with the others.
    pub(crate) body: Option<Vec<u8>>,
}

impl UnplacedJob {
    /// Gives `None` if the job has finished meanwhile.
    fn read(row: &dyn Row, is_noted_as_replay: bool) -> Result<Option<Self>> {
        if row.optional::<JobState>("state")?.is_none() {
            return Ok(None);
        }
        // The first release replays a job without marking its row.
        let queue = if is_noted_as_replay {
            Queue::Replays
        } else {
            Queue::of_stored_time(row.get("state_at")?)
        };
        Ok(Some(Self {
            id: row.get("id")?,
            queue,
            due_at: read_due_at(row)?,
            received_at: timestamp(row.get("received_at")?),
            namespace: row.utf8("namespace")?,
            body: row.optional("body")?,
        }))
    }
}

#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) jobs: Vec<UnplacedJob>,
    /// How many ids left the backlog, those of finished jobs included.
    pub(crate) ids: usize,
    /// Whether it got as far as the replays, which come last.
    pub(crate) has_replays: bool,
}

/// The length of a job's own position. The statements below have this number too.
const POSITION_BYTES: usize = 26;

/// A job's place among its contact's jobs.
pub(crate) struct Place {
    pub(crate) id: JobId,
    pub(crate) contact: KeyBytes,
    pub(crate) position: Vec<u8>,
}

impl Place {
    /// A position starts with the [rank](Queue::rank) of its job's queue.
    pub(crate) fn shares_queue_with(&self, other: &Self) -> bool {
        self.position.first() == other.position.first()
    }

    /// A text that is in a burst has the position of the burst's first text, followed by its own.
    /// So the texts are side by side, ahead of any job that came between them.
    pub(crate) fn in_burst_of(&self, first: &Self) -> Self {
        Self {
            position: [&first.position[..], &self.position].concat(),
            ..*self
        }
    }

    pub(crate) fn is_in_burst(&self) -> bool {
        self.position.len() > POSITION_BYTES
    }
}

/// Stands for all the jobs that one contact has just gained.
pub(crate) struct NewJobs {
    pub(crate) contact: Contact,
    /// One that is running, if any is, and otherwise the earliest.
    pub(crate) job: JobId,
    pub(crate) position: Vec<u8>,
    /// That job's.
    pub(crate) due_at: Option<i64>,
}

impl NewJobs {
    pub(crate) fn is_running(&self) -> bool {
        self.due_at.is_none()
    }
}

// `state || ''` keeps the planner on the primary key.
impl dyn Backend + '_ {
    /// Adds the unfinished jobs among the `rows` ids below `before` to the backlog.
    pub(crate) async fn backfill_order(&mut self, before: i64, rows: i64) -> Result<()> {
        // Only from `before`, so that it never undoes a restart.
        const MOVE: Sql = Sql::both(
            "UPDATE sent_webhook_extensions
             SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox WHERE id < $1 - $2)
             WHERE name = 'order' AND backfill_before = $1",
        );
        const ADD: Sql = Sql::both(
            "INSERT INTO sent_webhook_order_backlog SELECT id, state_at < 0 FROM sent_webhook_inbox
             WHERE id < $1 AND id >= $1 - $2 AND state || '' IN ('pending', 'running')
             ON CONFLICT DO NOTHING",
        );
        if statement(MOVE)
            .bind(before)
            .bind(rows)
            .execute(self)
            .await?
            > 0
        {
            statement(ADD).bind(before).bind(rows).execute(self).await?;
        }
        Ok(())
    }

    /// Removes up to `limit` ids from the backlog, live jobs first.
    pub(crate) async fn take_order_backlog(
        &mut self,
        limit: usize,
        max_body_bytes: i64,
    ) -> Result<Taken> {
        const SQL: Sql = Sql {
            postgres: "
                WITH taken AS (
                    DELETE FROM sent_webhook_order_backlog
                    WHERE ctid = ANY (ARRAY(SELECT ctid FROM sent_webhook_order_backlog ORDER BY is_replay LIMIT $1))
                    RETURNING id, is_replay
                )
                SELECT *, now_ms() AS now FROM taken LEFT JOIN LATERAL (
                    SELECT state, state_at, received_at, namespace, CASE WHEN length(body) <= $2 THEN body END AS body
                    FROM sent_webhook_inbox WHERE id = taken.id AND state || '' IN ('pending', 'running') OFFSET 0
                ) AS job ON true",
            sqlite: "
                SELECT taken.id, is_replay, state, state_at, received_at, namespace, now_ms() AS now,
                    CASE WHEN length(body) <= $2 THEN body END AS body
                FROM sent_webhook_order_backlog AS taken
                LEFT JOIN sent_webhook_inbox AS job NOT INDEXED ON job.id = taken.id AND state IN ('pending', 'running')
                ORDER BY is_replay, taken.id LIMIT $1;
                DELETE FROM sent_webhook_order_backlog
                WHERE id IN (SELECT id FROM sent_webhook_order_backlog ORDER BY is_replay, id LIMIT $1)",
        };
        let mut taken = Taken::default();
        let take = statement(SQL).bind(limit as i64).bind(max_body_bytes);
        let take = take.fetch(self, |row| {
            let is_replay = row.get("is_replay")?;
            taken.ids += 1;
            taken.has_replays |= is_replay;
            taken.jobs.extend(UnplacedJob::read(row, is_replay)?);
            Ok(())
        });
        take.await?;
        Ok(taken)
    }

    /// A text that gets the same position again, as after `Inbox::retry`, stays in its burst.
    pub(crate) async fn save_places(&mut self, places: &[Place]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_order AS known SELECT * FROM unnest($1, $2, $3)
                ON CONFLICT (id) DO UPDATE SET contact = excluded.contact, position = excluded.position
                WHERE substr(known.position, 26 + 1) <> excluded.position",
            sqlite: "
                INSERT INTO sent_webhook_order AS known
                SELECT value ->> 0, unhex(value ->> 1), unhex(value ->> 2) FROM json_each($1) WHERE true
                ON CONFLICT (id) DO UPDATE SET contact = excluded.contact, position = excluded.position
                WHERE substr(known.position, 26 + 1) IS NOT excluded.position",
        };
        let rows = places.iter().map(|place| {
            [
                place.id.into(),
                (&place.contact).into(),
                place.position[..].into(),
            ]
        });
        statement(SQL).bind_rows(rows).execute(self).await.map(drop)
    }

    /// The pending texts that are in one burst with this job, in their order. It needs no lock.
    pub(crate) async fn followers(&mut self, first: JobId) -> Result<Vec<i64>> {
        const SQL: Sql = Sql::both(
            "SELECT id FROM sent_webhook_order AS other
             WHERE contact = (SELECT contact FROM sent_webhook_order WHERE id = $1)
               AND position > (SELECT position FROM sent_webhook_order WHERE id = $1)
               AND substr(position, 1, 26) = (SELECT substr(position, 1, 26) FROM sent_webhook_order WHERE id = $1)
               AND (SELECT state FROM sent_webhook_inbox WHERE id = other.id) = 'pending'
             ORDER BY position",
        );
        statement(SQL)
            .bind(first)
            .fetch(self, |row| row.get("id"))
            .await
    }

    /// Queues those of the contacts that had no jobs, and has the others' next jobs chosen anew. A
    /// contact is left alone if that is about to happen anyway, or if its chosen job still comes
    /// first: it then keeps its turn. A contact that is in a turn keeps the last job of that.
    pub(crate) async fn note_new_jobs(&mut self, contacts: &[NewJobs]) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: "
                INSERT INTO sent_webhook_order_contacts AS known
                SELECT contact, namespace, consumer, job, due_at
                FROM unnest($1, $2, $3, $4, $5, $6) AS new (contact, namespace, consumer, job, position, due_at)
                WHERE new.due_at IS NULL OR (
                    SELECT chosen.due_at IS NULL OR (
                        (SELECT position FROM sent_webhook_order WHERE id = chosen.job) < new.position
                        AND (SELECT state FROM sent_webhook_inbox WHERE id = chosen.job) = 'pending'
                    )
                    FROM sent_webhook_order_contacts AS chosen WHERE contact = new.contact
                ) IS NOT TRUE
                ON CONFLICT (contact) DO UPDATE SET due_at = NULL,
                    job = CASE WHEN (SELECT state FROM sent_webhook_inbox WHERE id = known.job) = 'running' OR (
                        known.due_at IS NULL AND (SELECT position FROM sent_webhook_order WHERE id = known.job)
                            > (SELECT position FROM sent_webhook_order WHERE id = excluded.job)
                    ) THEN known.job ELSE excluded.job END",
            sqlite: "
                WITH new (contact, namespace, consumer, job, position, due_at) AS (
                    SELECT unhex(value ->> 0), unhex(value ->> 1), unhex(value ->> 2), value ->> 3, unhex(value ->> 4), value ->> 5
                    FROM json_each($1)
                )
                INSERT INTO sent_webhook_order_contacts AS known
                SELECT contact, namespace, consumer, job, due_at FROM new
                WHERE new.due_at IS NULL OR (
                    SELECT chosen.due_at IS NULL OR (
                        (SELECT position FROM sent_webhook_order WHERE id = chosen.job) < new.position
                        AND (SELECT state FROM sent_webhook_inbox WHERE id = chosen.job) = 'pending'
                    )
                    FROM sent_webhook_order_contacts AS chosen WHERE contact = new.contact
                ) IS NOT TRUE
                ON CONFLICT (contact) DO UPDATE SET due_at = NULL,
                    job = CASE WHEN (SELECT state FROM sent_webhook_inbox WHERE id = known.job) = 'running' OR (
                        known.due_at IS NULL AND (SELECT position FROM sent_webhook_order WHERE id = known.job)
                            > (SELECT position FROM sent_webhook_order WHERE id = excluded.job)
                    ) THEN known.job ELSE excluded.job END",
        };
        let rows = contacts.iter().map(|new| {
            let [contact, namespace, consumer] = new.contact.columns();
            [
                contact,
                namespace,
                consumer,
                new.job.into(),
                new.position[..].into(),
                new.due_at.into(),
            ]
        });
        statement(SQL).bind_rows(rows).execute(self).await.map(drop)
    }
}
