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

const REPORTS: [&str; 9] = [
    "sent_webhook_consent",
    "sent_webhook_ledger_backlog_2",
    "sent_webhook_ledger_changes",
    "sent_webhook_ledger_clock",
    "sent_webhook_ledger_due",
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

#[expect(
    clippy::struct_excessive_bools,
    reason = "SQL has these four privileges"
)]
struct Table {
    name: String,
    may_select: bool,
    may_insert: bool,
    may_update: bool,
    may_delete: bool,
}

impl Table {
    /// Whether the role may do all that the upkeep does to this table.
    fn is_writable(&self) -> bool {
        let may_write = match self.name.as_str() {
            "sent_webhook_extensions" => self.may_update,
            "sent_webhook_ledger_backlog" => self.may_delete,
            "sent_webhook_ledger_settings" => true,
            _ => self.may_insert && self.may_update && self.may_delete,
        };
        self.may_select && may_write
    }
}

impl dyn Backend + '_ {
    /// It reads only the catalogue, so it needs no rights itself.
    pub(crate) async fn ledger_rights(&mut self) -> Result<Rights> {
        const SQL: Sql = Sql {
            postgres: "
                SELECT name, has_table_privilege(oid, 'SELECT') AS may_select,
                    has_table_privilege(oid, 'INSERT') AND NOT is_read_only AS may_insert,
                    has_table_privilege(oid, 'UPDATE') AND NOT is_read_only AS may_update,
                    has_table_privilege(oid, 'DELETE') AND NOT is_read_only AS may_delete
                FROM unnest($1) AS name, to_regclass(name) AS oid,
                    CAST(current_setting('transaction_read_only') AS boolean) AS is_read_only
                WHERE oid IS NOT NULL",
            sqlite: "
                SELECT name, true AS may_select, true AS may_insert, true AS may_update, true AS may_delete
                FROM sqlite_schema WHERE name IN (SELECT value ->> 0 FROM json_each($1))",
        };
        let names = LEDGER.iter().chain(&REPORTS).map(|&name| [name.into()]);
        let tables = statement(SQL).bind_rows(names).fetch(self, |row| {
            Ok(Table {
                name: row.get("name")?,
                may_select: row.get("may_select")?,
                may_insert: row.get("may_insert")?,
                may_update: row.get("may_update")?,
                may_delete: row.get("may_delete")?,
            })
        });
        let tables = tables.await?;
        Ok(Rights {
            installed: installed(&tables),
            readable: allowed(&tables, |table| table.may_select),
            writable: allowed(&tables, Table::is_writable),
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
