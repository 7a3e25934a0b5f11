//! Works a send's job. An attempt is a move, and then any number of calls that each have another after them.
//!
//! | Module | Job |
//! |---|---|
//! | `next`, `news` | decides what a send does next, from its record and what the ledger has heard |
//! | `advance`, `batch` | one move, and the transaction that many share |
//! | `call`, `line` | one call and its meaning, and how many are made at once |

mod advance;
mod batch;
mod call;
mod line;
mod news;
mod next;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use sent_webhook::{BoxError, dedupe::Key};
use tokio::time::timeout;

pub(crate) use self::news::News;
use self::{
    advance::{Advance, Call, Means, Move, Rules},
    batch::Batcher,
    call::{Meaning, Response},
    line::{Line, Lines},
};
use crate::{
    api::Sent,
    backoff::Backoff,
    database::Operation,
    error::{Error, ErrorKind, Result},
    facts::erased,
    gate::Need,
    inbox::Inbox,
    metrics,
    model::{Entry, Lease, Queue, keys},
    tables::leases::Transition,
    time::CENTURY,
};

/// A call starts only this soon after consent was read, however slow the commit in between was.
const MAX_CONSENT_AGE: Duration = Duration::from_millis(500);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A tenant's calls have stalled if none has started for this long.
const STALL: Duration = Duration::from_secs(2);

type Lookup = dyn Fn(String) -> BoxFuture<'static, Result<Option<Sent>, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Credentials {
    One(Sent),
    ForTenants(Arc<Lookup>),
}

#[derive(Clone, Copy)]
pub(crate) struct ReplyLimit {
    pub(crate) replies: u32,
    pub(crate) period: Duration,
}

pub(crate) struct Options {
    pub(crate) credentials: Option<Credentials>,
    pub(crate) reply_limit: ReplyLimit,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            credentials: None,
            reply_limit: ReplyLimit {
                replies: 20,
                period: Duration::from_secs(5 * 60),
            },
        }
    }
}

/// The longest that a send waits between two tries.
pub(crate) fn longest_wait(queue: Queue) -> Duration {
    match queue {
        Queue::Campaigns => Duration::from_secs(10 * 60),
        _ => Duration::from_secs(60),
    }
}

pub(crate) struct Sender {
    inbox: Inbox,
    credentials: Credentials,
    batcher: Batcher,
    lines: Lines,
}

pub(crate) enum Attempted {
    /// It has ended the job's lease itself.
    Ended(Transition),
    /// The job has nothing left to do.
    Gone,
    /// It got no turn.
    Stalled,
}

impl Sender {
    /// Gives `None` if there are no credentials.
    pub(crate) fn new(
        inbox: &Inbox,
        options: &Options,
        calls_at_once: usize,
        backoff: Backoff,
    ) -> Option<Self> {
        let rules = Rules {
            reply_limit: options.reply_limit,
            backoff,
        };
        Some(Self {
            inbox: inbox.clone(),
            credentials: options.credentials.clone()?,
            batcher: Batcher::spawn(inbox, rules),
            lines: Lines::new(calls_at_once),
        })
    }

