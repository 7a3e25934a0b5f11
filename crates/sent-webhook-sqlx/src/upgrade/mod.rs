//! Converts a database from format 1. Nothing outside this folder knows that format.
//!
//! 1. One transaction renames the old tables and creates the new: `postgres_*.sql`, or `sqlite.rs`.
//! 2. Batches convert the old rows, each deleting what it has converted, so any process can go on from
//!    where another has stopped. Pushes are stored meanwhile, and everything else waits at the `Gate`.
//! 3. The old tables are dropped, if they can be.

mod events;
mod facts;
mod leftovers;
mod sqlite;

use std::time::Duration;

use sent_webhook::dedupe::Key;
use tokio::time::{Instant, sleep};

pub(crate) use self::sqlite::begin_on_sqlite;
use crate::{
    database::{Db, Dialect, Operation, sql},
    error::Result,
    gate::Gate,
    model::{JobId, NewEvent, Setting, Settings},
    sweeper::Sweeper,
    tables::{self, settings, sweeping},
};

/// On SQLite, a push waits for one such batch, which takes about a second.
const BATCH_SIZE: usize = 5000;
const STALE_BATCH_SIZE: usize = 500;
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const STOPPED_PAUSE: Duration = Duration::from_secs(30);

/// For each event, whether it has a copy that a push would not conflict with: one that has yet to be
/// converted, or a text, which format 1 knew by its delivery's keys.
pub(crate) async fn are_stored(
    db: &mut Db<'_>,
    settings: &Settings,
    events: &[&NewEvent],
) -> Result<Vec<bool>> {
    let keys: Vec<_> = events
        .iter()
        .map(|event| event.delivery_keys.unwrap_or(event.keys))
        .collect();
    let mut are_stored = vec![false; keys.len()];
    // The old table comes first, so that one which is converted meanwhile is found in the new.
    if settings.is_upgrading {
        let ages = tables::events::find_copies_in(db, "sent_webhook_inbox_1", &keys).await?;
        are_stored = ages.iter().map(Option::is_some).collect();
    }
    let ages = tables::events::find_copies(db, &keys).await?;
    for ((is_stored, age), event) in are_stored.iter_mut().zip(ages).zip(events) {
        *is_stored |= age.is_some() && event.delivery_keys.is_some();
    }
    Ok(are_stored)
}

/// Whether [`finish`] has anything to do.
pub(crate) async fn is_unfinished(db: &mut Db<'_>) -> Result<bool> {
    db.has_table("sent_webhook_inbox_1").await
}

/// Tries until the upgrade is complete, by this process or by another.
pub(crate) async fn keep_trying(sweeper: Sweeper, gate: Gate) {
    while let Err(error) = finish(&sweeper).await {
        tracing::error!(%error, "the database's upgrade has stopped, and will be tried again");
        let pause = if error.is_transient() {
            RETRY_PAUSE
        } else {
            STOPPED_PAUSE
        };
        gate.set_obstacle(Some(error).filter(|error| !error.is_transient()));
        sleep(pause).await;
        gate.set_obstacle(None);
    }
}

/// Steps 2 and 3.
pub(crate) async fn finish(sweeper: &Sweeper) -> Result<()> {
    if sweeper.settings().await?.is_upgrading {
        tracing::info!(
            "upgrading the database. Pushes are stored meanwhile, and everything else waits"
        );
        convert(sweeper).await?;
        // The tables for SQL are made from what was converted, and never copied.
        sweeper.merge_in_batches_of(BATCH_SIZE).await?;
        sweeper.update_consent().await?;
        delete_stale_messages(sweeper).await?;
        sweeper.step(|db| Box::pin(complete(db))).await?;
        tracing::info!("upgraded the database");
    }
    leftovers::drop_tables(&sweeper.database).await;
    Ok(())
}

/// How far this process knows the conversion to have come. Consent comes first.
#[derive(Clone)]
enum Stage {
    Settings,
    ErasedOptOuts { after: Vec<u8> },
    Facts { after: Vec<u8> },
    Events { after: JobId },
    Converted,
}

