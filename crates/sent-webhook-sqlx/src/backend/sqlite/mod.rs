//! What is particular to SQLite, apart from its statements.

mod driver;
mod fault;
mod files;
mod push;
mod statement;
mod version;

pub(crate) use self::driver::SqliteDriver;
pub(super) use self::fault::classify;
