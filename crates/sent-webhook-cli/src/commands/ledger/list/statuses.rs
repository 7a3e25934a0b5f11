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
const YES: [&str; 5] = ["yes", "y", "true", "1", "x"];
const NO: [&str; 4] = ["no", "n", "false", "0"];

fn plain(text: &str) -> String {
    text.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// What a column's heading is about.
#[derive(Clone, Copy)]
pub(super) struct Heading(ConsentStatus);

impl Heading {
    pub(super) const NONE: Self = Self(Unknown);

    pub(super) fn of(text: &str) -> Self {
        let text = plain(text);
        let has_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
        Self(if has_any(&OUT) {
            OptedOut
        } else if has_any(&IN) || has_any(&["marketing", "permission"]) {
            OptedIn
        } else {
            Unknown
        })
    }

    /// Whether a cell of this column speaks against recording its row as `change`.
    pub(super) fn contradicts(self, cell: &str, change: ConsentStatus) -> bool {
        let cell = plain(cell);
        let is_no = NO.contains(&&*cell);
        let says_out = OUT.iter().any(|word| cell.starts_with(word)) || OUT_ALONE.contains(&&*cell);
        match (change, self.0) {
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
