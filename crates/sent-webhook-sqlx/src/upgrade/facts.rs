//! Converts the facts of the old ledger, which may be all that is left of their events.

use jiff::Timestamp;
use sent_webhook::{
    dedupe::Key,
    ledger::{ConsentEvent, MessageState},
};
use serde::Deserialize;

use super::BATCH_SIZE;
use crate::{
    database::{Db, sql},
    error::{Error, Result},
    model::{Account, Change, Details, Report, Update, json},
    tables::{accounts, consent_events, messages, sweeping},
};

#[derive(Clone, Copy)]
pub(super) struct Table {
    name: &'static str,
    kind: &'static str,
}

pub(super) const LEDGER: Table = Table {
    name: "sent_webhook_ledger_1",
    kind: "kind",
};

/// A database has these even if it has no ledger.
pub(super) const ERASED_OPT_OUTS: Table = Table {
    name: "sent_webhook_erased_opt_outs",
    kind: "'consent'",
};

struct Fact {
    key: Key,
    event_key: Vec<u8>,
    received_at: i64,
    kind: String,
    namespace: String,
    json: Vec<u8>,
}

/// A message's fact has these beside the fields of its state.
#[derive(Deserialize)]
struct Extras {
    #[serde(default)]
    release: Option<Timestamp>,
    #[serde(flatten)]
    details: Details,
}

#[derive(Deserialize)]
struct AccountFact {
    account_id: Option<String>,
}

#[derive(Default)]
struct Converted {
    updates: Vec<Update>,
    changes: Vec<Change>,
    /// The first ledger kept no opt-out beside a send that Sent refused.
    refusals: Vec<Change>,
    accounts: Vec<Account>,
}

/// Converts the facts under the next keys. Returns the last key and the number of facts, unless there are none.
pub(super) async fn convert(
    db: &mut Db<'_>,
    table: Table,
    after: &[u8],
) -> Result<Option<(Vec<u8>, usize)>> {
    let Table { name, kind } = table;
    if !db.has_table(name).await? {
        return Ok(None);
    }
    let take = sql(format!(
        "DELETE FROM {name} WHERE key > :after AND key <= (
             SELECT key FROM (SELECT key FROM {name} WHERE key > :after ORDER BY key LIMIT :limit) AS next
             ORDER BY key DESC LIMIT 1
         )
         RETURNING key, event_key, received_at, {kind} AS kind, namespace, fact"
    ))
    .bind("after", after)
    .bind("limit", BATCH_SIZE)
    .fetch(db, |row| {
        Ok(Fact {
            key: row.get("key")?,
            event_key: row.get("event_key")?,
            received_at: row.get("received_at")?,
            kind: row.get("kind")?,
            namespace: row.namespace()?,
            json: row.get("fact")?,
        })
    });
    let facts = take.await?;

    let mut converted = Converted::default();
    for fact in &facts {
        converted.add(fact).map_err(|_| {
            Error::database(format!(
                "a fact in {name} under the key {} cannot be read. It could be an opt-out, so mend or delete it",
                fact.key
            ))
        })?;
    }
    messages::insert_updates(db, &converted.updates).await?;
    consent_events::save(db, &converted.changes).await?;
    consent_events::insert(db, &converted.refusals).await?;
    sweeping::hurry(db).await?;
    accounts::insert(db, &converted.accounts).await?;
    let last = facts.iter().map(|fact| fact.key).max();
    Ok(last.map(|key| (key.as_bytes().to_vec(), facts.len())))
}

impl Converted {
    fn add(&mut self, fact: &Fact) -> Result<()> {
        let account = |id| Account {
            namespace: fact.namespace.clone(),
            id,
        };
        match fact.kind.as_str() {
            "message" => {
                let state: MessageState = json::read(&fact.json)?;
                let Extras { release, details } = json::read(&fact.json)?;
                let report = Report {
                    state,
                    scheduled_at: release,
                    details,
                };
                self.updates
                    .push(report.to_update(&fact.namespace, fact.received_at));
                if let Some(opt_out) = report.refusal() {
                    let opt_out = opt_out.in_namespace(&fact.namespace);
                    self.refusals
                        .extend(Change::new(&opt_out, &fact.event_key, fact.received_at));
                }
            }
            "consent" => {
                let event: ConsentEvent = json::read(&fact.json)?;
                let erased = || Change {
                    event_key: fact.event_key.clone(),
                    ..Change::erased(&event, fact.key, fact.received_at)
                };
                let change = Change::new(&event, &fact.event_key, fact.received_at);
                self.changes.push(change.unwrap_or_else(erased));
                if !event.is_recorded() {
                    self.accounts
                        .push(account(event.account_id().map(str::to_owned)));
                }
            }
            "account" => self
                .accounts
                .push(account(json::read::<AccountFact>(&fact.json)?.account_id)),
            _ => return Err(Error::unreadable()),
        }
        Ok(())
    }
}
