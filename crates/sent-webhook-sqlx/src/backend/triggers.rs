//! Reads from the catalogue whether our triggers are in place, and puts them back.

use super::{
    Backend, Dialect, Extension, Result,
    statement::{NOTHING, Sql, statement},
};

/// What the catalogue has of ours.
pub(crate) struct Triggers {
    dialect: Dialect,
    objects: Vec<Object>,
}

/// A table, an index, or a trigger that fires.
struct Object {
    name: String,
    /// For a trigger, that its function is still the one from its first migration.
    is_outdated: bool,
    /// For a table, that it is in another schema than the inbox.
    is_stray: bool,
}

impl Triggers {
    fn has(&self, name: &str) -> bool {
        let mut names = self
            .objects
            .iter()
            .map(|object| object.name.strip_prefix("sent_webhook_"));
        names.any(|found| found == Some(name))
    }

    fn has_all(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.has(name))
    }

    /// Whether the extension's tables are there, without one of its triggers.
    fn is_broken(&self, extension: Extension) -> bool {
        let (tables, triggers): (&[_], &[_]) = match extension {
            Extension::Prunes | Extension::Erasures => return false,
            Extension::Ledger => (&["ledger_backlog"], &["ledger_note"]),
            Extension::Order => (
                &["order_backlog"],
                &["order_added", "order_requeued", "order_removed"],
            ),
            Extension::Reports => (
                &["ledger", "ledger_backlog_2"],
                &[
                    "reports_stored",
                    "reports_kept",
                    "reports_added",
                    "reports_corrected",
                    "reports_removed",
                ],
            ),
        };
        // SQLite needs two triggers for what `reports_added` does on PostgreSQL.
        let lacks_second = self.dialect == Dialect::Sqlite
            && extension == Extension::Reports
            && !self.has("reports_consent_added");
        self.has_all(tables) && (!self.has_all(triggers) || lacks_second)
    }

    pub(crate) fn broken(&self) -> Vec<Extension> {
        let all = Extension::ALL.into_iter();
        all.filter(|&extension| self.is_broken(extension)).collect()
    }

    pub(crate) fn has_order(&self) -> bool {
        self.has("order_backlog")
    }

    /// Whether the triggers work, but are in the form that an older release gave them.
    pub(crate) fn is_outdated(&self) -> bool {
        let lacks_index = self.has_order() && !self.has("order_backlog_by_kind");
        lacks_index || self.objects.iter().any(|object| object.is_outdated)
    }

    /// An older release created its tables in the first schema on the search path.
    pub(crate) fn has_strays(&self) -> bool {
        self.objects.iter().any(|object| object.is_stray)
    }

    /// The SQL that puts back what is missing or outdated. Where a trigger was missing, it also
    /// has the whole inbox gone through again.
    pub(crate) fn repair(&self) -> String {
        let mut script = String::new();
        if self.dialect == Dialect::Postgres {
            script += self.dialect.functions();
        }
        for extension in self.broken() {
            script += self.dialect.triggers(extension);
        }
        if self.dialect == Dialect::Sqlite && self.has_order() {
            script += include_str!("sqlite/order_replays.sql");
        }
        script
    }
}

impl dyn Backend + '_ {
    /// It reads only the catalogue, so it needs no rights.
    pub(crate) async fn triggers(&mut self) -> Result<Triggers> {
        const SQL: Sql = Sql {
            // A function from a first migration names its schema, and fails once that is renamed.
            postgres: "
                SELECT tgname::text AS name, false AS is_stray,
                    proconfig[1] <> 'search_path=pg_catalog, pg_temp'
                        OR has_function_privilege('public', tgfoid, 'EXECUTE') AS is_outdated
                FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
                WHERE tgrelid IN (to_regclass('sent_webhook_inbox'), to_regclass('sent_webhook_ledger'))
                  AND tgname LIKE 'sent\\_webhook\\_%' AND tgenabled IN ('O', 'A')
                  AND proconfig[1] IN (SELECT format('search_path=%I, pg_temp', nspname) FROM pg_namespace)
                UNION ALL
                SELECT relname::text, relkind = 'r' AND relname::text = ANY ($1) AND NOT EXISTS (
                    SELECT FROM pg_class WHERE relname = 'sent_webhook_inbox' AND relnamespace = ours.relnamespace
                ), false
                FROM pg_class AS ours WHERE relname LIKE 'sent\\_webhook\\_%' AND pg_table_is_visible(oid)
                  AND relnamespace NOT IN (
                      SELECT relnamespace FROM pg_class WHERE relname = 'sent_webhook_inbox' AND oid <> to_regclass('sent_webhook_inbox')
                  )",
            sqlite: "
                SELECT name, false AS is_stray, false AS is_outdated FROM sqlite_schema
                WHERE name GLOB 'sent_webhook_*' AND $1 IS NOT NULL",
        };
        // Each migration that can have strayed has at least one of these.
        let tables = [
            "sent_webhook_extensions",
            "sent_webhook_prunes",
            "sent_webhook_erasures",
            "sent_webhook_ledger",
            "sent_webhook_order",
        ];
        let read = statement(SQL).bind_rows(tables.map(|name| [name.into()]));
        let objects = read.fetch(self, |row| {
            Ok(Object {
                name: row.get("name")?,
                is_outdated: row.get("is_outdated")?,
                is_stray: row.get("is_stray")?,
            })
        });
        let objects = objects.await?;
        let dialect = self.dialect();
        Ok(Triggers { dialect, objects })
    }

    /// Moves stray tables into the inbox's schema. Their triggers then have to be repaired.
    pub(crate) async fn gather_strays(&mut self) -> Result<()> {
        const SQL: Sql = Sql {
            postgres: include_str!("postgres/gather.sql"),
            sqlite: NOTHING,
        };
        self.run_own_script(SQL).await
    }

    pub(crate) async fn repair(&mut self, triggers: &Triggers) -> Result<()> {
        for extension in triggers.broken() {
            self.outwait_autovacuum(extension).await?;
        }
        self.run_script(&triggers.repair()).await
    }

    /// Has an extension go through the whole inbox again, if it is installed.
    pub(crate) async fn restart_backfill(&mut self, extension: Extension) -> Result<()> {
        const SQL: Sql = Sql::both(
            "UPDATE sent_webhook_extensions
             SET backfill_before = (SELECT coalesce(max(id) + 1, 0) FROM sent_webhook_inbox) WHERE name = $1",
        );
        statement(SQL)
            .bind(extension.name())
            .execute(self)
            .await
            .map(drop)
    }
}
