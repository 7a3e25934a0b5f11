//! Reads the inbox's side.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use sent_webhook_sqlx::{Entry, Inbox, JobId, ListFilter};
use tokio::task::yield_now;

use super::scratch::{Scratch, Stored};
use crate::{json, output};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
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
            if page
                .iter()
                .any(|entry| entry.namespace() == wanted && entry.outcome().is_none())
            {
                return Ok(());
            }
            page = self.page(page.last()).await?;
        }
        match self.newest().await? {
            Some(other) if !is_new && other.namespace() != wanted => bail!(
                "the inbox has no rows in the namespace {wanted:?}, only in others such as {:?}, so \
                 the whole log would look missing: give --namespace, or --new-namespace if it is right",
                other.namespace()
            ),
            _ => Ok(()),
        }
    }

    /// The time before which a log row's event may have been pruned, and whether that is only assumed.
    pub(super) async fn pruned_until(
        &self,
        retention: Option<Duration>,
    ) -> Result<(Timestamp, bool)> {
        let assumed = Timestamp::now().saturating_sub(retention.unwrap_or(DEFAULT_RETENTION))?;
        let Some(recorded) = self
            .inbox
            .in_namespace(self.namespace)
            .pruned_until()
            .await?
        else {
            return Ok((assumed, retention.is_none()));
        };
        let mut until = recorded.saturating_add(LOG_LAG)?;
        if retention.is_some() {
            until = until.max(assumed);
        }
        Ok((until, false))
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
        value: json::fingerprint(entry.body())?,
        event_id: entry.event_id().map(str::to_owned),
    })
}
