//! Delivers a rehearsal's events, each with some mishap.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use jiff::Timestamp;
use sent_webhook::{Secret, Signer, WebhookVersion, testing::Rehearsal};
use sent_webhook_emulator::internal::{V2_GRACE, compressed};
use serde::Serialize;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::webhook::Webhook;
use crate::{net::Target, output};

const CONCURRENCY: usize = 16;
const COPIES: usize = 3;
/// One of these should fall while the handler runs.
const HANG_UP_AFTER_MILLIS: [u64; 5] = [2, 5, 10, 25, 60];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mishap {
    None,
    /// The answer is lost, so Sent signs the event anew and sends it again.
    Retry,
    /// Several copies arrive at once.
    Copies,
    /// The client hangs up before the answer, and tries again.
    HangUp,
    /// A copy that was signed ten minutes ago comes first.
    Stale,
    /// A copy with a changed body comes first.
    Tampered,
}

impl Mishap {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::None => "sent once",
            Self::Retry => "sent again after a lost answer",
            Self::Copies => "sent as copies at once",
            Self::HangUp => "sent again after a hang-up",
            Self::Stale => "sent after a stale copy",
            Self::Tampered => "sent after a tampered copy",
        }
    }
}

pub(super) struct PlayedEvent {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) version: WebhookVersion,
    pub(super) mishap: Mishap,
    body: Bytes,
    hang_up_after: Duration,
    /// Each request's status, or what happened in its place.
    pub(super) answers: Vec<String>,
    pub(super) was_accepted: bool,
    /// Whether its stale or tampered copy got a 2xx.
    pub(super) let_in_forgery: bool,
    pub(super) needs_effect: bool,
    pub(super) effects: usize,
}

/// Every mishap meets both versions, whatever the seed.
pub(super) fn plan(
    rehearsal: &Rehearsal,
    seed: u64,
    only: Option<WebhookVersion>,
) -> Vec<PlayedEvent> {
    use Mishap::*;
    let mishaps = [
        None, Retry, HangUp, Copies, None, HangUp, Stale, Retry, Tampered,
    ];
    let versions = [WebhookVersion::V1, WebhookVersion::V2];
    let mut rng = fastrand::Rng::with_seed(seed);
    let first = rng.usize(..mishaps.len() * versions.len());
    let events = (first..)
        .zip(rehearsal.events())
        .map(|(n, sample)| PlayedEvent {
            id: sample.event_id().to_owned(),
            name: sample.event().name().to_owned(),
            version: only.unwrap_or(versions[n % versions.len()]),
            mishap: mishaps[n % mishaps.len()],
            body: sample.body(),
            hang_up_after: Duration::from_millis(
                HANG_UP_AFTER_MILLIS[n % HANG_UP_AFTER_MILLIS.len()],
            ),
            answers: Vec::new(),
            was_accepted: false,
            let_in_forgery: false,
            needs_effect: false,
            effects: 0,
        });
    events.collect()
}

pub(super) struct Player {
    target: Target,
    webhooks: [Webhook; 2],
    connections: Semaphore,
    has_connected: Cell<bool>,
}

impl Player {
    pub(super) fn new(target: Target, secret: Secret) -> Self {
        let signer = Signer::new(secret).endpoint_id(Uuid::new_v4().to_string());
        Self {
            target,
            webhooks: [WebhookVersion::V1, WebhookVersion::V2]
                .map(|version| Webhook::new(signer.clone(), version)),
            connections: Semaphore::new(CONCURRENCY),
            has_connected: Cell::default(),
        }
    }

    fn webhook(&self, version: WebhookVersion) -> &Webhook {
        &self.webhooks[usize::from(version != WebhookVersion::V1)]
    }

    pub(super) fn disabled(&self) -> Vec<WebhookVersion> {
        let disabled = self.webhooks.iter().filter(|webhook| webhook.is_disabled());
        disabled.map(|webhook| webhook.version).collect()
    }

    pub(super) async fn play(&self, events: &mut [PlayedEvent]) -> Result<()> {
        let progress = output::progress("playing", Some(events.len()));
        // One of version 2's events comes last, to see whether its failures go on for an hour.
        let is_late = |event: &PlayedEvent| {
            event.version != WebhookVersion::V1 && event.name.starts_with("message.")
        };
        let late = events.iter().rposition(is_late);
        let early = events
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| Some(*index) != late);
        let deliveries = early.map(async |(_, event)| {
            self.deliver(event).await?;
            progress.inc(1);
            anyhow::Ok(())
        });
        try_join_all(deliveries).await?;

