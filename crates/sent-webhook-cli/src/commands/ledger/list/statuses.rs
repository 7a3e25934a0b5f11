//! Notices a column that says otherwise than the command does, as a CRM's export of everyone has.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use csv::StringRecord;
use sent_webhook::ledger::ConsentStatus::{self, OptedIn, OptedOut, Unknown};

use crate::output::excerpt;

const OUT: [&str; 14] = [
    "unsub",
    "optout",
    "optedout",
    "stopped",
    "donot",
    "dnc",
    "notsubscribed",
    "nonsubscribed",
    "neversubscribed",
    "revoked",
    "withdrawn",
    "suppress",
    "blacklist",
    "blocklist",
];
const IN: [&str; 4] = ["subscri", "optin", "optedin", "consent"];
/// These say nothing in a heading, or as the start of another word.
const OUT_ALONE: [&str; 8] = [
    "stop",
    "blocked",
    "cleaned",
    "declined",
    "denied",
    "inactive",
    "cancelled",
    "canceled",
];
/// Headings of a column that sorts contacts into kinds, whatever its words for them are.
const STATUS: [&str; 3] = ["status", "active", "enabled"];
/// Beside any other word, as in "Lead status", such a column says nothing of an opt-out.
const SUBJECTS: [&str; 9] = [
    "", "is", "sms", "text", "whatsapp", "phone", "mobile", "contact", "member",
];
/// Headings of a column that only explains another.
const DETAIL: [&str; 6] = ["reason", "source", "method", "keyword", "from", "channel"];
const SAYS_IN: [&str; 5] = ["subscribed", "optin", "optedin", "start", "unstop"];
/// These are a yes under any heading.
const CLEAR_YES: [&str; 7] = ["yes", "y", "true", "ja", "oui", "sí", "sim"];
const YES: [&str; 6] = ["yes", "y", "t", "true", "1", "x"];
const NO: [&str; 5] = ["no", "n", "f", "false", "0"];

fn plain(text: &str) -> String {
    text.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

fn says_out(cell: &str) -> bool {
    OUT.iter().any(|word| cell.starts_with(word)) || OUT_ALONE.contains(&cell)
}

/// What a column's heading is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Heading {
    /// How each contact stands. A yes has this meaning.
    Consent(ConsentStatus),
    /// The kind of contact, which may have to do with consent.
    Kind,
    /// It explains a change with this meaning.
    Detail(ConsentStatus),
    Country,
    Name,
    Other,
}

/// What a cell says, as far as can be told in any language.
#[derive(Clone, PartialEq)]
enum Standing {
    Empty,
    Yes,
    Words(String),
}

impl Heading {
    pub(super) fn of(text: &str) -> Self {
        let text = plain(text);
        let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let meaning = if has_any(&OUT) || text.starts_with("stop") {
            OptedOut
        } else if has_any(&IN) || has_any(&["marketing", "permission"]) {
            OptedIn
        } else {
            Unknown
        };
        let subject = STATUS.iter().find_map(|word| text.strip_suffix(word));
        if has_any(&DETAIL) {
            Self::Detail(meaning)
        } else if meaning != Unknown || subject.is_some_and(|subject| SUBJECTS.contains(&subject)) {
            Self::Consent(meaning)
        } else if has_any(&STATUS) {
            Self::Kind
        } else if has_any(&["country", "dialcode"]) {
            Self::Country
        } else if has_any(&["name"]) {
            Self::Name
        } else {
            Self::Other
        }
    }

    pub(super) fn is_for_opt_outs(self) -> bool {
        self.meaning() == OptedOut
    }

    pub(super) fn is_for_numbers(text: &str) -> bool {
        let text = plain(text);
        ["phone", "mobile", "cell"]
            .iter()
            .any(|word| text.contains(word))
    }

    fn meaning(self) -> ConsentStatus {
        match self {
            Self::Consent(meaning) | Self::Detail(meaning) => meaning,
            _ => Unknown,
        }
    }

