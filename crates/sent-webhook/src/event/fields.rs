//! Fields, held as unparsed JSON until a family asks for them, and then read leniently.

use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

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
            fn find(key: &[u8]) -> Option<Self> {
                $(if key == stringify!($name).as_bytes() {
                    return Some(Self::$name);
                })*
                None
            }
        }
    };
}

fields! {
    message_id account_id channel updated_at message_status outbound_number template_id
    template_name agent_id body reason reason_code schedule_reason scheduled_at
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
pub(super) struct Fields<'a>([Option<&'a RawValue>; NAMES.len()]);

impl Default for Fields<'_> {
    fn default() -> Self {
        Self([None; NAMES.len()])
    }
}

impl<'a> Fields<'a> {
    pub(super) fn get(&self, name: Name) -> Field<'a> {
        Field::new(NAMES[name as usize], self.0[name as usize])
    }
}

/// Reads a value of any type, and says whether it was an object.
impl<'de> DeserializeSeed<'de> for &mut Fields<'de> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! no_object {
    ($($method:ident($($type:ty)?))*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<bool, E> {
            Ok(false)
        })*
    };
}

impl<'de> Visitor<'de> for &mut Fields<'de> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        while let Some(name) = map.next_key_seed(StringBytes(Name::find))? {
            let value = map.next_value()?;
            if let Some(name) = name {
                self.0[name as usize] = Some(value);
            }
        }
        Ok(true)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<bool, A::Error> {
        IgnoredAny.visit_seq(seq).map(|_| false)
    }

    no_object! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }
}

/// Hands a JSON string to a function as bytes. Read as text, half a surrogate pair would fail
/// the whole parse, and cutting a message at a fixed length can leave one.
pub(super) struct StringBytes<F>(pub(super) F);

impl<'de, T, F: FnOnce(&[u8]) -> T> DeserializeSeed<'de> for StringBytes<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_bytes(self)
    }
}

impl<T, F: FnOnce(&[u8]) -> T> Visitor<'_> for StringBytes<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<T, E> {
        Ok(self.0(bytes))
    }
}

/// One field's JSON. Absent and null are alike.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    name: &'static str,
    json: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub(super) fn new(name: &'static str, raw: Option<&'a RawValue>) -> Self {
        let json = raw.map(RawValue::get).filter(|&json| json != "null");
        Self { name, json }
    }

    pub(super) fn is_present(self) -> bool {
        self.json.is_some()
    }

    pub(super) fn read<T>(self, convert: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = convert(self.json?);
        if value.is_none() {
            self.warn();
        }
        value
    }

    #[cold]
    fn warn(self) {
        tracing::warn!(field = self.name, "ignored a field of an unexpected type");
    }

    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        self.read(text)
    }

    pub(super) fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    /// A field that the payload cannot do without. As a number, it still names the same thing.
    pub(super) fn id(self) -> Option<String> {
        let number = |json: &'a str| json.parse::<i128>().is_ok().then_some(json.into());
        self.read(|json| text(json).or_else(|| number(json)))
            .filter(|id| !id.is_empty())
            .map(Cow::into_owned)
    }

    pub(super) fn open_set<T: for<'s> From<&'s str>>(self) -> Option<T> {
        let text = self.text().filter(|text| !text.is_empty())?;
        Some(T::from(&text))
    }

    pub(super) fn time(self) -> Option<Timestamp> {
        self.read(|json| text(json)?.parse().ok())
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        self.read(|json| serde_json::from_str(json).ok())
    }
}

fn text(json: &str) -> Option<Cow<'_, str>> {
    let quoted = json.strip_prefix('"')?.strip_suffix('"')?;
    if !quoted.contains('\\') {
        return Some(quoted.into());
    }
    StringBytes(|bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned().into())
        .deserialize(&mut serde_json::Deserializer::from_str(json))
        .ok()
}
