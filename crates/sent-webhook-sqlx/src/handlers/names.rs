//! Finds a handler that would never run. Sent adds events without notice, so no name is refused.

use std::any::type_name;

use sent_webhook::internal::NAMES;

use super::FromEvent;

/// Sent has published no names for this family's events.
const AGENT: &str = "agent";

/// A handler that was surely written for some events, and cannot get them.
pub(super) struct Mistake {
    /// The name of the event or the family.
    pub(super) meant_for: String,
    pub(super) cause: String,
}

/// Logs any doubt. `name` is that of an event or a family, in lower case.
pub(super) fn check<P: FromEvent>(name: &str) -> Option<Mistake> {
    let families = NAMES.iter().filter_map(|name| name.split('.').next());
    let known = NAMES.iter().copied().chain(families).chain([AGENT]);
    let is_known =
        known.clone().any(|known| known == name) || name.split('.').next() == Some(AGENT);
    if !is_known {
        let distance = |known: &&str| strsim::damerau_levenshtein(known, name);
        let nearest = known.min_by_key(distance)?;
        let cause = format!(
            "no known event is named {name:?}, so its handler may never run: did you mean {nearest:?}?"
        );
        tracing::warn!("{cause}");
        return (distance(&nearest) == 1).then(|| Mistake {
            meant_for: nearest.to_owned(),
            cause,
        });
    }
    if P::fits(name) {
        return None;
    }
    let payload = type_name::<P>().rsplit("::").next().unwrap_or_default();
    let fitting = known
        .filter(|known| P::fits(known))
        .max_by_key(|known| known.contains('.') == name.contains('.'));
    let cause = format!(
        "the handler for {name:?} takes a `{payload}`, which those events never have, so it will never run: \
         that payload is for names such as {:?}",
        fitting.unwrap_or_default()
    );
    tracing::warn!("{cause}");
    Some(Mistake {
        meant_for: name.to_owned(),
        cause,
    })
}