    /// What a cell says, if all the rows that are recorded as `change` have to agree in this column.
    /// A wrong opt-in is the worse mistake, so more columns count for one.
    fn standing(self, cell: &str, change: ConsentStatus) -> Option<Standing> {
        match (self, change) {
            (Self::Consent(meaning), _) if [change, Unknown].contains(&meaning) => {}
            (Self::Kind, OptedIn) => {}
            (Self::Other, OptedIn) if CLEAR_YES.contains(&cell) || SAYS_IN.contains(&cell) => {
                return Some(Standing::Yes);
            }
            (Self::Other, OptedIn) => return Some(Standing::Empty),
            _ => return None,
        }
        let is_date = cell.matches(char::is_numeric).count() > 3;
        Some(if cell.is_empty() {
            Standing::Empty
        } else if YES.contains(&cell) || SAYS_IN.contains(&cell) || says_out(cell) || is_date {
            Standing::Yes
        } else {
            Standing::Words(cell.to_owned())
        })
    }

    /// Whether a cell of this column speaks against recording its row as `change`.
    fn contradicts(self, cell: &str, change: ConsentStatus) -> bool {
        let is_no = NO.contains(&cell);
        match (change, self.meaning()) {
            _ if self == Self::Name => false,
            (OptedIn, _) if says_out(cell) => true,
            (OptedIn, OptedOut) => !is_no && !cell.is_empty(),
            (OptedIn, OptedIn) => is_no,
            (OptedIn, Unknown) => false,
            _ if SAYS_IN.contains(&cell) => true,
            (_, OptedOut) => is_no,
            (_, OptedIn) => YES.contains(&cell),
            (_, Unknown) => false,
        }
    }
}

/// Checks each row of a list against the command, and against the rows before it.
pub(super) struct Statuses {
    change: ConsentStatus,
    pub(super) number: usize,
    pub(super) date: Option<usize>,
    /// The columns that `--where` names.
    pub(super) chosen: Vec<usize>,
    /// Empty if there is no header.
    headings: Vec<(String, Heading)>,
    /// What the first row says in each column where all have to agree.
    first: BTreeMap<usize, Standing>,
}

impl Statuses {
    pub(super) fn new(change: ConsentStatus) -> Self {
        Self {
            change,
            number: 0,
            date: None,
            chosen: Vec::new(),
            headings: Vec::new(),
            first: BTreeMap::new(),
        }
    }

    pub(super) fn set_headings(&mut self, header: &StringRecord) {
        let heading = |text: &str| (excerpt(text.trim()), Heading::of(text));
        self.headings = header.iter().map(heading).collect();
    }

    fn heading(&self, index: usize) -> Heading {
        self.headings
            .get(index)
            .map_or(Heading::Other, |(_, heading)| *heading)
    }

    fn name(&self, index: usize) -> String {
        let column = self.headings.get(index);
        column.map_or((index + 1).to_string(), |(name, _)| name.clone())
    }

    /// `is_national` says that the row's number has no plus sign.
    pub(super) fn check(&mut self, cells: &StringRecord, is_national: bool) -> Result<()> {
        let is_about_consent = |&index: &usize| matches!(self.heading(index), Heading::Consent(_));
        let is_consent_chosen = self.chosen.iter().any(is_about_consent);
        // A row can end before its last, empty cells.
        for index in (0..cells.len().max(self.headings.len())).filter(|&index| index != self.number)
        {
            let cell = plain(cells.get(index).unwrap_or_default());
            let heading = self.heading(index);
            let contradicts = heading.contradicts(&cell, self.change);
            let could_lift_a_stop = self.change == OptedIn && contradicts;
            if self.chosen.contains(&index) {
                ensure!(
                    !(could_lift_a_stop && matches!(heading, Heading::Consent(_))),
                    "--where chooses it, though its column {:?} says that it has not opted in",
                    self.name(index)
                );
                continue;
            }
            // The other columns are then about other channels, unless one forbids them all.
            let is_overruled =
                is_consent_chosen && !(could_lift_a_stop && heading.is_for_opt_outs());
            ensure!(
                !contradicts || is_overruled,
                "its column {0:?} says otherwise: choose the rows with --where \"{0}=VALUE\"",
                self.name(index)
            );
            let standing = match heading {
                Heading::Country => {
                    Some(Standing::Words(cell.clone())).filter(|_| is_national && !cell.is_empty())
                }
                _ if is_overruled || self.date == Some(index) => None,
                _ => heading.standing(&cell, self.change),
            };
            if let Some(standing) = standing {
                ensure!(
                    *self.first.entry(index).or_insert(standing.clone()) == standing,
                    "its column {0:?} differs from the first row's: choose the rows with --where \"{0}=VALUE\", or remove that column",
                    self.name(index)
                );
            }
        }
        Ok(())
    }
}
