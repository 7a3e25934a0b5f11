use std::time::Duration;

use async_trait::async_trait;
use sqlx::{QueryBuilder, SqliteConnection, query_as, query_scalar};

use crate::{
    backend::{Due, EntryRow, OrderTables, Place, Result, UnplacedRow},
    scope::consumer,
    time::millis,
};

/// Whether the contact in the row `busy` needs its next job chosen.
macro_rules! is_free {
    () => {
        "due_at IS NULL AND (SELECT state FROM sent_webhook_inbox WHERE id = busy.job) IS NOT 'running'"
    };
}

/// The first unfinished job of the contact in the row `busy`.
macro_rules! next_job {
    () => {
        "FROM sent_webhook_order AS place INDEXED BY sent_webhook_order_by_contact
         CROSS JOIN sent_webhook_inbox AS job NOT INDEXED ON job.id = place.id
         WHERE place.contact = busy.contact AND state IN ('pending', 'running')
         ORDER BY place.position LIMIT 1"
    };
}

#[async_trait]
impl OrderTables for SqliteConnection {
    /// The transaction already has the file's one lock.
    async fn lock_order(&mut self) -> Result<bool> {
        const SQL: &str = "SELECT EXISTS (SELECT 1 FROM sent_webhook_order_backlog)";
        Ok(query_scalar(SQL).fetch_one(self).await?)
    }

    async fn take_order_backlog(&mut self, limit: i64) -> Result<Vec<UnplacedRow>> {
        const SQL: &str = "
            SELECT taken.id, is_replay OR (state_at < 0) IS TRUE, state, received_at, namespace, body
            FROM sent_webhook_order_backlog AS taken LEFT JOIN sent_webhook_inbox AS job NOT INDEXED
                ON job.id = taken.id AND state IN ('pending', 'running')
            ORDER BY taken.id LIMIT $1;
            DELETE FROM sent_webhook_order_backlog
            WHERE id IN (SELECT id FROM sent_webhook_order_backlog ORDER BY id LIMIT $1)";
        Ok(query_as(SQL).bind(limit).fetch_all(self).await?)
    }

    async fn place(&mut self, places: &[Place]) -> Result<()> {
        let mut jobs = QueryBuilder::new("INSERT OR REPLACE INTO sent_webhook_order ");
        jobs.push_values(places, |mut values, place| {
            values
                .push_bind(place.id)
                .push_bind(&place.contact[..])
                .push_bind(&place.position);
        });
        jobs.build().execute(&mut *self).await?;

        // A running job stays its contact's, and otherwise `advance_contacts` chooses anew.
        let mut contacts = QueryBuilder::new(
            "WITH new (id, contact, position, namespace, consumer, is_running) AS (",
        );
        contacts.push_values(places, |mut values, place| {
            values
                .push_bind(place.id)
                .push_bind(&place.contact[..])
                .push_bind(&place.position)
                .push_bind(place.namespace.as_bytes())
                .push_bind(consumer(&place.namespace).as_bytes())
                .push_bind(place.is_running);
        });
        contacts.push(concat!(
            ") INSERT INTO sent_webhook_order_contacts (contact, namespace, consumer, job)
             SELECT contact, namespace, consumer, CASE WHEN is_running THEN id ELSE 0 END
             FROM new WHERE ", changes_the_choice!(), "
             ON CONFLICT (contact) DO UPDATE SET due_at = NULL, job = coalesce(nullif(excluded.job, 0), job)"
        ));
        contacts.build().execute(self).await?;
        Ok(())
    }

    async fn advance_contacts(&mut self) -> Result<u64> {
        const SQL: &str = concat!(
            "DELETE FROM sent_webhook_order WHERE id IN (
                 SELECT id FROM sent_webhook_order_contacts AS busy INDEXED BY sent_webhook_order_contacts_by_due
                 CROSS JOIN sent_webhook_order AS earlier INDEXED BY sent_webhook_order_by_contact
                 WHERE ", is_free!(), " AND earlier.contact = busy.contact
                   AND earlier.position < coalesce((SELECT place.position ", next_job!(), "), x'ff')
             );
             DELETE FROM sent_webhook_order_contacts AS busy INDEXED BY sent_webhook_order_contacts_by_due
             WHERE due_at IS NULL AND NOT EXISTS (SELECT 1 FROM sent_webhook_order WHERE contact = busy.contact);
             UPDATE sent_webhook_order_contacts AS busy INDEXED BY sent_webhook_order_contacts_by_due
             SET (job, due_at) = (
                 SELECT job.id, CASE state WHEN 'pending' THEN max(state_at, ", turn!(), ") END ", next_job!(), "
             )
             WHERE ", is_free!(), ";
             SELECT changes()"
        );
        let changed: Vec<i64> = query_scalar(SQL).fetch_all(self).await?;
        Ok(changed.iter().sum::<i64>().unsigned_abs())
    }

    async fn claim_in_order(
        &mut self,
        due: &Due,
        token: i64,
        lease: Duration,
    ) -> Result<Vec<EntryRow>> {
        macro_rules! choose {
            ($index:literal, $condition:expr) => {
                concat!(
                    "UPDATE sent_webhook_order_contacts SET due_at = NULL WHERE contact IN (
                         SELECT contact FROM (
                             SELECT contact FROM sent_webhook_order_contacts INDEXED BY ", $index, "
                             WHERE ", $condition, " AND due_at >= 0 AND due_at <= ", now!(), " ORDER BY due_at, job LIMIT $5
                         ) UNION ALL SELECT contact FROM (
                             SELECT contact FROM sent_webhook_order_contacts INDEXED BY ", $index, "
                             WHERE ", $condition, " AND due_at <= ", now!(), " - ", replay_offset!(), " ORDER BY due_at, job LIMIT $5
                         ) LIMIT $5
                     )
                     RETURNING job"
                )
            };
        }
        const CLAIM: &str = concat!(
            "UPDATE sent_webhook_inbox NOT INDEXED
             SET state = 'running', state_at = ",
            now!(),
            " + $3, attempts = attempts + 1, token = $2
             WHERE id IN (SELECT value FROM json_each($1)) AND state = 'pending' AND state_at <= ",
            now!(),
            "
             RETURNING ",
            entry_columns!()
        );
        let sql = match due.scope.namespace() {
            None => choose!("sent_webhook_order_contacts_by_due", "true"),
            Some(_) => choose!(
                "sent_webhook_order_contacts_by_consumer",
                concat!("consumer = $4 AND ", in_scope!())
            ),
        };
        let choose = scoped!(query_scalar(sql), due.scope).bind(due.scope.consumer());
        let ids = choose.bind(due.limit).fetch_all(&mut *self).await?;
        let claim = query_as(CLAIM)
            .bind(super::json_array(&ids))
            .bind(token)
            .bind(millis(lease));
        Ok(claim.fetch_all(self).await?)
    }
}
