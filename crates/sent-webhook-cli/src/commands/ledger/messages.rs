use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use sent_webhook::ledger::{MessageState, StatusReport};
use sent_webhook_sqlx::Ledger;
use serde_json::{Value, json};

use crate::{
    Exit,
    output::{self, Cell, Format, count, excerpt, or_dash, time},
};

fn report_json(report: &StatusReport) -> Value {
    json!({
        "status": report.status, "channel": report.channel, "at": report.at,
        "reason": report.reason, "reason_code": report.reason_code,
    })
}

fn message_json(message: &MessageState) -> Value {
    let history = message
        .history()
        .into_iter()
        .map(|(status, at)| json!({ "status": status, "at": at }));
    let mut result = report_json(message.current());
    result["id"] = json!(message.message_id());
    result["recipient"] = json!(message.recipient());
    result["parent_message_id"] = json!(message.parent_message_id());
    result["routes"] = message.routes().map(report_json).collect();
    result["last_failure"] = json!(message.last_failure().map(report_json));
    result["history"] = history.collect();
    result
}

fn text(value: Option<impl AsRef<str>>) -> Cell {
    or_dash(value.map(|value| excerpt(value.as_ref()))).into()
}

pub(super) async fn show(ledger: &Ledger, id: &str, format: Format) -> Result<Exit> {
    let Some(message) = ledger.message(id).await? else {
        format.print(json!({ "id": id, "status": null, "routes": [] }), || {})?;
        output::note(format_args!(
            "The ledger has no status of the message {:?}. It may be past the retention, or an inbound one.",
            excerpt(id)
        ));
        return Ok(Exit::Failure);
    };
    format.print(message_json(&message), || {
        let current = message.current();
        output::fields([
            ("id", text(Some(message.message_id()))),
            ("status", text(Some(&current.status))),
            ("since", time(current.at).into()),
            ("reason", text(current.reason.as_ref())),
            ("reason code", text(current.reason_code.as_ref())),
            ("recipient", text(message.recipient())),
            ("resend of", text(message.parent_message_id())),
        ]);
        let routes = message.routes().map(|route| {
            [
                text(route.channel.as_ref()),
                text(Some(&route.status)),
                time(route.at).into(),
                text(route.reason_code.as_ref()),
                text(route.reason.as_ref()),
            ]
        });
        output::line("");
        output::table(["ROUTE", "STATUS", "SINCE", "CODE", "REASON"], routes);
    })?;
    Ok(Exit::Success)
}

pub(super) async fn unfinished(
    ledger: &Ledger,
    until: Timestamp,
    include_failed: bool,
    limit: usize,
    format: Format,
) -> Result<()> {
    let (mut oldest, mut total) = (BTreeMap::new(), 0_u64);
    let scan = ledger.for_each_message(|message, received_at| {
        let (status, since) = (
            message.status(),
            message.current().at.unwrap_or(received_at),
        );
        let has_ended = status.is_final() || (status.is_delivery_failure() && !include_failed);
        if !has_ended && since.min(received_at) <= until {
            total += 1;
            oldest.insert((since, total), message);
            if oldest.len() > limit {
                oldest.pop_last();
            }
        }
    });
    scan.await?;
    let result = json!({ "unfinished": total, "messages": Value::from_iter(oldest.values().map(message_json)) });
    format.print(result, || {
        let rows = oldest.iter().map(|((since, _), message)| {
            [
                text(Some(message.message_id())),
                text(Some(message.status())),
                text(message.current().channel.as_ref()),
                time(Some(*since)).into(),
            ]
        });
        output::table(["ID", "STATUS", "CHANNEL", "SINCE"], rows);
        output::line(format_args!(
            "{} with no ending status.",
            count(total, "message")
        ));
    })
}

pub(super) async fn summary(
    ledger: &Ledger,
    since: Option<Timestamp>,
    format: Format,
) -> Result<()> {
    let mut counts = BTreeMap::<_, u64>::new();
    let scan = ledger.for_each_message(|message, received_at| {
        let current = message.current();
        if since.is_none_or(|since| since <= current.at.unwrap_or(received_at)) {
            let channel = current.channel.as_ref().map(ToString::to_string);
            *counts
                .entry((
                    current.status.to_string(),
                    channel,
                    current.reason_code.clone(),
                ))
                .or_default() += 1;
        }
    });
    scan.await?;
    let total: u64 = counts.values().sum();
    let groups = counts.iter().map(|((status, channel, reason_code), count)| {
        json!({ "status": status, "channel": channel, "reason_code": reason_code, "count": count })
    });
    format.print(
        json!({ "messages": total, "groups": Value::from_iter(groups) }),
        || {
            let rows = counts.iter().map(|((status, channel, code), count)| {
                [
                    text(Some(status)),
                    text(channel.as_ref()),
                    text(code.as_ref()),
                    count.into(),
                ]
            });
            output::table(["STATUS", "CHANNEL", "REASON CODE", "MESSAGES"], rows);
            output::line(format_args!("{} in all.", count(total, "message")));
        },
    )
}
