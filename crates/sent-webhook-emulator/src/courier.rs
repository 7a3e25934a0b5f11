//! Delivers events. Each lane of each webhook has a task while it has work, so no receiver holds up another.

use std::{error::Error, iter, sync::Arc, time::Duration};

use jiff::Timestamp;
use reqwest::RequestBuilder;
use sent_webhook::{WebhookVersion, ledger::PhoneNumber, testing::Sample};
use tokio::{sync::oneshot, time::sleep};
use uuid::Uuid;

use crate::{
    account::{Account, Sent},
    activity::{Activity, Next},
    log::{Answer, Lane, MAX_ANSWER_BYTES, Raised, Retries, State},
    retries::waits,
    webhook::Webhook,
};

/// Gives the answer to the first attempt at an event, if that is ever made.
pub(crate) type Receipt = oneshot::Receiver<Answer>;

/// Gives an event to each webhook that subscribes to it.
pub(crate) fn publish(sent: &Arc<Sent>, contact: &PhoneNumber, event: &Sample) -> Vec<Receipt> {
    let event = Arc::new(Raised::new(event.clone(), &sent.options.account_id));
    let lane = Lane::of(contact.as_str());
    sent.update(|account| {
        let mut receipts = Vec::new();
        for webhook in &mut account.webhooks {
            if !webhook.subscribes_to(&event.name) {
                continue;
            }
            if webhook.is_active {
                let event = Arc::clone(&event);
                receipts.push(enqueue(sent, webhook, event, lane, Retries::Usual));
            } else {
                account.losses.add(1, "its webhook was switched off");
                sent.report(|| Activity::Lost {
                    webhook_id: webhook.id.to_string(),
                    event: event.name.clone(),
                });
            }
        }
        let events = account.trim_logs();
        if events > 0 {
            sent.report(|| Activity::Forgotten { events });
        }
        receipts
    })
}

pub(crate) fn enqueue(
    sent: &Arc<Sent>,
    webhook: &mut Webhook,
    event: Arc<Raised>,
    lane: Lane,
    retries: Retries,
) -> Receipt {
    let (number, receipt) = webhook.log.add(event, lane, retries);
    make_due(sent, webhook, number);
    receipt
}

fn make_due(sent: &Arc<Sent>, webhook: &mut Webhook, number: u64) {
    if let Some(lane) = webhook.log.make_due(number) {
        let courier = Courier {
            sent: Arc::clone(sent),
            webhook_id: webhook.id,
            lane,
        };
        tokio::spawn(courier.run());
    }
}

struct Courier {
    sent: Arc<Sent>,
    webhook_id: Uuid,
    lane: Lane,
}

struct Attempt {
    /// That of its row.
    number: u64,
    request: RequestBuilder,
}

impl Courier {
    async fn run(self) {
        while let Some(attempt) = self.sent.update(|account| self.next_attempt(account)) {
            let answer = post(attempt.request).await.unwrap_or_else(no_answer);
            self.sent
                .update(|account| self.record(account, attempt.number, answer));
        }
    }

    fn next_attempt(&self, account: &mut Account) -> Option<Attempt> {
        let webhook = account.webhook(self.webhook_id)?;
        let number = webhook.log.take_due(self.lane)?;
        let row = webhook.log.row(number)?;
        let event = Arc::clone(&row.event);
        let attempt = row.attempts + 1;
        let request = signed_request(webhook, &event, attempt);
        Some(Attempt { number, request })
    }

    /// It does nothing if the webhook has been deleted, or the row forgotten.
    fn record(&self, account: &mut Account, number: u64, answer: Answer) -> Option<()> {
        let webhook = account.webhook(self.webhook_id)?;
        let succeeded = answer.is_success();
        let now = Timestamp::now();
        webhook.last_attempt_at = Some(now);
        if succeeded {
            webhook.last_success_at = Some(now);
        }
        let is_past_saving = webhook.health.record_attempt(webhook.version, succeeded);
        let gets_disabled = is_past_saving && webhook.is_active;
        let may_retry = webhook.is_active && !gets_disabled;
        let mut waits = waits(webhook.version, webhook.settings().retry_count);

        let row = webhook.log.row(number)?;
        let wait = waits.nth(row.attempts as usize);
        let wait = wait.filter(|_| !succeeded && may_retry && row.retries == Retries::Usual);
        let (state, next) = match wait {
            None if succeeded => (State::Delivered, Next::Done),
            None => (State::Failed, Next::GiveUp),
            Some(_) => (State::Waiting, Next::Retry),
        };
        self.sent.report(|| Activity::Delivery {
            webhook_id: self.webhook_id.to_string(),
            event: row.event.name.clone(),
            event_id: row.event.id.clone(),
            attempt: row.attempts + 1,
            http_status: answer.status(),
            answer: answer.text().to_owned(),
            next,
        });
        webhook.log.record(number, answer.clone(), state);

        if let Some(wait) = wait {
            self.retry_after(wait, number);
        } else if !succeeded {
            webhook.health.record_exhausted();
            let mut lost = 1;
            if gets_disabled {
                lost += webhook.switch_off();
                self.sent.report(|| Activity::Disabled {
                    webhook_id: self.webhook_id.to_string(),
                });
            }
            account.losses.add(lost, answer.describe());
        }
        Some(())
    }

    fn retry_after(&self, wait: Duration, number: u64) {
        let sent = Arc::clone(&self.sent);
        let webhook_id = self.webhook_id;
        tokio::spawn(async move {
            sleep(wait).await;
            sent.update(|account| {
                if let Some(webhook) = account.webhook(webhook_id) {
                    make_due(&sent, webhook, number);
                }
            });
        });
    }
}

/// Each attempt is signed anew, with the secrets that the webhook has now.
fn signed_request(webhook: &Webhook, event: &Raised, attempt: u32) -> RequestBuilder {
    let url = webhook.settings().url.clone();
    let headers = webhook.signer().sign(&event.id, &event.body);
    let mut request = webhook
        .client()
        .post(url)
        .headers(headers.unwrap_or_default());
    if webhook.version == WebhookVersion::V1 {
        request = request
            .header("x-webhook-event-type", &event.name)
            .header("x-webhook-attempt", attempt);
    }
    request.body(event.body.clone()).timeout(webhook.timeout())
}

async fn post(request: RequestBuilder) -> reqwest::Result<Answer> {
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while body.len() < MAX_ANSWER_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    body.truncate(MAX_ANSWER_BYTES);
    Ok(Answer::Http {
        status: response.status().as_u16(),
        body: String::from_utf8_lossy(&body).into_owned(),
    })
}

fn no_answer(error: reqwest::Error) -> Answer {
    if error.is_timeout() {
        return Answer::TimedOut;
    }
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    Answer::NoConnection(causes.last().map(ToString::to_string).unwrap_or_default())
}
