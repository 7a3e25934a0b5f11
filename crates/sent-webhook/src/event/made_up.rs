//! Tells the events that the command makes up from real ones.

use super::Event;

/// The account of the events of `trigger`, `rehearse` and `emulate`. For consent, they name no account:
/// nobody could ever opt in to this one.
pub const MADE_UP_ACCOUNT: &str = "00000000-0000-4000-8000-000000000001";

/// The account of the events of `check`, which is run against production. The ledger passes over them.
pub const CHECK_ACCOUNT: &str = "00000000-0000-4000-8000-000000000002";

/// The family of the unknown event that `check` sends.
pub const CHECK_FAMILY: &str = "sent_webhook_check";

/// The Sent account that an event comes from, unless it is made up.
pub fn account_id(event: &Event) -> Option<&str> {
    let id = event.payload().account_id();
    id.filter(|id| !["", MADE_UP_ACCOUNT, CHECK_ACCOUNT].contains(id))
}

/// Whether `check` sent it.
pub fn is_check(event: &Event) -> bool {
    event.payload().account_id() == Some(CHECK_ACCOUNT) || event.name().starts_with(CHECK_FAMILY)
}
