use std::{fmt, sync::Arc, time::Duration};

use super::{
    BodyLimits, BodyReader, Inner, OnStoreFailure, Receiver, Source, Tracer,
    claim::{Dedupe, Policy},
};
use crate::{
    Event,
    dedupe::{DedupeStore, ErasedStore, MemoryStore},
    delivery::Origin,
};

/// The settings of a [`Receiver`].
///
/// ```
/// use std::time::Duration;
/// use sent_webhook::{Receiver, Secret, receiver::OnStoreFailure};
///
/// let receiver = Receiver::builder(Secret::generate()?)
///     .namespace("billing")
///     .body_limit(64 * 1024)
///     .lease(Duration::from_secs(130))
///     .on_store_failure(OnStoreFailure::Refuse)
///     .build();
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use]
pub struct Builder {
    source: Source,
    origin: Origin,
    bodies: BodyLimits,
    store: Option<Box<dyn ErasedStore>>,
    policy: Policy,
}

impl Builder {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            origin: Origin {
                receiver: Some(rand::random()),
                ..Origin::default()
            },
            bodies: BodyLimits::default(),
            store: Some(Box::new(MemoryStore::default())),
            policy: Policy {
                lease: Duration::from_secs(45),
                retention: Duration::from_secs(7 * 24 * 60 * 60),
                wait: Duration::from_secs(5),
                store_timeout: Duration::from_secs(2),
                on_store_failure: OnStoreFailure::Handle,
            },
        }
    }

    /// The largest body accepted, in bytes (default: 1 MiB).
    pub fn body_limit(mut self, bytes: usize) -> Self {
        self.bodies.each = bytes;
        self
    }

    /// The memory that unverified bodies over 64 KiB may take together (default: 32 MiB). Past it,
    /// such a request gets 503 `overloaded`. Smaller bodies never count, and one body is always let in.
    pub fn large_body_budget(mut self, bytes: usize) -> Self {
        self.bodies.budget = bytes;
        self
    }

    /// How long a body over 64 KiB may take to arrive (default: 10 s). A slower one gets 503
    /// `body_too_slow`.
    pub fn large_body_timeout(mut self, timeout: Duration) -> Self {
        self.bodies.timeout = timeout;
        self
    }

    /// Names this consumer. Two that share a store need a namespace each, or they take each
    /// other's events. A tenant's namespace goes under it, as `{namespace}/{tenant}`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into()).filter(|name| !name.is_empty());
        self.origin.namespace = namespace.map(Arc::from);
        self
    }

    /// The dedupe store (default: a [`MemoryStore`]).
    pub fn store(mut self, store: impl DedupeStore) -> Self {
        self.store = Some(Box::new(store));
        self
    }

    /// Runs the handler for every verified request, replays inside the tolerance included.
    ///
    /// Use it in front of an inbox, which has its own deduplication, and for voice callbacks,
    /// whose answers matter.
    pub fn without_dedupe(mut self) -> Self {
        self.store = None;
        self
    }

    /// Says which event a body is, in place of the id in its headers. `None` keeps that id.
    ///
    /// ```
    /// use sent_webhook::{Receiver, Secret};
    ///
    /// // Joins the copies that two webhooks deliver during a migration. With no time, a status
    /// // that comes round again would have the same key, so such an event keeps its id.
    /// Receiver::builder(Secret::generate()?).event_key(|event| event.timestamp().map(|_| event.key()));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn event_key(
        mut self,
        key: impl Fn(&Event) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.origin.event_key = Some(Arc::new(key));
        self
    }

    /// How long a claim outlives a crash (default: 45 s). That is over Sent's default
    /// timeouts and under version 1's first retry. A handler that runs longer than the lease can
    /// be joined by a copy.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.policy.lease = lease;
        self
    }

    /// How long a handled event is remembered (default: 7 days). Less than twice the verifier's
    /// tolerance lets a replay in.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.policy.retention = retention;
        self
    }

    /// How long a request waits for a copy that is being handled (default: 5 seconds).
    pub fn wait_for_copy(mut self, wait: Duration) -> Self {
        self.policy.wait = wait;
        self
    }

    /// How long one call to the store may take before it counts as failed (default: 2 seconds).
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.policy.store_timeout = timeout;
        self
    }

    /// What a request gets while the store fails (default: it is handled).
    pub fn on_store_failure(mut self, choice: OnStoreFailure) -> Self {
        self.policy.on_store_failure = choice;
        self
    }

    /// Makes the receiver.
    pub fn build(self) -> Receiver {
        let policy = self.policy;
        Receiver(Arc::new(Inner {
            source: self.source,
            origin: self.origin,
            bodies: BodyReader::new(self.bodies),
            tracer: Tracer::default(),
            dedupe: self.store.map(|store| Arc::new(Dedupe { store, policy })),
        }))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("namespace", &self.origin.namespace)
            .field("body_limit", &self.bodies.each)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
