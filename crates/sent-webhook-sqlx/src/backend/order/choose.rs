//! Finds the contacts that need their next job chosen, and stores the choice.
//!
//! A contact's `due_at` is null from its claim until that choice. Meanwhile, its `job` is the last
//! one of its turn, and the contact is busy while that job or an earlier one is running.

use super::Contact;
use crate::{
    JobId, JobState,
    backend::{
        Backend, Queue, Result,
        statement::{Row, Sql, statement},
    },
};

/// A contact that is not in the queue, and not busy.
pub(crate) struct FreeContact {
    pub(crate) contact: Contact,
    /// Its first unfinished job.
    pub(crate) first: Option<FirstJob>,
}

pub(crate) struct FirstJob {
    pub(crate) id: JobId,
    pub(crate) position: Vec<u8>,
    /// For its contact. A job that is running has none.
    pub(crate) due_at: Option<i64>,
}

impl FirstJob {
    fn read(row: &dyn Row) -> Result<Option<Self>> {
        let Some(id) = row.optional("id")? else {
            return Ok(None);
        };
        Ok(Some(Self {
            id,
            position: row.get("position")?,
            due_at: read_due_at(row)?,
        }))
    }
}

/// The time for the back of a job's queue, or for when it is due if that is later. It reads the
/// columns `state`, `state_at` and `now`.
pub(super) fn read_due_at(row: &dyn Row) -> Result<Option<i64>> {
    let due_at: i64 = row.get("state_at")?;
    let back_of_queue = row.get::<i64>("now")? + Queue::of_stored_time(due_at).time_shift();
    let is_pending = row.get::<JobState>("state")? == JobState::Pending;
    Ok(is_pending.then_some(due_at.max(back_of_queue)))
}

pub(crate) struct Choice {
    pub(crate) contact: Contact,
    /// The places before this one are those of finished jobs, and are deleted.
    pub(crate) first_position: Vec<u8>,
    /// With none, the contact's row is deleted.
    pub(crate) job: Option<JobId>,
    pub(crate) due_at: Option<i64>,
}

