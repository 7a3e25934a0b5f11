use anyhow::Result;
use jiff::Timestamp;
use sent_webhook::ledger::{MessageState, StatusReport, Verdict};
use sent_webhook_sqlx::{Ledger, TrackedMessage, UnfinishedFilter};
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

fn tracked_json(message: &MessageState, tracked: Option<&TrackedMessage>) -> Value {
    let mut result = message_json(message);
    result["tracked_at"] = json!(tracked.map(|tracked| tracked.tracked_at));
    result["reference"] = json!(tracked.and_then(|tracked| tracked.reference.as_ref()));
    result["namespace"] = json!(tracked.map(|tracked| &tracked.namespace));
    result["verdict"] = json!(tracked.and_then(|tracked| tracked.verdict));
    result
}

fn reference(tracked: Option<&TrackedMessage>) -> Cell {
    text(tracked.and_then(|tracked| tracked.reference.as_ref()))
}

fn namespace(tracked: Option<&TrackedMessage>) -> Cell {
    text(
        tracked
            .map(|tracked| &tracked.namespace)
            .filter(|name| !name.is_empty()),
    )
}

fn verdict(tracked: Option<&TrackedMessage>) -> Cell {
    text(tracked.map(|tracked| tracked.verdict.map_or("none yet", Verdict::as_str)))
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
    let tracked = ledger.tracked(id).await?;
    let tracked = tracked.as_ref();
    format.print(tracked_json(&message, tracked), || {
        let current = message.current();
        output::fields([
            ("id", text(Some(message.message_id()))),
            ("status", text(Some(&current.status))),
            ("since", time(current.at).into()),
            ("reason", text(current.reason.as_ref())),
            ("reason code", text(current.reason_code.as_ref())),
            ("recipient", text(message.recipient())),
            ("resend of", text(message.parent_message_id())),
            ("reference", reference(tracked)),
            ("verdict", verdict(tracked)),
            ("namespace", namespace(tracked)),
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

pub(super) async fn list(
    ledger: &Ledger,
    messages: &[MessageState],
    noun: &str,
    format: Format,
) -> Result<()> {
    let mut listed = Vec::with_capacity(messages.len());
    for message in messages {
        listed.push((message.clone(), ledger.tracked(message.message_id()).await?));
    }
    print_list(&listed, noun, format)
}

pub(super) fn print_list(
    listed: &[(MessageState, Option<TrackedMessage>)],
    noun: &str,
    format: Format,
) -> Result<()> {
    let json = listed
        .iter()
        .map(|(message, tracked)| tracked_json(message, tracked.as_ref()));
    format.print(json!({ "messages": json.collect::<Value>() }), || {
        let rows = listed.iter().map(|(message, tracked)| {
            let current = message.current();
            [
                text(Some(message.message_id())),
                text(Some(&current.status)),
                text(current.channel.as_ref()),
                time(current.at).into(),
                text(current.reason_code.as_ref()),
                reference(tracked.as_ref()),
                verdict(tracked.as_ref()),
                namespace(tracked.as_ref()),
            ]
        });
        output::table(
            [
                "ID",
                "STATUS",
                "CHANNEL",
                "SINCE",
                "REASON CODE",
                "REFERENCE",
                "VERDICT",
                "NAMESPACE",
            ],
            rows,
        );
        output::line(format_args!("Listed {}.", count(listed.len(), noun)));
    })
}

pub(super) async fn unfinished(
    ledger: &Ledger,
    filter: &UnfinishedFilter,
    format: Format,
) -> Result<()> {
    let unfinished = ledger.unfinished(filter).await?;
    let listed: Value = unfinished
        .oldest
        .iter()
        .map(|(message, _)| message_json(message))
        .collect();
    format.print(
        json!({ "unfinished": unfinished.count, "messages": listed }),
        || {
            let rows = unfinished.oldest.iter().map(|(message, since)| {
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
                count(unfinished.count, "message")
            ));
        },
    )
}

pub(super) async fn summary(
    ledger: &Ledger,
    since: Option<Timestamp>,
    format: Format,
) -> Result<()> {
    let groups = ledger.summary(since).await?;
    let total: u64 = groups.iter().map(|group| group.count).sum();
    let listed = groups.iter().map(|group| {
        json!({ "status": group.status, "channel": group.channel, "reason_code": group.reason_code, "count": group.count })
    });
    format.print(
        json!({ "messages": total, "groups": listed.collect::<Value>() }),
        || {
            let rows = groups.iter().map(|group| {
                [
                    text(Some(&group.status)),
                    text(group.channel.as_ref()),
                    text(group.reason_code.as_ref()),
                    group.count.into(),
                ]
            });
            output::table(["STATUS", "CHANNEL", "REASON CODE", "MESSAGES"], rows);
            output::line(format_args!("{} in all.", count(total, "message")));
        },
    )
}
