use std::{borrow::Cow, error::Error, fmt};

use http::StatusCode;

/// Why a request was refused.
///
/// `Display` gives one sentence. It holds no secret, signature or text from the request, so it
/// is safe to log and to send back.
///
/// ```
/// use sent_webhook::{RejectionKind, Secret, Verifier};
///
/// let verifier = Verifier::new(Secret::generate()?);
/// let rejection = verifier.verify(&http::HeaderMap::new(), "{}").unwrap_err();
///
/// assert_eq!(rejection.kind(), RejectionKind::MissingHeader);
/// assert_eq!(rejection.kind().code(), "missing_header");
/// assert_eq!(rejection.kind().status(), 401);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    kind: RejectionKind,
    message: Cow<'static, str>,
}

impl Rejection {
    pub(crate) fn new(kind: RejectionKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// The cause, to match on.
    pub fn kind(&self) -> RejectionKind {
        self.kind
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Rejection {}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $status:ident $code:literal,)*) => {
        /// The cause of a [`Rejection`], which has an example.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum RejectionKind {
            $($(#[$doc])* $kind,)*
        }

        impl RejectionKind {
            #[cfg(feature = "metrics")]
            pub(crate) const ALL: &[Self] = &[$(Self::$kind,)*];

            /// The `error` field of the answer, such as `signature_mismatch`.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$kind => $code,)*
                }
            }

            /// The kind with this [`code`](Self::code), for reading answers back from a log.
            pub fn from_code(code: &str) -> Option<Self> {
                match code {
                    $($code => Some(Self::$kind),)*
                    _ => None,
                }
            }

            /// The status of the answer.
            pub fn status(self) -> StatusCode {
                match self {
                    $(Self::$kind => StatusCode::$status,)*
                }
            }
        }
    };
}

kinds! {
    /// The request has no complete set of signature headers.
    MissingHeader = UNAUTHORIZED "missing_header",
    /// A signature header cannot be read, or has two different values.
    MalformedHeader = UNAUTHORIZED "malformed_header",
    /// The body is over the receiver's limit.
    BodyTooLarge = PAYLOAD_TOO_LARGE "body_too_large",
    /// The body broke off.
    BodyUnreadable = BAD_REQUEST "body_unreadable",
    /// No signature matches any secret.
    SignatureMismatch = UNAUTHORIZED "signature_mismatch",
    /// The signature is good, but was made too long ago.
    TimestampTooOld = UNAUTHORIZED "timestamp_too_old",
    /// The signature is good, but its time is too far ahead.
    TimestampInFuture = UNAUTHORIZED "timestamp_in_future",
    /// A copy of the event is still being handled.
    InProgress = CONFLICT "in_progress",
    /// The dedupe store failed and the receiver is set to refuse then, or the inbox failed.
    StoreUnavailable = SERVICE_UNAVAILABLE "store_unavailable",
    /// The tenant lookup found nobody.
    UnknownTenant = UNAUTHORIZED "unknown_tenant",
    /// The tenant lookup failed.
    TenantUnavailable = SERVICE_UNAVAILABLE "tenant_unavailable",
    /// The body is signed, but is no JSON object.
    InvalidJson = BAD_REQUEST "invalid_json",
    /// A handler asked for the event on a route that the layer does not cover.
    LayerMissing = INTERNAL_SERVER_ERROR "layer_missing",
    /// The body is large, and the budget for large bodies is used up.
    Overloaded = SERVICE_UNAVAILABLE "overloaded",
    /// The body is large, and did not arrive in time.
    BodyTooSlow = SERVICE_UNAVAILABLE "body_too_slow",
}
