//! Gathers what the search has found.

use jiff::Timestamp;
use sent_webhook::ledger::{ConsentEvent, MessageState, PhoneNumber};

use crate::{
    Entry, Error, Inbox, TrackedMessage,
    ledger::message::{self, Message},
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
        let found = self.find_person(number, Timestamp::MAX).await?;

        let ids: Vec<i64> = found.own.iter().map(|&id| id.into()).collect();
        let mut entries = self.entries(&ids).await?;
        entries.sort_by_key(Entry::id);

        let mut facts = self.facts_of(&found.message_keys).await?;
        facts.retain(|fact| found.owns(fact));
        let by_namespace = message::merge_by(&facts, |fact| (fact.key, &fact.namespace))?;
        let mut tracked: Vec<_> = by_namespace
            .values()
            .filter_map(Message::as_tracked)
            .collect();
        tracked.sort_by_key(|message| message.tracked_at);
        let messages = message::merge_by(&facts, |fact| fact.key)?.into_values();
        let mut messages: Vec<_> = messages.map(|message| message.state).collect();
        messages.sort_by(|a, b| a.message_id().cmp(b.message_id()));

        let mut erasures = self.erasures(&found.person.number_keys()).await?;
        erasures.retain(|erasure| erasure.scope.intersect(&self.scope).is_some());
        let erased_at = erasures.iter().map(|erasure| erasure.erased_at).max();

        Ok(Export {
            entries,
            messages,
            tracked,
            consent: found.consent.events().cloned().collect(),
            mentions: found.mentions.len() as u64,
            erased_at: erased_at.map(timestamp),
        })
    }
}
