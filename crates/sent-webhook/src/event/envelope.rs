//! Reads every form of envelope, and decides the event's name.

use jiff::Timestamp;

use super::{Payload, family::Body};
use crate::json::Object;

pub(super) struct Envelope {
    pub(super) name: String,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) request_id: Option<String>,
    /// `None` if the family is known, and its required field is missing.
    pub(super) payload: Option<Payload>,
}

impl Envelope {
    pub(super) fn read(object: &Object) -> Self {
        let word = |name| object.field(name).text().filter(|word| !word.is_empty());
        // `sub_type` is an older form, and `type` is a voice callback's.
        let given = ["event", "sub_type", "type"].into_iter().find_map(word);
        let (prefix, action) = match given.map(|name| (name, name.split_once('.'))) {
            Some((_, Some((prefix, action)))) => (Some(prefix), Some(action)),
            Some((bare, None)) => (None, Some(bare)),
            None => (None, None),
        };
        let timestamp = object.field("timestamp").get();
        let fields = object
            .objects("payload")
            .next()
            .or_else(|| object.objects("value").next_back());
        let fields = fields.unwrap_or_default();
        let body = Body {
            fields: &fields,
            action,
            emitted_at: timestamp,
        };

        let stated = word("field");
        let (family, payload) = match stated.or(prefix).map(|family| Payload::read(family, &body)) {
            Some((family, payload)) => (Some(family), payload),
            None => (None, Some(Payload::Unknown)),
        };
        // A voice callback is no call event, though its type starts with `call.`.
        let is_callback = stated.is_none() && object.field("type").is_present();
        let payload = payload.or(is_callback.then_some(Payload::Unknown));

        let name = match (family, prefix, action) {
            (Some(family), None, Some(action)) => format!("{family}.{action}"),
            (Some(family), _, None) => match payload.as_ref().and_then(Payload::implied_action) {
                Some(action) => format!("{family}.{}", action.to_ascii_lowercase()),
                None => family.to_owned(),
            },
            _ => given.unwrap_or("unknown").to_owned(),
        };
        Self {
            name,
            timestamp,
            request_id: object.field("request_id").get(),
            payload,
        }
    }
}
