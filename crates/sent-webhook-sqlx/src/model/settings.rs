//! What every process and the command must agree on.

use std::time::Duration;

use sent_webhook::{
    dedupe::Key,
    ledger::{ConsentStatus, Keywords},
};
use serde::{Deserialize, Serialize};

use crate::scope::Scope;

const DEFAULT_RETENTION: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// One row. Its JSON is a stored format, and its times are the database's Unix milliseconds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Setting {
    /// A random number, which changes with anything that a push goes by.
    Revision(i64),
    /// Whether the rows of an older format are still being converted.
    Upgrading(bool),
    Ledger(bool),
    Refold(Option<Refold>),
    RetentionMillis(u64),
    Keyword(Keyword),
    /// The time of the latest erasure.
    ErasedAt(i64),
    /// A message whose last event was stored by then may have been pruned.
    MessagesPrunedUntil(i64),
    Clock(Clock),
    /// An event that was stored by then may have been pruned.
    PrunedUntil {
        scope: Scope,
        until: i64,
    },
    /// A random value, which keeps this database's idempotency keys apart from any other's.
    Salt(String),
    /// No call is made with the API key that has this hash until then.
    Pause {
        key: String,
        until: i64,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Keyword {
    pub(crate) namespace: Scope,
    pub(crate) word: String,
    pub(crate) meaning: ConsentStatus,
}

/// How far the ledger has read the inbox, from its newest event down, after it was switched on or
/// its keywords were changed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Refold {
    pub(crate) before: i64,
    /// A new ledger lacks messages until it has read everything.
    pub(crate) is_first: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// When a process last said that it keeps the ledger.
    pub(crate) kept_at: i64,
    pub(crate) outage: Outage,
}

/// A time in which no process kept the ledger.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outage {
    pub(crate) from: i64,
    pub(crate) until: i64,
}

impl Setting {
    pub(crate) fn name(&self) -> String {
        let hash = |scope: &Scope, text: &str| {
            let prefix = scope.namespace().map(|namespace| format!("{namespace}/"));
            Key::of_event_key(&prefix.unwrap_or_default(), text)
        };
        match self {
            Self::Revision(_) => "revision".to_owned(),
            Self::Upgrading(_) => "upgrading".to_owned(),
            Self::Ledger(_) => "ledger".to_owned(),
            Self::Refold(_) => "refold".to_owned(),
            Self::RetentionMillis(_) => "retention".to_owned(),
            Self::Keyword(keyword) => {
                format!("keyword {}", hash(&keyword.namespace, &keyword.word))
            }
            Self::ErasedAt(_) => "erased".to_owned(),
            Self::MessagesPrunedUntil(_) => "messages pruned".to_owned(),
            Self::Clock(_) => "clock".to_owned(),
            Self::PrunedUntil { scope, .. } => format!("pruned {}", hash(scope, "")),
            Self::Salt(_) => "salt".to_owned(),
            Self::Pause { key, .. } => format!("pause {key}"),
        }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// All the settings but the records of pruning and the pauses, of which each tenant can have its own.
#[derive(Default)]
pub(crate) struct Settings {
    pub(crate) revision: Option<i64>,
    pub(crate) is_upgrading: bool,
    /// Whether an upgrade has ever begun.
    pub(crate) has_older_rows: bool,
    pub(crate) has_ledger: bool,
    pub(crate) refold: Option<Refold>,
    retention: Option<Duration>,
    pub(crate) keywords: Vec<Keyword>,
    pub(crate) erased_at: Option<i64>,
    pub(crate) messages_pruned_until: Option<i64>,
    pub(crate) clock: Clock,
    pub(crate) salt: Option<String>,
}

impl FromIterator<Setting> for Settings {
    fn from_iter<I: IntoIterator<Item = Setting>>(rows: I) -> Self {
        let mut all = Self::default();
        for setting in rows {
            match setting {
                Setting::Revision(revision) => all.revision = Some(revision),
                Setting::Upgrading(is_upgrading) => {
                    all.is_upgrading = is_upgrading;
                    all.has_older_rows = true;
                }
                Setting::Ledger(has_ledger) => all.has_ledger = has_ledger,
                Setting::Refold(refold) => all.refold = refold,
                Setting::RetentionMillis(millis) => {
                    all.retention = Some(Duration::from_millis(millis));
                }
                Setting::Keyword(keyword) => all.keywords.push(keyword),
                Setting::ErasedAt(at) => all.erased_at = Some(at),
                Setting::MessagesPrunedUntil(until) => all.messages_pruned_until = Some(until),
                Setting::Clock(clock) => all.clock = clock,
                Setting::Salt(salt) => all.salt = Some(salt),
                Setting::PrunedUntil { .. } | Setting::Pause { .. } => {}
            }
        }
        all
    }
}

impl Settings {
    pub(crate) fn retention(&self) -> Duration {
        self.retention.unwrap_or(DEFAULT_RETENTION)
    }

    pub(crate) fn keywords_in(&self, namespace: &str) -> Keywords {
        let mut keywords = Keywords::default();
        for keyword in &self.keywords {
            if !keyword.namespace.covers(namespace) {
                continue;
            }
            keywords = match keyword.meaning {
                ConsentStatus::OptedOut => keywords.opt_out(&keyword.word),
                ConsentStatus::OptedIn => keywords.opt_in(&keyword.word),
                ConsentStatus::Unknown => keywords,
            };
        }
        keywords
    }
}
