use std::collections::BTreeSet;

use super::ConsentStatus;

const OPT_OUT: [&str; 5] = ["STOP", "CANCEL", "UNSUBSCRIBE", "QUIT", "END"];
const OPT_IN: [&str; 3] = ["START", "UNSTOP", "SUBSCRIBE"];
const HELP: [&str; 2] = ["HELP", "INFO"];

/// The texts that change consent: Sent's standard keywords, and those that your account has added.
///
/// The whole trimmed text must match, in any case. A word on both lists opts out.
///
/// ```
/// use sent_webhook::ledger::{ConsentStatus, Keywords};
///
/// let keywords = Keywords::default().opt_out("Arrêt");
/// assert_eq!(keywords.meaning(" ARRÊT\n"), ConsentStatus::OptedOut);
/// assert_eq!(keywords.meaning("start"), ConsentStatus::OptedIn);
/// assert_eq!(keywords.meaning("please stop"), ConsentStatus::Unknown);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Keywords {
    opt_out: BTreeSet<String>,
    opt_in: BTreeSet<String>,
}

impl Keywords {
    /// Adds a word that withdraws consent.
    pub fn opt_out(mut self, word: &str) -> Self {
        self.opt_out.insert(fold(word));
        self
    }

    /// Adds a word that gives consent.
    pub fn opt_in(mut self, word: &str) -> Self {
        self.opt_in.insert(fold(word));
        self
    }

    /// Whether Sent acts on this text itself, so that you should not answer it: it changes consent, or
    /// is HELP or INFO.
    pub fn contains(&self, text: &str) -> bool {
        self.meaning(text) != ConsentStatus::Unknown || HELP.contains(&&*fold(text))
    }

    /// What an inbound text asks for. Any other text is `Unknown`.
    pub fn meaning(&self, text: &str) -> ConsentStatus {
        let text = fold(text);
        if text.is_empty() {
            ConsentStatus::Unknown
        } else if OPT_OUT.contains(&&*text) || self.opt_out.contains(&text) {
            ConsentStatus::OptedOut
        } else if OPT_IN.contains(&&*text) || self.opt_in.contains(&text) {
            ConsentStatus::OptedIn
        } else {
            ConsentStatus::Unknown
        }
    }
}

fn fold(text: &str) -> String {
    text.trim().to_uppercase()
}
