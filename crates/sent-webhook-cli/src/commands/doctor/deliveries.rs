//! What the log's failed attempts say.

use jiff::SignedDuration;
use sent_webhook::{
    RejectionKind::{
        MalformedHeader, MissingHeader, SignatureMismatch, TimestampInFuture, TimestampTooOld,
    },
    Secret,
};

use super::{
    Case,
    finding::{Finding, Severity, Step},
};
use crate::{
    api::{Row, Status},
    output::{count, time},
    symptom::Symptom,
};

const WRONG_SECRET: [&str; 2] = [
    "The receiver most likely has the wrong secret: another webhook's, or one from before a rotation.",
    "Give it this webhook's secret. If that is lost, rotate.",
];
const CHANGED_BODY: [&str; 2] = [
    "Something most likely changes the body before it is verified, unless one replica has an old secret.",
    "Verify outside any proxy or middleware that parses, re-encodes or decompresses bodies.",
];

const STALE_RETRY: [&str; 2] = [
    "Retries most likely keep their first attempt's timestamp. The receiver's clock is right.",
    "Recover those events with reconcile. A verifier with a tolerance of 35 minutes would accept such retries, but a captured request then stays valid for as long, and only deduplication stops it.",
];

/// The verifier's default.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// The rows with one symptom, among the successes.
struct History<'a> {
    symptom: Symptom,
    /// Newest first.
    rows: Vec<&'a Row>,
    successes_since: usize,
    /// How many of these rows have no success after them.
    streak: usize,
    /// The longest run of successes between two of these rows.
    longest_gap: usize,
    /// Once every row is read, these are the successes before the symptom's first appearance.
    successes_before: usize,
}

impl History<'_> {
    /// An intermittent fault has runs of successes too, so this run has to be longer than
    /// those, within reason.
    fn is_over(&self) -> bool {
        self.successes_since > self.longest_gap.clamp(2, 20)
    }
}

fn histories(rows: &[Row]) -> Vec<History<'_>> {
    let mut histories = Vec::<History>::new();
    let mut successes = 0;
    for row in rows {
        if row.status == Status::Delivered {
            successes += 1;
            for history in &mut histories {
                history.successes_before += 1;
            }
        }
        let Some(symptom) = row.symptom() else {
            continue;
        };
        match histories
            .iter_mut()
            .find(|history| history.symptom == symptom)
        {
            Some(history) => {
                history.longest_gap = history.longest_gap.max(history.successes_before);
                history.successes_before = 0;
                history.streak += usize::from(successes == 0);
                history.rows.push(row);
            }
            None => histories.push(History {
                symptom,
                rows: vec![row],
                successes_since: successes,
                streak: usize::from(successes == 0),
                longest_gap: 0,
                successes_before: 0,
            }),
        }
    }
    histories
}

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let mut findings: Vec<_> = histories(&case.rows)
        .iter()
        .map(|history| finding(case, history))
        .collect();
    if has_the_secret(case) == Some(false)
        && !findings.iter().any(|found| found.step == Step::Secret)
    {
        findings.push(Finding {
            step: Step::Secret,
            severity: Severity::Warning,
            code: "other_secret",
            cause: "The secret given here is not this webhook's.".to_owned(),
            evidence: vec!["Sent shows another one.".to_owned()],
            mend: "If the receiver uses it too, give it this webhook's.",
            next: case.check_command(),
        });
    }

    let failed = case.with_status(Status::Failed).count();
    if failed > 0 {
        findings.push(Finding {
            step: Step::Recovery,
            severity: Severity::Warning,
            code: "undelivered",
            cause: format!(
                "Sent has given up on {}, and has no resend.",
                count(failed, "event")
            ),
            evidence: vec![format!(
                "The log has {} marked failed, and keeps that mark after they are recovered.",
                count(failed, "row")
            )],
            mend: "Once the receiver works, recover them from the log: with `reconcile` if it has an inbox, and otherwise with this. --since leaves out an outage that was recovered before.",
            next: format!("{} --to {}{} --dry-run", case.command("backfill"), case.url(), case.secret_flag),
        });
    }
    findings
}

/// Unknown unless a secret was given here and Sent shows the webhook's.
fn has_the_secret(case: &Case) -> Option<bool> {
    let current: Secret = case.webhook.signing_secret.as_ref()?.parse().ok()?;
    Some(
        case.secrets
            .as_ref()?
            .iter()
            .any(|given| given.reveal() == current.reveal()),
    )
}

