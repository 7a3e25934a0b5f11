//! Notices a column that says otherwise than the command does, as a CRM's export of everyone has.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use csv::StringRecord;
use sent_webhook::{
    internal::Country,
    ledger::ConsentStatus::{self, OptedIn, OptedOut, Unknown},
};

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
const SUBJECTS: [&str; 10] = [
    "", "is", "opt", "sms", "text", "whatsapp", "phone", "mobile", "contact", "member",
];
/// Headings of a column that only explains another.
const DETAIL: [&str; 3] = ["reason", "source", "method"];
const DETAIL_ENDINGS: [&str; 3] = ["keyword", "from", "channel"];
const SAYS_IN: [&str; 3] = ["subscribed", "optin", "optedin"];
/// These are a yes under any heading.
const CLEAR_YES: [&str; 5] = ["yes", "true", "ja", "oui", "sí"];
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
        let meaning = if has_any(&OUT) || ["stop", "stopdate", "stopat"].contains(&&*text) {
            OptedOut
        } else if has_any(&IN) || has_any(&["marketing", "permission"]) {
            OptedIn
        } else {
            Unknown
        };
        let subject = STATUS.iter().find_map(|word| text.strip_suffix(word));
        if has_any(&DETAIL) || DETAIL_ENDINGS.iter().any(|word| text.ends_with(word)) {
            Self::Detail(meaning)
        } else if meaning != Unknown || subject.is_some_and(|subject| SUBJECTS.contains(&subject)) {
            Self::Consent(meaning)
        } else if has_any(&STATUS) {
            Self::Kind
        } else if ["country", "countrycode", "dialcode"].contains(&&*text) {
            Self::Country
        } else if text == "name" || has_any(&["firstname", "lastname", "surname", "fullname"]) {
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
            (Self::Kind, _) if says_out(cell) => return Some(Standing::Yes),
            (Self::Other, OptedIn) if CLEAR_YES.contains(&cell) || SAYS_IN.contains(&cell) => {
                return Some(Standing::Yes);
            }
            (Self::Kind, _) | (Self::Other, OptedIn) => return Some(Standing::Empty),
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

    /// Whether a cell of this column says beyond doubt that its contact has not opted in.
    fn denies_consent(self, cell: &str) -> bool {
        match self {
            Self::Consent(OptedOut) => YES.contains(&cell) || says_out(cell),
            Self::Consent(OptedIn) => NO.contains(&cell) || says_out(cell),
            Self::Consent(Unknown) => says_out(cell),
            _ => false,
        }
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
            _ if matches!(self, Self::Consent(_) | Self::Detail(_))
                && ["start", "unstop"].contains(&cell) =>
            {
                true
            }
            (_, OptedOut) => is_no,
            (_, OptedIn) => YES.contains(&cell),
            (_, Unknown) => false,
        }
    }
}

/// Checks each row of a list against the command, and against the rows before it.
pub(super) struct Statuses {
    change: ConsentStatus,
    number: usize,
    date: Option<usize>,
    /// The columns that `--where` names.
    chosen: Vec<usize>,
    /// Empty if there is no header.
    headings: Vec<(String, Heading)>,
    has_consent_column: bool,
    /// What the first row says in each column where all have to agree.
    first: BTreeMap<usize, Standing>,
}

impl Statuses {
    pub(super) fn new(
        change: ConsentStatus,
        header: Option<&StringRecord>,
        number: usize,
        date: Option<usize>,
        chosen: Vec<usize>,
    ) -> Self {
        let heading = |text: &str| (excerpt(text.trim()), Heading::of(text));
        let headings: Vec<_> = header.into_iter().flatten().map(heading).collect();
        Self {
            change,
            number,
            date,
            chosen,
            has_consent_column: headings
                .iter()
                .any(|(_, heading)| matches!(heading, Heading::Consent(_))),
            headings,
            first: BTreeMap::new(),
        }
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

    /// `country` is the one in which the row's number was read, if it has no plus sign.
    pub(super) fn check(&mut self, cells: &StringRecord, country: Option<Country>) -> Result<()> {
        // A row can end before its last, empty cells.
        for index in 0..cells.len().max(self.headings.len()) {
            let cell = plain(cells.get(index).unwrap_or_default());
            if self.chosen.contains(&index) {
                ensure!(
                    self.change == OptedOut || !self.heading(index).denies_consent(&cell),
                    "--where chooses it, though its column {:?} says that it has not opted in",
                    self.name(index)
                );
            } else if self.heading(index) == Heading::Country {
                self.check_country(index, cell, country)?;
            } else if index != self.number {
                self.check_status(index, &cell)?;
            }
        }
        Ok(())
    }

    fn check_country(
        &mut self,
        index: usize,
        cell: String,
        read_in: Option<Country>,
    ) -> Result<()> {
        let Some(read_in) = read_in.filter(|_| !cell.is_empty()) else {
            return Ok(());
        };
        let Ok(own) = cell.parse() else {
            return self.require_as_first(index, Standing::Words(cell));
        };
        ensure!(
            read_in.shares_code_with(own),
            "its column {0:?} differs from --country: import each country's rows with --where \"{0}=VALUE\"",
            self.name(index)
        );
        Ok(())
    }

    fn check_status(&mut self, index: usize, cell: &str) -> Result<()> {
        let is_about_consent = |index: usize| matches!(self.heading(index), Heading::Consent(_));
        // The others are then about other channels.
        if self.change == OptedOut && self.chosen.iter().copied().any(is_about_consent) {
            return Ok(());
        }
        let heading = self.heading(index);
        ensure!(
            !heading.contradicts(cell, self.change),
            "its column {0:?} says otherwise: choose the rows with --where \"{0}=VALUE\"",
            self.name(index)
        );
        let is_unrelated = heading == Heading::Other && self.has_consent_column;
        match heading.standing(cell, self.change) {
            Some(standing) if !is_unrelated && self.date != Some(index) => {
                self.require_as_first(index, standing)
            }
            _ => Ok(()),
        }
    }

    fn require_as_first(&mut self, index: usize, standing: Standing) -> Result<()> {
        ensure!(
            *self.first.entry(index).or_insert(standing.clone()) == standing,
            "its column {0:?} differs from the first row's: choose the rows with --where \"{0}=VALUE\", or remove that column",
            self.name(index)
        );
        Ok(())
    }
}
