use sent_webhook::{
    Event, Payload,
    event::{Channel, MessageStatus, TemplateStatus},
    testing::Sample,
};
use serde_json::{Value, json};

use crate::event;

fn family(event: &Event) -> &'static str {
    match event.payload() {
        Payload::Message(_) => "message",
        Payload::Inbound(_) => "inbound",
        Payload::Template(_) => "templates",
        Payload::Contact(_) => "contact",
        Payload::Channel(_) => "channel",
        Payload::Link(_) => "link",
        Payload::Call(_) => "call",
        _ => "unknown",
    }
}

#[test]
fn every_sample_has_its_name_and_family_and_fresh_ids() {
    for name in Sample::names() {
        let [a, b] = [(); 2].map(|()| Sample::new(name).unwrap());
        let expected = match name {
            "message.received" => "inbound",
            _ => name.split('.').next().unwrap(),
        };
        assert_eq!((a.event().name(), family(&a.event())), (name, expected));
        assert_ne!(a.event_id(), b.event_id());
        assert_ne!(a.event().key(), b.event().key(), "{name}");
    }
}

#[test]
fn every_envelope_form_gives_the_same_message() {
    let payload = json!({ "message_id": "m-1", "message_status": "READ", "channel": "rcs" });
    for body in [
        json!({ "field": "message", "event": "message.read", "payload": payload }),
        json!({ "field": "message", "event": "message.read", "value": payload }),
        json!({ "field": "message", "sub_type": "message.read", "payload": payload }),
        json!({ "field": "message", "event": "read", "payload": payload }),
        json!({ "field": "messages", "payload": payload }),
        json!({ "field": " MESSAGE", "payload": payload }),
        json!({ "field": "message", "event": null, "payload": null, "value": payload }),
        json!({ "event": "message.read", "payload": payload, "value": { "message_id": "x" } }),
    ] {
        let event = event(body);
        let Payload::Message(message) = event.payload() else {
            panic!("{}", event.json());
        };
        assert_eq!(event.name(), "message.read");
        assert_eq!(message.message_id, "m-1");
        assert_eq!(message.status, MessageStatus::READ);
        assert_eq!(message.channel, Some(Channel::RCS));
    }
}

#[test]
fn the_older_inbound_and_template_forms_are_typed() {
    let inbound = event(
        json!({ "field": "message", "sub_type": "message.received", "payload": {
            "from": "+12025550143", "to": "+12025550100", "provider": "carrier", "text": "STOP",
        }}),
    );
    let Payload::Inbound(inbound) = inbound.payload() else {
        panic!("{inbound:?}");
    };
    assert_eq!(inbound.inbound_number, "+12025550143");
    assert_eq!(inbound.outbound_number.as_deref(), Some("+12025550100"));
    assert_eq!(inbound.message_id, None);

    let template = event(json!({ "field": "templates", "payload": {
        "template_id": "t-1", "status": "paused",
    }}));
    assert_eq!(template.name(), "templates.paused");
    let paused = Some(TemplateStatus::PAUSED);
    assert!(matches!(template.payload(), Payload::Template(t) if t.status == paused));
}

/// Each field's value is its own name, so one that is read from the wrong key shows.
#[test]
fn text_fields_come_from_the_keys_of_their_names() {
    for (name, fields) in [
        (
            "message.failed",
            "message_id channel account_id outbound_number template_id template_name agent_id \
             body reason reason_code schedule_reason",
        ),
        (
            "message.received",
            "inbound_number outbound_number message_id text channel account_id provider",
        ),
        (
            "templates.paused",
            "template_id status template_name whatsapp_template_id language category channel \
             reason auto_reply_action account_id",
        ),
        (
            "contact.opt_out",
            "contact_id source from to text channel message_id template_id agent_id account_id",
        ),
        (
            "channel.approved",
            "channel status country number_type sender_value reason reason_code account_id",
        ),
        (
            "link.clicked",
            "record_id link_kind message_id channel traffic_class device browser access_country \
             access_outcome referrer_host request_method reference_key customer_id \
             sender_profile_id",
        ),
        (
            "call.failed",
            "call_id number channel mode agent_id reason recording_id account_id",
        ),
    ] {
        let payload: Value = fields.split(' ').map(|field| (field, field)).collect();
        let event = event(json!({ "event": name, "payload": payload }));
        let shown = format!("{:#?}", event.payload());
        let shown = shown
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace("Some( ", "");
        for field in fields.split(' ') {
            assert!(
                shown.contains(&format!(" {field}: \"{field}\"")),
                "{field} in {shown}"
            );
        }
    }
}

