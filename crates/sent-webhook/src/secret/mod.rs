mod error;
mod follow;
mod list;

use std::{fmt, io, str::FromStr, sync::Arc};

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

pub(crate) use self::follow::follow;
pub use self::{
    error::{SecretError, SecretErrorKind},
    list::Secrets,
};

const PREFIX: &str = "whsec_";

/// A shorter key is a placeholder such as `changeme`, which happens to be base64.
const MIN_KEY_BYTES: usize = 12;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// A webhook's signing secret.
///
/// It is standard base64, padded or not, with or without `whsec_`. Whitespace, a byte order mark
/// and quotes around it are ignored. The key is wiped when the last clone is dropped, and `Debug`
/// shows only its [`Fingerprint`].
///
/// ```
/// use sent_webhook::Secret;
///
/// let pasted: Secret = "\"whsec_c2VudC13ZWJob29rIGRvY3M=\"\r\n".parse()?;
/// let bare: Secret = "c2VudC13ZWJob29rIGRvY3M".parse()?;
/// assert_eq!(pasted.fingerprint(), bare.fingerprint());
/// # Ok::<(), sent_webhook::SecretError>(())
/// ```
#[derive(Clone)]
pub struct Secret(Arc<Key>);

struct Key {
    bytes: Zeroizing<Vec<u8>>,
    /// Keyed once: cloning this saves two of the hash's blocks on every request.
    keyed: Hmac<Sha256>,
    fingerprint: Fingerprint,
}

impl Secret {
    /// Makes a random secret, for tests and local work.
    ///
    /// # Errors
    ///
    /// The operating system has no randomness to give.
    pub fn generate() -> io::Result<Self> {
        let mut bytes = Zeroizing::new(vec![0; 32]);
        getrandom::fill(&mut bytes)?;
        Self::from_key(bytes).map_err(|kind| io::Error::other(SecretError::new(kind)))
    }

    fn from_key(bytes: Zeroizing<Vec<u8>>) -> Result<Self, SecretErrorKind> {
        if bytes.len() < MIN_KEY_BYTES {
            return Err(SecretErrorKind::TooShort);
        }
        let keyed = Hmac::new_from_slice(&bytes).map_err(|_| SecretErrorKind::TooShort)?;
        // No signed content lacks a full stop, so this is never a usable signature.
        let tag = keyed.clone().chain_update("sent-webhook fingerprint");
        let [a, b, c, d, ..]: [u8; 32] = tag.finalize().into_bytes().into();
        Ok(Self(Arc::new(Key {
            bytes,
            keyed,
            fingerprint: Fingerprint(u32::from_be_bytes([a, b, c, d])),
        })))
    }

    /// A name for this secret that is safe to log.
    pub fn fingerprint(&self) -> Fingerprint {
        self.0.fingerprint
    }

    /// The secret itself, as `whsec_` and padded base64. The caller's copy is not wiped.
    pub fn reveal(&self) -> String {
        let mut text = PREFIX.to_owned();
        BASE64.encode_string(&*self.0.bytes, &mut text);
        text
    }

    /// HMAC-SHA256 of `{id}.{timestamp}.{body}`.
    pub(crate) fn sign(&self, id: &[u8], timestamp: &[u8], body: &[u8]) -> [u8; 32] {
        let mut mac = self.0.keyed.clone();
        mac.update(id);
        mac.update(b".");
        mac.update(timestamp);
        mac.update(b".");
        mac.update(body);
        mac.finalize().into_bytes().into()
    }
}

impl FromStr for Secret {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let text = trim(text);
        if text == "v1" || text.starts_with("v1,") {
            return Err(SecretError::new(SecretErrorKind::SignaturePrefix));
        }
        if text.trim_end_matches('=').contains('=') {
            return Err(SecretError::new(SecretErrorKind::Assignment));
        }
        let encoded = text.strip_prefix(PREFIX).unwrap_or(text);
        if encoded.is_empty() {
            return Err(SecretError::new(SecretErrorKind::Empty));
        }
        let mut bytes = Zeroizing::new(Vec::new());
        BASE64
            .decode_vec(encoded, &mut bytes)
            .map_err(|_| SecretError::new(SecretErrorKind::NotBase64))?;
        if bytes.trim_ascii_start().starts_with(PREFIX.as_bytes()) {
            return Err(SecretError::new(SecretErrorKind::EncodedTwice));
        }
        // Without the prefix it may be a made-up key that happens to be text, so it is still used.
        let inner = bytes.trim_ascii();
        if inner.len() >= 32 && BASE64.decode(inner).map(Zeroizing::new).is_ok() {
            tracing::warn!(
                "a webhook secret decodes to base64 again: if every signature fails, it was encoded twice"
            );
        }
        Self::from_key(bytes).map_err(SecretError::new)
    }
}

/// Removes what editors, shells and chat programs put around a pasted value.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}\"'`“”‘’".contains(c))
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Secret").field(&self.fingerprint()).finish()
    }
}

/// Eight hex digits that tell secrets apart in a log, and give nothing of them away.
///
/// A secret has the same fingerprint in every process. See [`Secret`] for an example.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(u32);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
