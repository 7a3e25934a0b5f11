//! A body parses exactly when `serde_json` finds an object, and is read as `serde_json` reads it.

#![no_main]

use sent_webhook::{Event, Payload};
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let event = Event::from_slice(input);
    let text = str::from_utf8(input).unwrap_or_default();
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let is_object =
        serde_json::from_str::<IgnoredAny>(text).is_ok() && text.trim_start().starts_with('{');
    assert_eq!(event.is_ok(), is_object);
    let Ok(event) = event else { return };

    assert_eq!(event.json(), text);
    assert!(!event.key().contains('\0'));
    let order_key = match event.payload() {
        Payload::Message(message) => message.order_key(),
        Payload::Inbound(inbound) => inbound.order_key(),
        Payload::Contact(contact) => contact.order_key(),
        _ => 0,
    };
    assert!(order_key >= 0);

    if let Ok(value) = text.parse::<Value>() {
        assert_eq!(event.request_id(), value["request_id"].as_str());
        // With a repeated `payload`, the two keep different ones.
        if let Payload::Inbound(inbound) = event.payload()
            && text.matches("payload").count() == 1
            && !text.contains("\\u00")
            && value["payload"].is_object()
        {
            assert_eq!(inbound.text.as_deref(), value["payload"]["text"].as_str());
        }
    }
});
