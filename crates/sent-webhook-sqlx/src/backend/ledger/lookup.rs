//! Reads some keys' facts and, in the same snapshot, whether any rows have yet to be folded in.

use super::{Fact, FactKind, FactRange, Tables};
use crate::{
    backend::{
        Backend, KeyBytes, Result,
        statement::{Sql, statement},
    },
    scope::Scope,
};

/// A scope with fewer accounts than this needs no second statement for them.
const FEW_ACCOUNTS: usize = 8;

#[derive(Default)]
pub(crate) struct Lookup {
    /// Those in the scope, and in each namespace that the scope's name starts with.
    pub(crate) facts: Vec<Fact>,
    /// All the stored facts about the scope's accounts, or none. They come along if they are few,
    /// and the keys have several facts, since one alone is never lifted in part.
    pub(crate) accounts: Vec<Fact>,
    /// Whether the inbox has rows whose facts are not all stored.
    pub(crate) is_behind: bool,
    /// Whether the accounts of the rows from before the `reports` migration are all stored.
    pub(crate) knows_accounts: bool,
}

// Each gives one row with no fact if it finds none. `min(id)` keeps the planner on the index of a
// table that is mostly deleted rows.
const EVERY_FACT: Sql = Sql {
    postgres: "
        SELECT state.*, fact.* FROM (
            SELECT (SELECT min(id) FROM sent_webhook_ledger_backlog) IS NOT NULL OR backfill_before > 0 AS is_behind,
                false AS knows_accounts
            FROM sent_webhook_extensions WHERE name = 'ledger'
        ) AS state
        LEFT JOIN sent_webhook_ledger AS fact ON key = ANY ($4)
            AND ($1 IS NULL OR namespace = substr($1, 1, length(namespace)) OR (namespace >= $2 AND namespace < $3))",
    sqlite: "
        SELECT EXISTS (SELECT 1 FROM sent_webhook_ledger_backlog) OR backfill_before > 0 AS is_behind,
            false AS knows_accounts, fact.*
        FROM sent_webhook_extensions
        LEFT JOIN sent_webhook_ledger AS fact ON key IN (SELECT unhex(value) FROM json_each($4))
            AND ($1 IS NULL OR namespace IN ($1, substr($1, 1, length(namespace))) OR (namespace >= $2 AND namespace < $3))
        WHERE name = 'ledger'",
};

const LATEST_FACTS: Sql = Sql {
    // `OFFSET 0` keeps the planner from making a join of it, which could read the whole ledger.
    postgres: "
        SELECT state.*, fact.* FROM (
            SELECT (SELECT min(id) FROM sent_webhook_ledger_backlog) IS NOT NULL
                    OR (SELECT min(id) FROM sent_webhook_ledger_backlog_2) IS NOT NULL
                    OR EXISTS (SELECT FROM sent_webhook_ledger_upgrade)
                    OR bool_or(name = 'ledger' AND backfill_before > 0) AS is_behind,
                bool_or(name = 'reports' AND backfill_before = 0) AS knows_accounts
            FROM sent_webhook_extensions WHERE name IN ('ledger', 'reports')
        ) AS state
        LEFT JOIN (
            SELECT fact.* FROM sent_webhook_ledger_latest AS latest, LATERAL (
                SELECT * FROM sent_webhook_ledger
                WHERE (key, event_key, received_at) = (latest.key, latest.event_key, latest.received_at) OFFSET 0
            ) AS fact
            WHERE latest.key = ANY ($4)
              AND ($1 IS NULL OR namespace = substr($1, 1, length(namespace)) OR (namespace >= $2 AND namespace < $3))
            UNION ALL (
                SELECT * FROM sent_webhook_ledger
                WHERE (SELECT count(*) FROM sent_webhook_ledger_latest WHERE key = ANY ($4)) > 1
                  AND key = $5 AND event_key >= $6 AND event_key < $7
                  AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
                ORDER BY event_key LIMIT $8
            )
        ) AS fact ON true",
    sqlite: "
        SELECT EXISTS (SELECT 1 FROM sent_webhook_ledger_backlog)
                OR EXISTS (SELECT 1 FROM sent_webhook_ledger_backlog_2)
                OR EXISTS (SELECT 1 FROM sent_webhook_ledger_upgrade)
                OR backfill_before > 0 AS is_behind,
            (SELECT backfill_before = 0 FROM sent_webhook_extensions WHERE name = 'reports') AS knows_accounts,
            fact.*
        FROM sent_webhook_extensions
        LEFT JOIN sent_webhook_ledger_latest AS latest ON latest.key IN (SELECT unhex(value) FROM json_each($4))
        LEFT JOIN sent_webhook_ledger AS fact
            ON (fact.key, fact.event_key, fact.received_at) = (latest.key, latest.event_key, latest.received_at)
            AND ($1 IS NULL OR namespace IN ($1, substr($1, 1, length(namespace))) OR (namespace >= $2 AND namespace < $3))
        WHERE name = 'ledger'
        UNION ALL SELECT NULL, NULL, * FROM (
            SELECT * FROM sent_webhook_ledger
            WHERE (SELECT count(*) FROM json_each($4) CROSS JOIN sent_webhook_ledger_latest AS latest ON latest.key = unhex(value)) > 1
              AND key = $5 AND event_key >= $6 AND event_key < $7
              AND ($1 IS NULL OR namespace = $1 OR (namespace >= $2 AND namespace < $3))
            LIMIT $8
        )",
};

impl dyn Backend + '_ {
    /// With the tables of `reports`, it gives only consent facts, and only the latest.
    pub(crate) async fn look_up(
        &mut self,
        tables: Tables,
        scope: &Scope,
        keys: &[KeyBytes],
        accounts: &FactRange,
    ) -> Result<Lookup> {
        let read = if tables == Tables::Reports {
            let read = statement(LATEST_FACTS).bind_scope(scope).bind_keys(keys);
            let read = read.bind(&accounts.key).bind(&accounts.from[..]);
            read.bind(&accounts.to[..]).bind(FEW_ACCOUNTS as i64)
        } else {
            statement(EVERY_FACT).bind_scope(scope).bind_keys(keys)
        };
        let mut lookup = Lookup::default();
        let rows = read.fetch(self, |row| {
            if let Some(is_behind) = row.optional("is_behind")? {
                lookup.is_behind = is_behind;
                lookup.knows_accounts = row.get("knows_accounts")?;
            }
            if row.optional::<i64>("received_at")?.is_some() {
                let fact = Fact::read(row)?;
                match fact.kind {
                    FactKind::Account => lookup.accounts.push(fact),
                    _ => lookup.facts.push(fact),
                }
            }
            Ok(())
        });
        if rows.await?.is_empty() {
            return Err(sqlx::Error::RowNotFound.into());
        }
        if lookup.accounts.len() == FEW_ACCOUNTS {
            lookup.accounts.clear();
        }
        Ok(lookup)
    }
}