#[test]
fn numbers_times_and_attachments_are_typed() {
    let inbound = Sample::new("message.received").unwrap();
    let media = json!([{ "url": "u", "mime_type": "image/png", "size_bytes": 7 }, 3]);
    let inbound = inbound
        .with("media", media)
        .with("referral", json!([1]))
        .with("received_at", "2026-05-04T10:30:00+02:00");
    let Payload::Inbound(inbound) = inbound.event().payload().clone() else {
        panic!("not inbound");
    };
    assert_eq!(inbound.received_at, Some(crate::time(1_777_883_400)));
    assert_eq!(inbound.referral, Some(json!([1])));
    assert_eq!(inbound.media.len(), 1);
    assert_eq!(inbound.media[0].size_bytes, Some(7));

    let call = Sample::new("call.completed").unwrap().event();
    let cost = (Some(42), Some(0.012));
    assert!(matches!(call.payload(), Payload::Call(c) if (c.duration_seconds, c.price) == cost));
}

#[test]
fn no_event_is_lost_because_an_optional_field_changed_type() {
    let required = ["record_id", "call_id", "inbound_number"];
    for name in Sample::names() {
        let sample = Sample::new(name).unwrap();
        let kind = family(&sample.event());
        let body: Value = serde_json::from_slice(&sample.body()).unwrap();
        for field in body["payload"].as_object().unwrap().keys() {
            let gives_meaning = required.contains(&&**field)
                || matches!(
                    (kind, &**field),
                    ("message", "message_id")
                        | ("templates", "template_id")
                        | ("channel", "channel")
                )
                || (field == "opt_out" && !name.starts_with("contact.opt_"));
            for value in [json!(null), json!(1.5), json!([]), json!({ "a": [1] })] {
                let event = sample.clone().with(field, value).event();
                let expected = if gives_meaning { "unknown" } else { kind };
                assert_eq!((event.name(), family(&event)), (name, expected), "{field}");
            }
        }
    }
}

#[test]
fn what_is_not_known_keeps_its_text() {
    let sample = Sample::new("message.sent").unwrap();
    let sample = sample
        .with("message_status", "Expired")
        .with("channel", "fax");
    let event = sample.with("new_field", 1).event();
    let Payload::Message(message) = event.payload() else {
        panic!("{event:?}");
    };
    assert_eq!(message.status.as_str(), "Expired");
    assert_eq!(message.channel.as_ref().unwrap().as_str(), "fax");
    assert!(event.json().contains("new_field"));

    for (body, name) in [
        (
            r#"{"field":"agent","event":"agent.woke","payload":{}}"#,
            "agent.woke",
        ),
        (r#"{"type":"call.request"}"#, "call.request"),
        (r#"{"field":"message","payload":1e999}"#, "message"),
        (r#"{"field":7,"event":[],"timestamp":true}"#, "unknown"),
        ("\u{feff}{}", "unknown"),
    ] {
        let event = Event::from_slice(body.as_bytes()).unwrap();
        assert_eq!((event.name(), family(&event)), (name, "unknown"));
    }
}

#[test]
fn half_an_emoji_or_deep_nesting_loses_nothing() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let body = format!(
        r#"{{"event":"message.received","payload":{{"from":"1","text":"STOP\ud83d","referral":{deep}}}}}"#
    );
    let event = Event::from_slice(body.as_bytes()).unwrap();
    let Payload::Inbound(inbound) = event.payload() else {
        panic!("{event:?}");
    };
    assert!(inbound.text.as_ref().unwrap().starts_with("STOP"));
}

#[test]
fn only_an_object_parses_and_errors_quote_nothing() {
    for body in [
        &b""[..],
        b"\"481516\"",
        b"[481516]",
        b"{} 481516",
        b"\xff\xfe",
    ] {
        let error = Event::from_slice(body).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("481516"));
    }
}

#[test]
fn the_serde_form_is_the_original_json() {
    let json = r#"{"z": 1.10, "event":"call.answered","payload":{"call_id":"c"}}"#;
    let event: Event = serde_json::from_str(json).unwrap();
    assert_eq!(event.name(), "call.answered");
    assert_eq!(serde_json::to_string(&event).unwrap(), json);
    let value = serde_json::to_value(&event).unwrap();
    let again: Event = serde_json::from_value(value).unwrap();
    assert_eq!(again.payload(), event.payload());
}

#[test]
fn statuses_answer_what_users_ask() {
    let all = "queued routed sent delivered read failed scheduled cancelled filtered blocked new";
    let those = |test: fn(&MessageStatus) -> bool| {
        all.split(' ')
            .filter(|&word| test(&word.into()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let ending = "delivered read cancelled filtered blocked";
    assert_eq!(those(MessageStatus::is_final), ending);
    assert_eq!(those(MessageStatus::is_delivered), "delivered read");
    assert_eq!(those(MessageStatus::is_delivery_failure), "failed");
}
