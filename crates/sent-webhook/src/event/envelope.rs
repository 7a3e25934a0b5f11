//! Reads every form of envelope, and its payload's fields, in one pass.

use jiff::Timestamp;

use super::{
    fields::{Field, Fields},
    members::{Cursor, Json},
};

#[derive(Default)]
pub(super) struct Envelope<'a> {
    field: Option<Json<'a>>,
    event: Option<Json<'a>>,
    sub_type: Option<Json<'a>>,
    callback_type: Option<Json<'a>>,
    timestamp: Option<Json<'a>>,
    request_id: Option<Json<'a>>,
    fields: Fields<'a>,
}

impl<'a> Envelope<'a> {
    /// Gives `None` if `json` is anything but one object.
    pub(super) fn read(&mut self, json: &'a str) -> Option<()> {
        let (mut cursor, mut has_payload, mut has_value) = (Cursor::new(json), false, false);
        cursor.object(|key, cursor| {
            let slot = match key {
                "field" => &mut self.field,
                "event" => &mut self.event,
                "sub_type" => &mut self.sub_type,
                "type" => &mut self.callback_type,
                "timestamp" => &mut self.timestamp,
                "request_id" => &mut self.request_id,
                // An object under `payload` wins over one under `value`, whichever comes first.
                "payload" | "value" if !has_payload && cursor.peek()? == b'{' => {
                    if has_value {
                        self.fields = Fields::default();
                    }
                    (has_payload, has_value) = (key == "payload", key == "value");
                    return self.fields.read(cursor);
                }
                _ => &mut None,
            };
            *slot = Some(cursor.value()?);
            Some(())
        })?;
        cursor.peek().is_none().then_some(())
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
