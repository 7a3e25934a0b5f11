//! Which of two events is the newer. Users store these keys, so their derivation never changes.

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Contact, Inbound, Message, key::folded};

impl Message {
    /// Sorts the statuses of one message by time, in whole seconds. It fits a `BIGINT`.
    ///
    /// **It does not decide a message's status.** A failure that is reported after the delivery
    /// has the greater key, and so does one in the same second as its reroute. Use
    /// [`MessageState`](crate::ledger::MessageState) for that.
    ///
    /// The time is `updated_at`, else the envelope's. Within one second the order is: any other
    /// status, queued, scheduled, routed, sent, failed, cancelled, blocked, filtered, delivered,
    /// read. An event with no time at all counts as older than any that has one.
    ///
    /// ```
    /// use sent_webhook::{Event, Payload};
    ///
    /// let order_key = |status: &str| {
    ///     let body = serde_json::json!({ "field": "message", "payload": {
    ///         "message_id": "m-1", "message_status": status, "updated_at": "2026-05-04T08:30:00Z",
    ///     }});
    ///     match Event::from_slice(body.to_string().as_bytes()).unwrap().payload() {
    ///         Payload::Message(message) => message.order_key(),
    ///         _ => unreachable!(),
    ///     }
    /// };
    /// assert!(order_key("SENT") < order_key("DELIVERED"));
    /// ```
    pub fn order_key(&self) -> i64 {
        let details = json!([
            folded(Some(&self.status)),
            folded(self.channel.as_ref()),
            self.reason_code,
        ]);
        order_key(
            self.updated_at.or(self.emitted_at),
            self.status.rank(),
            &details,
        )
    }
}

impl Inbound {
    /// Orders the messages of a conversation, as [`Message::order_key`] does statuses.
    ///
    /// The time is `received_at`, else `updated_at`, else the envelope's. **It does not decide the
    /// order within one second**: [`Event::occurred_at`](super::Event::occurred_at) has the fractions.
    pub fn order_key(&self) -> i64 {
        let time = self.written_at();
        order_key(time, 0, &json!([self.message_id, self.text]))
    }
}

impl Contact {
    /// Orders the events of one contact, as [`Message::order_key`] does statuses.
    ///
    /// The time is the envelope's. Within one second, opted out beats opted in.
    ///
    /// **It does not decide consent.** An opt-out with no time has the lowest key, and a STOP can
    /// come with no contact event. Use [`ConsentState`](crate::ledger::ConsentState) for that.
    pub fn order_key(&self) -> i64 {
        let details = json!([self.message_id, folded(self.channel.as_ref())]);
        order_key(self.emitted_at, self.opt_out.into(), &details)
    }
}

/// Seconds, then four bits of rank, then sixteen of a hash that settles the remaining ties the
/// same way in any order of arrival. Times until the year 2242 stay exact in a JSON number.
fn order_key(time: Option<Timestamp>, rank: u8, details: &Value) -> i64 {
    let second = time.map_or(0, |time| time.as_second().max(0));
    let [a, b, ..]: [u8; 32] = Sha256::digest(details.to_string()).into();
    (second << 20) + (i64::from(rank) << 16) + i64::from(u16::from_be_bytes([a, b]))
}
