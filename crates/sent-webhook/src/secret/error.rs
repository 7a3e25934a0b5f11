use std::{error::Error, fmt, io};

use super::{MIN_KEY_BYTES, list::MAX_FILE_BYTES};

/// Why a secret could not be read. It never holds any of the secret's text.
///
/// ```
/// use sent_webhook::{Secret, SecretErrorKind};
///
/// let error = "changeme".parse::<Secret>().unwrap_err();
/// assert_eq!(error.kind(), SecretErrorKind::TooShort);
/// ```
pub struct SecretError {
    kind: SecretErrorKind,
    position: Option<usize>,
    place: Option<String>,
    io: Option<io::Error>,
}

/// The cause of a [`SecretError`], which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretErrorKind {
    /// The environment variable is not set.
    Unset,
    /// The file cannot be opened, or is not UTF-8.
    Unreadable,
    /// The file is larger than 64 KiB.
    TooLarge,
    /// There is no secret, or only the `whsec_` prefix.
    Empty,
    /// It is not standard base64.
    NotBase64,
    /// It decodes to fewer than 12 bytes.
    TooShort,
    /// It starts with `v1,`, as a signature does.
    SignaturePrefix,
    /// It looks like `NAME=value`.
    Assignment,
    /// It is the base64 of a whole secret, `whsec_` and all.
    EncodedTwice,
}

impl SecretError {
    pub(super) fn new(kind: SecretErrorKind) -> Self {
        Self {
            kind,
            position: None,
            place: None,
            io: None,
        }
    }

    /// The cause.
    pub fn kind(&self) -> SecretErrorKind {
        self.kind
    }

    pub(super) fn unreadable(io: io::Error) -> Self {
        Self {
            io: Some(io),
            ..SecretError::new(SecretErrorKind::Unreadable)
        }
    }

    pub(super) fn at(self, position: Option<usize>) -> Self {
        Self { position, ..self }
    }

    pub(super) fn found_in(self, place: String) -> Self {
        // A secret given where its file or variable should be named must not be echoed.
        let place = Some(place).filter(|place| !place.contains(super::PREFIX));
        Self { place, ..self }
    }
}

impl fmt::Display for SecretError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(position) => write!(f, "webhook secret {position}")?,
            None => f.write_str("the webhook secret")?,
        }
        if let Some(place) = &self.place {
            write!(f, " in {place}")?;
        }
        match self.kind {
            SecretErrorKind::Unset => {
                f.write_str(" is not set: set that variable to the webhook's signing secret")
            }
            SecretErrorKind::Unreadable => f.write_str(" cannot be read"),
            SecretErrorKind::TooLarge => write!(f, " is over {MAX_FILE_BYTES} bytes long"),
            SecretErrorKind::Empty => f.write_str(" is empty"),
            SecretErrorKind::NotBase64 => {
                f.write_str(" is not standard base64 after its prefix: copy it again, whole")
            }
            SecretErrorKind::TooShort => write!(
                f,
                " decodes to fewer than {MIN_KEY_BYTES} bytes: it is a placeholder, or cut short"
            ),
            SecretErrorKind::SignaturePrefix => {
                f.write_str(" starts with `v1,`, which belongs to signatures and not to secrets")
            }
            SecretErrorKind::EncodedTwice => f.write_str(
                " was base64-encoded twice, as in a Kubernetes secret's data: give it as Sent shows it",
            ),
            SecretErrorKind::Assignment => {
                f.write_str(" has `=` in its middle, as in NAME=value: give the value alone")
            }
        }?;
        self.io.iter().try_for_each(|io| write!(f, ": {io}"))
    }
}

// `main` prints the error that it returns with `Debug`, and start-up is where this one arises.
impl fmt::Debug for SecretError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for SecretError {}
