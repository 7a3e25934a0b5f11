//! A whole body as a `serde_json::Value`, read as leniently as an event is.

use serde_json::{Value, value::RawValue};

use super::{Json, raw};

/// Anything deeper stays text.
const MAX_DEPTH: usize = 64;

/// Gives `None` if it is no JSON. Text is what an event's fields have for it, and a number that is
/// out of range becomes a string.
pub fn json_value(body: &[u8]) -> Option<Value> {
    let json = str::from_utf8(body).ok()?;
    let json = json.strip_prefix('\u{feff}').unwrap_or(json);
    if let Ok(value) = json.parse() {
        return Some(value);
    }
    let whole: &RawValue = serde_json::from_str(json).ok()?;
    Some(convert(&raw::read_value(whole.get()), MAX_DEPTH))
}

fn convert(json: &Json, depth: usize) -> Value {
    match json {
        Json::Raw(json) => convert_raw(json, depth).unwrap_or_else(|| json.as_ref().into()),
        Json::Object(object) => {
            let members = object.0.iter();
            members
                .map(|(name, value)| (name.as_ref(), convert(value, depth)))
                .collect()
        }
        Json::Null | Json::Text(_) | Json::Damaged(_) => json.text().into(),
    }
}

fn convert_raw(json: &str, depth: usize) -> Option<Value> {
    let depth = depth.checked_sub(1)?;
    match json.as_bytes().first()? {
        b'{' => Some(convert(&Json::Object(raw::read(json)?), depth)),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            let items = items.into_iter().map(|item| raw::read_value(item.get()));
            Some(items.map(|item| convert(&item, depth)).collect())
        }
        _ => json.parse().ok(),
    }
}

#[test]
fn it_reads_what_an_event_does() {
    let body = br#"{"event":"message.received","payload":{"inbound_number":"+15555550142","text":"a\ud83d","n":[1e999,2,null]}}"#;
    let event = crate::Event::from_slice(body).unwrap();
    let crate::Payload::Inbound(inbound) = event.payload() else {
        panic!("not typed");
    };
    let payload = &json_value(body).unwrap()["payload"];
    assert_eq!(payload["text"].as_str(), inbound.text.as_deref());
    assert_eq!(payload["n"], serde_json::json!(["1e999", 2, null]));

    let deep = format!("\u{feff}{}1{}", "[".repeat(9999), "]".repeat(9999));
    assert!(json_value(deep.as_bytes()).is_some());
    assert_eq!(json_value(b"{"), None);
}
