//! `Idempotency-Key`: the first 2xx under a key is given again for a day.

use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    answer::{Answer, Invalid, Refusal},
    request::Request,
};
use crate::{
    account::{Account, Sent},
    replay::Replay,
};

const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a copy waits for the first request to end.
const PATIENCE: Duration = Duration::from_secs(5);

enum Turn {
    First,
    Repeat(Box<Answer>),
    Conflict,
}

/// Gives `None` while the same request is running.
fn take_turn(account: &mut Account, key: &str, request: Uuid) -> Option<Turn> {
    match account
        .replays
        .peek(key)
        .filter(|used| used.at.elapsed() < LIFETIME)
    {
        Some(used) if used.request != request => Some(Turn::Conflict),
        Some(used) => Some(Turn::Repeat(Box::new(Answer(used.answer.clone()?)))),
        None => {
            let running = Replay {
                request,
                at: Instant::now(),
                answer: None,
            };
            account.replays.insert(key.to_owned(), running);
            Some(Turn::First)
        }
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
    let turn = sent.wait_for(|account| take_turn(account, &key, hash));
    match timeout(PATIENCE, turn).await {
        Ok(Turn::First) => {}
        Ok(Turn::Repeat(answer)) => return Ok(answer.replayed()),
        Ok(Turn::Conflict) => {
            let message = "This key was used for another request";
            return Err(Refusal::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "CONFLICT_005",
                message,
            ));
        }
        Err(_) => {
            let message = "A request with this key is still running";
            return Err(Refusal::new(StatusCode::CONFLICT, "CONFLICT_001", message));
        }
    }

    let answered = work.await;
    sent.update(
        |account| match (&answered, account.replays.peek_mut(&key)) {
            (Ok(answer), Some(running)) => running.answer = Some(answer.0.clone()),
            _ => drop(account.replays.remove(&key)),
        },
    );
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
    let line = format!("{} {} ", request.method, request.uri);
    Uuid::new_v5(
        &Uuid::NAMESPACE_OID,
        &[line.as_bytes(), &request.bytes].concat(),
    )
}
