mod signatures;

use std::{fmt, str};

use self::signatures::Signatures;
use crate::{Rejection, RejectionKind};

const MAX_ID_BYTES: usize = 256;

pub(crate) const EVENT_ID: &str = "x-webhook-event-id";

/// A request's headers, whichever framework holds them.
///
/// It is implemented for [`http::HeaderMap`], and for slices and arrays of pairs:
///
/// ```
/// use sent_webhook::{RejectionKind, Secret, Verifier};
///
/// let headers = [("Webhook-Id", "msg_1"), ("Webhook-Timestamp", "1790000000")];
/// let rejection = Verifier::new(Secret::generate()?).verify(&headers, "{}").unwrap_err();
/// assert_eq!(rejection.to_string(), "The webhook-signature header is missing.");
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait Headers {
    /// Every header line: its name, in any case, and its value as it arrived.
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])>;
}

impl Headers for http::HeaderMap {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
    }
}

impl<K: AsRef<str>, V: AsRef<[u8]>> Headers for [(K, V)] {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.iter()
            .map(|(name, value)| (name.as_ref(), value.as_ref()))
    }
}

impl<K: AsRef<str>, V: AsRef<[u8]>, const N: usize> Headers for [(K, V); N] {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.as_slice().lines()
    }
}

/// Which of Sent's webhook versions a delivery's headers belong to.
///
/// `Display` gives the number. See [`Signer`](crate::Signer) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WebhookVersion {
    /// `x-webhook-*` headers. The signed id is the endpoint's, and the event's id is not signed.
    V1,
    /// `webhook-*` or `svix-*` headers. The signed id is the event's.
    V2,
}

impl fmt::Display for WebhookVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V1 => "1",
            Self::V2 => "2",
        })
    }
}

/// The names of one set of signature headers.
pub(crate) struct Names {
    version: WebhookVersion,
    pub(crate) id: &'static str,
    pub(crate) timestamp: &'static str,
    pub(crate) signature: &'static str,
}

macro_rules! names {
    ($version:ident, $prefix:literal) => {
        Names {
            version: WebhookVersion::$version,
            id: concat!($prefix, "-id"),
            timestamp: concat!($prefix, "-timestamp"),
            signature: concat!($prefix, "-signature"),
        }
    };
}

pub(crate) const V1: Names = names!(V1, "x-webhook");
pub(crate) const V2: Names = names!(V2, "webhook");
const SVIX: Names = names!(V2, "svix");

/// The first complete set in this order is the one used, and the others are ignored.
const SETS: [Names; 3] = [V2, SVIX, V1];

/// One complete, well-formed set of signature headers.
pub(crate) struct SignedHeaders<'a> {
    pub(crate) version: WebhookVersion,
    pub(crate) id: &'a [u8],
    /// Version 1's event id, which is not signed.
    pub(crate) event_id: Option<&'a [u8]>,
    pub(crate) timestamp: &'a [u8],
    pub(crate) unix_seconds: i64,
    pub(crate) signatures: Signatures<'a>,
    /// Found here, to save the receiver a second pass.
    declared_length: Option<&'a [u8]>,
}

impl<'a> SignedHeaders<'a> {
    pub(crate) fn declared_length(&self) -> u64 {
        self.declared_length.and_then(integer).unwrap_or(0)
    }