async fn convert(sweeper: &Sweeper) -> Result<()> {
    let mut stage = Stage::Settings;
    let mut converted = 0;
    let mut last_log = Instant::now();
    while !matches!(stage, Stage::Converted) {
        let from = &stage;
        let (next, rows) = sweeper
            .step(|db| Box::pin(advance_with_cache(db, from)))
            .await?;
        stage = next;
        converted += rows;
        sweeper.report(rows);
        // Updates are cheaper to merge while they are few. Until every fact is in, a row would say too little.
        if let Stage::Events { .. } = stage {
            sweeper.merge_in_batches_of(BATCH_SIZE).await?;
        }
        if last_log.elapsed() >= LOG_INTERVAL {
            last_log = Instant::now();
            let left = sweeper
                .database
                .run(Operation::READ, |db| Box::pin(events::left(db)));
            let events_left = left.await.ok();
            tracing::info!(converted, events_left, "upgrading the database");
        }
    }
    Ok(())
}

/// A batch changes pages all over four indexes, which SQLite's usual cache would write several times each.
async fn advance_with_cache(db: &mut Db<'_>, stage: &Stage) -> Result<(Stage, usize)> {
    if db.dialect() == Dialect::Postgres {
        return advance(db, stage).await;
    }
    let usual: i64 = sql("SELECT cache_size FROM pragma_cache_size")
        .fetch_one(db, |row| row.get("cache_size"))
        .await?;
    db.run_script("PRAGMA cache_size = -64000").await?;
    let advanced = advance(db, stage).await;
    db.run_script(&format!("PRAGMA cache_size = {usual}"))
        .await?;
    advanced
}

/// Converts one batch, and returns the next stage and the number of rows.
async fn advance(db: &mut Db<'_>, stage: &Stage) -> Result<(Stage, usize)> {
    let settings = settings::read(db).await?;
    // Another process may have finished, and dropped the tables.
    if !settings.is_upgrading {
        return Ok((Stage::Converted, 0));
    }
    Ok(match stage {
        Stage::Settings => {
            leftovers::convert_settings(db, &settings).await?;
            (Stage::ErasedOptOuts { after: Vec::new() }, 0)
        }
        Stage::ErasedOptOuts { after } => {
            match facts::convert(db, facts::ERASED_OPT_OUTS, after).await? {
                Some((after, rows)) => (Stage::ErasedOptOuts { after }, rows),
                None => (Stage::Facts { after: Vec::new() }, 0),
            }
        }
        Stage::Facts { after } => match facts::convert(db, facts::LEDGER, after).await? {
            Some((after, rows)) => (Stage::Facts { after }, rows),
            None => (
                Stage::Events {
                    after: JobId(i64::MIN),
                },
                0,
            ),
        },
        Stage::Events { after } => match events::convert(db, &settings, *after).await? {
            Some((after, rows)) => (Stage::Events { after }, rows),
            None => (Stage::Converted, 0),
        },
        Stage::Converted => (Stage::Converted, 0),
    })
}

/// Deletes the rows that no fact stands behind. Finding them reads the whole table, so that takes no lock.
async fn delete_stale_messages(sweeper: &Sweeper) -> Result<()> {
    let stale = sweeper.database.run(Operation::SCAN, |db| {
        let read = sql("SELECT ledger_key FROM sent_webhook_messages WHERE ledger_record IS NULL");
        Box::pin(read.fetch(db, |row| row.get::<Key>("ledger_key")))
    });
    for keys in stale.await?.chunks(STALE_BATCH_SIZE) {
        let delete = sweeper.step(move |db| {
            let delete = sql("DELETE FROM sent_webhook_messages WHERE ledger_key = ANY (:keys) AND ledger_record IS NULL");
            Box::pin(delete.list("keys", keys).run(db))
        });
        delete.await?;
    }
    Ok(())
}

async fn complete(db: &mut Db<'_>) -> Result<()> {
    if !settings::read(db).await?.is_upgrading {
        return Ok(());
    }
    sweeping::hurry(db).await?;
    settings::write_for_pushes(db, &Setting::Upgrading(false)).await
}
