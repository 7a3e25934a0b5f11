//! Which of the ledger's tables exist, and what this role may do with them.

use crate::backend::{
    Backend, Result,
    statement::{Sql, statement},
};

const LEDGER: [&str; 4] = [
    "sent_webhook_extensions",
    "sent_webhook_ledger",
    "sent_webhook_ledger_backlog",
    "sent_webhook_ledger_settings",
];

const REPORTS: [&str; 7] = [
    "sent_webhook_consent",
    "sent_webhook_ledger_backlog_2",
    "sent_webhook_ledger_changes",
    "sent_webhook_ledger_latest",
    "sent_webhook_ledger_links",
    "sent_webhook_ledger_upgrade",
    "sent_webhook_messages",
];

/// A set of tables. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(crate) enum Tables {
    #[default]
    None,
    /// Those of the `ledger` migration.
    Ledger,
    /// Those of the `reports` migration.
    Reports,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rights {
    /// A set counts as installed if any of its tables is there.
    pub(crate) installed: Tables,
    pub(crate) readable: Tables,
    pub(crate) writable: Tables,
}

struct Table {
    name: String,
    is_readable: bool,
    is_writable: bool,
}

impl dyn Backend + '_ {
    /// It reads only the catalogue, so it needs no rights itself.
    pub(crate) async fn ledger_rights(&mut self) -> Result<Rights> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT name, has_table_privilege(oid, 'SELECT') AS is_readable,
                    has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT')
                        AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE')
                        AND current_setting('transaction_read_only') = 'off' AS is_writable
                FROM unnest($1) AS name, to_regclass(name) AS oid WHERE oid IS NOT NULL",
            sqlite: "
                SELECT name, true AS is_readable, true AS is_writable FROM sqlite_schema
                WHERE name IN (SELECT value ->> 0 FROM json_each($1))",
        };
        let names = LEDGER.iter().chain(&REPORTS).map(|&name| [name.into()]);
        let tables = statement(SQL).bind_rows(names).fetch(self, |row| {
            Ok(Table {
                name: row.get("name")?,
                is_readable: row.get("is_readable")?,
                is_writable: row.get("is_writable")?,
            })
        });
        let tables = tables.await?;
        Ok(Rights {
            installed: installed(&tables),
            readable: allowed(&tables, |table| table.is_readable),
            writable: allowed(&tables, |table| table.is_writable),
        })
    }
}

fn installed(tables: &[Table]) -> Tables {
    // The users' own tables could have the shorter names, and other features share `extensions`.
    let mut own = tables
        .iter()
        .map(|table| table.name.as_str())
        .filter(|name| name.starts_with("sent_webhook_ledger"));
    if own.clone().any(|name| REPORTS.contains(&name)) {
        Tables::Reports
    } else if own.next().is_some() {
        Tables::Ledger
    } else {
        Tables::None
    }
}

fn allowed(tables: &[Table], is_allowed: fn(&Table) -> bool) -> Tables {
    let has = |name: &&str| {
        tables
            .iter()
            .any(|table| table.name == *name && is_allowed(table))
    };
    if !LEDGER.iter().all(has) {
        Tables::None
    } else if REPORTS.iter().all(has) {
        Tables::Reports
    } else {
        Tables::Ledger
    }
}