        if let Some(event) = late.map(|index| &mut events[index]) {
            let webhook = self.webhook(event.version);
            if webhook.is_exhausted() {
                sleep(compressed(V2_GRACE)).await;
                self.attempt(event, 1).await?;
            } else {
                self.deliver(event).await?;
            }
        }
        Ok(())
    }

    async fn deliver(&self, event: &mut PlayedEvent) -> Result<()> {
        let webhook = self.webhook(event.version);
        let mut turn = Some(self.connections.acquire().await?);
        if webhook.is_disabled() {
            return Ok(());
        }
        self.prelude(event).await?;
        let mut copies = if event.mishap == Mishap::Copies {
            COPIES
        } else {
            1
        };
        let mut retries = webhook.retries();
        if matches!(event.mishap, Mishap::Retry | Mishap::HangUp) {
            // A second later, so that the retry has another timestamp and signature.
            turn = None;
            sleep(Duration::from_secs(1)).await;
        }
        while !webhook.is_disabled() {
            let succeeded = self
                .attempt(event, std::mem::replace(&mut copies, 1))
                .await?;
            turn.take();
            match retries.next() {
                _ if succeeded => break,
                Some(wait) => sleep(wait).await,
                None => {
                    webhook.record_exhausted();
                    break;
                }
            }
        }
        Ok(())
    }

    /// Sends what comes before the real delivery. None of it counts against the receiver as a failure.
    async fn prelude(&self, event: &mut PlayedEvent) -> Result<()> {
        let signer = &self.webhook(event.version).signer;
        let (signer, body) = match event.mishap {
            Mishap::None | Mishap::Copies => return Ok(()),
            Mishap::Retry | Mishap::HangUp => (signer.clone(), event.body.clone()),
            Mishap::Stale => (
                signer
                    .clone()
                    .at(Timestamp::now() - Duration::from_secs(600)),
                event.body.clone(),
            ),
            Mishap::Tampered => (
                signer.clone(),
                [b"{\"tampered\":true,", &event.body[1..]].concat().into(),
            ),
        };
        let sent = self.send(&signer, event, body);
        let (accepted, answer) = match event.mishap {
            Mishap::HangUp => match timeout(event.hang_up_after, sent).await {
                Ok(answered) => answered?,
                Err(_) => (false, "hung up".to_owned()),
            },
            _ => sent.await?,
        };
        event.answers.push(answer);
        event.let_in_forgery = accepted && matches!(event.mishap, Mishap::Stale | Mishap::Tampered);
        Ok(())
    }

    /// Returns whether any of the copies got a 2xx.
    async fn attempt(&self, event: &mut PlayedEvent, copies: usize) -> Result<bool> {
        let webhook = self.webhook(event.version);
        let copies = (0..copies).map(|_| self.send(&webhook.signer, event, event.body.clone()));
        for (accepted, answer) in try_join_all(copies).await? {
            event.answers.push(answer);
            event.was_accepted |= accepted;
        }
        webhook.record_attempt(event.was_accepted);
        Ok(event.was_accepted)
    }

    async fn send(
        &self,
        signer: &Signer,
        event: &PlayedEvent,
        body: Bytes,
    ) -> Result<(bool, String)> {
        let answer = self
            .target
            .post(signer.sign(&event.id, &event.body)?, body)
            .await;
        let outcome = match answer {
            Ok(answer) => match answer.symptom() {
                None if answer.is_duplicate() => {
                    (true, format!("{} duplicate", answer.status.as_u16()))
                }
                None => (true, answer.status.as_u16().to_string()),
                Some(symptom) => (
                    false,
                    format!("{} {}", answer.status.as_u16(), symptom.code()),
                ),
            },
            // With no receiver there, the rest would only say so again.
            Err(error) if error.never_connected() && !self.has_connected.get() => {
                return Err(error.into());
            }
            Err(error) => (false, error.symptom().code().to_owned()),
        };
        self.has_connected.set(true);
        Ok(outcome)
    }
}
