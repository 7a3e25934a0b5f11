//! What is particular to SQLite, apart from its statements.

mod driver;
mod files;
mod statement;
mod version;

pub(super) use self::driver::SqliteDriver;
