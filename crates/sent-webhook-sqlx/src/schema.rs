//! Creates the tables, and checks the stored format.
//!
//! The format's version stays at 1, since older releases refuse a higher one and must be able to
//! share the database during a rolling deploy.

use crate::{
    Error, ErrorKind, Pool,
    backend::{Extension, Fault},
    executor::{Executor, Operation},
};

const FORMAT_VERSION: i64 = 1;
const EXTENSION_VERSION: i64 = 1;
const BACKFILL_BATCH_SIZE: i64 = 2000;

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

/// Creates an extension's tables, unless they exist.
pub(crate) async fn install(executor: &Executor, extension: Extension) -> Result<(), Error> {
    let name = extension.name();
    match executor
        .run(Operation::READ, |db| db.installed(extension))
        .await?
    {
        Some(installed) if installed.version > EXTENSION_VERSION => {
            let message =
                format!("a later release has changed the {name} tables: upgrade sent-webhook");
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        Some(_) => return Ok(()),
        None => {}
    }
    match executor
        .run(Operation::TRANSACTION, |db| db.install(extension))
        .await
    {
        Err(error) if error.fault() == Fault::Permanent => {
            let script = executor.run(Operation::READ, |db| {
                Box::pin(std::future::ready(Ok(db.dialect().script(extension))))
            });
            let script = script.await?;
            // On one line, so that it can be copied from any log.
            let lines = script
                .lines()
                .map(str::trim)
                .filter(|line| !line.starts_with("--"));
            let message = format!(
                "cannot create the {name} tables: {error}. Run this as the inbox's owner, and grant \
                 this role SELECT, INSERT, UPDATE and DELETE on the new tables: {}",
                Vec::from_iter(lines.filter(|line| !line.is_empty())).join(" ")
            );
            Err(Error::new(error.kind(), message))
        }
        installed => installed,
    }
}

pub(crate) async fn is_installed(executor: &Executor, extension: Extension) -> Result<bool, Error> {
    let installed = executor.run(Operation::READ, |db| db.installed(extension));
    Ok(installed.await?.is_some())
}

/// Adds one batch of the rows from before an extension to its backlog. Returns whether more may
/// be left, or `None` if the extension is not installed.
pub(crate) async fn backfill(
    executor: &Executor,
    extension: Extension,
) -> Result<Option<bool>, Error> {
    let installed = executor
        .run(Operation::READ, |db| db.installed(extension))
        .await?;
    let before = installed.map(|installed| installed.backfill_before);
    if let Some(before @ 1..) = before {
        let batch = executor.run(Operation::TRANSACTION, |db| {
            db.backfill(extension, before, BACKFILL_BATCH_SIZE)
        });
        batch.await?;
    }
    Ok(before.map(|before| before > 0))
}
