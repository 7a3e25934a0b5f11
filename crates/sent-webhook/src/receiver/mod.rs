//! Everything that is decided about a request, apart from any framework.
//!
//! Applications need [`Receiver`] and its [`Builder`]. The rest is for writing an adapter.

mod admitted;
mod body;
mod builder;
mod claim;
mod deadline;
pub(crate) mod description;
mod endpoint;
#[cfg(feature = "metrics")]
pub(crate) mod metrics;
mod outcome;
mod path;
mod tenant;
mod trace;

use std::{convert::Infallible, fmt, sync::Arc};

use bytes::{Buf, Bytes};
use futures_core::Stream;

pub(crate) use self::{
    admitted::invalid_json,
    body::{BodyLimits, BodyReader},
    deadline::within,
};
pub use self::{
    admitted::{Admitted, extract},
    builder::Builder,
    claim::OnStoreFailure,
    endpoint::Endpoint,
    outcome::{Outcome, Reply},
    path::PathFilter,
    tenant::{Tenant, TenantRequest},
};
use self::{
    claim::{Dedupe, Verdict},
    description::Description,
    tenant::Lookup,
    trace::{Trace, Tracer},
};
use crate::{
    BoxError, Delivery, Headers, Rejection, SecretError, Verifier, dedupe::Key, delivery::Origin,
    headers::SignedHeaders,
};

/// A verifier, a body limit and a dedupe store.
///
/// Clones are cheap and share the store. Give one to an adapter, or use it with none:
///
/// ```
/// use http::StatusCode;
/// use sent_webhook::{Outcome, Receiver, Secret, Signer};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let secret = Secret::generate()?;
/// let receiver = Receiver::new(secret.clone());
/// let headers = Signer::new(secret).sign("msg_1", b"{}")?;
///
/// let admitted = receiver.admit("/webhooks/sent", &headers, "{}").await.unwrap();
/// println!("handling {:?}", admitted.delivery().event_id());
/// assert_eq!(admitted.finish(StatusCode::OK).await, Outcome::Handled);
///
/// let reply = receiver.admit("/webhooks/sent", &headers, "{}").await.unwrap_err();
/// assert_eq!(reply.into_response().body(), r#"{"status":"duplicate"}"#);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Receiver(Arc<Inner>);

struct Inner {
    source: Source,
    origin: Origin,
    bodies: BodyReader,
    tracer: Tracer,
    dedupe: Option<Arc<Dedupe>>,
}

/// Where a request's secrets come from.
enum Source {
    Fixed(Verifier),
    Tenants(Lookup),
}

impl Receiver {
    /// A receiver with the defaults, for a [`Verifier`], a [`Secret`](crate::Secret) or
    /// [`Secrets`](crate::Secrets).
    pub fn new(verifier: impl Into<Verifier>) -> Self {
        Self::builder(verifier).build()
    }

    /// A receiver with the defaults, for the secrets in `SENT_DM_WEBHOOK_SECRET`, else
    /// `SENT_WEBHOOK_SECRET`.
    ///
    /// # Errors
    ///
    /// As for [`Secrets::from_env`](crate::Secrets::from_env).
    pub fn from_env() -> Result<Self, SecretError> {
        Verifier::from_env().map(Self::new)
    }

    /// Starts a receiver with other settings.
    pub fn builder(verifier: impl Into<Verifier>) -> Builder {
        Builder::new(Source::Fixed(verifier.into()))
    }

