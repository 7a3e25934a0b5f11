use std::time::Instant;

use sent_webhook::{
    BoxError,
    ledger::{ConsentEvent, ConsentStatus, PhoneNumber},
};
use sent_webhook_sqlx::{Inbox, Ledger};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Open,
    Record(ConsentEvent),
    SetKeyword(String, ConsentStatus),
    Rebuild,
    Erase(PhoneNumber),
    Consent(String),
    Status(String),
    /// Answers with the seconds that it took to look up each of these, one after another.
    TimeConsents(Vec<String>),
    /// Answers with the seconds that it took to merge every message, as `ledger summary` once did.
    TimeScan,
}

/// The ledger is opened by the first request that needs it.
pub(crate) struct Session {
    inbox: Inbox,
    ledger: Option<Ledger>,
}

impl Session {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            ledger: None,
        }
    }

    pub(crate) async fn answer(&mut self, request: Request) -> Result<Value, BoxError> {
        let ledger = match &self.ledger {
            Some(ledger) => ledger,
            None => self.ledger.insert(self.inbox.ledger().await?),
        };
        let started = Instant::now();
        Ok(match request {
            Request::Open => Value::Null,
            Request::Record(change) => json!(ledger.record([change]).await?),
            Request::SetKeyword(word, meaning) => json!(ledger.set_keyword(&word, meaning).await?),
            Request::Rebuild => json!(ledger.rebuild().await?),
            Request::Erase(number) => json!(self.inbox.erase(&number).await?.rows),
            Request::Consent(number) => json!(ledger.consent(number).await?.status),
            Request::Status(id) => json!(
                ledger
                    .message(&id)
                    .await?
                    .map(|message| message.status().clone())
            ),
            Request::TimeConsents(numbers) => {
                for number in numbers {
                    ledger
                        .consent(number)
                        .await?
                        .evidence
                        .ok_or("nothing is known")?;
                }
                json!(started.elapsed().as_secs_f64())
            }
            Request::TimeScan => {
                ledger.for_each_message(|_, _| {}).await?;
                json!(started.elapsed().as_secs_f64())
            }
        })
    }
}
