//! The retention and the added keywords, which every process and the command must agree on.

use std::time::Duration;

use sent_webhook::{
    dedupe::Key,
    ledger::{ConsentStatus, Keywords},
};
use serde::{Deserialize, Serialize};

use super::facts;
use crate::{Error, backend::Backend, scope::Scope};

const DEFAULT_RETENTION: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// Older builds fail on a setting that they do not know, so none can be added.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Setting {
    RetentionMillis(u64),
    Keyword(Keyword),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Keyword {
    pub(super) namespace: Option<String>,
    pub(super) word: String,
    pub(super) meaning: ConsentStatus,
}

impl Setting {
    /// Returns whether that changed anything.
    pub(super) async fn store(&self, db: &mut (dyn Backend + '_)) -> Result<bool, Error> {
        db.set_setting(&self.name(), &facts::to_json(self)).await
    }

    fn name(&self) -> String {
        let Self::Keyword(keyword) = self else {
            return "retention".to_owned();
        };
        let scope = match &keyword.namespace {
            Some(namespace) => format!("{namespace}/"),
            None => String::new(),
        };
        format!("keyword {}", Key::of_event_key(&scope, &keyword.word))
    }
}

#[derive(Default)]
pub(crate) struct Settings {
    retention: Option<Duration>,
    keywords: Vec<Keyword>,
}

impl Settings {
    pub(crate) async fn read(db: &mut (dyn Backend + '_)) -> Result<Self, Error> {
        let mut settings = Self::default();
        for json in db.settings().await? {
            match facts::read(&json) {
                Ok(Setting::RetentionMillis(millis)) => {
                    settings.retention = Some(Duration::from_millis(millis));
                }
                Ok(Setting::Keyword(keyword)) => settings.keywords.push(keyword),
                // A later release wrote it.
                Err(_) => {}
            }
        }
        Ok(settings)
    }

    pub(super) fn retention(&self) -> Duration {
        self.retention.unwrap_or(DEFAULT_RETENTION)
    }

    pub(super) fn keywords(&self, namespace: &str) -> Keywords {
        let mut keywords = Keywords::default();
        for keyword in &self.keywords {
            let scope = keyword.namespace.as_deref().map(Scope::of);
            if !scope.unwrap_or_default().covers(namespace) {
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
