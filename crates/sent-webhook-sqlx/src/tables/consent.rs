//! The table of consent for SQL.

use sent_webhook::{
    dedupe::Key,
    ledger::{ConsentStatus, Evidence, PhoneNumber},
};

use crate::{
    database::{Db, Rows, sql},
    error::Result,
    model::cell,
};

pub(crate) struct ConsentRow {
    pub(crate) namespace: String,
    pub(crate) contact: PhoneNumber,
    pub(crate) status: ConsentStatus,
    pub(crate) evidence: Evidence,
    /// That of a change which names the contact.
    pub(crate) key: Key,
    pub(crate) uses_accounts: bool,
}

/// Makes `rows` the only rows of these numbers. One that does not change keeps its `updated_at`.
pub(crate) async fn replace(
    db: &mut Db<'_>,
    numbers: &[PhoneNumber],
    mut rows: Vec<ConsentRow>,
) -> Result<()> {
    // Two namespaces can be one cell, and a statement cannot write a row twice.
    rows.sort_by_cached_key(|row| (row.contact.clone(), cell::text(&row.namespace)));
    rows.dedup_by_key(|row| (row.contact.clone(), cell::text(&row.namespace)));
    let rows = || rows.iter();
    let text = |text: &Option<String>| text.as_deref().map(cell::text);
    let ids = || {
        Rows::default()
            .column("contact", rows().map(|row| row.contact.as_str()))
            .column("namespace", rows().map(|row| cell::text(&row.namespace)))
    };

    let delete = sql("DELETE FROM sent_webhook_consent
         WHERE contact = ANY (:numbers) AND (contact, namespace) NOT IN (SELECT contact, namespace FROM :kept)")
    .list("numbers", numbers.iter().map(PhoneNumber::as_str))
    .table("kept", ids());
    delete.run(db).await?;

    let new = ids()
        .column("consent", rows().map(|row| row.status.as_str()))
        .column("since", rows().map(|row| row.evidence.at))
        .column("event", rows().map(|row| text(&row.evidence.event)))
        .column("event_id", rows().map(|row| text(&row.evidence.event_id)))
        .column("source", rows().map(|row| text(&row.evidence.source)))
        .column(
            "account_id",
            rows().map(|row| text(&row.evidence.account_id)),
        )
        .column(
            "evidence_namespace",
            rows().map(|row| cell::text(&row.evidence.namespace)),
        )
        .column("ledger_key", rows().map(|row| row.key))
        .column(
            "ledger_namespace",
            rows().map(|row| row.namespace.as_bytes()),
        )
        .column("ledger_uses_accounts", rows().map(|row| row.uses_accounts));
    sql("INSERT INTO sent_webhook_consent AS known (contact, namespace, consent, since, event, event_id, source,
             account_id, evidence_namespace, ledger_key, ledger_namespace, ledger_uses_accounts, updated_at)
         SELECT *, now() FROM :new WHERE true
         ON CONFLICT (contact, namespace) DO UPDATE SET
             consent = excluded.consent, since = excluded.since, event = excluded.event, event_id = excluded.event_id,
             source = excluded.source, account_id = excluded.account_id, evidence_namespace = excluded.evidence_namespace,
             ledger_key = excluded.ledger_key, ledger_uses_accounts = excluded.ledger_uses_accounts,
             updated_at = CASE
                 WHEN (known.consent, known.since, known.event, known.event_id, known.source, known.account_id)
                 IS DISTINCT FROM
                     (excluded.consent, excluded.since, excluded.event, excluded.event_id, excluded.source, excluded.account_id)
                 THEN excluded.updated_at ELSE known.updated_at END")
    .table("new", new)
    .run(db)
    .await
}