// `state || ''` keeps the planner on the primary key.
impl dyn Backend + '_ {
    pub(crate) async fn free_contacts(&mut self, limit: usize) -> Result<Vec<FreeContact>> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT contact, namespace, first.*, now_ms() AS now
                FROM sent_webhook_order_contacts AS free
                LEFT JOIN LATERAL (
                    SELECT id, position, state, state_at FROM sent_webhook_order AS place, LATERAL (
                        SELECT state, state_at FROM sent_webhook_inbox
                        WHERE id = place.id AND state || '' IN ('pending', 'running') OFFSET 0
                    ) AS job
                    WHERE contact = free.contact ORDER BY position LIMIT 1
                ) AS first ON true
                WHERE due_at IS NULL AND (SELECT state FROM sent_webhook_inbox WHERE id = free.job) IS DISTINCT FROM 'running'
                  AND (first.id IS NULL OR first.id = free.job OR NOT EXISTS (
                      SELECT FROM sent_webhook_order AS place
                      WHERE contact = free.contact AND position >= first.position
                        AND position < (SELECT position FROM sent_webhook_order WHERE id = free.job)
                        AND (SELECT state FROM sent_webhook_inbox WHERE id = place.id) = 'running'
                  ))
                ORDER BY due_at, free.job LIMIT $1",
            sqlite: "
                SELECT free.contact, free.namespace, first.id, first.position, state, state_at, now_ms() AS now
                FROM sent_webhook_order_contacts AS free INDEXED BY sent_webhook_order_contacts_by_due
                LEFT JOIN sent_webhook_order AS first ON first.id = (
                    SELECT id FROM sent_webhook_order AS place INDEXED BY sent_webhook_order_by_contact
                    WHERE contact = free.contact
                      AND (SELECT state FROM sent_webhook_inbox WHERE id = place.id) IN ('pending', 'running')
                    ORDER BY position LIMIT 1
                )
                LEFT JOIN sent_webhook_inbox AS inbox ON inbox.id = first.id
                WHERE due_at IS NULL AND (SELECT state FROM sent_webhook_inbox WHERE id = free.job) IS NOT 'running'
                  AND (first.id IS NULL OR first.id = free.job OR NOT EXISTS (
                      SELECT 1 FROM sent_webhook_order AS place INDEXED BY sent_webhook_order_by_contact
                      WHERE contact = free.contact AND position >= first.position
                        AND position < (SELECT position FROM sent_webhook_order WHERE id = free.job)
                        AND (SELECT state FROM sent_webhook_inbox WHERE id = place.id) = 'running'
                  ))
                ORDER BY due_at, job LIMIT $1",
        };
        let read = statement(SQL).bind(limit as i64).fetch(self, |row| {
            Ok(FreeContact {
                contact: Contact::read(row)?,
                first: FirstJob::read(row)?,
            })
        });
        read.await
    }

    pub(crate) async fn save_choices(&mut self, choices: &[Choice]) -> Result<()> {
        const SQL: Sql = Sql {
            // Each contact's row is there. Inserting it again finds it with no join.
            postgres: "
                WITH choice (contact, namespace, consumer, first_position, job, due_at) AS (
                    SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
                ), finished AS (
                    DELETE FROM sent_webhook_order WHERE ctid = ANY (ARRAY(
                        SELECT earlier.ctid FROM choice, LATERAL (
                            SELECT ctid FROM sent_webhook_order WHERE contact = choice.contact AND position < first_position OFFSET 0
                        ) AS earlier
                    ))
                ), idle AS (
                    DELETE FROM sent_webhook_order_contacts WHERE contact = ANY (ARRAY(SELECT contact FROM choice WHERE job IS NULL))
                )
                INSERT INTO sent_webhook_order_contacts SELECT contact, namespace, consumer, job, due_at FROM choice WHERE job IS NOT NULL
                ON CONFLICT (contact) DO UPDATE SET job = excluded.job, due_at = excluded.due_at",
            sqlite: "
                DELETE FROM sent_webhook_order WHERE id IN (
                    SELECT earlier.id FROM json_each($1) AS choice
                    CROSS JOIN sent_webhook_order AS earlier INDEXED BY sent_webhook_order_by_contact
                    WHERE contact = unhex(value ->> 0) AND position < unhex(value ->> 3)
                );
                DELETE FROM sent_webhook_order_contacts
                WHERE contact IN (SELECT unhex(value ->> 0) FROM json_each($1) WHERE value ->> 4 IS NULL);
                INSERT OR REPLACE INTO sent_webhook_order_contacts
                SELECT unhex(value ->> 0), unhex(value ->> 1), unhex(value ->> 2), value ->> 4, value ->> 5
                FROM json_each($1) WHERE value ->> 4 IS NOT NULL",
        };
        let rows = choices.iter().map(|choice| {
            let [contact, namespace, consumer] = choice.contact.columns();
            let job = choice.job.map(i64::from);
            [
                contact,
                namespace,
                consumer,
                choice.first_position[..].into(),
                job.into(),
                choice.due_at.into(),
            ]
        });
        statement(SQL).bind_rows(rows).execute(self).await.map(drop)
    }

    /// The states of the jobs that come before this one, among its contact's. It needs no lock.
    pub(crate) async fn states_before(&mut self, id: JobId) -> Result<Vec<JobState>> {
        const SQL: Sql = Sql::both(
            "SELECT DISTINCT (SELECT state FROM sent_webhook_inbox WHERE id = earlier.id) AS state
             FROM sent_webhook_order AS earlier
             WHERE contact = (SELECT contact FROM sent_webhook_order WHERE id = $1)
               AND position < (SELECT position FROM sent_webhook_order WHERE id = $1)",
        );
        let states = statement(SQL)
            .bind(id)
            .fetch(self, |row| row.optional("state"));
        Ok(states.await?.into_iter().flatten().collect())
    }
}
