//! Decides when to claim, so that the worker always has jobs if the inbox does.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{Ordering, claim::Claimer, shared::Shared, start::Starter};
use crate::Error;

/// How long a worker with a backlog waits for more room, to share a claim among more jobs.
const LINGER: Duration = Duration::from_millis(3);

/// What a claim found.
#[derive(PartialEq)]
enum Found {
    /// Another claim may find more at once.
    Backlog,
    /// It took the last jobs that are due.
    Last,
    Nothing,
}

pub(super) struct Supply<'a> {
    shared: &'a Arc<Shared>,
    claimer: &'a Mutex<Claimer>,
    starter: &'a mut Starter,
    has_backlog: bool,
}

impl<'a> Supply<'a> {
    pub(super) fn new(
        shared: &'a Arc<Shared>,
        claimer: &'a Mutex<Claimer>,
        starter: &'a mut Starter,
    ) -> Self {
        Self {
            shared,
            claimer,
            starter,
            has_backlog: false,
        }
    }

    pub(super) async fn until_stopped(&mut self) {
        let shared = self.shared;
        let mut arrivals = shared.worker.inbox.arrivals.subscribe();
        while shared.unless_stopping(self.wait_for_room()).await.is_some() {
            arrivals.mark_unchanged();
            match self.claim().await {
                Ok(Found::Backlog) => {}
                Ok(Found::Last | Found::Nothing) => {
                    let reason_to_look = async {
                        tokio::select! {
                            _ = arrivals.changed() => {}
                            () = shared.held.turn_ended.notified() => {}
                            () = sleep(shared.worker.poll_pause()) => {}
                        }
                    };
                    shared.unless_stopping(reason_to_look).await;
                }
                Err(error) => {
                    tracing::warn!(%error, "the worker failed to claim jobs");
                    shared
                        .unless_stopping(sleep(shared.worker.error_pause()))
                        .await;
                }
            }
        }
    }

    /// Ends when a claim finds nothing while the worker holds nothing.
    pub(super) async fn until_idle(&mut self) -> Result<(), Error> {
        let held = &self.shared.held;
        loop {
            self.wait_for_room().await;
            let was_idle = held.count().jobs == 0;
            match self.claim().await? {
                Found::Nothing if was_idle => return Ok(()),
                Found::Last | Found::Nothing if held.count().jobs > 0 => {
                    held.turn_ended.notified().await;
                }
                _ => {}
            }
        }
    }

    async fn wait_for_room(&self) {
        self.shared.wait_for_room().await;
        if self.has_backlog {
            let worth_a_claim = self
                .shared
                .held
                .wait_for(|held| self.is_worth_a_claim(held));
            timeout(LINGER, worth_a_claim).await.ok();
        }
    }

    fn is_worth_a_claim(&self, held: usize) -> bool {
        let capacity = &self.shared.capacity;
        // An ordered claim costs more than a result does, so it also waits for the results that
        // are being recorded.
        let awaits_results =
            self.shared.worker.ordering == Ordering::ByContact && capacity.ahead() == 0;
        held <= capacity.total() / 2 && !(awaits_results && held > capacity.running())
    }

    async fn claim(&mut self) -> Result<Found, Error> {
        self.starter.forget_ended();
        let mut claimer = self.claimer.lock().await;
        let batch = claimer.claim().await?;
        let found = if batch.has_more {
            Found::Backlog
        } else if batch.turns.is_empty() {
            Found::Nothing
        } else {
            Found::Last
        };
        self.has_backlog = batch.has_more && !batch.turns.is_empty();
        self.starter.start(batch);
        Ok(found)
    }
}
