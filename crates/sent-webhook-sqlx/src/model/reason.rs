use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a send was not delivered. [`SendOutcome::reason`](crate::SendOutcome::reason) gives it.
///
/// With the verdict `TimedOut`, it says why a call whose answer was lost could not be repeated.
///
/// ```
/// use sent_webhook_sqlx::{SendOutcome, SendReason};
///
/// fn should_email(outcome: &SendOutcome) -> bool {
///     matches!(outcome.reason(), Some(SendReason::RouteFailed(_) | SendReason::Expired))
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind", content = "code")]
#[non_exhaustive]
pub enum SendReason {
    /// The contact has opted out, as the ledger or Sent says.
    OptedOut,
    /// Sent had not accepted it when it expired.
    Expired,
    /// Sent refused, blocked or filtered it, with this code.
    Refused(Option<String>),
    /// Sent could not deliver it, and gave this code.
    RouteFailed(Option<String>),
    /// The account's balance is used up.
    Balance,
    /// The contact has had as many replies as the worker's `reply_limit` allows.
    ReplyLimit,
    /// Someone cancelled it at Sent, while it was held there.
    Cancelled,
    /// It was withdrawn once a call had started.
    Withdrawn,
    /// Sent has accepted another message under its idempotency key, as can happen after a restore.
    KeyConflict,
}

impl SendReason {
    /// `opted_out`, `expired`, `refused`, `route_failed`, `balance`, `reply_limit`, `cancelled`,
    /// `withdrawn` or `key_conflict`, as the `reason` column has it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::OptedOut => "opted_out",
            Self::Expired => "expired",
            Self::Refused(_) => "refused",
            Self::RouteFailed(_) => "route_failed",
            Self::Balance => "balance",
            Self::ReplyLimit => "reply_limit",
            Self::Cancelled => "cancelled",
            Self::Withdrawn => "withdrawn",
            Self::KeyConflict => "key_conflict",
        }
    }

    /// Sent's code for a refusal or a failed route, such as `RESOURCE_002`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(code) | Self::RouteFailed(code) => code.as_deref(),
            _ => None,
        }
    }

    /// Two codes mean the same whether a call or a webhook brings them.
    pub(crate) fn of_code(code: Option<String>, otherwise: fn(Option<String>) -> Self) -> Self {
        match code.as_deref().map(str::to_ascii_uppercase).as_deref() {
            Some("BUSINESS_003") => Self::Balance,
            Some(sent_webhook::internal::REFUSAL_CODE) => Self::OptedOut,
            _ => otherwise(code),
        }
    }
}

impl fmt::Display for SendReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            Some(code) => write!(f, "{} ({})", self.as_str(), code.escape_debug()),
            None => f.pad(self.as_str()),
        }
    }
}
