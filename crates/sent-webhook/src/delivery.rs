use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use arrayvec::ArrayVec;
use bytes::Bytes;
use jiff::Timestamp;

use crate::{
    Event, Fingerprint, Payload, WebhookVersion,
    dedupe::{Key, Keys},
    event::InvalidJson,
    headers::SignedHeaders,
};

/// A request whose signature and time were verified. Only a [`Verifier`](crate::Verifier), alone
/// or inside a [`Receiver`](crate::Receiver), makes one.
///
/// Clones are cheap. `Debug` leaves the body out, since bodies hold one-time codes.
///
/// Ids are printable ASCII: any other byte of their headers, a quote or a backslash is escaped.
///
/// ```
/// use sent_webhook::{Secret, Signer, Verifier};
///
/// let secret = Secret::generate()?;
/// let body = r#"{"field":"link","event":"link.clicked","payload":{"record_id":"r-1"}}"#;
/// let headers = Signer::new(secret.clone()).sign("msg_1", body.as_bytes())?;
///
/// let delivery = Verifier::new(secret).verify(&headers, body)?;
/// assert_eq!(delivery.event_id(), Some("msg_1"));
/// assert_eq!(delivery.body(), body);
/// assert_eq!(delivery.event()?.name(), "link.clicked");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Delivery(Arc<Inner>);

struct Inner {
    proof: Proof,
    version: WebhookVersion,
    signed_id: Id,
    unsigned_event_id: Option<Id>,
    body: Bytes,
    origin: Origin,
    event: OnceLock<Result<Event, InvalidJson>>,
    store_failed: AtomicBool,
}

/// An id as text. Sent's own are short and plain, and need no allocation.
enum Id {
    Plain(ArrayVec<u8, 40>),
    /// Escaping keeps distinct ids distinct, and makes each safe in a log or a text column.
    Escaped(String),
}

impl Id {
    fn new(id: &[u8]) -> Self {
        let is_plain = |&byte: &u8| (b'('..=b'~').contains(&byte) & (byte != b'\\');
        // With no early exit, this takes many bytes at a time.
        let plain = id.iter().fold(true, |plain, byte| plain & is_plain(byte));
        match id.try_into() {
            Ok(bytes) if plain => Self::Plain(bytes),
            _ => Self::Escaped(id.escape_ascii().to_string()),
        }
    }

    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Escaped(text) => text.as_bytes(),
        }
    }

    fn as_str(&self) -> &str {
        // It is ASCII.
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

/// What a verifier found.
pub(crate) struct Proof {
    pub(crate) signed_at: Timestamp,
    pub(crate) secret_index: usize,
    pub(crate) secret_fingerprint: Fingerprint,
}

pub(crate) type EventKeyFn = dyn Fn(&Event) -> Option<String> + Send + Sync;

/// What a delivery takes from the receiver that admitted it.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub(crate) receiver: Option<u64>,
    pub(crate) namespace: Option<Arc<str>>,
    /// The end of the namespace, if the receiver has tenants.
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) event_key: Option<Arc<EventKeyFn>>,
}

impl Delivery {
    pub(crate) fn new(proof: Proof, headers: &SignedHeaders, body: Bytes, origin: Origin) -> Self {
        Self(Arc::new(Inner {
            proof,
            version: headers.version,
            signed_id: Id::new(headers.id),
            unsigned_event_id: headers.event_id.map(Id::new),
            body,
            origin,
            event: OnceLock::new(),
            store_failed: AtomicBool::new(false),
        }))
    }

