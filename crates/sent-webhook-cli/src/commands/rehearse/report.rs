use std::collections::BTreeMap;

use sent_webhook::WebhookVersion;
use serde::Serialize;

use super::play::{Mishap, PlayedEvent};
use crate::{
    args::version_number,
    output::{self, Tone, count},
};

const LISTED: usize = 10;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub(super) passed: bool,
    seed: u64,
    events: usize,
    /// How many events met each mishap.
    sent: BTreeMap<Mishap, usize>,
    /// How many requests got each answer.
    answers: BTreeMap<&'a str, usize>,
    /// The webhook versions that Sent would have disabled.
    disabled: Vec<u8>,
    effects_checked: bool,
    /// Events that were never accepted, or that had no effect.
    lost: Vec<Finding<'a>>,
    doubled: Vec<Finding<'a>>,
    /// Events whose stale or tampered copy was accepted.
    forged: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    event_id: &'a str,
    name: &'a str,
    version: u8,
    mishap: Mishap,
    answers: &'a [String],
    effects: Option<usize>,
}

fn tally<K: Ord>(items: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}

impl<'a> Report<'a> {
    pub(super) fn new(
        seed: u64,
        events: &'a [PlayedEvent],
        disabled: Vec<WebhookVersion>,
        effects_checked: bool,
    ) -> Self {
        let findings = |is_one: fn(&PlayedEvent) -> bool| {
            events
                .iter()
                .filter(|event| is_one(event))
                .map(|event| Finding {
                    event_id: &event.id,
                    name: &event.name,
                    version: version_number(event.version),
                    mishap: event.mishap,
                    answers: &event.answers,
                    effects: effects_checked.then_some(event.effects),
                })
                .collect::<Vec<_>>()
        };
        let lost =
            findings(|event| !event.was_accepted || (event.needs_effect && event.effects == 0));
        let doubled = findings(|event| event.effects > 1);
        let forged = findings(|event| event.let_in_forgery);
        Self {
            passed: disabled.is_empty()
                && lost.is_empty()
                && doubled.is_empty()
                && forged.is_empty(),
            seed,
            events: events.len(),
            sent: tally(
                events
                    .iter()
                    .filter(|event| !event.answers.is_empty())
                    .map(|event| event.mishap),
            ),
            answers: tally(
                events
                    .iter()
                    .flat_map(|event| &event.answers)
                    .map(String::as_str),
            ),
            disabled: disabled.into_iter().map(version_number).collect(),
            effects_checked,
            lost,
            doubled,
            forged,
        }
    }

    pub(super) fn print(&self) {
        output::line(format_args!("Played {}:", count(self.events, "event")));
        for (mishap, events) in &self.sent {
            output::line(format_args!("{events:>6} {}", mishap.describe()));
        }
        output::line("Answers, of which the stale and tampered copies should be refusals:");
        for (answer, requests) in &self.answers {
            output::line(format_args!("{requests:>6} {answer}"));
        }
        for (label, findings, advice) in [
            (
                "LOST",
                &self.lost,
                "Answer every signed event with a 2xx, deduplicate on the event's own id, and mark it only once it is handled.",
            ),
            (
                "DOUBLED",
                &self.doubled,
                "Claim the event's id atomically before its effects, and keep it afterwards.",
            ),
            (
                "FORGED",
                &self.forged,
                "Refuse a request whose signature or time is wrong.",
            ),
        ] {
            for finding in findings.iter().take(LISTED) {
                output::labelled(Tone::Bad, label, finding.describe());
            }
            if !findings.is_empty() {
                output::line(format_args!(
                    "  {} in all. {advice}",
                    count(findings.len(), "event")
                ));
            }
        }
        for version in &self.disabled {
            output::labelled(
                Tone::Bad,
                "DISABLED",
                format_args!("Sent would have disabled the version {version} webhook."),
            );
        }
        if self.disabled.is_empty() {
            output::line("Sent would not have disabled the webhook.");
        }
        let repeat = format!("To repeat this play, add --seed {}.", self.seed);
        match (self.passed, self.effects_checked) {
            (false, _) => output::labelled(Tone::Bad, "Failed.", repeat),
            (true, true) => output::labelled(
                Tone::Good,
                "Passed:",
                format_args!("no event was lost or doubled. {repeat}"),
            ),
            (true, false) => output::labelled(
                Tone::Warning,
                "Every event was accepted.",
                format_args!(
                    "Only --effects can show whether one was then lost or doubled. {repeat}"
                ),
            ),
        }
    }
}

impl Finding<'_> {
    fn describe(&self) -> String {
        let Self {
            event_id,
            name,
            version,
            ..
        } = self;
        let story = match self.answers {
            [] => "not sent, since the webhook was disabled".to_owned(),
            answers => format!(
                "{}, answered {}",
                self.mishap.describe(),
                answers.join(", ")
            ),
        };
        let effects = self
            .effects
            .map(|effects| format!("; {}", count(effects, "effect")));
        format!(
            "{event_id} {name}, version {version}, {story}{}",
            effects.unwrap_or_default()
        )
    }
}
