use super::Extension;

/// A kind of database, and the SQL that creates our tables in it.
///
/// The library creates its tables when it first needs them. If your application's role may create
/// nothing, put this SQL in your own migrations instead.
///
/// ```
/// use sent_webhook_sqlx::Dialect;
///
/// for (name, sql) in Dialect::Postgres.migrations() {
///     println!("-- {name}\n{sql}");
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// SQLite.
    Sqlite,
}

/// The text of some files, from the dialect's folder.
macro_rules! sql_file {
    ($dialect:expr, $($file:literal),+) => {
        match $dialect {
            Dialect::Postgres => concat!($(include_str!(concat!("postgres/", $file))),+),
            Dialect::Sqlite => concat!($(include_str!(concat!("sqlite/", $file))),+),
        }
    };
}

impl Dialect {
    /// The name and SQL of each migration: `inbox`, `prunes`, `erasures`, `ledger`, `order`,
    /// `reports` and `functions`.
    ///
    /// Run each once, in this order. All but `inbox` are needed only by their features. A
    /// migration never changes, and a later release adds new ones at the end.
    pub fn migrations(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let extensions = Extension::ALL.map(|extension| (extension.name(), self.script(extension)));
        let first = [("inbox", self.format_1())];
        let last = [("functions", self.functions())];
        first.into_iter().chain(extensions).chain(last)
    }

    pub(super) fn format_1(self) -> &'static str {
        sql_file!(self, "format_1.sql")
    }

    pub(crate) fn script(self, extension: Extension) -> &'static str {
        match extension {
            Extension::Prunes => sql_file!(self, "prunes_1.sql"),
            Extension::Erasures => sql_file!(self, "erasures_1.sql"),
            Extension::Ledger => sql_file!(self, "ledger_1.sql"),
            Extension::Order => sql_file!(self, "order_1.sql"),
            Extension::Reports => sql_file!(self, "reports_1.sql", "reports_triggers.sql"),
        }
    }

    /// It can be run again.
    pub(super) fn functions(self) -> &'static str {
        sql_file!(self, "functions_1.sql")
    }

    /// Puts an extension's triggers back, and has the rows that they missed found.
    pub(super) fn triggers(self, extension: Extension) -> &'static str {
        match extension {
            Extension::Prunes | Extension::Erasures => "",
            Extension::Ledger => sql_file!(self, "ledger_triggers.sql"),
            Extension::Order => sql_file!(self, "order_triggers.sql"),
            Extension::Reports => sql_file!(self, "reports_triggers.sql"),
        }
    }
}