    pub(crate) async fn attempt(&self, job: &Entry, lease: Lease) -> Result<Attempted> {
        self.inbox.gate.wait(Need::Ledger).await?;
        let line = self
            .line_for(job)
            .await
            .map_err(|error| format!("the send has no API key: {error}"));
        let patience = match self.credentials {
            Credentials::One(_) => CENTURY,
            Credentials::ForTenants(_) => STALL,
        };
        // The turn comes first, so that nothing is waited for between the checks and the call.
        let mut turn = match &line {
            Ok(line) => match line.turn(patience).await {
                None => return Ok(Attempted::Stalled),
                turn => turn,
            },
            Err(error) => {
                tracing::warn!(error, namespace = ?job.namespace(), "a send cannot leave");
                None
            }
        };

        let mut last = None::<(Call, Response)>;
        loop {
            let means = match (&turn, &line) {
                (Some(_), Ok(line)) => Means::Turn(Arc::clone(line)),
                (None, Ok(_)) => Means::NoTurn,
                (_, Err(error)) => Means::NoKey(error.clone()),
            };
            let accepted = last
                .as_ref()
                .and_then(|(_, response)| match &response.meaning {
                    Meaning::Accepted { message_id } => Some(message_id.clone()),
                    _ => None,
                });
            let advance = Advance {
                job: job.event_key(),
                lease,
                means,
                last: last.take(),
            };
            let chosen = self.batcher.make(advance).await?;
            tracing::trace!("committed a move");
            let (call, line) = match (chosen, &turn) {
                (Move::Call(call), Some(turn)) => (call, turn.line),
                (Move::Call(_), _) => {
                    return Err(Error::database("a call was chosen with no turn"));
                }
                (Move::Rest(transition), _) => return Ok(Attempted::Ended(transition)),
                (Move::Gone, _) => {
                    if let Some(id) = accepted {
                        self.erase_message(job, keys::message(&id)).await?;
                    }
                    return Ok(Attempted::Gone);
                }
                (Move::LeaseLost, _) => {
                    return Err(Error::new(
                        ErrorKind::LeaseLost,
                        "another attempt has the send",
                    ));
                }
                (
                    Move::End {
                        verdict,
                        time_to_delivery,
                    },
                    _,
                ) => {
                    metrics::count_outcome(verdict, time_to_delivery);
                    self.inbox.arrivals.send_replace(());
                    return Ok(Attempted::Ended(Transition::Complete));
                }
            };
            let response = make(line, job, &call).await;
            // After any other answer, the next call has to see the pause that it may bring.
            if let Meaning::Accepted { .. } = response.meaning {
                turn = None;
            }
            last = Some((call, response));
        }
    }

    /// For a send that was erased during its call, so that its statuses are stored erased too.
    async fn erase_message(&self, job: &Entry, message: Key) -> Result<()> {
        let Some(requests) = job.requests() else {
            return Ok(());
        };
        let record = self.inbox.database.run(Operation::SEND, |db| {
            Box::pin(erased::add_message(
                db,
                job.namespace(),
                &requests.to,
                message,
            ))
        });
        record.await
    }

    async fn line_for(&self, job: &Entry) -> Result<Arc<Line>, BoxError> {
        let line = match (&self.credentials, job.tenant()) {
            (Credentials::One(sent), None) => self.lines.get(sent),
            (Credentials::One(sent), Some(_)) => {
                if self.inbox.scope().await?.namespace() != Some(job.namespace()) {
                    return Err(
                        "it is a tenant's, so use `send_for_tenants` in place of `send_with`"
                            .into(),
                    );
                }
                self.lines.get(sent)
            }
            (Credentials::ForTenants(lookup), Some(tenant)) => {
                let found = timeout(LOOKUP_TIMEOUT, lookup(tenant.to_owned())).await;
                let found = found.map_err(|_| "the lookup took over 10 s")??;
                self.lines
                    .get(&found.ok_or("the lookup does not know its tenant")?)
            }
            (Credentials::ForTenants(_), None) => {
                return Err("it has no tenant, and the worker sends only for tenants".into());
            }
        };
        Ok(line?)
    }
}

async fn make(line: &Line, job: &Entry, call: &Call) -> Response {
    let response = match call {
        Call::Send { checked_at, .. } if checked_at.elapsed() > MAX_CONSENT_AGE => {
            return Response::not_made("the database was slow, so consent has to be read again");
        }
        Call::Send { step, .. } => {
            let requests = job.requests();
            let Some((request, to)) =
                requests.and_then(|all| Some((all.steps.get(*step)?, &all.to)))
            else {
                return Response::not_made("the send's job cannot be read");
            };
            call::send(&line.transport, request, to).await
        }
        Call::Read { message_id, .. } => call::read(&line.transport, message_id).await,
    };
    line.note(&response.meaning);
    metrics::count_api_call(response.meaning.as_str());
    let answer = response.summary.as_str();
    match response.meaning {
        Meaning::Accepted { .. } | Meaning::Read(_) => tracing::debug!(answer, "made a call"),
        Meaning::KeyRefused | Meaning::Forbidden => {
            tracing::error!(
                answer,
                "Sent refused the API key, so its sends pause for 15 minutes or until it is replaced"
            );
        }
        _ => tracing::warn!(answer, "a call to Sent did not succeed"),
    }
    response
}
