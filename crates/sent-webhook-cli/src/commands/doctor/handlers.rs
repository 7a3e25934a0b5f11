//! The subscription, against what the handler acts on.

use std::collections::BTreeSet;

use super::{
    Case,
    finding::{Finding, Severity, Step},
};
use crate::{output::quoted, subscription::Subscription};

/// Without these, it misses opt-outs and statuses.
const LEDGER_NEEDS: [&str; 2] = ["contact", "message"];

pub(super) fn findings(
    case: &Case,
    mut handles: Option<Subscription>,
    has_ledger: anyhow::Result<bool>,
) -> Vec<Finding> {
    let own = case.webhook.subscription();
    let profiles = case.webhook.profile_subscription();
    let finding = |severity, code, cause, mend, next| Finding {
        step: Step::Handling,
        severity,
        code,
        cause,
        evidence: vec![format!("the subscription is \"{own}\"")],
        mend,
        next,
    };
    let update = |events: &str| format!("{} --events {events}", case.command("endpoints update"));
    let mut findings = Vec::new();

    let mut wider = own.clone();
    let mut missing = LEDGER_NEEDS.to_vec();
    missing.retain(|family| !own.covers(family) && !profiles.covers(family));
    for family in &missing {
        wider.add(family);
    }
    let (missing, next) = (missing.join(" and "), update(&quoted(&wider.to_string())));
    match has_ledger {
        Ok(true) if !missing.is_empty() => {
            let cause =
                format!("The ledger needs all of {missing}, so it misses opt-outs or statuses.");
            findings.push(finding(
                Severity::Fault,
                "ledger_not_subscribed",
                cause,
                "Subscribe to them.",
                next,
            ));
        }
        Err(ref error) if !missing.is_empty() => {
            let cause = format!(
                "A ledger would need all of {missing}, and the database cannot be read: {error:#}"
            );
            findings.push(finding(
                Severity::Warning,
                "ledger_unknown",
                cause,
                "If you have a ledger, subscribe to them.",
                next,
            ));
        }
        _ => {}
    }
    if let (Ok(true), Some(handles)) = (&has_ledger, &mut handles) {
        for family in LEDGER_NEEDS.into_iter().filter(|family| own.covers(family)) {
            handles.add(family);
        }
    }

    let Some(handles) = &handles else {
        if own.is_empty() && profiles.is_empty() {
            let cause = "The webhook subscribes to nothing.".to_owned();
            findings.push(finding(
                Severity::Fault,
                "no_subscription",
                cause,
                "Name its events.",
                update("<LIST>"),
            ));
        }
        return findings;
    };

    let mut missing = handles.items();
    missing.retain(|item| !own.includes(item) && !profiles.includes(item));
    if !missing.is_empty() {
        let mut wider = own.clone();
        for item in &missing {
            wider.add(item);
        }
        let cause = format!(
            "The handler waits for {}, which the webhook does not get in full.",
            missing.join(", ")
        );
        let next = update(&quoted(&wider.to_string()));
        findings.push(finding(
            Severity::Fault,
            "not_subscribed",
            cause,
            "Subscribe to them.",
            next,
        ));
    }

    let logged: BTreeSet<_> = case
        .rows
        .iter()
        .map(|row| row.event_type.to_lowercase())
        .collect();
    let mut unknown = handles.unknown();
    unknown.retain(|item| !logged.contains(item));
    if !unknown.is_empty() {
        let cause = format!("No event is known as {}.", unknown.join(", "));
        let next = "sent-webhook endpoints event-types".to_owned();
        findings.push(finding(
            Severity::Warning,
            "unknown_event",
            cause,
            "Check the spelling in the handler.",
            next,
        ));
    }

    let mut unhandled = own.items();
    unhandled.retain(|item| !handles.includes(item));
    // With a misspelt name, subscribing to just the list would drop the event that it meant.
    if !unhandled.is_empty() && unknown.is_empty() {
        let cause = format!(
            "The webhook gets more of {} than the handler acts on.",
            unhandled.join(", ")
        );
        let next = update(&quoted(&handles.to_string()));
        let mut found = finding(
            Severity::Warning,
            "not_handled",
            cause,
            "Handle them, or subscribe to less.",
            next,
        );
        let arrived = logged
            .iter()
            .filter(|name| !name.is_empty() && !handles.includes(name));
        found
            .evidence
            .extend(arrived.map(|name| format!("the log has {name}")));
        findings.push(found);
    }
    findings
}
