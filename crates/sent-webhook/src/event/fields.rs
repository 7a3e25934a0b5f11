//! Fields, held as unparsed JSON until a family asks for them, and then read leniently.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;

use super::members::{Cursor, Json};

/// Declares every payload field that any family reads, so that one pass finds them all before
/// the family is known.
macro_rules! fields {
    ($($name:ident)*) => {
        #[derive(Clone, Copy)]
        #[expect(non_camel_case_types, reason = "each is spelled as on the wire")]
        pub(super) enum Name {
            $($name,)*
        }

        const NAMES: &[&str] = &[$(stringify!($name),)*];

        impl Name {
            fn find(key: &str) -> Option<Self> {
                match key {
                    $(stringify!($name) => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

fields! {
    message_id account_id channel updated_at message_status outbound_number template_id
    template_name agent_id body reason reason_code schedule_reason scheduled_at parent_message_id
    inbound_number text received_at media referral from to provider
    url mime_type size_bytes hash_sha256
    whatsapp_template_id status language category auto_reply_action
    contact_id opt_out source
    country number_type sender_value compliance
    record_id link_kind occurred_at traffic_class device browser access_country access_outcome
    referrer_host request_method status_code bytes_served reference_key customer_id
    sender_profile_id
    call_id number mode duration_seconds price recording_id
}

/// The known fields of one JSON object.
pub(super) struct Fields<'a>([Option<Json<'a>>; NAMES.len()]);

impl Default for Fields<'_> {
    fn default() -> Self {
        Self([None; NAMES.len()])
    }
}

impl<'a> Fields<'a> {
    pub(super) fn read(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        cursor.object(|key, cursor| {
            let value = cursor.value()?;
            if let Some(name) = Name::find(key) {
                self.0[name as usize] = Some(value);
            }
            Some(())
        })
    }

    #[inline]
    pub(super) fn get(&self, name: Name) -> Field<'a> {
        Field::new(NAMES[name as usize], self.0[name as usize])
    }
}

/// One field's JSON. Absent and null are alike.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    name: &'static str,
    json: Option<Json<'a>>,
}

impl<'a> Field<'a> {
    #[inline]
    pub(super) fn new(name: &'static str, json: Option<Json<'a>>) -> Self {
        let json = json.filter(|json| json.source != "null");
        Self { name, json }
    }

    pub(super) fn is_present(self) -> bool {
        self.json.is_some()
    }

    #[inline]
    pub(super) fn read<T>(self, convert: impl FnOnce(Json<'a>) -> Option<T>) -> Option<T> {
        let value = convert(self.json?);
        if value.is_none() {
            warn(self.name);
        }
        value
    }

    #[inline]
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        self.read(Json::text)
    }

    #[inline]
    pub(super) fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    /// A field that the payload cannot do without. As a number, it still names the same thing.
    pub(super) fn id(self) -> Option<String> {
        self.digits().filter(|id| !id.is_empty())
    }

    /// Text, or a whole number as its digits.
    pub(super) fn digits(self) -> Option<String> {
        let number = |json: &'a str| json.parse::<i128>().is_ok().then_some(json.into());
        self.read(|json| json.text().or_else(|| number(json.source)))
            .map(Cow::into_owned)
    }

    pub(super) fn open_set<T: for<'s> From<&'s str>>(self) -> Option<T> {
        let text = self.text().filter(|text| !text.is_empty())?;
        Some(T::from(&text))
    }

    pub(super) fn time(self) -> Option<Timestamp> {
        self.read(|json| json.text()?.parse().ok())
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        self.read(|json| serde_json::from_str(json.source).ok())
    }
}

#[cold]
fn warn(field: &str) {
    tracing::warn!(field, "ignored a field of an unexpected type");
}
