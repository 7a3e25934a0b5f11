//! The namespaces, accounts and receivers that are known. Rows are only ever added.

use std::collections::BTreeSet;

use sent_webhook::{dedupe::Key, internal::ReceiverDescription};

use crate::{
    database::{Db, Row, Rows, Statement, sql},
    error::Result,
    model::{Account, Receivers, cell, json},
    scope::Scope,
};

pub(super) const COLUMNS: &str = "namespace, key, kind, account_id, account";

/// In one order everywhere, so that two pushes cannot deadlock over them.
pub(super) fn rows<'a>(
    accounts: impl IntoIterator<Item = &'a Account>,
    receivers: impl IntoIterator<Item = &'a ReceiverDescription>,
) -> Rows<'static> {
    struct Known<'a> {
        namespace: &'a str,
        key: Key,
        kind: &'static str,
        account_id: Option<&'a str>,
        json: Vec<u8>,
    }
    let mut all = Vec::new();
    for account in BTreeSet::from_iter(accounts) {
        all.push(Known {
            namespace: &account.namespace,
            key: account.key(),
            kind: "account",
            account_id: account.id.as_deref(),
            json: json::write(account),
        });
    }
    for receiver in BTreeSet::from_iter(receivers) {
        let kind = if receiver.has_tenants {
            "tenants"
        } else {
            "receiver"
        };
        all.push(Known {
            namespace: &receiver.namespace,
            key: Key::of_event_id(&receiver.namespace, kind),
            kind,
            account_id: None,
            json: json::write(receiver),
        });
    }
    Rows::default()
        .column(
            "namespace",
            all.iter().map(|known| cell::text(known.namespace)),
        )
        .column("key", all.iter().map(|known| known.key))
        .column("kind", all.iter().map(|known| known.kind))
        .column(
            "account_id",
            all.iter().map(|known| known.account_id.map(cell::text)),
        )
        .column("account", all.into_iter().map(|known| known.json))
}

pub(super) async fn insert_rows(db: &mut Db<'_>, rows: Rows<'_>) -> Result<()> {
    sql(format!(
        "INSERT INTO sent_webhook_accounts ({COLUMNS}) SELECT {COLUMNS} FROM :new WHERE true ON CONFLICT DO NOTHING"
    ))
    .table("new", rows)
    .run(db)
    .await
}

pub(crate) async fn insert(db: &mut Db<'_>, accounts: &[Account]) -> Result<()> {
    insert_rows(db, rows(accounts, [])).await
}

pub(crate) async fn insert_receivers(
    db: &mut Db<'_>,
    receivers: &[ReceiverDescription],
) -> Result<()> {
    insert_rows(db, rows([], receivers)).await
}

pub(crate) async fn receivers(db: &mut Db<'_>) -> Result<Receivers> {
    let read = sql(
        "SELECT account FROM sent_webhook_accounts /* INDEXED BY sent_webhook_accounts_receivers */ WHERE kind <> 'account'",
    );
    read.fetch(db, from_json).await.map(Receivers)
}

fn from_json<T: serde::de::DeserializeOwned>(row: &dyn Row) -> Result<T> {
    json::read(&row.get::<Vec<u8>>("account")?)
}

fn select<'a>(scope: &Scope, condition: &str, limit: usize) -> Statement<'a> {
    // The range lets one scan of the index serve the namespace and its tenants.
    let range = match scope.namespace() {
        Some(_) => "namespace >= :scope AND namespace < :after_tenants",
        None => "true",
    };
    sql(format!(
        "SELECT account FROM sent_webhook_accounts
         WHERE {range} AND in_scope() AND kind || '' = 'account' AND {condition} ORDER BY namespace LIMIT :limit"
    ))
    .text_scope(&cell::scope(scope))
    .bind("limit", limit)
}

/// The first of them, by their namespaces.
pub(crate) async fn in_scope(db: &mut Db<'_>, scope: &Scope, limit: usize) -> Result<Vec<Account>> {
    select(scope, "true", limit).fetch(db, from_json).await
}

/// A namespace in this scope that has had events from the account.
pub(crate) async fn find(
    db: &mut Db<'_>,
    scope: &Scope,
    account_id: &str,
) -> Result<Option<Account>> {
    let find = select(scope, "account_id = :id", 1).bind("id", cell::text(account_id));
    Ok(find.fetch(db, from_json).await?.pop())
}

/// Whether any event in this scope has named its account.
pub(crate) async fn has_any_id(db: &mut Db<'_>, scope: &Scope) -> Result<bool> {
    let find = select(scope, "account_id IS NOT NULL", 1);
    Ok(!find.fetch(db, |_| Ok(())).await?.is_empty())
}

/// Some of the namespaces that end in this name, in any case.
pub(crate) async fn alike(db: &mut Db<'_>, name: &str) -> Result<BTreeSet<String>> {
    let ends_in_it =
        "lower(substr('/' || namespace, length(namespace) + 2 - length(:end))) = lower(:end)";
    let find =
        select(&Scope::EVERYTHING, ends_in_it, 100).bind("end", format!("/{}", cell::text(name)));
    let found: Vec<Account> = find.fetch(db, from_json).await?;
    Ok(found.into_iter().map(|account| account.namespace).collect())
}

/// Returns whether any was new.
pub(crate) async fn mark_seen(db: &mut Db<'_>) -> Result<bool> {
    let mark = sql("UPDATE sent_webhook_accounts SET is_new = false WHERE is_new");
    Ok(mark.execute(db).await? > 0)
}
