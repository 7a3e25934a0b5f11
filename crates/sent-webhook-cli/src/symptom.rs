//! What a failed delivery says about its cause, whether it was sent from here or by Sent.

use sent_webhook::RejectionKind::{self, *};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Symptom {
    /// The answer has one of this library's error codes.
    Refused(RejectionKind),
    OtherAuth,
    Redirect,
    NoRoute,
    Timeout,
    Throttled,
    ServerError,
    OtherStatus,
    NoConnection,
}

impl Symptom {
    pub(crate) fn of_answer(status: u16, body: &str) -> Self {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        match (
            body["error"].as_str().and_then(RejectionKind::from_code),
            status,
        ) {
            (Some(kind), _) => Self::Refused(kind),
            (_, 401 | 403 | 407) => Self::OtherAuth,
            (_, 300..=399) => Self::Redirect,
            (_, 404 | 405 | 410) => Self::NoRoute,
            (_, 408 | 504 | 524) => Self::Timeout,
            (_, 429) => Self::Throttled,
            (_, 500..) => Self::ServerError,
            _ => Self::OtherStatus,
        }
    }

    /// From the error that Sent logs when there was no answer.
    pub(crate) fn of_error(message: &str) -> Self {
        let message = message.to_lowercase();
        let timeout = ["timeout", "timed out", "time out"]
            .iter()
            .any(|word| message.contains(word));
        if timeout {
            Self::Timeout
        } else {
            Self::NoConnection
        }
    }

    /// A name for scripts.
    pub(crate) fn code(self) -> &'static str {
        match self {
            Self::Refused(kind) => kind.code(),
            Self::OtherAuth => "other_middleware",
            Self::Redirect => "redirect",
            Self::NoRoute => "no_route",
            Self::Timeout => "timeout",
            Self::Throttled => "throttled",
            Self::ServerError => "server_error",
            Self::OtherStatus => "other_status",
            Self::NoConnection => "no_connection",
        }
    }

    /// The cause, and then how to mend it.
    pub(crate) fn explanation(self) -> [&'static str; 2] {
        match self {
            Self::Refused(SignatureMismatch) => [
                "The receiver has another secret, or the body changed before it was verified.",
                "Give it this webhook's secret, and verify outside anything that rewrites bodies.",
            ],
            Self::Refused(TimestampTooOld) => [
                "The receiver's clock is ahead, or requests wait in a queue before they are verified.",
                "Set its clock by NTP, and verify on arrival. If only retries fail, they may keep their first timestamp: see the verifier's tolerance.",
            ],
            Self::Refused(TimestampInFuture) => {
                ["The receiver's clock is behind.", "Set it by NTP."]
            }
            Self::Refused(MissingHeader | MalformedHeader) => [
                "A proxy drops or rewrites the signature headers.",
                "Pass webhook-*, x-webhook-* and svix-* headers on unchanged.",
            ],
            Self::Refused(LayerMissing) => [
                "The handler takes a SentEvent on a route that the layer does not cover.",
                "Add SentWebhookLayer or SentWebhook to the route, and check any only_path.",
            ],
            Self::Refused(BodyTooLarge) => [
                "Bodies are over the receiver's limit.",
                "Raise its body_limit.",
            ],
            Self::Refused(BodyUnreadable) => [
                "Bodies break off on their way to the receiver.",
                "Look at the limits and timeouts of its proxy.",
            ],
            Self::Refused(Overloaded | BodyTooSlow) => [
                "Bodies over 64 KiB are past the receiver's budget or deadline, which strangers may be using up.",
                "Limit bodies at its proxy, or raise large_body_budget and large_body_timeout.",
            ],
            Self::Refused(InvalidJson) => [
                "Signed bodies are not JSON objects.",
                "Sent sends JSON in UTF-8, so look at what else signs with this secret.",
            ],
            Self::Refused(StoreUnavailable) => [
                "The receiver's inbox is down, or its dedupe store is and it is set to refuse then.",
                "Bring the store back.",
            ],
            Self::Refused(UnknownTenant) => [
                "The receiver knows no tenant for this URL.",
                "Correct the URL, or add the tenant's secret.",
            ],
            Self::Refused(TenantUnavailable) => [
                "The receiver's tenant lookup fails.",
                "Its log has the lookup's error.",
            ],
            Self::Refused(InProgress) | Self::Timeout => [
                "The receiver takes too long to answer.",
                "Answer once the event is stored, and do the work afterwards, as the inbox does.",
            ],
            Self::OtherAuth => [
                "The refusal is not this library's: other middleware, a gateway or another verifier made it.",
                "Keep the route outside user authentication, CSRF checks and bot filters.",
            ],
            Self::Redirect => [
                "The URL redirects, and Sent counts that as a failure.",
                "Use the final URL: look at its scheme, its host and any trailing slash.",
            ],
            Self::NoRoute => [
                "Nothing takes a POST at this URL.",
                "Correct its path, or start the tunnel.",
            ],
            Self::Throttled => [
                "A rate limit refuses deliveries.",
                "Exempt the route from it.",
            ],
            Self::ServerError => [
                "The handler fails, or a gateway cannot reach it.",
                "The receiver's log has the error.",
            ],
            Self::Refused(_) | Self::OtherStatus => [
                "The receiver refuses deliveries.",
                "Answer with a 2xx to every signed event, even one that you do not use.",
            ],
            Self::NoConnection => [
                "The connection fails.",
                "Check that the receiver runs, and its DNS name, certificate and firewall.",
            ],
        }
    }

    pub(crate) fn advice(self) -> String {
        self.explanation().join(" ")
    }
}
