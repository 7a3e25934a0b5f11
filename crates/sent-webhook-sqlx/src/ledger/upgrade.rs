//! Reads the facts that were stored before the `reports` migration, which its triggers never saw.

use std::collections::BTreeSet;

use sent_webhook::{internal::REFUSAL_CODE, ledger::ConsentEvent};

use super::{Keeper, facts, message::Report};
use crate::{
    Error,
    backend::{Backend, Fact, FactKind, Tables},
};

/// Most are only noted, without leaving the database.
const BATCH_SIZE: i64 = 2000;

/// No key is greater.
const LAST_KEY: [u8; 16] = [0xff; 16];

/// One batch of a walk over the ledger, by key.
#[derive(Default)]
struct Walked {
    keys: usize,
    /// Where to go on from, unless that was the end.
    last_key: Option<Vec<u8>>,
}

impl Keeper {
    /// Goes on from where any process has come to.
    pub(super) async fn upgrade(&self) -> Result<(), Error> {
        loop {
            let walked = self.step(|db| Box::pin(advance_upgrade(db))).await?;
            self.report(walked.keys);
            if walked.last_key.is_none() {
                return Ok(());
            }
        }
    }

    /// Does the same from the start, so that every row of the tables for SQL is made again.
    pub(super) async fn note_everything(&self) -> Result<(), Error> {
        let mut next = Some(Vec::new());
        while let Some(after) = &next {
            let walked = self.step(|db| Box::pin(walk(db, after))).await?;
            self.report(walked.keys);
            next = walked.last_key;
        }
        Ok(())
    }
}

async fn advance_upgrade(db: &mut (dyn Backend + '_)) -> Result<Walked, Error> {
    let Some(after) = db.arrears(Tables::Reports).await?.upgraded_to else {
        return Ok(Walked::default());
    };
    let walked = walk(db, &after).await?;
    db.move_upgrade(walked.last_key.as_deref()).await?;
    Ok(walked)
}

async fn walk(db: &mut (dyn Backend + '_), after: &[u8]) -> Result<Walked, Error> {
    let last_key = db.key_after(after, BATCH_SIZE).await?;
    let last = last_key.as_deref().unwrap_or(&LAST_KEY);
    let keys = db.note_facts(after, last).await? as usize;
    let stored = db.consent_or_containing(REFUSAL_CODE, after, last).await?;
    db.insert_facts(&implied_by(&stored)).await?;
    Ok(Walked { keys, last_key })
}

/// The facts that an older build left out, as far as its own tell them. Their rows may be pruned.
fn implied_by(stored: &[Fact]) -> Vec<Fact> {
    let mut implied = Vec::new();
    let mut accounts = BTreeSet::new();
    for fact in stored {
        if fact.kind == FactKind::Message {
            implied.extend(refusal(fact));
        } else if let Ok(event) = facts::read::<ConsentEvent>(&fact.json)
            && !event.is_recorded()
        {
            accounts.insert((&fact.namespace, event.account_id().map(str::to_owned)));
        }
    }
    for (namespace, account_id) in accounts {
        implied.push(facts::of_account(namespace, account_id.as_deref()));
    }
    implied
}

/// The opt-out in a fact about a message that Sent refused to send.
pub(crate) fn refusal(message: &Fact) -> Option<Fact> {
    let opt_out = Report::read(message).ok()?.refusal()?;
    let opt_out = opt_out.in_namespace(&message.namespace);
    facts::of_consent(&opt_out, &message.event_key, message.received_at)
}
