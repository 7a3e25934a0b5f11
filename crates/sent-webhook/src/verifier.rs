use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use jiff::Timestamp;

use crate::{
    Delivery, Headers, Rejection, RejectionKind, Secret, SecretError, Secrets,
    delivery::{Origin, Proof},
    headers::SignedHeaders,
    secret,
};

/// Checks a request's signature and its signing time, for both webhook versions.
///
/// A verifier alone accepts a replay inside its tolerance. A [`Receiver`](crate::Receiver) adds
/// the deduplication that stops one.
///
/// Clones share their secrets, so keep one to replace them while the server runs:
///
/// ```
/// use sent_webhook::{Secret, Secrets, Signer, Verifier};
///
/// let (old, new) = (Secret::generate()?, Secret::generate()?);
/// let verifier = Verifier::new(old.clone());
/// let in_use = verifier.clone();
///
/// let headers = Signer::new(new.clone()).sign("msg_1", b"{}")?;
/// assert!(in_use.verify(&headers, "{}").is_err());
///
/// verifier.set_secrets(Secrets::new([new.clone(), old])?);
/// assert_eq!(in_use.verify(&headers, "{}")?.secret_fingerprint(), new.fingerprint());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Verifier {
    secrets: Arc<ArcSwap<Secrets>>,
    tolerance: Duration,
    clock: Option<Arc<dyn Fn() -> Timestamp + Send + Sync>>,
}

impl Verifier {
    /// A verifier for one [`Secret`] or several [`Secrets`].
    pub fn new(secrets: impl Into<Secrets>) -> Self {
        Self {
            secrets: Arc::new(ArcSwap::from_pointee(secrets.into())),
            tolerance: Duration::from_secs(300),
            clock: None,
        }
    }

    /// A verifier for the secrets in `SENT_DM_WEBHOOK_SECRET`, else `SENT_WEBHOOK_SECRET`.
    ///
    /// # Errors
    ///
    /// As for [`Secrets::from_env`].
    pub fn from_env() -> Result<Self, SecretError> {
        Secrets::from_env().map(Self::new)
    }

    /// A verifier whose secrets follow a file, so that a rotation needs no restart.
    ///
    /// A change takes effect within a second, whether the file is renamed over, written in place, or
    /// behind a link that is swapped. If it goes missing, or is empty or half-written, the last good
    /// secrets stay in use and a warning is logged. The thread that polls ends with the last clone.
    ///
    /// ```no_run
    /// use sent_webhook::{Receiver, Verifier};
    ///
    /// let receiver = Receiver::new(Verifier::follow_file("/run/secrets/sent-webhook")?);
    /// # Ok::<(), sent_webhook::SecretError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Secrets::from_file`]: at the start, there are no good secrets to keep.
    pub fn follow_file(path: impl Into<PathBuf>) -> Result<Self, SecretError> {
        let path = path.into();
        let verifier = Self::new(Secrets::from_file(&path)?);
        secret::follow(path, &verifier.secrets)?;
        Ok(verifier)
    }

    /// How far the signing time may be from now, either way, in whole seconds (default: 300).
    #[must_use]
    pub fn tolerance(self, tolerance: Duration) -> Self {
        Self { tolerance, ..self }
    }

    /// Replaces the system clock, for tests.
    #[must_use]
    pub fn clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            clock: Some(Arc::new(clock)),
            ..self
        }
    }

    /// Replaces the secrets of this verifier and all its clones, without blocking a request.
    pub fn set_secrets(&self, secrets: impl Into<Secrets>) {
        self.secrets.store(Arc::new(secrets.into()));
    }

    /// Verifies `body`, which must be the bytes exactly as they arrived.
    ///
    /// # Errors
    ///
    /// A header is missing or malformed, no signature matches, or a good signature was made
    /// outside the tolerance.
    pub fn verify(
        &self,
        headers: &(impl Headers + ?Sized),
        body: impl Into<Bytes>,
    ) -> Result<Delivery, Rejection> {
        self.verify_for(Origin::default(), headers, body)
    }

    pub(crate) fn verify_for(
        &self,
        origin: Origin,
        headers: &(impl Headers + ?Sized),
        body: impl Into<Bytes>,
    ) -> Result<Delivery, Rejection> {
        let headers = SignedHeaders::read(headers)?;
        let body = body.into();
        let proof = self.check(&headers, &body)?;
        Ok(Delivery::new(proof, &headers, body, origin))
    }

    pub(crate) fn check(&self, headers: &SignedHeaders, body: &[u8]) -> Result<Proof, Rejection> {
        let secrets = self.secrets.load();
        let matched = secrets.iter().enumerate().find(|(_, secret)| {
            let expected = secret.sign(headers.id, headers.timestamp, body);
            headers.signatures.contains(&expected)
        });
        let (secret_index, secret) = matched.ok_or_else(signature_mismatch)?;
        // After the signature, so that a refusal for the time vouches for the secret and body.
        Ok(Proof {
            signed_at: self.check_time(headers.unix_seconds)?,
            secret_index,
            secret_fingerprint: secret.fingerprint(),
        })
    }

    fn check_time(&self, signed: i64) -> Result<Timestamp, Rejection> {
        let now = self.clock.as_ref().map_or_else(Timestamp::now, |now| now());
        let now = now.as_second();
        let tolerance = self.tolerance.as_secs();
        let distance = signed.abs_diff(now);
        if distance <= tolerance
            && let Ok(signed_at) = Timestamp::from_second(signed)
        {
            return Ok(signed_at);
        }

        let (kind, side) = if signed < now {
            (RejectionKind::TimestampTooOld, "behind")
        } else {
            (RejectionKind::TimestampInFuture, "ahead of")
        };
        // Thirteen digits: the years 2001 to 2286, in milliseconds.
        let message = if (1_000_000_000_000..10_000_000_000_000).contains(&signed) {
            "The signature is good, but its timestamp is in milliseconds, not seconds.".to_owned()
        } else {
            format!(
                "The signature is good, but its time is {distance} s {side} the receiver's \
                 clock, and the tolerance is {tolerance} s."
            )
        };
        Err(Rejection::new(kind, message))
    }
}

pub(crate) fn signature_mismatch() -> Rejection {
    Rejection::new(
        RejectionKind::SignatureMismatch,
        "No signature matches: the secret is wrong, or the body changed before it was verified.",
    )
}

impl From<Secret> for Verifier {
    fn from(secret: Secret) -> Self {
        Self::new(secret)
    }
}

impl From<Secrets> for Verifier {
    fn from(secrets: Secrets) -> Self {
        Self::new(secrets)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier")
            .field("secrets", &self.secrets.load())
            .field("tolerance", &self.tolerance)
            .finish_non_exhaustive()
    }
}
