//! Whether a push would succeed now.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use super::Inbox;
use crate::{database::Operation, error::Error, mutex::lock, push::Pushed, tables::events};

/// How long a failed push counts against readiness, unless another succeeds. It has to end, since
/// a process that is not ready gets no pushes.
const FAILURE_MEMORY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Health {
    last_failure: Mutex<Option<(Instant, Error)>>,
    /// Checks take turns, so that a flood of them uses one of the pushes' connections in all.
    turn: tokio::sync::Mutex<()>,
}

impl Health {
    pub(super) fn note(&self, pushed: &Result<Pushed, Error>) {
        let failure = pushed
            .as_ref()
            .err()
            .map(|error| (Instant::now(), error.clone()));
        *lock(&self.last_failure) = failure;
    }

    fn check(&self) -> Result<(), Error> {
        match &*lock(&self.last_failure) {
            Some((at, error)) if at.elapsed() < FAILURE_MEMORY => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

impl Inbox {
    /// Checks that a push would succeed now, for a readiness probe. It runs an `INSERT` that stores
    /// nothing, and takes no longer than half of the [push timeout](Self::push_timeout).
    ///
    /// ```no_run
    /// use axum::{extract::State, http::StatusCode};
    /// use sent_webhook_sqlx::Inbox;
    ///
    /// async fn ready(State(inbox): State<Inbox>) -> StatusCode {
    ///     inbox.ready().await.map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::OK)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The database is unreachable, read-only or locked, the role may not insert, or too many pushes
    /// are waiting. A fault that only a real row meets, such as a full disk, is reported for 5 seconds
    /// after a push has failed on it. The cause is logged.
    pub async fn ready(&self) -> Result<(), Error> {
        self.probe()
            .await
            .inspect_err(|error| tracing::warn!(%error, "the inbox is not ready"))
    }

    async fn probe(&self) -> Result<(), Error> {
        self.writer.check_room()?;
        self.shared.health.check()?;
        let limit = self.push_timeout / 2;
        let probe = async {
            let _turn = self.shared.health.turn.lock().await;
            let operation = Operation::probe(limit);
            self.database
                .run(operation, |db| Box::pin(events::probe(db)))
                .await
        };
        tokio::time::timeout(limit, probe)
            .await
            .map_err(|_| Error::timed_out(limit, None))?
    }
}