fn finding(case: &Case, history: &History) -> Finding {
    let symptom = history.symptom;
    let rows = &history.rows;
    let latest = rows[0];
    let first = rows[rows.len() - 1];
    let mut evidence = vec![
        format!(
            "{} of {}, from {} to {}",
            rows.len(),
            count(case.rows.len(), "row"),
            time(first.created_at),
            time(latest.created_at)
        ),
        format!(
            "the latest, {} ({}), got: {}",
            latest.id,
            latest.event_type,
            latest.answer()
        ),
    ];

    let mut code = symptom.code();
    let mut explanation = symptom.explanation();
    let mut step = match symptom {
        Symptom::Refused(SignatureMismatch | MissingHeader | MalformedHeader) => Step::Signature,
        Symptom::Refused(TimestampTooOld | TimestampInFuture) => Step::Clock,
        _ => Step::Arrival,
    };
    if symptom == Symptom::Refused(SignatureMismatch) {
        let (cause, reason) = secret_or_body(case, history);
        evidence.push(reason.to_owned());
        match cause {
            Some(Step::Secret) => {
                step = Step::Secret;
                code = "wrong_secret";
                explanation = WRONG_SECRET;
            }
            Some(_) => (code, explanation) = ("changed_body", CHANGED_BODY),
            None => {}
        }
    }

    if symptom == Symptom::Refused(TimestampTooOld) && only_retries_are_late(case, history) {
        evidence.push(
            "only retries were refused, and first attempts were accepted meanwhile".to_owned(),
        );
        code = "stale_retry";
        explanation = STALE_RETRY;
    }

    let severity = if history.is_over() {
        Severity::Warning
    } else {
        Severity::Fault
    };
    if history.successes_since > 0 {
        let over = if history.is_over() {
            ", so it seems to be over"
        } else {
            ""
        };
        evidence.push(format!(
            "{} arrived since{over}",
            count(history.successes_since, "event")
        ));
    }
    let next = match symptom {
        Symptom::Redirect | Symptom::NoRoute => {
            format!(
                "sent-webhook trigger message.sent --to {}{}",
                case.url(),
                case.secret_flag
            )
        }
        Symptom::NoConnection => case.command("endpoints test"),
        _ => case.check_command(),
    };
    let [cause, mend] = explanation;
    Finding {
        step,
        severity,
        code,
        cause: cause.to_owned(),
        evidence,
        mend,
        next,
    }
}

/// A wrong clock refuses every attempt, so no first attempt succeeds just after such a row's own.
fn only_retries_are_late(case: &Case, history: &History) -> bool {
    let at_first_attempt = case
        .with_status(Status::Delivered)
        .filter(|row| row.attempts == Some(1));
    let successes: Vec<_> = at_first_attempt.filter_map(|row| row.created_at).collect();
    let has_success_after = |row: &&Row| {
        let mut gaps = successes
            .iter()
            .filter_map(|success| Some(success.duration_since(row.created_at?)));
        gaps.any(|gap| gap.is_positive() && gap <= TOLERANCE)
    };
    history.rows.iter().all(|row| row.attempts > Some(1))
        && history.rows.iter().any(has_success_after)
}

/// A mismatch looks the same for both, so this goes by what surrounds it.
fn secret_or_body(case: &Case, history: &History) -> (Option<Step>, &'static str) {
    let intermittent = history.longest_gap > 0;
    let once_worked = intermittent || history.successes_before > 0;
    let all_failing = history.streak >= if intermittent { 4 } else { 2 };
    let (cause, reason) = match has_the_secret(case) {
        Some(false) if history.streak > 0 => (
            Step::Secret,
            "the secret given here is not the one that Sent shows",
        ),
        _ if once_worked && all_failing => (
            Step::Secret,
            "deliveries succeeded and then all failed, as after a rotation, or a new proxy",
        ),
        _ if intermittent => (
            Step::Signature,
            "other deliveries succeed in between, so the secret works",
        ),
        Some(true) => (
            Step::Signature,
            "the secret given here is the one that Sent shows; check that the receiver has it too",
        ),
        _ => {
            return (
                None,
                "if `check` passes on the receiver's own port but not at this URL, the body is changed on the way",
            );
        }
    };
    (Some(cause), reason)
}
