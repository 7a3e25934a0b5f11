//! Keys are stored, so this derivation is a format: version 1, pinned by `tests/core/keys.rs`.

use std::fmt;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

/// Sixteen bytes that stand for an event or a signed request, within one namespace.
///
/// `Display` gives hex. [`Receiver::forget`](crate::Receiver::forget) has an example.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u8; 16]);

impl Key {
    /// The key of the event that has this [id](crate::Delivery::event_id).
    pub fn of_event_id(namespace: &str, event_id: &str) -> Self {
        Self::derive(b'i', &[namespace.as_bytes()], event_id.as_bytes())
    }

    /// The key of an event known by [`Event::key`](crate::Event::key), or by the text from
    /// [`event_key`](crate::receiver::Builder::event_key).
    pub fn of_event_key(namespace: &str, event_key: &str) -> Self {
        Self::derive(b'k', &[namespace.as_bytes()], event_key.as_bytes())
    }

    pub(crate) fn of_body(namespace: &str, body: &[u8]) -> Self {
        Self::derive(b'b', &[namespace.as_bytes()], body)
    }

    pub(crate) fn of_signed(
        namespace: &str,
        signed_id: &[u8],
        signed_at: Option<Timestamp>,
        body: &[u8],
    ) -> Self {
        let second = signed_at.map(|time| time.as_second().to_be_bytes());
        let second = second.as_ref().map_or(&[][..], |bytes| bytes);
        Self::derive(b's', &[namespace.as_bytes(), signed_id, second], body)
    }

    /// The first half of SHA-256 over the tag, each part behind its length, and the rest. The
    /// hash is cryptographic because one tenant must not be able to make another's key.
    fn derive(tag: u8, parts: &[&[u8]], rest: &[u8]) -> Self {
        let mut hash = Sha256::new();
        hash.update([tag]);
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        hash.update(rest);
        let digest: [u8; 32] = hash.finalize().into();
        Self(std::array::from_fn(|index| digest[index]))
    }

    /// A key as a store kept it.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The bytes for a store to keep.
    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}

/// A delivery's two keys. It is a duplicate when either is known.
///
/// One alone would not do. Version 1 does not sign its event id, so a captured request could be
/// replayed under a new one; and a retry need not be the same to the byte. An event key never
/// equals a signed key. The [module](super) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keys {
    event: Key,
    signed: Key,
}

impl Keys {
    /// Pairs two keys, for testing a store. Real ones come from
    /// [`Delivery::keys`](crate::Delivery::keys).
    pub fn new(event: Key, signed: Key) -> Self {
        Self { event, signed }
    }

    /// Which event it is.
    pub fn event(&self) -> Key {
        self.event
    }

    /// What was signed.
    pub fn signed(&self) -> Key {
        self.signed
    }

    pub(super) fn both(&self) -> [Key; 2] {
        [self.event, self.signed]
    }
}
