//! The service's own tables. Keep only the branch for your database.

use sent_webhook::BoxError;
use sent_webhook_sqlx::{Job, Pool, sqlx};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS reminder_outcomes (reference TEXT PRIMARY KEY, verdict TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS reminder_replies (reference TEXT PRIMARY KEY, reply TEXT NOT NULL, at TEXT NOT NULL)";

pub async fn create(pool: &Pool) -> Result<(), BoxError> {
    if let Some(pool) = pool.as_sqlite() {
        sqlx::raw_sql(TABLES).execute(pool).await?;
    } else if let Some(pool) = pool.as_postgres() {
        // Replicas that start together would collide.
        let mut transaction = pool
            .begin_with("BEGIN; SELECT pg_advisory_xact_lock(42)")
            .await?;
        sqlx::raw_sql(TABLES).execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    Ok(())
}

/// Writes a row and completes the job in one commit, so the row is written exactly once.
pub async fn commit_with(
    job: Job,
    pool: &Pool,
    sql: &'static str,
    values: &[&str],
) -> Result<(), BoxError> {
    match pool {
        Pool::Sqlite(pool) => {
            let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
            let insert = values
                .iter()
                .fold(sqlx::query(sql), |insert, value| insert.bind(*value));
            insert.execute(&mut *transaction).await?;
            Ok(job.commit(transaction).await?)
        }
        Pool::Postgres(pool) => {
            let mut transaction = pool.begin().await?;
            let insert = values
                .iter()
                .fold(sqlx::query(sql), |insert, value| insert.bind(*value));
            insert.execute(&mut *transaction).await?;
            Ok(job.commit(transaction).await?)
        }
        _ => Err("this example knows only SQLite and PostgreSQL".into()),
    }
}
