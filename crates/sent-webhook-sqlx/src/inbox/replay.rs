//! Runs finished jobs again.

use jiff::Timestamp;
use sent_webhook::ledger::PhoneNumber;

use super::{Inbox, admin::BATCH_SIZE};
use crate::{
    error::Error,
    model::{Entry, JobId, JobState},
    tables::jobs::Finished,
};

/// The jobs for [`Inbox::replay`], which has an example: by default, all that are done or dead.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReplayFilter {
    names: Vec<String>,
    state: Option<JobState>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    /// The spellings of one number, or none for every contact.
    contact: Vec<PhoneNumber>,
}

impl ReplayFilter {
    /// Only events with this name, such as `message.failed`, or of this family, such as `message`.
    /// Call it again for more names. Outcomes are the family `outcome`, as in `outcome.timed_out`.
    pub fn name(mut self, name: &str) -> Self {
        self.names
            .push(name.trim().trim_end_matches(".*").to_owned());
        self
    }

    /// Only jobs in this state. A job that has not finished is never replayed.
    pub fn state(mut self, state: JobState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only events that were stored at or after this time.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Only events that were stored before this time.
    pub fn until(mut self, time: Timestamp) -> Self {
        self.until = Some(time);
        self
    }

    /// Only events of this [contact](sent_webhook::Event::contact).
    pub fn contact(mut self, number: PhoneNumber) -> Self {
        self.contact = number.spellings();
        self
    }

    fn matches(&self, entry: &Entry) -> bool {
        let is_named = || {
            let own = match (entry.outcome(), entry.event()) {
                (Some(outcome), _) => format!("outcome.{}", outcome.verdict()),
                (None, Ok(event)) => event.name().to_owned(),
                (None, Err(_)) => return false,
            };
            let family = own.split('.').next().unwrap_or_default();
            let is_it = |name: &String| {
                name.eq_ignore_ascii_case(&own) || name.eq_ignore_ascii_case(family)
            };
            self.names.iter().any(is_it)
        };
        entry.finished_at().is_some()
            && !entry.is_erased()
            && entry.send_reference().is_none()
            && self.state.is_none_or(|state| entry.state() == state)
            && self.since.is_none_or(|since| entry.received_at() >= since)
            && self.until.is_none_or(|until| entry.received_at() < until)
            && (self.names.is_empty() || is_named())
            && (self.contact.is_empty()
                || entry
                    .contact()
                    .is_some_and(|number| self.contact.contains(&number)))
    }
}

impl Inbox {
    /// Runs finished jobs again, as after you have fixed a handler, and returns how many.
    ///
    /// A worker takes a replay only when no live job is due, and [`Entry::is_replay`] tells the
    /// handler. Erased rows and sends are left out, and a text runs again with the rest of its burst.
    /// For one namespace, use [`in_namespace`](Self::in_namespace).
    ///
    /// ```no_run
    /// use sent_webhook_sqlx::{Inbox, ReplayFilter};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// let inbox = Inbox::open("sqlite:inbox.db").await?;
    /// let filter = ReplayFilter::default().name("message.failed").since("2026-05-04T08:30Z".parse()?);
    /// println!("{} match", inbox.replay_dry_run(&filter).await?.len());
    /// inbox.replay(&filter).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The database failed. The jobs that were already made due stay so.
    pub async fn replay(&self, filter: &ReplayFilter) -> Result<u64, Error> {
        // A job that finishes from here on has had the fixed handler.
        let until = self.now().await?;
        let mut replayed = 0;
        for jobs in self
            .matching(filter)
            .await?
            .chunk_by(|a, b| a.state == b.state)
        {
            for batch in jobs.chunks(BATCH_SIZE) {
                let ids: Vec<_> = batch.iter().map(|job| job.id).collect();
                let state = batch[0].state;
                replayed += self.requeue(&ids, Some(Finished { state, until })).await?;
            }
        }
        Ok(replayed)
    }

    /// The jobs that [`replay`](Self::replay) would run again, oldest first.
    ///
    /// # Errors
    ///
    /// The database failed.
    pub async fn replay_dry_run(&self, filter: &ReplayFilter) -> Result<Vec<JobId>, Error> {
        let jobs = self.matching(filter).await?;
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    async fn matching(&self, filter: &ReplayFilter) -> Result<Vec<Match>, Error> {
        let mut found = Vec::new();
        let scan = self.for_each_entry(JobId(i64::MIN), |entry| {
            if filter.matches(&entry) {
                found.push(Match {
                    id: entry.id(),
                    state: entry.state(),
                });
            }
        });
        scan.await?;
        Ok(found)
    }
}

struct Match {
    id: JobId,
    state: JobState,
}
