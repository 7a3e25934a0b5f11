//! How many calls this process makes at once with each API key and profile.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use sent_webhook::dedupe::Key;
use tokio::{
    sync::{MutexGuard, Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::call::Meaning;
use crate::{
    api::{Sent, transport::Transport},
    error::Result,
    mutex::lock,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Lines {
    calls_at_once: usize,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_profile: HashMap<Key, Arc<Line>>,
    /// The first line of each, which shares its connections with the later ones.
    by_base_url: HashMap<String, Arc<Line>>,
    by_key: HashMap<Key, Arc<Trial>>,
}

/// Ten refusals in a row lock a key, so it makes one call at a time until it has worked.
#[derive(Default)]
struct Trial {
    has_worked: AtomicBool,
    one_call: tokio::sync::Mutex<()>,
}

pub(super) struct Line {
    pub(super) transport: Transport,
    /// The names under which the database keeps the pauses of the key, and of the key with this profile.
    pub(super) key: Key,
    pub(super) profile: Key,
    calls: Semaphore,
    trial: Arc<Trial>,
    last_turn: Mutex<Instant>,
}

/// The right to make calls, one after another.
pub(super) struct Turn<'a> {
    pub(super) line: &'a Line,
    _permit: Option<SemaphorePermit<'a>>,
    _trial: Option<MutexGuard<'a, ()>>,
}

impl Lines {
    pub(super) fn new(calls_at_once: usize) -> Self {
        Self {
            calls_at_once: calls_at_once.min(Semaphore::MAX_PERMITS),
            known: Mutex::default(),
        }
    }

    pub(super) fn get(&self, sent: &Sent) -> Result<Arc<Line>> {
        let key = Key::of_event_key(&sent.base_url, &sent.api_key);
        let profile = Key::of_event_key(
            &key.to_string(),
            sent.profile.as_deref().unwrap_or_default(),
        );
        let mut known = lock(&self.known);
        if let Some(line) = known.by_profile.get(&profile) {
            return Ok(Arc::clone(line));
        }
        let line = Arc::new(Line {
            transport: match known.by_base_url.get(&sent.base_url) {
                Some(first) => first.transport.with_key_of(sent)?,
                None => Transport::new(sent, CALL_TIMEOUT)?,
            },
            key,
            profile,
            calls: Semaphore::new(self.calls_at_once),
            trial: Arc::clone(known.by_key.entry(key).or_default()),
            last_turn: Mutex::new(Instant::now()),
        });
        known.by_profile.insert(profile, Arc::clone(&line));
        known
            .by_base_url
            .entry(sent.base_url.clone())
            .or_insert_with(|| Arc::clone(&line));
        Ok(line)
    }
}

impl Line {
    /// Gives `None` once nobody has been given a turn for `patience`.
    pub(super) async fn turn(&self, patience: Duration) -> Option<Turn<'_>> {
        let mut turn = pin!(self.next_turn());
        loop {
            let deadline = *lock(&self.last_turn) + patience;
            if let Ok(turn) = timeout_at(deadline, &mut turn).await {
                return Some(turn);
            }
            if lock(&self.last_turn).elapsed() >= patience {
                return None;
            }
        }
    }

    async fn next_turn(&self) -> Turn<'_> {
        let permit = self.calls.acquire().await.ok();
        let mut trial = None;
        if !self.trial.has_worked.load(Relaxed) {
            trial = Some(self.trial.one_call.lock().await);
        }
        *lock(&self.last_turn) = Instant::now();
        Turn {
            line: self,
            _permit: permit,
            _trial: trial.filter(|_| !self.trial.has_worked.load(Relaxed)),
        }
    }

    pub(super) fn note(&self, meaning: &Meaning) {
        match meaning {
            Meaning::Accepted { .. }
            | Meaning::Read(_)
            | Meaning::Refused(_)
            | Meaning::KeyConflict => {
                self.trial.has_worked.store(true, Relaxed);
            }
            Meaning::KeyRefused | Meaning::Forbidden => self.trial.has_worked.store(false, Relaxed),
            Meaning::RateLimited(_) | Meaning::Failed | Meaning::Unanswered => {}
        }
    }
}
