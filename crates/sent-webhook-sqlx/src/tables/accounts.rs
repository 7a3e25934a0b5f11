use crate::{
    database::{Db, Row, Rows, sql},
    error::Result,
    model::{Account, cell, json},
    scope::Scope,
};

/// In one order everywhere, so that two pushes cannot deadlock over them.
pub(super) fn rows<'a>(accounts: impl IntoIterator<Item = &'a Account>) -> Rows<'static> {
    let mut accounts: Vec<_> = accounts.into_iter().collect();
    accounts.sort_unstable();
    accounts.dedup();
    let accounts = || accounts.iter();
    Rows::default()
        .column(
            "namespace",
            accounts().map(|account| cell::text(&account.namespace)),
        )
        .column("key", accounts().map(|account| account.key()))
        .column("account", accounts().map(json::write))
}

pub(crate) async fn insert(db: &mut Db<'_>, accounts: &[Account]) -> Result<()> {
    sql("INSERT INTO sent_webhook_accounts (namespace, key, account)
         SELECT namespace, key, account FROM :new WHERE true ON CONFLICT DO NOTHING")
    .table("new", rows(accounts))
    .run(db)
    .await
}

fn account(row: &dyn Row) -> Result<Account> {
    json::read(&row.get::<Vec<u8>>("account")?)
}

/// The first of them, by their namespaces.
pub(crate) async fn in_scope(db: &mut Db<'_>, scope: &Scope, limit: usize) -> Result<Vec<Account>> {
    // The range lets one scan of the index serve the namespace and its tenants.
    let range = match scope.namespace() {
        Some(_) => "namespace >= :scope AND namespace < :after_tenants",
        None => "true",
    };
    sql(format!(
        "SELECT account FROM sent_webhook_accounts WHERE {range} AND in_scope() ORDER BY namespace LIMIT :limit"
    ))
    .text_scope(&cell::scope(scope))
    .bind("limit", limit)
    .fetch(db, account)
    .await
}

/// Returns whether any was new.
pub(crate) async fn mark_seen(db: &mut Db<'_>) -> Result<bool> {
    let mark = sql("UPDATE sent_webhook_accounts SET is_new = false WHERE is_new");
    Ok(mark.execute(db).await? > 0)
}
