//! Whether Sent delivers at all, and for how much longer.

use jiff::{SignedDuration, Timestamp};
use sent_webhook::WebhookVersion;
use url::Url;

use super::{
    Case,
    finding::{Finding, Severity, Step},
};
use crate::{
    api::Status,
    net,
    output::{count, or_dash, time},
};

/// Of the ten that disable a version 1 webhook.
const ALARMING_FAILURES: i32 = 5;
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(15);

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    let checks = [disabled, near_disabling, address, stuck, silent];
    checks.iter().filter_map(|check| check(case)).collect()
}

fn finding(
    severity: Severity,
    code: &'static str,
    [cause, mend]: [&'static str; 2],
    evidence: String,
    next: String,
) -> Finding {
    Finding {
        step: Step::Arrival,
        severity,
        code,
        cause: cause.to_owned(),
        evidence: vec![evidence],
        mend,
        next,
    }
}

fn failures(case: &Case) -> String {
    let webhook = &case.webhook;
    let failures = webhook.consecutive_failures.unwrap_or_default();
    let success = or_dash(webhook.last_successful_delivery_at.as_ref());
    format!("consecutive_failures is {failures}, and the last success was at {success}")
}

fn disabled(case: &Case) -> Option<Finding> {
    let evidence = match case.webhook.version() {
        WebhookVersion::V1 => format!("is_active is false, {}", failures(case)),
        _ => "is_active is false".to_owned(),
    };
    let words = [
        "The webhook is disabled, so Sent delivers nothing.",
        "Mend what made it fail, then enable it.",
    ];
    (case.webhook.is_active == Some(false)).then(|| {
        finding(
            Severity::Fault,
            "disabled",
            words,
            evidence,
            case.command("endpoints enable"),
        )
    })
}

fn near_disabling(case: &Case) -> Option<Finding> {
    if case.webhook.is_active == Some(false) {
        return None;
    }
    let (severity, cause, evidence) = if case.webhook.version() == WebhookVersion::V1 {
        let severity = match case.webhook.consecutive_failures? {
            ..1 => return None,
            1..ALARMING_FAILURES => Severity::Warning,
            _ => Severity::Fault,
        };
        (
            severity,
            "The webhook is failing, and ten failures in a row will get it disabled.",
            failures(case),
        )
    } else {
        // Version 2 keeps no count, so the log has to tell.
        let streak = case
            .rows
            .iter()
            .take_while(|row| row.status != Status::Delivered);
        let exhausted = streak.filter(|row| row.status == Status::Failed).last()?;
        let evidence = format!(
            "nothing has arrived since an event of {} ran out of retries",
            time(exhausted.created_at)
        );
        (
            Severity::Fault,
            "The webhook is failing, and about an hour of that will get it disabled.",
            evidence,
        )
    };
    let words = [
        cause,
        "Mend the cause now. One success starts the count again.",
    ];
    Some(finding(
        severity,
        "near_disabling",
        words,
        evidence,
        case.command("endpoints test"),
    ))
}

fn address(case: &Case) -> Option<Finding> {
    let text = case.webhook.endpoint_url.as_deref().unwrap_or_default();
    // Deliveries that arrive outweigh what a name suggests.
    let reached = case.with_status(Status::Delivered).next().is_some();
    let (severity, code, cause) = match text.parse::<Url>() {
        Err(_) => (Severity::Fault, "no_url", "The webhook has no usable URL."),
        Ok(_) if case.webhook.is_emulated() => return None,
        Ok(url) if net::is_private(&url) => {
            let severity = if reached {
                Severity::Warning
            } else {
                Severity::Fault
            };
            (
                severity,
                "private_address",
                "Sent cannot reach a private address.",
            )
        }
        Ok(url) if url.scheme() == "http" => (
            Severity::Warning,
            "plain_http",
            "Over http://, anyone on the way can read the events.",
        ),
        Ok(_) => return None,
    };
    let words = [
        cause,
        "Use a public HTTPS address, or a tunnel for local work.",
    ];
    let next = format!("{} --url <URL>", case.command("endpoints update"));
    Some(finding(
        severity,
        code,
        words,
        format!("endpoint_url is {text:?}"),
        next,
    ))
}

fn stuck(case: &Case) -> Option<Finding> {
    let limit = Timestamp::now() - STUCK_AFTER;
    let stuck = case
        .with_status(Status::Pending)
        .filter(|row| row.created_at.is_some_and(|at| at < limit))
        .count();
    let words = [
        "Events are stuck at Sent.",
        "If they do not move, deliver them from the log.",
    ];
    let evidence = format!("{} pending for over 15 minutes", count(stuck, "row"));
    let next = format!("{} --include-stuck --dry-run", case.command("backfill"));
    (stuck > 0).then(|| finding(Severity::Warning, "stuck", words, evidence, next))
}

fn silent(case: &Case) -> Option<Finding> {
    let words = [
        "Sent has had nothing to deliver.",
        "Check that the messages are sent from this account or profile, and that the webhook subscribes to their events.",
    ];
    let evidence = format!(
        "no rows were found, and the subscription is {}",
        case.webhook.subscription()
    );
    case.rows.is_empty().then(|| {
        finding(
            Severity::Warning,
            "empty_log",
            words,
            evidence,
            case.command("endpoints test"),
        )
    })
}
