//! A transaction of the user's.

use std::fmt;

use super::Db;

/// A [`sqlx::Transaction`] on either database. [`Job::commit`](crate::Job::commit) has an example.
pub trait JobTransaction: Sealed {}

pub trait Sealed: Send {
    fn connection(&mut self) -> Connection<'_>;

    fn end_with_commit(self) -> impl Future<Output = sqlx::Result<()>> + Send;

    fn end_with_rollback(self) -> impl Future<Output = sqlx::Result<()>> + Send;
}

/// Keeps our own types out of the sealed trait's signature.
pub struct Connection<'a>(pub(crate) &'a mut Db<'a>);

impl fmt::Debug for Connection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").finish_non_exhaustive()
    }
}

macro_rules! job_transaction {
    ($database:ty) => {
        impl JobTransaction for sqlx::Transaction<'_, $database> {}

        impl Sealed for sqlx::Transaction<'_, $database> {
            fn connection(&mut self) -> Connection<'_> {
                Connection(&mut **self)
            }

            fn end_with_commit(self) -> impl Future<Output = sqlx::Result<()>> + Send {
                self.commit()
            }

            fn end_with_rollback(self) -> impl Future<Output = sqlx::Result<()>> + Send {
                self.rollback()
            }
        }
    };
}

#[cfg(feature = "sqlite")]
job_transaction!(sqlx::Sqlite);
#[cfg(feature = "postgres")]
job_transaction!(sqlx::Postgres);
