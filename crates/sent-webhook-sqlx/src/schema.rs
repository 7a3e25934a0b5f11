//! Creates the tables, and checks the stored format.
//!
//! The format's version stays at 1, since older releases refuse a higher one and must be able to
//! share the database during a rolling deploy.

use crate::{
    Error, ErrorKind, Pool,
    executor::{Executor, Operation},
};

const FORMAT_VERSION: i64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

pub(crate) async fn connect(url: &str, if_missing: IfMissing) -> Result<Executor, Error> {
    prepare(Executor::connect(url, if_missing).await?, if_missing).await
}

pub(crate) async fn adopt(pool: Pool) -> Result<Executor, Error> {
    prepare(Executor::adopt(pool).await?, IfMissing::Create).await
}

async fn prepare(executor: Executor, if_missing: IfMissing) -> Result<Executor, Error> {
    // A database that is up to date is only read, so its role needs no right to create.
    let version = executor.run(Operation::READ, |db| db.format_version());
    let version = match (version.await?, if_missing) {
        (0, IfMissing::Refuse) => {
            let message = "the database has no inbox in this release's format";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        (0, IfMissing::Create) => {
            let created = executor.run(Operation::TRANSACTION, |db| db.create_tables());
            created
                .await
                .map_err(|error| error.context("cannot create the inbox's tables"))?
        }
        (version, _) => version,
    };
    if version > FORMAT_VERSION {
        let message = format!(
            "the database is in format version {version}, and this release of sent-webhook \
             knows only up to {FORMAT_VERSION}: upgrade sent-webhook"
        );
        return Err(Error::new(ErrorKind::NewerFormat, message));
    }
    Ok(executor)
}
