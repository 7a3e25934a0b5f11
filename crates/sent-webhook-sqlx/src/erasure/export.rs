//! Gathers what the search has found.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sent_webhook::ledger::{ConsentEvent, MessageState, PhoneNumber};

use super::search::Found;
use crate::{
    database::Operation,
    error::{Error, ErrorKind},
    inbox::Inbox,
    model::{Entry, JobId, Record, SendRow, StoredSend, TrackedMessage},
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
    /// What the outbox holds for them, oldest first.
    pub sends: Vec<StoredSend>,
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
    /// The person has data with several tenants, and this handle is neither for one nor
    /// [for all](Self::for_all_tenants). Otherwise as for [`erase`](Self::erase).
    pub async fn export(&self, number: &PhoneNumber) -> Result<Export, Error> {
        self.require_known_if_held(number).await?;
        let scope = self.scope().await?;
        let found = self.find_person(number, JobId(i64::MAX)).await?;
        self.require_one_tenant(&found).await?;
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
            tracked.extend(record.as_tracked(namespace));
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
            .filter(|erasure| erasure.scope.intersect(&scope).is_some());
        Ok(Export {
            entries,
            messages,
            tracked,
            sends: found.sends.iter().map(SendRow::to_stored).collect(),
            consent: consent.into_iter().map(|(_, event)| event).collect(),
            mentions: plan.mentions.len() as u64,
            erased_at: ours.map(|erasure| timestamp(erasure.erased_at)).max(),
        })
    }

    async fn require_one_tenant(&self, found: &Found) -> Result<(), Error> {
        let receivers = self
            .database
            .run(Operation::READ, |db| Box::pin(self.names.receivers(db)));
        let receivers = receivers.await?;
        let mut tenants = found.namespaces();
        tenants.retain(|name| {
            !receivers.with_tenants().any(|own| own == *name) && receivers.tenant_of(name).is_some()
        });
        if tenants.len() > 1 && !self.names.is_for_all_tenants() {
            let message = format!(
                "the person has data with several tenants, {tenants:?}: choose one with `for_tenant`, or use `for_all_tenants`"
            );
            return Err(Error::new(ErrorKind::AmbiguousNamespace, message));
        }
        Ok(())
    }
}