    /// The body, exactly as it arrived.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// The event, parsed on first use.
    ///
    /// # Errors
    ///
    /// The body is no JSON object.
    pub fn event(&self) -> Result<&Event, InvalidJson> {
        let parse = || Event::from_bytes(self.0.body.clone());
        self.0
            .event
            .get_or_init(parse)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// The event, only if someone has asked for it.
    pub(crate) fn parsed(&self) -> Option<&Result<Event, InvalidJson>> {
        self.0.event.get()
    }

    /// The webhook version that the headers belong to.
    pub fn version(&self) -> WebhookVersion {
        self.0.version
    }

    /// The event's id, the same on every attempt.
    ///
    /// On version 1 it is not signed, and older deliveries have none.
    pub fn event_id(&self) -> Option<&str> {
        match self.0.version {
            WebhookVersion::V1 => self.0.unsigned_event_id.as_ref().map(Id::as_str),
            WebhookVersion::V2 => Some(self.signed_id()),
        }
    }

    /// The id under the signature: the endpoint's on version 1, the event's on version 2.
    pub fn signed_id(&self) -> &str {
        self.0.signed_id.as_str()
    }

    /// When this attempt was signed. Each retry is signed anew.
    pub fn signed_at(&self) -> Timestamp {
        self.0.proof.signed_at
    }

    /// The position, from 0, of the first secret that matched.
    pub fn secret_index(&self) -> usize {
        self.0.proof.secret_index
    }

    /// The fingerprint of that secret. When an old one stops appearing, it can be retired.
    pub fn secret_fingerprint(&self) -> Fingerprint {
        self.0.proof.secret_fingerprint
    }

    /// The receiver's or the tenant's namespace: empty unless one was set.
    pub fn namespace(&self) -> &str {
        self.0.origin.namespace.as_deref().unwrap_or_default()
    }

    /// The tenant's own name, without the receiver's namespace.
    pub fn tenant(&self) -> Option<&str> {
        self.0.origin.tenant.as_deref()
    }

    /// The two keys that recognise a copy of this delivery.
    pub fn keys(&self) -> Keys {
        let namespace = self.namespace();
        let signed = self.signed_key();
        let by_id = self.event_id().map(|id| Key::of_event_id(namespace, id));
        let Ok(event) = self.event() else {
            return Keys::new(
                by_id.unwrap_or_else(|| Key::of_body(namespace, self.body())),
                signed,
            );
        };
        if let Some(supplied) = self.0.origin.event_key.as_ref().and_then(|key| key(event)) {
            return Keys::new(Key::of_event_key(namespace, &supplied), signed);
        }
        // A text's id is signed, so it catches a replay too.
        if let Some(text) = text_key(namespace, event) {
            return Keys::new(text, by_id.unwrap_or(signed));
        }
        // With no id and no time, a template's second approval looks like a retry of its first.
        let can_recur =
            event.occurred_at().is_none() && !matches!(event.payload(), Payload::Call(_));
        let which = match by_id {
            Some(key) => key,
            None if can_recur => Key::of_event_key(namespace, &signed.to_string()),
            None => Key::of_event_key(namespace, &event.key()),
        };
        Keys::new(which, signed)
    }

    pub(crate) fn signed_key(&self) -> Key {
        // With no time in the body, only the signing time tells two like events apart.
        let is_timeless = self.event().ok().and_then(Event::timestamp).is_none();
        let signed_at = is_timeless.then(|| self.signed_at());
        Key::of_signed(
            self.namespace(),
            self.0.signed_id.as_bytes(),
            signed_at,
            self.body(),
        )
    }

    /// Whether the dedupe store failed, so that the handler runs though this may be a duplicate
    /// or a replay. See [`OnStoreFailure`](crate::receiver::OnStoreFailure).
    pub fn store_failed(&self) -> bool {
        self.0.store_failed.load(Ordering::Relaxed)
    }

    pub(crate) fn set_store_failed(&self) {
        self.0.store_failed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn receiver(&self) -> Option<u64> {
        self.0.origin.receiver
    }
}

/// The key of a text that has a `message_id`, which is the same whatever brought it.
pub fn text_key(namespace: &str, event: &Event) -> Option<Key> {
    let Payload::Inbound(text) = event.payload() else {
        return None;
    };
    let has_id = text.message_id.as_ref().is_some_and(|id| !id.is_empty());
    has_id.then(|| Key::of_event_key(namespace, &event.key()))
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("version", &self.version())
            .field("namespace", &self.namespace())
            .field("event_id", &self.event_id())
            .field("signed_id", &self.signed_id())
            .field("signed_at", &self.signed_at())
            .field("secret_fingerprint", &self.secret_fingerprint())
            .field("body_len", &self.body().len())
            .finish_non_exhaustive()
    }
}
