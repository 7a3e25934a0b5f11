use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ConsentEvent, PhoneNumber,
    consent_rules::{Change, View, covers},
};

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

impl fmt::Display for ConsentStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A contact's consent, and the reason to think so. [`ConsentState`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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
/// 3. An opt-out that names no account counts for every account. If an opt-in names no account,
///    it lifts only the opt-outs that name none either.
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
/// assert!(state.consent_in(None, &["+1 555 555 0142".parse()?], None).is_opted_out());
/// # Ok::<(), sent_webhook::BoxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsentState {
    /// The latest change of each kind. No earlier one can bear on an answer.
    changes: BTreeMap<Subject, BTreeMap<Kind, Change>>,
    contacts: BTreeMap<PhoneNumber, BTreeSet<ContactId>>,
    /// Each namespace that has had events, and the accounts that they came from.
    accounts: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Number(PhoneNumber),
    ContactId(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ContactId {
    namespace: String,
    id: String,
}

/// All that the rules ask of a change, but for its subject and its time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    namespace: String,
    account_id: Option<String>,
    status: ConsentStatus,
    is_recorded: bool,
}

impl Kind {
    fn of(event: &ConsentEvent) -> Self {
        Self {
            namespace: event.namespace.clone(),
            account_id: event.account_id.clone(),
            status: event.status,
            is_recorded: event.is_recorded(),
        }
    }
}

impl ConsentState {
    /// Adds an event. Give the same `received_at` each time that you merge the same one.
    pub fn merge(&mut self, event: ConsentEvent, received_at: Timestamp) {
        if let (Some(number), Some(id)) = (&event.number, &event.contact_id) {
            let contacts = self.contacts.entry(number.clone()).or_default();
            contacts.insert(ContactId {
                namespace: event.namespace.clone(),
                id: id.clone(),
            });
        }
        let subject = match (event.status, &event.number, &event.contact_id) {
            (ConsentStatus::Unknown, ..) | (_, None, None) => return,
            (_, Some(number), _) => Subject::Number(number.clone()),
            (_, None, Some(id)) => Subject::ContactId(id.clone()),
        };
        let kind = Kind::of(&event);
        let change = Change::new(event, received_at);
        let changes = self.changes.entry(subject).or_default();
        if changes.get(&kind).is_none_or(|known| *known < change) {
            changes.insert(kind, change);
        }
    }

    /// Tells [`consent_in`](Self::consent_in) that a namespace has had events, about any contact,
    /// from these accounts. Give all of the namespace's accounts, or none if you are not sure.
    pub fn merge_accounts(&mut self, namespace: &str, accounts: impl IntoIterator<Item = String>) {
        let known = self.accounts.entry(namespace.to_owned()).or_default();
        known.extend(accounts);
    }

    /// A contact's consent as the ledger gives it: in one namespace and those beneath it, or in all.
    /// `spellings` are the numbers that lead to the contact, and count as one.
    ///
    /// It adds two rules to those [above](Self):
    ///
    /// - A [recorded](ConsentEvent::is_recorded) opt-out also counts beneath its namespace, and one
    ///   in the empty namespace counts everywhere. An opt-in that is recorded in the same namespace
    ///   lifts it as widely. Any other opt-in lifts it in the opt-in's own namespace alone.
    /// - An opt-out with no account is lifted once the contact has opted in to each of the
    ///   namespace's [accounts](Self::merge_accounts).
    ///
    /// ```
    /// use jiff::Timestamp;
    /// use sent_webhook::ledger::{ConsentEvent, ConsentState, PhoneNumber};
    ///
    /// let number: PhoneNumber = "+15555550142".parse()?;
    /// let mut state = ConsentState::default();
    /// state.merge(ConsentEvent::opt_out(number.clone(), "import"), Timestamp::now());
    /// assert!(state.consent_in(Some("north"), &[number], None).is_opted_out());
    /// # Ok::<(), sent_webhook::BoxError>(())
    /// ```
    pub fn consent_in(
        &self,
        namespace: Option<&str>,
        spellings: &[PhoneNumber],
        account_id: Option<&str>,
    ) -> Consent {
        let changes = self.changes_of(spellings);
        let mut namespaces = namespaces_of(&changes);
        if changes.iter().any(|change| change.event.is_recorded()) {
            namespaces.extend(self.accounts.keys().map(String::as_str));
        }
        if let Some(asked) = namespace {
            namespaces.retain(|namespace| covers(asked, namespace));
            namespaces.insert(asked);
        }
        let decisions = namespaces.into_iter().filter_map(|namespace| {
            let reaching = changes.iter().filter(|change| change.reaches(namespace));
            let view = View {
                namespace,
                changes: reaching.copied().collect(),
                accounts: self.accounts.get(namespace),
            };
            view.decide(account_id)
        });
        answer(decisions)
    }

    /// The changes that name one of these numbers, or a contact that has had one of them.
    fn changes_of(&self, numbers: &[PhoneNumber]) -> Vec<&Change> {
        let of = |subject| {
            let changes = self.changes.get(&subject);
            changes.into_iter().flat_map(BTreeMap::values)
        };
        let mut changes = Vec::new();
        for number in numbers {
            changes.extend(of(Subject::Number(number.clone())));
            for contact in self.contacts.get(number).into_iter().flatten() {
                let by_id = of(Subject::ContactId(contact.id.clone()));
                changes.extend(by_id.filter(|change| change.is_in(&contact.namespace)));
            }
        }
        changes
    }
}

fn namespaces_of<'a>(changes: &[&'a Change]) -> BTreeSet<&'a str> {
    changes
        .iter()
        .map(|change| change.event.namespace())
        .collect()
}

/// An opt-out in any namespace beats every opt-in.
fn answer<'a>(decisions: impl Iterator<Item = &'a Change>) -> Consent {
    let Some(change) = decisions.max_by_key(|change| (change.is_opt_out(), *change)) else {
        return Consent {
            status: ConsentStatus::Unknown,
            evidence: None,
        };
    };
    let event = &change.event;
    Consent {
        status: event.status,
        evidence: Some(Evidence {
            event: event.name.clone(),
            event_id: event.event_id.clone(),
            source: event.source.clone(),
            at: change.counts_from,
            namespace: event.namespace.clone(),
            account_id: event.account_id.clone(),
        }),
    }
}

/// The indexes of the events that give the same answers as all of them do, whatever is merged
/// later. Each event comes with the time when it was received.
pub fn latest_of_each_kind(events: Vec<(ConsentEvent, Timestamp)>) -> BTreeSet<usize> {
    let mut latest = BTreeMap::<_, (Change, Timestamp, usize)>::new();
    for (index, (event, received_at)) in events.into_iter().enumerate() {
        let group = (
            Kind::of(&event),
            event.number.clone(),
            event.contact_id.clone(),
        );
        let candidate = (Change::new(event, received_at), received_at, index);
        if latest.get(&group).is_none_or(|known| *known < candidate) {
            latest.insert(group, candidate);
        }
    }
    latest.into_values().map(|(.., index)| index).collect()
}
