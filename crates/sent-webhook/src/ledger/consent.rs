use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ConsentEvent, PhoneNumber};

/// Whether a contact may be sent messages. [`ConsentState`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsentStatus {
    /// No event has said. This is no proof of consent.
    Unknown,
    /// They have opted in.
    OptedIn,
    /// They have opted out.
    OptedOut,
}

impl ConsentStatus {
    /// `unknown`, `opted_in` or `opted_out`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::OptedIn => "opted_in",
            Self::OptedOut => "opted_out",
        }
    }
}

/// A contact's consent, and the reason to think so. [`ConsentState`] has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consent {
    /// The answer.
    pub status: ConsentStatus,
    /// The event that decides it, unless it is unknown.
    pub evidence: Option<Evidence>,
}

impl Consent {
    /// Whether they have opted out.
    pub fn is_opted_out(&self) -> bool {
        self.status == ConsentStatus::OptedOut
    }
}

/// The event behind a [`Consent`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The event's name. A change that you recorded has none.
    pub event: Option<String>,
    /// The event's id.
    pub event_id: Option<String>,
    /// Where it came from, such as `INBOUND_KEYWORD`.
    pub source: Option<String>,
    /// The time from which it counts.
    pub at: Option<Timestamp>,
    /// The namespace that it applies to.
    pub namespace: String,
    /// The account that it applies to, or `None` for every account.
    pub account_id: Option<String>,
}

/// The consent of any number of contacts. When in doubt, a contact has opted out.
///
/// 1. The later event wins, compared in whole seconds. On a tie the opt-out wins.
///    [`ConsentEvent::counts_from`] gives an event's time.
/// 2. Consent is kept for each namespace, account and number. A contact has opted out if they
///    have in any that the question covers.
/// 3. An opt-out with no account counts for every account, and an opt-in with no account lifts
///    only that kind.
/// 4. An opt-out with no number is kept by its `contact_id`, and counts for any number that other
///    events give that contact.
///
/// ```
/// use jiff::Timestamp;
/// use sent_webhook::{ledger::{ConsentEvent, ConsentState, Keywords}, testing::Sample};
///
/// let stop = Sample::new("message.received")?.contact("+15555550142").text("Stop");
/// let event = ConsentEvent::from_event(&stop.event(), &Keywords::default()).unwrap();
///
/// let mut state = ConsentState::default();
/// state.merge(event, Timestamp::now());
/// assert!(state.consent(&"+1 555 555 0142".parse()?, None).is_opted_out());
/// # Ok::<(), sent_webhook::BoxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsentState {
    /// The winning change of each subject, by namespace and account.
    changes: BTreeMap<Subject, BTreeMap<(String, Option<String>), Change>>,
    /// Each number's contacts, as a namespace and an id.
    contacts: BTreeMap<PhoneNumber, BTreeSet<(String, String)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Number(PhoneNumber),
    ContactId(String),
}

/// The greater wins. After the first two fields, the order only settles ties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    second: Option<i64>,
    event: ConsentEvent,
    counts_from: Option<Timestamp>,
}

impl Change {
    fn is_opt_out(&self) -> bool {
        self.event.status == ConsentStatus::OptedOut
    }
}

impl ConsentState {
    /// Adds an event. Give the same `received_at` each time that you merge the same one.
    pub fn merge(&mut self, event: ConsentEvent, received_at: Timestamp) {
        if let (Some(number), Some(id)) = (&event.number, &event.contact_id) {
            let contacts = self.contacts.entry(number.clone()).or_default();
            contacts.insert((event.namespace.clone(), id.clone()));
        }
        let subject = match (event.status, &event.number, &event.contact_id) {
            (ConsentStatus::Unknown, ..) | (_, None, None) => return,
            (_, Some(number), _) => Subject::Number(number.clone()),
            (_, None, Some(id)) => Subject::ContactId(id.clone()),
        };
        let (place, counts_from) = (
            (event.namespace.clone(), event.account_id.clone()),
            event.counts_from(received_at),
        );
        let change = Change {
            second: counts_from.map(Timestamp::as_second),
            event,
            counts_from,
        };
        let changes = self.changes.entry(subject).or_default();
        if changes.get(&place).is_none_or(|known| *known < change) {
            changes.insert(place, change);
        }
    }

    /// A number's consent in every namespace that was merged, for one account or for all.
    pub fn consent(&self, number: &PhoneNumber, account_id: Option<&str>) -> Consent {
        let of = |subject| {
            self.changes
                .get(&subject)
                .into_iter()
                .flat_map(BTreeMap::values)
        };
        let by_contact =
            self.contacts
                .get(number)
                .into_iter()
                .flatten()
                .flat_map(|(namespace, id)| {
                    of(Subject::ContactId(id.clone())).filter(move |change| {
                        change.event.namespace == *namespace && change.is_opt_out()
                    })
                });
        let changes = Vec::from_iter(of(Subject::Number(number.clone())).chain(by_contact));

        // Any account that the changes do not name stands as `None` does.
        let winner = |namespace: &str, account: Option<&str>| {
            let applies = |change: &&&Change| match change.event.account_id.as_deref() {
                None => account.is_none() || change.is_opt_out(),
                own => own == account,
            };
            let here = changes
                .iter()
                .filter(|change| change.event.namespace == namespace);
            here.filter(applies).max().copied()
        };
        let winners = changes.iter().filter_map(|Change { event, .. }| {
            winner(&event.namespace, account_id.or(event.account_id.as_deref()))
        });
        let decisive = winners.max_by_key(|change| (change.is_opt_out(), *change));
        Consent {
            status: decisive.map_or(ConsentStatus::Unknown, |change| change.event.status),
            evidence: decisive.map(
                |Change {
                     event, counts_from, ..
                 }| Evidence {
                    event: event.name.clone(),
                    event_id: event.event_id.clone(),
                    source: event.source.clone(),
                    at: *counts_from,
                    namespace: event.namespace.clone(),
                    account_id: event.account_id.clone(),
                },
            ),
        }
    }
}