    /// Starts a receiver for many customers, each with secrets and a namespace of its own.
    ///
    /// `lookup` runs before the body is read, on a request that is not verified yet. `None` is
    /// answered with 401 `unknown_tenant`. An error, or no answer in 10 seconds, is answered with
    /// 503 `tenant_unavailable`. See [`Tenant`] for an example.
    pub fn for_tenants<F, Fut, E>(lookup: F) -> Builder
    where
        F: Fn(TenantRequest) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Builder::new(Source::Tenants(Lookup::new(lookup)))
    }

    /// Verifies and claims a request whose body is already in memory.
    ///
    /// `path` is for the tenant lookup, and is otherwise unused.
    ///
    /// # Errors
    ///
    /// The handler must not run: send the [`Reply`], which is a refusal or a duplicate's 200.
    pub async fn admit(
        &self,
        path: &str,
        headers: &(impl Headers + ?Sized),
        body: impl Into<Bytes>,
    ) -> Result<Admitted, Reply> {
        let body = futures_util::stream::iter([Ok::<_, Infallible>(body.into())]);
        self.admit_stream(path, headers, body).await
    }

    /// Like [`admit`](Self::admit), for a body that is still arriving. It is read only if the
    /// headers are in order, and only as far as the limit.
    ///
    /// # Errors
    ///
    /// As for [`admit`](Self::admit).
    pub async fn admit_stream<D: Buf, E>(
        &self,
        path: &str,
        headers: &(impl Headers + ?Sized),
        body: impl Stream<Item = Result<D, E>>,
    ) -> Result<Admitted, Reply> {
        let mut trace = self.trace();
        let delivery = match self.verify(path, headers, body, &mut trace).await {
            Ok(delivery) => delivery,
            Err(rejection) => return Err(trace.reply(None, rejection.into())),
        };
        let claim = match &self.0.dedupe {
            None => None,
            Some(dedupe) => match dedupe.claim(delivery.keys()).await {
                Verdict::Handle(claim) => {
                    if claim.store_failed {
                        delivery.set_store_failed();
                    }
                    Some(claim)
                }
                Verdict::Reply(reply) => return Err(trace.reply(Some(&delivery), reply)),
            },
        };
        Ok(Admitted::new(delivery, claim, trace))
    }

    pub(crate) fn description(&self) -> Description {
        Description {
            namespace: self
                .0
                .origin
                .namespace
                .as_deref()
                .unwrap_or_default()
                .to_owned(),
            has_tenants: matches!(self.0.source, Source::Tenants(_)),
        }
    }

    fn trace(&self) -> Trace {
        self.0.tracer.start()
    }

    async fn verify<D: Buf, E>(
        &self,
        path: &str,
        headers: &(impl Headers + ?Sized),
        body: impl Stream<Item = Result<D, E>>,
        trace: &mut Trace,
    ) -> Result<Delivery, Rejection> {
        let signed = SignedHeaders::read(headers)?;
        self.0
            .bodies
            .check_declared_length(signed.declared_length())?;

        let mut origin = self.0.origin.clone();
        let tenant;
        let verifier = match &self.0.source {
            Source::Fixed(verifier) => verifier,
            Source::Tenants(lookup) => {
                tenant = lookup.find(TenantRequest::new(path, headers)).await?;
                origin.namespace = Some(tenant.namespace_under(origin.namespace.as_deref()));
                origin.tenant = Some(tenant.name());
                trace.tenant.clone_from(&origin.namespace);
                tenant.verifier()
            }
        };

        let (body, _reservation) = self.0.bodies.read(signed.declared_length(), body).await?;
        let proof = verifier.check(&signed, &body)?;
        Ok(Delivery::new(proof, &signed, body, origin))
    }

    /// Whether this receiver, or a clone, admitted `delivery`. An adapter lets such a request
    /// through, since a second claim would wait for the first.
    pub fn has_admitted(&self, delivery: &Delivery) -> bool {
        delivery.receiver() == self.0.origin.receiver
    }

    /// Forgets that an event was handled, so that a deliberate replay runs the handler again.
    /// Returns whether it was known.
    ///
    /// ```
    /// use sent_webhook::{Receiver, Secret, Signer, dedupe::Key};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// # let secret = Secret::generate()?;
    /// # let receiver = Receiver::new(secret.clone());
    /// # let headers = Signer::new(secret).sign("msg_1", b"{}")?;
    /// receiver.admit("/", &headers, "{}").await.unwrap().finish(http::StatusCode::OK).await;
    ///
    /// assert!(receiver.forget(Key::of_event_id("", "msg_1")).await?);
    /// assert!(receiver.admit("/", &headers, "{}").await.is_ok());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The store failed.
    pub async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        match &self.0.dedupe {
            Some(dedupe) => dedupe.store.forget(key).await,
            None => Ok(false),
        }
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("namespace", &self.0.origin.namespace)
            .field("body_limit", &self.0.bodies.limits.each)
            .field("dedupe", &self.0.dedupe.is_some())
            .finish_non_exhaustive()
    }
}
