//! Reads every form of envelope, and its payload's fields, in one pass.

use std::fmt;

use jiff::Timestamp;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::fields::{Field, Fields, StringBytes};

#[derive(Default)]
pub(super) struct Envelope<'a> {
    field: Option<&'a RawValue>,
    event: Option<&'a RawValue>,
    sub_type: Option<&'a RawValue>,
    callback_type: Option<&'a RawValue>,
    timestamp: Option<&'a RawValue>,
    request_id: Option<&'a RawValue>,
    fields: Fields<'a>,
    fields_from: Option<Key>,
    skip_payload: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Field,
    Event,
    SubType,
    Type,
    Timestamp,
    RequestId,
    Payload,
    Value,
    Other,
}

impl Key {
    fn find(key: &[u8]) -> Self {
        match key {
            b"field" => Self::Field,
            b"event" => Self::Event,
            b"sub_type" => Self::SubType,
            b"type" => Self::Type,
            b"timestamp" => Self::Timestamp,
            b"request_id" => Self::RequestId,
            b"payload" => Self::Payload,
            b"value" => Self::Value,
            _ => Self::Other,
        }
    }
}

impl<'a> Envelope<'a> {
    pub(super) fn read(&mut self, json: &'a str) -> serde_json::Result<()> {
        self.read_once(json).or_else(|_| {
            // serde refuses some scalars that are good JSON, such as `"payload": 1e999`.
            *self = Self {
                skip_payload: true,
                ..Self::default()
            };
            self.read_once(json)
        })
    }

    fn read_once(&mut self, json: &'a str) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        deserializer.deserialize_map(self)?;
        deserializer.end()
    }

    pub(super) fn family(&self) -> Field<'a> {
        Field::new("field", self.field)
    }

    /// The places where a name may be, best first. `type` is a voice callback's.
    pub(super) fn names(&self) -> [Field<'a>; 3] {
        [
            Field::new("event", self.event),
            Field::new("sub_type", self.sub_type),
            Field::new("type", self.callback_type),
        ]
    }

    pub(super) fn timestamp(&self) -> Option<Timestamp> {
        Field::new("timestamp", self.timestamp).time()
    }

    pub(super) fn request_id(&self) -> Option<String> {
        Field::new("request_id", self.request_id).string()
    }

    /// The payload's fields: all absent, if there is no payload.
    pub(super) fn fields(&self) -> &Fields<'a> {
        &self.fields
    }
}

impl<'de> Visitor<'de> for &mut Envelope<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key_seed(StringBytes(Key::find))? {
            let wanted = !self.skip_payload && self.fields_from != Some(Key::Payload);
            match key {
                Key::Field => self.field = Some(map.next_value()?),
                Key::Event => self.event = Some(map.next_value()?),
                Key::SubType => self.sub_type = Some(map.next_value()?),
                Key::Type => self.callback_type = Some(map.next_value()?),
                Key::Timestamp => self.timestamp = Some(map.next_value()?),
                Key::RequestId => self.request_id = Some(map.next_value()?),
                // An object under `payload` wins over one under `value`, whichever comes first.
                Key::Payload | Key::Value if wanted => {
                    let earlier = self.fields_from.map(|_| std::mem::take(&mut self.fields));
                    if map.next_value_seed(&mut self.fields)? {
                        self.fields_from = Some(key);
                    } else if let Some(earlier) = earlier {
                        self.fields = earlier;
                    }
                }
                Key::Payload | Key::Value | Key::Other => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}
