//! `Idempotency-Key`: the first 2xx under a key is given again for a day.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    answer::{Answer, Invalid, Refusal},
    request::Request,
};
use crate::{account::Sent, message::id_of, recent::Recent};

const MAX_BYTES: usize = 32 * 1024 * 1024;
/// About how much memory a key takes without its answer's body.
const KEY_BYTES: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a copy waits for the first request to end.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Replays(Recent<String, Used>);

struct Used {
    /// A hash of the request.
    request: Uuid,
    at: Instant,
    /// `None` while the request is running.
    answer: Option<Answer>,
}

enum Turn {
    First,
    Repeat(Answer),
    Conflict,
}

impl Replays {
    pub(crate) fn new() -> Self {
        Self(Recent::new(MAX_BYTES))
    }

    /// Gives `None` while the same request is running.
    fn take_turn(&mut self, key: &String, request: Uuid) -> Option<Turn> {
        match self.0.get(key).filter(|used| used.at.elapsed() < LIFETIME) {
            Some(used) if used.request != request => Some(Turn::Conflict),
            Some(used) => used.answer.clone().map(Turn::Repeat),
            None => {
                self.store(key.clone(), request, None);
                Some(Turn::First)
            }
        }
    }

    fn store(&mut self, key: String, request: Uuid, answer: Option<Answer>) {
        let bytes = KEY_BYTES + answer.as_ref().map_or(0, Answer::body_bytes);
        let used = Used {
            request,
            at: Instant::now(),
            answer,
        };
        self.0.insert(key, used, bytes);
    }
}

/// Does `work` unless the request's key says that it has been done.
pub(super) async fn once(
    sent: &Sent,
    request: &Request,
    work: impl Future<Output = Result<Answer, Refusal>>,
) -> Result<Answer, Refusal> {
    let Some(key) = key(request)? else {
        return work.await;
    };
    let hash = hash(request);
    let turn = sent.wait_for(|account| account.replays.take_turn(&key, hash));
    let conflict = |code, message| Err(Refusal::new(StatusCode::CONFLICT, code, message));
    match timeout(PATIENCE, turn).await {
        Ok(Turn::First) => {}
        Ok(Turn::Repeat(answer)) => return Ok(answer.replayed()),
        Ok(Turn::Conflict) => {
            return conflict("CONFLICT_005", "This key was used for another request");
        }
        Err(_) => return conflict("CONFLICT_001", "A request with this key is still running"),
    }

    let answered = work.await;
    sent.update(|account| match &answered {
        Ok(answer) => account.replays.store(key, hash, Some(answer.clone())),
        Err(_) => account.replays.0.remove(&key),
    });
    answered
}

fn key(request: &Request) -> Result<Option<String>, Refusal> {
    let takes_one = [Method::POST, Method::PUT, Method::PATCH].contains(&request.method);
    let Some(key) = request.headers.get("idempotency-key").filter(|_| takes_one) else {
        return Ok(None);
    };
    let key = key.to_str().unwrap_or_default();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    Invalid::IdempotencyKey.unless(
        (1..=255).contains(&key.len()) && key.chars().all(is_allowed),
        "Idempotency-Key",
        "Give 1 to 255 letters, digits, underscores and hyphens",
    )?;
    Ok(Some(key.to_owned()))
}

fn hash(request: &Request) -> Uuid {
    let mut body = request.body.clone().unwrap_or_default();
    body.sort_all_objects();
    id_of(&format!("{} {} {body}", request.method, request.uri.path()))
}
