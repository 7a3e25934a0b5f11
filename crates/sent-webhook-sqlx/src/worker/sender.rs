//! Has a worker send, in a second loop. So sends and handlers cannot take each other's slots.

use std::{sync::Arc, time::Duration};

use sent_webhook::BoxError;

use super::{Job, JobError, Worker};
use crate::{
    api::Sent,
    model::Queue,
    sending::{Attempted, Credentials, ReplyLimit, Sender, longest_wait},
    time::CENTURY,
};

impl Worker {
    /// Sends what the [`Outbox`](crate::Outbox) holds, with this API key. That type has an example.
    ///
    /// The key is used for a tenant's sends only if the worker is that tenant's alone, as from
    /// `inbox.for_tenant(name).worker_with(..)`. Otherwise use [`send_for_tenants`](Self::send_for_tenants).
    pub fn send_with(self, sent: Sent) -> Self {
        self.send_by(Credentials::One(sent))
    }

    /// The same for tenants. `lookup` gets a tenant's name each time that one of its sends has
    /// something to do, so cache what is slow. After `None` or an error, the send is tried again.
    ///
    /// ```no_run
    /// use sent_webhook::BoxError;
    /// use sent_webhook_sqlx::{Sent, Worker};
    ///
    /// # async fn key_of(_: &str) -> Result<Option<String>, BoxError> { Ok(None) }
    /// fn sending(worker: Worker) -> Worker {
    ///     worker.send_for_tenants(async |tenant: String| {
    ///         let url = std::env::var("SENT_BASE_URL")?;
    ///         Ok::<_, BoxError>(key_of(&tenant).await?.map(|key| Sent::new(key).base_url(url)))
    ///     })
    /// }
    /// ```
    pub fn send_for_tenants<F, Fut, E>(self, lookup: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Sent>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.send_by(Credentials::ForTenants(Arc::new(move |tenant| {
            let found = lookup(tenant);
            Box::pin(async move { found.await.map_err(Into::into) })
        })))
    }

    fn send_by(mut self, credentials: Credentials) -> Self {
        self.sending.credentials = Some(credentials);
        // Merging a message's statuses is what wakes its send.
        self.raises_outcomes = true;
        self
    }

    /// How many replies a contact gets within `period` (default: 20 in 5 minutes), so that two
    /// machines cannot answer each other for ever. One more ends as
    /// [`ReplyLimit`](crate::SendReason::ReplyLimit).
    pub fn reply_limit(mut self, replies: u32, period: Duration) -> Self {
        self.sending.reply_limit = ReplyLimit { replies, period };
        self
    }

    /// The worker whose jobs are the sends, if this one has a key.
    pub(super) fn sender(&self) -> Option<Self> {
        let sender = Sender::new(&self.inbox, &self.sending, self.concurrency, self.backoff)?;
        let sender = Arc::new(sender);
        let handler = move |job| Box::pin(work(Arc::clone(&sender), job)) as _;
        Some(Self {
            queues: Queue::FOR_SENDING,
            arrivals: self.inbox.sweeper.due_sends.clone(),
            on_result: self.on_result.clone(),
            // While some make their calls, as many are claimed or recorded.
            concurrency: self.concurrency.saturating_mul(2),
            // A send is never dead. It expires.
            max_attempts: u32::MAX,
            retry_after_limit: CENTURY,
            backoff: self.backoff.at_most(longest_wait(Queue::Sends)),
            lease: self.lease,
            poll_interval: self.poll_interval,
            ..Self::new(self.inbox.clone(), handler)
        })
    }
}

/// How long a tenant's send leaves its slot to other tenants, while its own calls hang.
const STALLED_PAUSE: Duration = Duration::from_secs(10);

async fn work(sender: Arc<Sender>, job: Job) -> Result<(), BoxError> {
    let lease = job.lease().ok_or("the job is in no inbox")?;
    match sender.attempt(&job, lease).await? {
        Attempted::Ended(transition) => job.note_ended(transition),
        Attempted::Gone => {}
        Attempted::Stalled => {
            return Err(JobError::retry_after(
                STALLED_PAUSE,
                "the tenant's earlier calls have yet to end",
            )
            .into());
        }
    }
    Ok(())
}
