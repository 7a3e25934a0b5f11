//! Gathers what the search has found.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sent_webhook::ledger::{ConsentEvent, MessageState, PhoneNumber};

use crate::{
    database::Operation,
    error::Error,
    inbox::Inbox,
    model::{Entry, JobId, Record, TrackedMessage},
    tables::erasures,
    time::timestamp,
};

/// What is held about a person. [`Inbox::erase`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Export {
    /// Their rows in the inbox, oldest first.
    pub entries: Vec<Entry>,
    /// The messages that were sent to them, as the ledger has them.
    pub messages: Vec<MessageState>,
    /// Those of the messages that are tracked, with their references and verdicts.
    pub tracked: Vec<TrackedMessage>,
    /// The events that bear on their consent, in the order of receipt.
    pub consent: Vec<ConsentEvent>,
    /// How many of other contacts' rows have the number in them. Those are not exported.
    pub mentions: u64,
    /// When they were last erased.
    pub erased_at: Option<Timestamp>,
}

impl Inbox {
    /// Everything that [`erase`](Self::erase) would remove. It changes nothing.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn export(&self, number: &PhoneNumber) -> Result<Export, Error> {
        let found = self.find_person(number, JobId(i64::MAX)).await?;
        let number = &found.person.number;
        let plan = found.person.select(&found.sightings);

        let mut entries = self.entries(&plan.rows).await?;
        entries.sort_by_key(Entry::id);

        let keys: Vec<_> = plan.messages.iter().map(|(key, _)| *key).collect();
        let all = self.read_messages(&keys).await?;
        let mut messages = BTreeMap::<_, MessageState>::new();
        let mut tracked = Vec::new();
        for (key, namespace) in &plan.messages {
            // The row of an id that two numbers share may show the other one.
            let is_theirs = |record: &&Record| !number.is_another(record.state().recipient());
            let Some(record) = all.get(*key, namespace).filter(is_theirs) else {
                continue;
            };
            tracked.extend(record.as_tracked());
            let state = record.state();
            messages
                .entry(key)
                .or_insert_with(|| state.clone())
                .merge(state.clone());
        }
        let mut messages: Vec<_> = messages.into_values().collect();
        messages.sort_by(|a, b| a.message_id().cmp(b.message_id()));
        tracked.sort_by_key(|message| message.tracked_at);

        let mut consent = BTreeSet::new();
        for change in self.consent_history(&plan.consent_keys).await? {
            if plan.consent_keys.contains(&change.key) {
                consent.insert((change.received_at, change.event(&number.spellings)?));
            }
        }

        let erasures = self.database.run(Operation::READ, |db| {
            Box::pin(erasures::find(db, &number.keys))
        });
        let erasures = erasures.await?;
        let ours = erasures
            .iter()
            .filter(|erasure| erasure.scope.intersect(&self.scope).is_some());
        Ok(Export {
            entries,
            messages,
            tracked,
            consent: consent.into_iter().map(|(_, event)| event).collect(),
            mentions: plan.mentions.len() as u64,
            erased_at: ours.map(|erasure| timestamp(erasure.erased_at)).max(),
        })
    }
}
