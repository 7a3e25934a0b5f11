//! Creates the tables, and checks the stored format.
//!
//! The format's version stays at 1, since older releases refuse a higher one and must be able to
//! share the database during a rolling deploy.

use crate::{
    Error, ErrorKind, Pool,
    backend::{Backend, Extension, Fault, IfMissing},
    executor::{Executor, Operation},
};

const FORMAT_VERSION: i64 = 1;
const EXTENSION_VERSION: i64 = 1;

pub(crate) async fn connect(url: &str, if_missing: IfMissing) -> Result<Executor, Error> {
    prepare(Executor::connect(url, if_missing).await?, if_missing).await
}

pub(crate) async fn adopt(pool: Pool) -> Result<Executor, Error> {
    prepare(Executor::adopt(pool).await?, IfMissing::Create).await
}

async fn prepare(executor: Executor, if_missing: IfMissing) -> Result<Executor, Error> {
    // A database that is up to date is only read, so its role needs no right to create.
    let version = executor.run(Operation::READ, |db| Box::pin(db.format_version()));
    let version = match (version.await?, if_missing) {
        (0, IfMissing::Refuse) => {
            let message = "the database has no inbox in this release's format";
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        (0, IfMissing::Create) => {
            let created = executor.run(Operation::TRANSACTION, |db| Box::pin(db.create_tables()));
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
    match version_of(executor, extension).await? {
        Some(version) if version > EXTENSION_VERSION => {
            let message =
                format!("a later release has changed the {name} tables: upgrade sent-webhook");
            return Err(Error::new(ErrorKind::NewerFormat, message));
        }
        Some(_) => return Ok(()),
        None => {}
    }
    let create = executor.run(Operation::TRANSACTION, move |db| {
        Box::pin(create(db, extension))
    });
    match create.await {
        Err(error) if error.fault() == Fault::Permanent => {
            let sql = on_one_line(executor.dialect().script(extension));
            let message = format!(
                "cannot create the {name} tables: {error}. Run this as the inbox's owner, and grant \
                 this role SELECT, INSERT, UPDATE and DELETE on the new tables: {sql}"
            );
            Err(Error::new(error.kind(), message))
        }
        created => created,
    }
}

async fn create(db: &mut (dyn Backend + '_), extension: Extension) -> Result<(), Error> {
    db.begin_schema_change().await?;
    if db.triggers().await?.has_strays() {
        repair(db).await?;
    }
    db.stay_beside_the_inbox().await?;
    // Another process may just have.
    if db.extension_version(extension).await?.is_none() {
        db.install(extension).await?;
    }
    Ok(())
}

/// Brings stray tables back beside the inbox, and the triggers up to date. It needs a transaction.
pub(crate) async fn repair(db: &mut (dyn Backend + '_)) -> Result<(), Error> {
    db.begin_schema_change().await?;
    if db.triggers().await?.has_strays() {
        let gathered = db.gather_strays().await;
        gathered.map_err(|error| error.context("some of its tables are in another schema than the inbox, and cannot be moved there"))?;
    }
    db.stay_beside_the_inbox().await?;
    let triggers = db.triggers().await?;
    if triggers.is_outdated() || !triggers.broken().is_empty() {
        db.repair(&triggers).await?;
    }
    Ok(())
}

/// So that it can be copied from any log.
pub(crate) fn on_one_line(script: &str) -> String {
    let lines = script.lines().map(str::trim);
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with("--"))
        .collect();
    lines.join(" ")
}

pub(crate) async fn is_installed(executor: &Executor, extension: Extension) -> Result<bool, Error> {
    Ok(version_of(executor, extension).await?.is_some())
}

async fn version_of(executor: &Executor, extension: Extension) -> Result<Option<i64>, Error> {
    let read = executor.run(Operation::READ, move |db| {
        Box::pin(db.extension_version(extension))
    });
    read.await
}
