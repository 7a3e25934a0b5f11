//! Keeps the ledger up to date: in the background while it is open, and when the user asks.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{Keeper, Ledger};
use crate::{
    Error, ErrorKind,
    backend::{Extension, Fault, Tables},
    inbox::Purpose,
    schema,
    time::PRUNE_INTERVAL,
};

const ROUND: Duration = Duration::from_secs(1);

/// Each try holds up pushes while it waits for its locks.
const INSTALL_INTERVAL: Duration = Duration::from_secs(10);

/// How a try at creating the tables for SQL ended.
#[derive(PartialEq)]
pub(super) enum Install {
    /// They exist, or this role may not create them.
    Settled,
    TryAgain,
}

impl Keeper {
    /// What an inbox runs in the background, from when its ledger is first opened.
    pub(super) async fn keep(self, install: Install, purpose: Purpose) {
        // A tool that is run during an outage must not make the service seem to be up.
        let raise = async {
            if purpose == Purpose::Service {
                sleep(ROUND).await;
                self.keep_raising(ROUND).await;
            }
        };
        tokio::join!(
            raise,
            self.keep_installing(install),
            self.keep_up(),
            self.keep_pruning()
        );
    }

    /// Lookups work without the tables for SQL, so only a later release's tables are an error.
    pub(super) async fn install_reports(&self) -> Result<Install, Error> {
        let Err(error) = schema::install(&self.executor, Extension::Reports).await else {
            return Ok(Install::Settled);
        };
        if error.kind() == ErrorKind::NewerFormat {
            return Err(error);
        }
        tracing::warn!(%error, "the ledger runs without its tables for SQL");
        if error.fault() == Fault::Permanent {
            Ok(Install::Settled)
        } else {
            Ok(Install::TryAgain)
        }
    }

    async fn keep_installing(&self, mut install: Install) {
        while install == Install::TryAgain {
            sleep(INSTALL_INTERVAL).await;
            install = self.install_reports().await.unwrap_or(Install::Settled);
        }
    }

    async fn keep_up(&self) -> Infallible {
        let mut next_round = Instant::now() + ROUND;
        let mut last_warning = None::<Instant>;
        loop {
            sleep_until(next_round).await;
            next_round = Instant::now() + ROUND;
            let Err(error) = self.round(next_round).await else {
                last_warning = None;
                continue;
            };
            if last_warning.is_none_or(|at| at.elapsed() >= PRUNE_INTERVAL) {
                tracing::warn!(%error, "the ledger failed to catch up with the inbox");
                last_warning = Some(Instant::now());
            }
            self.doubt_rights();
        }
    }

    /// A pass over the whole inbox gets the time that is left, so the tables never wait for one.
    async fn round(&self, deadline: Instant) -> Result<(), Error> {
        if self
            .work_left()
            .await?
            .is_none_or(|(_, arrears)| arrears.is_empty())
        {
            return Ok(());
        }
        self.fold_waiting().await?;
        self.update_tables().await?;
        self.refold(Some(deadline.max(Instant::now() + ROUND / 4)))
            .await
    }

    async fn keep_pruning(&self) -> Infallible {
        loop {
            sleep(PRUNE_INTERVAL).await;
            if self.known_rights().writable != Tables::None
                && let Err(error) = self.prune().await
            {
                tracing::warn!(%error, "the ledger failed to prune");
            }
        }
    }

    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        self.finish_folding().await?;
        self.update_tables().await
    }
}

#[expect(
    clippy::missing_errors_doc,
    reason = "each fails only when the database does"
)]
impl Ledger {
    /// Brings the tables for SQL up to date with everything that is stored now. They otherwise
    /// trail by a second or two, so call this in a test before you query them.
    ///
    /// It fails if the role may not write them.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.require_tables().await?;
        let keeper = &self.inbox.keeper;
        if keeper.known_rights().writable != Tables::Reports {
            let message = "this role may not write the ledger's tables";
            return Err(Error::new(ErrorKind::Database, message));
        }
        keeper.catch_up().await
    }

    /// Deletes the messages that are past the retention, and returns how many events that was.
    /// An open ledger does this every minute, and so does whatever prunes the inbox.
    pub async fn prune(&self) -> Result<u64, Error> {
        self.inbox.keeper.prune().await
    }

    /// Folds every row of the inbox in again, and returns how many. It also makes every row of the
    /// tables for SQL again.
    ///
    /// Each text is read by today's keywords. That can add an opt-out or remove an opt-in, but it
    /// never removes an opt-out.
    pub async fn rebuild(&self) -> Result<u64, Error> {
        let keeper = &self.inbox.keeper;
        let folded = keeper.fold_everything().await?;
        if keeper.rights().await?.writable == Tables::Reports {
            keeper.note_everything().await?;
        }
        keeper.catch_up().await?;
        Ok(folded)
    }
}
