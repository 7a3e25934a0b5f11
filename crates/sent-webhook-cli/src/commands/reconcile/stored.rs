//! Reads the inbox's side.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use sent_webhook::{Event, internal};
use sent_webhook_sqlx::{Entry, ErrorKind, Inbox, JobId, ListFilter};
use tokio::task::yield_now;

use super::scratch::{Scratch, Stored, value_of};
use crate::output;

const WEEK: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// Sent may write a log row a moment after it has delivered the event.
const LOG_LAG: Duration = Duration::from_secs(5);
const PAGE_SIZE: u32 = 500;

/// The inbox's newest row at some moment. If it goes, a restore may have taken older ones too.
#[derive(Clone, Copy)]
pub(super) struct Witness {
    id: JobId,
    received_at: Timestamp,
}

/// The rows of one namespace, without those of its tenants.
pub(super) struct StoredEvents<'a> {
    pub(super) inbox: &'a Inbox,
    pub(super) namespace: &'a str,
}

impl StoredEvents<'_> {
    async fn newest(&self) -> Result<Option<Entry>> {
        Ok(self
            .inbox
            .list(&ListFilter::default().limit(1))
            .await?
            .pop())
    }

    pub(super) async fn witness(&self) -> Result<Option<Witness>> {
        Ok(self.newest().await?.map(|entry| Witness {
            id: entry.id(),
            received_at: entry.received_at(),
        }))
    }

    pub(super) async fn has_lost(&self, witness: Option<Witness>) -> Result<bool> {
        let Some(Witness { id, received_at }) = witness else {
            return Ok(false);
        };
        let entry = self.inbox.get(id).await?;
        Ok(entry.is_none_or(|entry| entry.received_at() != received_at))
    }

    /// Whether the row has gone, and pruning does not account for that.
    pub(super) async fn was_restored(&self, witness: Option<Witness>) -> Result<bool> {
        let received_at = witness.map(|witness| witness.received_at);
        Ok(self.has_lost(witness).await? && self.inbox.pruned_until().await? < received_at)
    }

    /// The page before `last`, newest first. It also holds the rows of the namespace's tenants.
    async fn page(&self, last: Option<&Entry>) -> Result<Vec<Entry>> {
        let mut filter = ListFilter::default()
            .namespace(self.namespace)
            .limit(PAGE_SIZE);
        if let Some(last) = last {
            filter = filter.before(last.id());
        }
        self.inbox
            .list(&filter)
            .await
            .context("cannot read the inbox")
    }

    /// Fails if only other namespaces have rows, unless this one is known to be new.
    pub(super) async fn check_namespace(&self, is_new: bool) -> Result<()> {
        let wanted = self.namespace;
        let mut page = self.page(None).await?;
        while !page.is_empty() {
            if page.iter().any(|entry| {
                entry.namespace() == wanted
                    && entry.outcome().is_none()
                    && entry.send_reference().is_none()
            }) {
                return Ok(());
            }
            page = self.page(page.last()).await?;
        }
        if is_new {
            return Ok(());
        }
        match self.newest().await? {
            Some(other) if other.namespace() != wanted => bail!(
                "the inbox has no rows in the namespace {wanted:?}, only in others such as {:?}, so \
                 the whole log would look missing: give --namespace, or --new-namespace if it is right",
                other.namespace()
            ),
            // The others' rows may all have been pruned.
            _ => match self.inbox.in_namespace(wanted).require_known_name().await {
                Err(error) if error.kind() == ErrorKind::UnknownNamespace => bail!(
                    "the namespace {wanted:?} has had no events, while others have: give --namespace, \
                     or --new-namespace if it is right"
                ),
                known => Ok(known?),
            },
        }
    }

    /// The time before which a log row's event may have been pruned.
    pub(super) async fn pruned_until(
        &self,
        retention: Option<Duration>,
    ) -> Result<Option<Timestamp>> {
        let recorded = self
            .inbox
            .in_namespace(self.namespace)
            .pruned_until()
            .await?;
        let recorded = recorded
            .map(|time| time.saturating_add(LOG_LAG))
            .transpose()?;
        let stated = retention
            .map(|age| Timestamp::now().saturating_sub(age))
            .transpose()?;
        Ok(recorded.max(stated))
    }

    /// With nothing pruned, that is the inbox's whole life, and at least a week. What the log has from
    /// before then was handled in another way.
    pub(super) async fn comparable_since(&self, retention: Option<Duration>) -> Result<Timestamp> {
        if let Some(time) = self.pruned_until(retention).await? {
            return Ok(time);
        }
        // Bisects the ids for the oldest row.
        let mut since = Timestamp::now().saturating_sub(WEEK)?;
        let mut low = 0;
        let mut high = self
            .newest()
            .await?
            .map_or(0, |entry| i64::from(entry.id()) + 1);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            let before = ListFilter::default().before((middle + 1).into()).limit(1);
            match self.inbox.list(&before).await?.pop() {
                Some(entry) => {
                    since = since.min(entry.received_at());
                    high = entry.id().into();
                }
                None => low = middle,
            }
        }
        Ok(since)
    }

    /// Fails if this namespace has none of the events that the log says were delivered, and another has some.
    pub(super) async fn check_log_is_ours(
        &self,
        scratch: &mut Scratch,
        since: Timestamp,
    ) -> Result<()> {
        if !scratch.lacks_all_delivered().await? {
            return Ok(());
        }
        let mut filter = ListFilter::default().limit(PAGE_SIZE);
        loop {
            let page = self.inbox.list(&filter).await?;
            let Some(last) = page
                .last()
                .filter(|_| page.iter().any(|entry| entry.received_at() >= since))
            else {
                return Ok(());
            };
            for entry in page
                .iter()
                .filter(|entry| entry.namespace() != self.namespace)
            {
                if let Some(stored) = stored(entry)
                    && scratch.is_logged(stored.value).await?
                {
                    bail!(
                        "this webhook's events are stored under the namespace {:?}, and not under {:?}: give that \
                         one as --namespace, or --new-namespace if both get the same events",
                        entry.namespace(),
                        self.namespace
                    );
                }
            }
            filter = filter.before(last.id());
        }
    }

    /// Fails if this namespace has none of the log's events, and has had none from their accounts either.
    pub(super) async fn check_account_is_ours(&self, scratch: &mut Scratch) -> Result<()> {
        let mut events = Vec::new();
        for body in scratch.bodies_if_all_are_missing().await? {
            events.push(Event::from_slice(body.as_bytes())?);
        }
        let mut accounts: Vec<_> = events.iter().filter_map(internal::account_id).collect();
        accounts.sort_unstable();
        accounts.dedup();
        let own = self.inbox.in_namespace(self.namespace);
        ensure!(
            !own.has_only_other_accounts(&accounts).await?,
            "the events in the namespace {:?} are from another Sent account than this webhook's: give the right \
             --namespace, or --new-namespace if it gets both",
            self.namespace
        );
        Ok(())
    }

    /// Adds the rows that were stored at or after `since`.
    pub(super) async fn copy_to(&self, scratch: &mut Scratch, since: Timestamp) -> Result<()> {
        let progress = output::progress("reading the inbox", None);
        let mut page = self.page(None).await?;
        // Ids follow time only roughly, so it goes on until a whole page is too old.
        while page.iter().any(|entry| entry.received_at() >= since) {
            let ours = page.iter().filter(|entry| {
                entry.namespace() == self.namespace && entry.received_at() >= since
            });
            // The database reads the next page meanwhile.
            let copy = async {
                yield_now().await;
                let rows: Vec<_> = ours.filter_map(stored).collect();
                progress.inc(rows.len() as u64);
                scratch.add_stored(&rows).await
            };
            (page, ()) = tokio::try_join!(self.page(page.last()), copy)?;
        }
        Ok(())
    }
}

fn stored(entry: &Entry) -> Option<Stored> {
    if entry.outcome().is_some() {
        return None;
    }
    Some(Stored {
        job: entry.id().into(),
        value: value_of(entry.event().ok()?)?,
        event_id: entry.event_id().map(str::to_owned),
    })
}
