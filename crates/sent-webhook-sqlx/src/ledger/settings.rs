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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Setting {
    RetentionMillis(u64),
    Keyword {
        namespace: Option<String>,
        word: String,
        meaning: ConsentStatus,
    },
}

impl Setting {
    pub(super) fn name(&self) -> String {
        match self {
            Self::RetentionMillis(_) => "retention".to_owned(),
            Self::Keyword {
                namespace, word, ..
            } => {
                let scope = namespace
                    .as_ref()
                    .map_or(String::new(), |name| format!("{name}/"));
                format!("keyword {}", Key::of_event_key(&scope, word))
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Settings(Vec<Setting>);

impl Settings {
    pub(crate) async fn read(db: &mut dyn Backend) -> Result<Self, Error> {
        let values = db.settings().await?;
        values
            .iter()
            .map(|json| facts::read(json))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(super) fn retention(&self) -> Duration {
        let stored = self.0.iter().find_map(|setting| match setting {
            Setting::RetentionMillis(millis) => Some(Duration::from_millis(*millis)),
            _ => None,
        });
        stored.unwrap_or(DEFAULT_RETENTION)
    }

    pub(crate) fn keywords(&self, own: &str) -> Keywords {
        self.0
            .iter()
            .fold(Keywords::default(), |keywords, setting| match setting {
                Setting::Keyword {
                    namespace: Some(name),
                    ..
                } if !Scope::of(name).covers(own) => keywords,
                Setting::Keyword {
                    word,
                    meaning: ConsentStatus::OptedOut,
                    ..
                } => keywords.opt_out(word),
                Setting::Keyword {
                    word,
                    meaning: ConsentStatus::OptedIn,
                    ..
                } => keywords.opt_in(word),
                _ => keywords,
            })
    }
}
