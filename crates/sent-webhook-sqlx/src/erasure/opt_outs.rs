//! The opt-outs that outlive an erasure.

use sent_webhook::{
    internal::latest_of_each_kind,
    ledger::{ConsentEvent, ConsentState, ConsentStatus},
};

use super::person::Number;
use crate::{
    error::Result,
    model::{Change, keys},
    time::timestamp,
};

/// Of all a person's changes, the opt-outs that still count anywhere, with neither number nor contact id.
pub(super) fn standing(number: &Number, changes: &[Change]) -> Result<Vec<Change>> {
    let mut events = Vec::new();
    for change in changes {
        events.push((
            change.for_rules(&number.spellings)?,
            timestamp(change.received_at),
        ));
    }
    let latest = latest_of_each_kind(events.clone());
    let latest = || latest.iter().map(|&index| &events[index]);
    let with_status = |status| latest().filter(move |(event, _)| event.status() == status);

    let mut standing = Vec::new();
    for (opt_out, received_at) in with_status(ConsentStatus::OptedOut) {
        let key = keys::number(opt_out.number().unwrap_or(&number.given));
        let kept = Change::erased(opt_out, key, received_at.as_millisecond());
        // A recorded opt-out also counts for tenants, where only a recorded opt-in lifts it.
        let can_lift = |opt_in: &ConsentEvent| opt_in.is_recorded() || !opt_out.is_recorded();
        let mut state = ConsentState::default();
        for (opt_in, received_at) in
            with_status(ConsentStatus::OptedIn).filter(|(opt_in, _)| can_lift(opt_in))
        {
            state.merge(opt_in.clone(), *received_at);
        }
        state.merge(kept.for_rules(&number.spellings)?, *received_at);
        if state
            .consent_in(None, &number.spellings, None)
            .is_opted_out()
        {
            standing.push(kept);
        }
    }
    Ok(standing)
}
