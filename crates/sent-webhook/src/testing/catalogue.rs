//! A payload for every event that Sent has named. Statuses, codes and the forms of ids are ones that
//! Sent has published, and a field whose values are unknown is left out. Numbers are from the range
//! that North America keeps for fiction.

use serde_json::{Value, json};
use uuid::Uuid;

pub(super) const AGENT: &str = "agent";

/// Samples share an account, so that a START cancels a STOP.
const ACCOUNT: &str = "5a3b1e00-7c41-4d2a-9f60-0000000000a1";

pub(super) const CONTACT: &str = "+12025550143";
pub(super) const OURS: &str = "+12025550100";

pub(super) fn fresh_id() -> String {
    Uuid::new_v4().to_string()
}

pub(super) fn fresh_call_id() -> String {
    format!("call_{}", fresh_id())
}

pub(super) fn payload(family: &str, action: &str, now: &str) -> Value {
    let status = action.to_ascii_uppercase();
    let mut payload = match (family, action) {
        ("message", "received") => json!({
            "message_id": fresh_id(), "account_id": ACCOUNT, "channel": "sms",
            "inbound_number": CONTACT, "outbound_number": OURS,
            "text": "Can I move it to Friday?", "received_at": now, "updated_at": now,
        }),
        ("message", _) => json!({
            "message_id": fresh_id(), "account_id": ACCOUNT, "channel": "sms",
            "message_status": status, "outbound_number": CONTACT, "template_id": fresh_id(),
            "template_name": "parcel_on_its_way", "updated_at": now,
            "body": "Your parcel is on its way and will arrive tomorrow.",
        }),
        ("templates", _) => json!({
            "template_id": fresh_id(), "account_id": ACCOUNT, "channel": "whatsapp",
            "template_name": "parcel_on_its_way", "whatsapp_template_id": "4070000000000001",
            "status": status, "language": "en_US", "category": "UTILITY",
        }),
        ("contact", _) => json!({
            "contact_id": fresh_id(), "account_id": ACCOUNT, "message_id": fresh_id(),
            "channel": "sms", "from": CONTACT, "to": OURS, "source": "INBOUND_KEYWORD",
            "opt_out": action == "opt_out",
        }),
        // It has no id of its own, so only its account tells two samples apart.
        ("channel", _) => json!({
            "account_id": fresh_id(), "channel": "sms", "country": "GB",
            "number_type": "ALPHANUMERIC", "sender_value": "PARCELS", "updated_at": now,
        }),
        ("link", _) => json!({
            "record_id": fresh_id()[..8].to_ascii_uppercase(), "message_id": fresh_id(), "customer_id": fresh_id(),
            "channel": "sms", "link_kind": "url", "occurred_at": now,
        }),
        (AGENT, _) => json!({
            "event_id": fresh_id(), "account_id": ACCOUNT, "sequence": 1, "occurred_at": now,
            "agent_id": fresh_id(), "agent_name": "Parcel desk", "agent_version": 1,
            "instance_id": fresh_id(), "contact_id": fresh_id(), "contact_phone_number": CONTACT,
        }),
        _ => json!({
            "call_id": fresh_call_id(), "account_id": ACCOUNT, "channel": "voice",
            "number": OURS, "mode": "inapp", "updated_at": now,
        }),
    };

    let particulars = match (family, action) {
        ("message", "queued") => json!({ "channel": "sent" }),
        ("message", "read") => json!({ "channel": "whatsapp" }),
        ("message", "failed") => {
            json!({ "reason_code": "DELIVERY_013", "reason": "Refused by the carrier" })
        }
        ("message", "filtered") => {
            json!({ "channel": "auto", "reason_code": "BUSINESS_004", "reason": "Opted out" })
        }
        ("message", "blocked") => {
            json!({ "channel": "auto", "reason_code": "BUSINESS_003", "reason": "No balance" })
        }
        ("message", "scheduled" | "cancelled") => json!({ "channel": "sent", "scheduled_at": now }),
        ("templates", "rejected") => json!({ "reason": "Promotional wording" }),
        ("templates", "category_updated") => {
            json!({ "category": "MARKETING" })
        }
        ("templates", "quality_updated") => json!({ "status": "APPROVED" }),
        ("contact", "opt_in") => json!({ "text": "START" }),
        ("contact", "opt_out") => json!({ "text": "STOP" }),
        ("contact", "help") => json!({ "text": "HELP" }),
        ("contact", _) => json!({ "text": "TRACK", "template_id": fresh_id() }),
        ("channel", "activated") => json!({ "status": "ACTIVE" }),
        ("channel", "submitted") => {
            json!({ "status": "PENDING_REVIEW", "reason_code": "CHANNEL_009" })
        }
        ("channel", "changes_requested") => {
            json!({ "status": "ACTION_NEEDED", "reason_code": "CHANNEL_002", "reason": "A document is missing" })
        }
        ("channel", "approved") => json!({ "status": "PROVISIONING" }),
        ("channel", "deactivated") => json!({ "status": "INACTIVE" }),
        ("channel", "rejected") => json!({ "reason": "A document is missing" }),
        ("link", "clicked") => {
            json!({ "request_method": "GET", "status_code": 302, "traffic_class": "likely_human" })
        }
        ("link", "downloaded") => {
            json!({ "link_kind": "file", "status_code": 200, "bytes_served": 48_213 })
        }
        ("call", "completed") => json!({ "duration_seconds": 42, "price": 0.012 }),
        ("call", "failed") => json!({ "reason": "no_answer" }),
        ("call", "recording_ready") => json!({ "recording_id": fresh_id() }),
        ("call", "agent_connected") => {
            json!({ "mode": "agent", "agent_id": format!("agent_{}", fresh_id()) })
        }
        _ => Value::Null,
    };
    if let (Some(payload), Value::Object(particulars)) = (payload.as_object_mut(), particulars) {
        payload.extend(particulars);
    }
    payload
}
