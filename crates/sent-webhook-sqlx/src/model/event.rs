use bytes::Bytes;
use jiff::Timestamp;
use sent_webhook::{
    Delivery, Event,
    dedupe::{Key, Keys},
    internal::{self, ReceiverDescription},
};

use super::{Place, json};
use crate::{
    database::{FromSql, Row},
    error::Result,
};

/// How a row came to be in the inbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    Delivery,
    /// It was recovered from Sent's delivery log.
    Log,
    Outcome,
    Send,
}

impl Origin {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Delivery => "delivery",
            Self::Log => "log",
            Self::Outcome => "outcome",
            Self::Send => "send",
        }
    }
}

impl FromSql for Origin {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        let stored = row.text(column)?;
        let all = [Self::Delivery, Self::Log, Self::Outcome, Self::Send];
        Ok(all
            .into_iter()
            .find(|origin| stored == Some(origin.as_str())))
    }
}

/// A row that has yet to be stored.
#[derive(Clone)]
pub(crate) struct NewEvent {
    pub(crate) keys: Keys,
    pub(crate) origin: Origin,
    pub(crate) namespace: String,
    pub(crate) event_id: Option<String>,
    pub(crate) signed_id: String,
    pub(crate) body: Bytes,
    /// The body, if it is an event.
    pub(crate) event: Option<Event>,
    pub(crate) place: Place,
    pub(crate) receiver: Option<ReceiverDescription>,
    /// For a text, the keys of its delivery alone, under which an upgraded database may have it.
    pub(crate) delivery_keys: Option<Keys>,
}

impl NewEvent {
    /// A job of our own making. Its body is an array, so that nothing reads it as an event.
    pub(crate) fn own(
        origin: Origin,
        namespace: &str,
        key: Key,
        contact: Option<&str>,
        contents: &impl serde::Serialize,
    ) -> Self {
        Self {
            keys: Keys::new(key, key),
            origin,
            namespace: namespace.to_owned(),
            event_id: None,
            signed_id: format!("{}.1.job", origin.as_str()),
            body: json::write(&[contents]).into(),
            event: None,
            receiver: None,
            delivery_keys: None,
            place: Place::at(namespace, contact, key, Timestamp::now()),
        }
    }

    pub(crate) fn of_delivery(delivery: &Delivery) -> Self {
        let keys = delivery.keys();
        let event = delivery.event().ok();
        let by_id = delivery
            .event_id()
            .map(|id| Key::of_event_id(delivery.namespace(), id));
        let delivery_keys = by_id.filter(|&key| key == keys.signed());
        Self {
            receiver: ReceiverDescription::of_delivery(delivery),
            delivery_keys: delivery_keys.map(|key| Keys::new(key, internal::signed_key(delivery))),
            keys,
            origin: Origin::Delivery,
            namespace: delivery.namespace().to_owned(),
            event_id: delivery.event_id().map(str::to_owned),
            signed_id: delivery.signed_id().to_owned(),
            body: delivery.body().clone(),
            event: event.cloned(),
            place: Place::of(delivery.namespace(), event, keys.event(), Timestamp::now()),
        }
    }
}
