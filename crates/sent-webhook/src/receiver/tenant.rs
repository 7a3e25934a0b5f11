use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::deadline::within;
use crate::{BoxError, Headers, Rejection, RejectionKind, Verifier};

/// Under the shortest timeout that a version 2 delivery is known to have.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// One customer of a shared endpoint: its namespace and its secrets.
///
/// Only these secrets open the request, and its events are duplicates only of each other. The
/// handler learns whose event it has from [`Delivery::tenant`](crate::Delivery::tenant).
///
/// ```
/// use std::{collections::HashMap, convert::Infallible};
/// use sent_webhook::{Receiver, Secret, Signer, Tenant, TenantRequest};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let secret = Secret::generate()?;
/// let tenants = HashMap::from([("acme", Tenant::new("acme", secret.clone()))]);
///
/// let receiver = Receiver::for_tenants(move |request: TenantRequest| {
///     let tenant = tenants.get(&*request.last_segment()).cloned();
///     async move { Ok::<_, Infallible>(tenant) }
/// })
/// .build();
///
/// let headers = Signer::new(secret).sign("msg_1", b"{}")?;
/// let admitted = receiver.admit("/webhooks/sent/acme", &headers, "{}").await.unwrap();
/// assert_eq!(admitted.delivery().namespace(), "acme");
/// assert!(receiver.admit("/webhooks/sent/other", &headers, "{}").await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Tenant {
    namespace: Arc<str>,
    verifier: Verifier,
}

impl Tenant {
    /// Takes a [`Secret`](crate::Secret), [`Secrets`](crate::Secrets) or a [`Verifier`].
    ///
    /// Use the tenant's id from your own records as the namespace, not the text in the request:
    /// if two spellings find one tenant, a replay under the second must still be a duplicate.
    pub fn new(namespace: impl Into<String>, verifier: impl Into<Verifier>) -> Self {
        Self {
            namespace: namespace.into().into(),
            verifier: verifier.into(),
        }
    }

    pub(super) fn name(&self) -> Arc<str> {
        Arc::clone(&self.namespace)
    }

    pub(super) fn verifier(&self) -> &Verifier {
        &self.verifier
    }

    pub(super) fn namespace_under(&self, consumer: Option<&str>) -> Arc<str> {
        match consumer {
            Some(consumer) => format!("{consumer}/{}", self.namespace).into(),
            None => Arc::clone(&self.namespace),
        }
    }
}

/// What a tenant lookup may go by. None of it is verified. See [`Tenant`] for an example.
pub struct TenantRequest {
    path: String,
    headers: HeaderMap,
}

impl TenantRequest {
    pub(super) fn new(path: &str, headers: &(impl Headers + ?Sized)) -> Self {
        let mut map = HeaderMap::new();
        for (name, value) in headers.lines() {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
                && map.try_append(name, value).is_err()
            {
                break;
            }
        }
        Self {
            path: path.to_owned(),
            headers: map,
        }
    }

    /// The path, still percent-encoded. Inside a nested axum router, it lacks the nest's prefix.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path's last segment, decoded: the `{tenant}` of `/webhooks/sent/{tenant}`.
    pub fn last_segment(&self) -> Cow<'_, str> {
        let last = self.path.rsplit('/').find(|segment| !segment.is_empty());
        percent_decode_str(last.unwrap_or_default()).decode_utf8_lossy()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }
}

// Without the headers, which may hold credentials.
impl fmt::Debug for TenantRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TenantRequest")
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

type Found = Result<Option<Tenant>, BoxError>;

pub(super) struct Lookup(Box<dyn Fn(TenantRequest) -> BoxFuture<'static, Found> + Send + Sync>);

impl Lookup {
    pub(super) fn new<F, Fut, E>(lookup: F) -> Self
    where
        F: Fn(TenantRequest) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self(Box::new(move |request| {
            let found = lookup(request);
            Box::pin(async move { found.await.map_err(Into::into) })
        }))
    }

    pub(super) async fn find(&self, request: TenantRequest) -> Result<Tenant, Rejection> {
        match within(LOOKUP_TIMEOUT, self.0(request)).await {
            Ok(Some(tenant)) => Ok(tenant),
            Ok(None) => Err(Rejection::new(
                RejectionKind::UnknownTenant,
                "The receiver knows no tenant for this request.",
            )),
            Err(error) => {
                // As a string, which is escaped: the error may quote the request.
                tracing::warn!(error = error.to_string(), "the tenant lookup failed");
                Err(Rejection::new(
                    RejectionKind::TenantUnavailable,
                    "The receiver could not look up the tenant's secrets.",
                ))
            }
        }
    }
}
