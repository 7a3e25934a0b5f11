//! Notices a column that says otherwise than the command does, as a CRM's export of everyone has.

use sent_webhook::ledger::ConsentStatus::{self, OptedIn, OptedOut, Unknown};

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
/// Headings of a column that only explains another.
const DETAIL: [&str; 3] = ["reason", "source", "method"];
const YES: [&str; 6] = ["yes", "y", "t", "true", "1", "x"];
const NO: [&str; 5] = ["no", "n", "f", "false", "0"];

fn plain(text: &str) -> String {
    text.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// What a column's heading is about.
#[derive(Clone, Copy)]
pub(super) struct Heading {
    /// What a yes in the column means.
    meaning: ConsentStatus,
    /// Whether its cells say how each contact stands.
    is_status: bool,
}

/// What a cell says, as far as can be told in any language.
#[derive(Clone, PartialEq)]
pub(super) enum Standing {
    Empty,
    Yes,
    Words(String),
}

impl Heading {
    pub(super) const NONE: Self = Self {
        meaning: Unknown,
        is_status: false,
    };

    pub(super) fn of(text: &str) -> Self {
        let text = plain(text);
        let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let meaning = if has_any(&OUT) {
            OptedOut
        } else if has_any(&IN) || has_any(&["marketing", "permission"]) {
            OptedIn
        } else {
            Unknown
        };
        Self {
            meaning,
            is_status: (meaning != Unknown || has_any(&STATUS)) && !has_any(&DETAIL),
        }
    }

    /// What a cell says, if all the rows that are recorded as `change` have to agree in this column.
    /// A date counts as a yes.
    pub(super) fn standing(self, cell: &str, change: ConsentStatus) -> Option<Standing> {
        if !self.is_status || ![change, Unknown].contains(&self.meaning) {
            return None;
        }
        let cell = plain(cell);
        Some(if cell.is_empty() {
            Standing::Empty
        } else if YES.contains(&&*cell) || cell.matches(char::is_numeric).count() > 3 {
            Standing::Yes
        } else {
            Standing::Words(cell)
        })
    }

    /// Whether a cell of this column speaks against recording its row as `change`.
    pub(super) fn contradicts(self, cell: &str, change: ConsentStatus) -> bool {
        let cell = plain(cell);
        let is_no = NO.contains(&&*cell);
        let says_out = OUT.iter().any(|word| cell.starts_with(word)) || OUT_ALONE.contains(&&*cell);
        match (change, self.meaning) {
            (OptedIn, _) if says_out => true,
            (OptedIn, OptedOut) => !is_no && !cell.is_empty(),
            (OptedIn, OptedIn) => is_no,
            (OptedIn, Unknown) => false,
            _ if ["subscribed", "optin", "optedin"].contains(&&*cell) => true,
            (_, OptedOut) => is_no,
            (_, OptedIn) => YES.contains(&&*cell),
            (_, Unknown) => false,
        }
    }
}
