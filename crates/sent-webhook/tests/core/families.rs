//! Agent events, the newer fields, and what the samples hold.

use sent_webhook::{
    Event, Payload,
    event::{ChannelStatus, TemplateStatus},
    testing::Sample,
};

#[test]
fn an_agent_event_is_typed_whatever_its_name_and_keeps_its_key() {
    let event = Event::from_slice(
        br#"{"field":"agent","event":"agent.anything","payload":{
        "sequence":9007199254740993,"agent_version":"3","occurred_at":"2026-05-04T08:30:00.250Z",
        "contact_phone_number":"+15555550142","data":[1]}}"#,
    )
    .unwrap();
    let Payload::Agent(agent) = event.payload() else {
        panic!("{event:?}")
    };
    assert_eq!(
        (agent.sequence, agent.agent_version, &agent.data),
        (Some(9_007_199_254_740_993), None, &Some([1].into()))
    );
    assert_eq!(
        (
            event.contact(),
            event.occurred_at().unwrap().subsec_millisecond()
        ),
        (Some("+15555550142"), 250)
    );
    assert!(event.key().starts_with("sha256:"));
}

#[test]
fn a_sent_agent_is_apart_from_the_rcs_sender() {
    let with_ids = |name| {
        Sample::new(name)
            .unwrap()
            .with("agent_id", "rcs")
            .with("sent_agent_id", "a")
            .with("sent_instance_id", "i")
            .event()
    };
    let (sent, received) = (with_ids("message.sent"), with_ids("message.received"));
    let (Payload::Message(sent), Payload::Inbound(received)) = (sent.payload(), received.payload())
    else {
        panic!()
    };
    let ids = [
        &sent.agent_id,
        &sent.sent_agent_id,
        &sent.sent_instance_id,
        &received.sent_agent_id,
        &received.sent_instance_id,
    ];
    assert_eq!(
        ids.map(|id| id.as_deref().unwrap()),
        ["rcs", "a", "i", "a", "i"]
    );
}

#[test]
fn samples_have_only_published_values() {
    let payload = |name| Sample::new(name).unwrap().event().payload().clone();
    for (name, status) in [
        ("channel.submitted", Some(ChannelStatus::PENDING_REVIEW)),
        (
            "channel.changes_requested",
            Some(ChannelStatus::ACTION_NEEDED),
        ),
        ("channel.approved", Some(ChannelStatus::PROVISIONING)),
        ("channel.deactivated", Some(ChannelStatus::INACTIVE)),
        ("channel.removed", None),
    ] {
        assert!(
            matches!(payload(name), Payload::Channel(change) if change.status == status),
            "{name}"
        );
    }
    assert!(
        matches!(payload("templates.category_updated"), Payload::Template(t) if t.status == Some(TemplateStatus::CATEGORY_UPDATED))
    );
    assert!(
        matches!(payload("message.scheduled"), Payload::Message(m) if m.schedule_reason.is_none())
    );
    assert!(
        matches!(payload("message.blocked"), Payload::Message(m) if m.reason_code.as_deref() == Some("BUSINESS_003"))
    );
    assert!(matches!(payload("link.clicked"), Payload::Link(link) if link.record_id.len() == 8));
    assert!(
        matches!(payload("call.failed"), Payload::Call(call) if call.call_id.starts_with("call_") && call.mode.is_some())
    );
}

#[test]
fn a_logged_payload_has_no_number_or_text() {
    let samples = Sample::names()
        .map(|name| Sample::new(name).unwrap())
        .chain([Sample::agent("agent.step")]);
    for sample in samples {
        let event = sample
            .text("private")
            .with("reason", "private")
            .with("data", "private")
            .event();
        let payload = event.payload();
        let shown = format!("{payload:?} {0:?} {0:#?}", payload.redacted());
        assert!(
            shown.contains('{') && !shown.contains("private") && !shown.contains("+1202"),
            "{shown}"
        );
    }
}
