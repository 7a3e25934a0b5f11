use sent_webhook::Payload;
use serde_json::{Value, json};

use crate::event;

const THEN: &str = "2026-05-04T08:30:00Z";
const LATER: &str = "2026-05-04T08:30:01Z";

fn order_key(name: &str, emitted: Option<&str>, mut payload: Value) -> i64 {
    payload["message_id"] = "m-1".into();
    payload["from"] = "+12025550143".into();
    match event(json!({ "event": name, "timestamp": emitted, "payload": payload })).payload() {
        Payload::Message(message) => message.order_key(),
        Payload::Inbound(inbound) => inbound.order_key(),
        Payload::Contact(contact) => contact.order_key(),
        other => panic!("{other:?}"),
    }
}

fn status(status: &str, updated_at: &str) -> i64 {
    let payload = json!({ "message_status": status, "updated_at": updated_at });
    order_key("message.sent", None, payload)
}

/// Users store these. They were computed apart from this code, and may never change.
#[test]
fn order_keys_are_format_version_1() {
    let key = |name| order_key(name, Some(THEN), json!({ "channel": "sms", "text": "hi" }));
    assert_eq!(key("message.delivered"), 1_864_245_864_672_868);
    assert_eq!(key("contact.opt_out"), 1_864_245_864_165_763);
    assert_eq!(key("message.received"), 1_864_245_864_073_238);
}

#[test]
fn within_a_second_statuses_go_by_rank_and_a_later_second_beats_them_all() {
    let ranked =
        "new queued scheduled routed sent failed cancelled blocked filtered delivered read";
    for (rank, name) in (0..).zip(ranked.split(' ')) {
        assert_eq!(status(name, THEN) >> 16 & 15, rank, "{name}");
    }
    assert!(status("read", THEN) < status("queued", LATER));
}

#[test]
fn the_payloads_time_comes_before_the_envelopes() {
    let key = |name, payload| order_key(name, Some(LATER), payload);
    for (name, field) in [
        ("message.sent", "updated_at"),
        ("message.received", "received_at"),
        ("message.received", "updated_at"),
    ] {
        assert!(key(name, json!({ field: THEN })) < key(name, json!({})));
    }
    assert!(order_key("message.read", None, json!({})) < status("queued", THEN));
}

#[test]
fn an_opt_out_wins_its_second_and_no_more() {
    let key = |name, time| order_key(name, Some(time), json!({}));
    assert!(key("contact.opt_in", THEN) < key("contact.opt_out", THEN));
    assert!(key("contact.opt_out", THEN) < key("contact.opt_in", LATER));
}

#[test]
fn a_reroute_within_one_second_still_has_an_order() {
    let key = |channel| order_key("message.routed", Some(THEN), json!({ "channel": channel }));
    assert_ne!(key("sms"), key("whatsapp"));
    assert!(status("read", "9999-12-30T00:00:00Z") > status("read", THEN));
}