    pub(crate) fn read(headers: &'a (impl Headers + ?Sized)) -> Result<Self, Rejection> {
        let mut sets = [Set::default(); SETS.len()];
        let mut event_id = Header::Absent;
        let mut declared_length = None;
        let [v2, svix, v1] = &mut sets;
        for (name, value) in headers.lines() {
            let header = match name {
                _ if is(name, V2.id) => &mut v2.id,
                _ if is(name, V2.timestamp) => &mut v2.timestamp,
                _ if is(name, V2.signature) => &mut v2.signature,
                _ if is(name, SVIX.id) => &mut svix.id,
                _ if is(name, SVIX.timestamp) => &mut svix.timestamp,
                _ if is(name, SVIX.signature) => &mut svix.signature,
                _ if is(name, V1.id) => &mut v1.id,
                _ if is(name, V1.timestamp) => &mut v1.timestamp,
                _ if is(name, V1.signature) => &mut v1.signature,
                _ if is(name, EVENT_ID) => &mut event_id,
                _ => {
                    if is(name, "content-length") {
                        declared_length = Some(value);
                    }
                    continue;
                }
            };
            header.add(value);
        }

        // Failing a complete set, the fullest one says best what is missing.
        let fullest = SETS.iter().zip(&sets).min_by_key(|(_, set)| set.absent());
        let Some((names, set)) = fullest.filter(|(_, set)| set.absent() < 3) else {
            return Err(Rejection::new(
                RejectionKind::MissingHeader,
                "The request has no webhook-*, x-webhook-* or svix-* signature headers.",
            ));
        };
        let id = set.id.required(names.id)?;
        let timestamp = set.timestamp.required(names.timestamp)?;
        let mut signatures = Signatures::default();
        match set.signature {
            Header::Absent => return Err(missing(names.signature)),
            Header::One(line) => signatures.read([line]),
            Header::Several => signatures.read(values(headers, names.signature)),
        }
        .map_err(|fault| malformed(names.signature, fault))?;

        check_signed_id(id).map_err(|fault| malformed(names.id, fault))?;
        let event_id = match (names.version, event_id) {
            (WebhookVersion::V2, _) | (_, Header::Absent | Header::One([])) => None,
            (WebhookVersion::V1, header) => {
                let id = header.required(EVENT_ID)?;
                check_id(id).map_err(|fault| malformed(EVENT_ID, fault))?;
                Some(id)
            }
        };
        let unix_seconds = integer(timestamp)
            .ok_or_else(|| malformed(names.timestamp, "is not a whole number of Unix seconds"))?;

        Ok(Self {
            version: names.version,
            id,
            event_id,
            timestamp,
            unix_seconds,
            signatures,
            declared_length,
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Set<'a> {
    id: Header<'a>,
    timestamp: Header<'a>,
    signature: Header<'a>,
}

impl Set<'_> {
    fn absent(&self) -> usize {
        [self.id, self.timestamp, self.signature]
            .iter()
            .filter(|header| matches!(header, Header::Absent))
            .count()
    }
}

/// The distinct values seen under one name. A proxy may repeat a line, which changes nothing.
#[derive(Clone, Copy, Default)]
enum Header<'a> {
    #[default]
    Absent,
    One(&'a [u8]),
    Several,
}

impl<'a> Header<'a> {
    fn add(&mut self, value: &'a [u8]) {
        *self = match *self {
            Self::Absent => Self::One(value),
            Self::One(seen) if seen == value => Self::One(value),
            _ => Self::Several,
        };
    }

    fn required(self, name: &str) -> Result<&'a [u8], Rejection> {
        match self {
            Self::Absent => Err(missing(name)),
            Self::One(value) => Ok(value),
            Self::Several => Err(malformed(name, "has two different values")),
        }
    }
}

/// The quick tests come first. Frameworks keep names in lower case, so the last is rarely reached.
fn is(name: &str, lower_case: &str) -> bool {
    let initial = |name: &str| name.bytes().next().map(|byte| byte | 0x20);
    name.len() == lower_case.len()
        && initial(name) == initial(lower_case)
        && (name == lower_case || name.eq_ignore_ascii_case(lower_case))
}

fn values<'a>(
    headers: &'a (impl Headers + ?Sized),
    wanted: &'a str,
) -> impl Iterator<Item = &'a [u8]> {
    headers
        .lines()
        .filter_map(move |(name, value)| is(name, wanted).then_some(value))
}

fn integer<T: str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}

pub(crate) fn check_id(id: &[u8]) -> Result<(), &'static str> {
    match id.len() {
        0 => Err("is empty"),
        1..=MAX_ID_BYTES => Ok(()),
        _ => Err("is over 256 bytes long"),
    }
}

/// `{id}.{timestamp}.{body}` has no other framing. Were `.123.` allowed in an id, a captured
/// request could be cut anew, at a number inside its body, and keep its signature.
pub(crate) fn check_signed_id(id: &[u8]) -> Result<(), &'static str> {
    check_id(id)?;
    // With no early exit, this takes many bytes at a time.
    if id.iter().fold(false, |found, &byte| found | (byte == b'.')) {
        let mut inner = id.split(|&byte| byte == b'.');
        inner.next();
        inner.next_back();
        if inner.any(|part| integer::<i64>(part).is_some()) {
            return Err("has a number between full stops, which makes the signature ambiguous");
        }
    }
    Ok(())
}

fn missing(name: &str) -> Rejection {
    let message = format!("The {name} header is missing.");
    Rejection::new(RejectionKind::MissingHeader, message)
}

fn malformed(name: &str, fault: &str) -> Rejection {
    let message = format!("The {name} header {fault}.");
    Rejection::new(RejectionKind::MalformedHeader, message)
}

/// Whether the request has a signature header, well-formed or not.
pub(crate) fn has_signature(headers: &(impl Headers + ?Sized)) -> bool {
    let is_signature = |name: &str| {
        SETS.iter()
            .any(|names| name.eq_ignore_ascii_case(names.signature))
    };
    headers.lines().any(|(name, _)| is_signature(name))
}
