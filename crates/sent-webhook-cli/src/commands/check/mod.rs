mod probe;

use std::time::Duration;

use anyhow::Result;
use sent_webhook::WebhookVersion;
use serde::Serialize;
use serde_json::json;
use url::Url;

use self::probe::{Expect, PROBES, Probe, Sender};
use crate::{
    Exit, args,
    net::{Answer, NoAnswer, Target},
    output::{self, Format, Tone, count},
    secret_source::{SecretSource, newest},
    symptom::Symptom,
};

const REACH: &str = "These events reach the handler, with made-up ids.";
const UNSEEN: &str = "A repeated side effect cannot be seen from outside: check in the receiver \
                      that the duplicate had none.";

/// Run Sent's release gate against a receiver in any language
///
/// Its events reach the receiver's handler. A repeated side effect cannot be seen from outside.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook check http://localhost:3000/webhooks/sent
  sent-webhook check https://staging.example.com/webhooks/sent --webhook-version 2 --secret-file staging.secret

The secret is SENT_DM_WEBHOOK_SECRET unless another is named. It exits 1 if the gate fails.")]
pub(crate) struct Args {
    /// The receiver
    #[arg(value_parser = args::url)]
    url: Url,

    /// Check only this version [default: both]
    #[arg(long, value_name = "1|2", value_parser = args::version)]
    webhook_version: Option<WebhookVersion>,

    /// Warn of answers slower than this
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = args::duration)]
    slow: Duration,

    /// How long to wait for each answer
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = args::duration)]
    timeout: Duration,

    #[command(flatten)]
    secret: SecretSource,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Pass,
    Warn,
    Fail,
    /// A receiver that refuses the valid request proves nothing by refusing another.
    Unproven,
}

#[derive(Serialize)]
struct Finding {
    version: u8,
    name: &'static str,
    verdict: Verdict,
    expected: &'static str,
    status: Option<u16>,
    answer: String,
    mend: Option<String>,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let secret = newest(self.secret.or_default()?)?;
        let target = Target::new(self.url.clone(), self.timeout)?;
        let mut versions = vec![WebhookVersion::V2, WebhookVersion::V1];
        versions.retain(|&version| self.webhook_version.is_none_or(|only| only == version));

        let progress = output::progress("checking", Some(versions.len() * PROBES.len()));
        let mut findings = Vec::new();
        for version in versions {
            let sender = Sender::new(secret.clone(), version)?;
            let mut valid_passed = None;
            for probe in &PROBES {
                let (headers, body) = (probe.request)(&sender)?;
                let answer = match target.post(headers, body).await {
                    // With no receiver there, the rest would only say so again.
                    Err(error) if findings.is_empty() || error.never_connected() => {
                        return Err(error.into());
                    }
                    answer => answer,
                };
                let (verdict, mend) = self.judge(probe, &answer, valid_passed);
                valid_passed.get_or_insert(verdict != Verdict::Fail);
                findings.push(Finding {
                    version: args::version_number(version),
                    name: probe.name,
                    verdict,
                    expected: probe.expect.as_str(),
                    status: answer.as_ref().ok().map(|answer| answer.status.as_u16()),
                    answer: answer
                        .map_or_else(|error| error.to_string(), |answer| answer.to_string()),
                    mend,
                });
                progress.inc(1);
            }
        }
        drop(progress);

        let passed = findings
            .iter()
            .all(|finding| finding.verdict != Verdict::Fail);
        let result = json!({ "passed": passed, "checks": findings, "notes": [REACH, UNSEEN] });
        format.print(result, || report(&findings))?;
        Ok(Exit::success_if(passed))
    }

    fn judge(
        &self,
        probe: &Probe,
        answer: &Result<Answer, NoAnswer>,
        valid_passed: Option<bool>,
    ) -> (Verdict, Option<String>) {
        let symptom = answer
            .as_ref()
            .map_or_else(|error| Some(error.symptom()), Answer::symptom);
        if valid_passed == Some(false) && symptom.is_some() {
            return (Verdict::Unproven, None);
        }
        let mend = match (answer, symptom) {
            (Ok(answer), _) if probe.expect.is_met_by(answer.status) => {
                let took = answer.took;
                let mend = Symptom::Timeout.explanation()[1];
                return if took > self.slow {
                    (
                        Verdict::Warn,
                        Some(format!("The answer took {took:.1?}. {mend}")),
                    )
                } else {
                    (Verdict::Pass, None)
                };
            }
            (Ok(_), Some(_)) if probe.expect == Expect::Unauthorized => {
                "It is refused, but Sent's gate asks for status 401.".to_owned()
            }
            (Ok(_), Some(Symptom::OtherAuth)) if valid_passed.is_none() => {
                format!("{} {}", probe.mend, Symptom::OtherAuth.explanation()[1])
            }
            (_, Some(symptom)) if valid_passed.is_none() || answer.is_err() => symptom.advice(),
            _ => probe.mend.to_owned(),
        };
        match probe.expect {
            Expect::PreferablyAccepted => (Verdict::Warn, Some(mend)),
            _ => (Verdict::Fail, Some(mend)),
        }
    }
}

fn report(findings: &[Finding]) {
    for version in findings.chunk_by(|a, b| a.version == b.version) {
        output::line(format_args!("Webhook version {}", version[0].version));
        for finding in version {
            let Finding {
                name,
                expected,
                answer,
                ..
            } = finding;
            let (tone, label) = match finding.verdict {
                Verdict::Pass => (Tone::Good, "  pass"),
                Verdict::Warn => (Tone::Warning, "  warn"),
                Verdict::Fail => (Tone::Bad, "  FAIL"),
                Verdict::Unproven => continue,
            };
            match &finding.mend {
                None => output::labelled(
                    tone,
                    label,
                    format_args!("{name:<15} {}", output::or_dash(finding.status)),
                ),
                Some(mend) => {
                    output::labelled(
                        tone,
                        label,
                        format_args!("{name:<15} expected {expected}, got {answer}"),
                    );
                    output::line(format_args!("       {mend}"));
                }
            }
        }
        let unproven = version
            .iter()
            .filter(|finding| finding.verdict == Verdict::Unproven)
            .count();
        if unproven > 0 {
            let refusals = count(unproven, "other refusal");
            output::line(format_args!(
                "  Until a valid request passes, {refusals} prove nothing."
            ));
        }
        output::line("");
    }

    let number = |verdict| {
        findings
            .iter()
            .filter(|finding| finding.verdict == verdict)
            .count()
    };
    let totals = format!(
        "{}, {}.",
        count(number(Verdict::Fail), "failure"),
        count(number(Verdict::Warn), "warning")
    );
    match number(Verdict::Fail) {
        0 => output::labelled(Tone::Good, "The gate is passed:", totals),
        _ => output::labelled(Tone::Bad, "The gate is failed:", totals),
    }
    output::line(REACH);
    output::line(UNSEEN);
}
