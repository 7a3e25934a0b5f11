//! What is particular to PostgreSQL, apart from its statements.

mod driver;
mod fault;
mod push;
mod server;
mod statement;
mod url;

pub(crate) use self::driver::PostgresDriver;
pub(super) use self::fault::classify;
