//! What is particular to PostgreSQL, apart from its statements.

mod driver;
mod server;
mod statement;
mod url;

pub(super) use self::driver::PostgresDriver;
