use crate::{
    database::{Db, Dialect, Row, sql},
    error::{Error, Result},
    model::{Setting, Settings},
    scope::Scope,
};

/// The database's clock, in Unix milliseconds.
pub(crate) async fn now(db: &mut Db<'_>) -> Result<i64> {
    let read = sql("SELECT now_ms() AS now");
    read.fetch_one(db, |row| row.get("now")).await
}

/// One that cannot be read could be a keyword, and so is an error.
fn setting(row: &dyn Row) -> Result<Setting> {
    let name: String = row.get("name")?;
    serde_json::from_str(&row.get::<String>("value")?)
        .map_err(|_| Error::database(format!("the setting {name:?} cannot be read")))
}

pub(crate) async fn read(db: &mut Db<'_>) -> Result<Settings> {
    let read = sql(
        "SELECT name, value FROM sent_webhook_settings WHERE name NOT LIKE 'pruned %' AND name NOT LIKE 'pause %'",
    );
    Ok(read.fetch(db, setting).await?.into_iter().collect())
}

/// For each scope that has been pruned, how far.
pub(crate) async fn prunes(db: &mut Db<'_>) -> Result<Vec<(Scope, i64)>> {
    let read = sql("SELECT name, value FROM sent_webhook_settings WHERE name LIKE 'pruned %'");
    let mut prunes = Vec::new();
    for setting in read.fetch(db, setting).await? {
        if let Setting::PrunedUntil { scope, until } = setting {
            prunes.push((scope, until));
        }
    }
    Ok(prunes)
}

pub(crate) async fn write(db: &mut Db<'_>, setting: &Setting) -> Result<()> {
    sql(
        "INSERT INTO sent_webhook_settings (name, value) VALUES (:name, :value)
         ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    )
    .bind("name", setting.name())
    .bind("value", setting.to_json())
    .run(db)
    .await
}

pub(crate) async fn write_if_absent(db: &mut Db<'_>, setting: &Setting) -> Result<()> {
    sql("INSERT INTO sent_webhook_settings (name, value) VALUES (:name, :value) ON CONFLICT DO NOTHING")
        .bind("name", setting.name())
        .bind("value", setting.to_json())
        .run(db)
        .await
}

/// When the last pause of these hashes of API keys ends, or ended.
pub(crate) async fn paused_until(db: &mut Db<'_>, keys: &[String]) -> Result<Option<i64>> {
    let names = keys.iter().map(|key| format!("pause {key}"));
    let read = sql("SELECT name, value FROM sent_webhook_settings WHERE name = ANY (:names)");
    let mut latest = None;
    for setting in read.list("names", names).fetch(db, setting).await? {
        if let Setting::Pause { until, .. } = setting {
            latest = latest.max(Some(until));
        }
    }
    Ok(latest)
}

/// Writes a setting that pushes go by. It needs a transaction.
///
/// It waits for the pushes that are under way, and later ones find that their settings are stale. So
/// each event is either visible to the rest of this transaction, or is stored under the new setting.
pub(crate) async fn write_for_pushes(db: &mut Db<'_>, setting: &Setting) -> Result<()> {
    if db.dialect() == Dialect::Postgres {
        // Every push writes to this table, and no transaction of a user's does.
        db.run_script("LOCK sent_webhook_accounts IN SHARE MODE")
            .await?;
    }
    write(db, setting).await?;
    write(db, &Setting::Revision(rand::random())).await
}
