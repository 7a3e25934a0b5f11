/// A pool of connections to either database. It is made `From` a pool of sqlx's.
///
/// [`Job::commit`](crate::Job::commit) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Pool {
    /// With the `sqlite` feature.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    /// With the `postgres` feature.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

#[cfg(feature = "sqlite")]
impl From<sqlx::SqlitePool> for Pool {
    fn from(pool: sqlx::SqlitePool) -> Self {
        Self::Sqlite(pool)
    }
}

#[cfg(feature = "postgres")]
impl From<sqlx::PgPool> for Pool {
    fn from(pool: sqlx::PgPool) -> Self {
        Self::Postgres(pool)
    }
}
