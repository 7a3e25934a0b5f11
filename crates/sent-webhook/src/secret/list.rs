use std::{
    env::{self, VarError},
    fs::File,
    io::Read,
    ops::Range,
    path::Path,
    slice,
    str::FromStr,
};

use zeroize::Zeroizing;

use super::{Secret, SecretError, SecretErrorKind, trim};

const VARIABLE: &str = "SENT_DM_WEBHOOK_SECRET";
const OTHER_VARIABLE: &str = "SENT_WEBHOOK_SECRET";

pub(super) const MAX_FILE_BYTES: usize = 64 * 1024;

/// One secret or more, tried in order. Put the newest first.
///
/// As text, they are separated by commas or whitespace, and `#` starts a comment.
///
/// ```
/// use sent_webhook::Secrets;
///
/// let secrets: Secrets = "whsec_dGhlIG5ld2VyIHNlY3JldA==\nwhsec_dGhlIG9sZGVyIHNlY3JldA==\n".parse()?;
/// assert_eq!(secrets.iter().len(), 2);
/// assert!(" , ".parse::<Secrets>().is_err());
/// # Ok::<(), sent_webhook::SecretError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    /// Collects secrets that are already parsed.
    ///
    /// # Errors
    ///
    /// There are none.
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Result<Self, SecretError> {
        let secrets: Vec<_> = secrets.into_iter().collect();
        if secrets.is_empty() {
            return Err(SecretError::new(SecretErrorKind::Empty));
        }
        Ok(Self(secrets))
    }

    /// Reads `SENT_DM_WEBHOOK_SECRET`, or `SENT_WEBHOOK_SECRET` when the first is unset or empty.
    ///
    /// # Errors
    ///
    /// Neither is set, or the one that is holds something other than secrets.
    pub fn from_env() -> Result<Self, SecretError> {
        // Container tools pass on a variable that the host lacks as an empty one.
        let first_is_blank = env::var_os(VARIABLE).is_none_or(|value| value.is_empty());
        if first_is_blank && env::var_os(OTHER_VARIABLE).is_some() {
            Self::from_env_var(OTHER_VARIABLE)
        } else {
            Self::from_env_var(VARIABLE)
        }
    }

    /// Reads the environment variable `name`.
    ///
    /// # Errors
    ///
    /// It is not set, or holds something other than secrets.
    pub fn from_env_var(name: &str) -> Result<Self, SecretError> {
        match env::var(name).map(Zeroizing::new) {
            Ok(text) => text.parse(),
            Err(VarError::NotPresent) => Err(SecretError::new(SecretErrorKind::Unset)),
            Err(VarError::NotUnicode(_)) => Err(SecretError::new(SecretErrorKind::NotBase64)),
        }
        .map_err(|error: SecretError| error.found_in(name.to_owned()))
    }

    /// Reads a UTF-8 file of at most 64 KiB.
    ///
    /// # Errors
    ///
    /// It cannot be read, is too large, or holds something other than secrets.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SecretError> {
        let path = path.as_ref();
        File::open(path)
            .map_err(SecretError::unreadable)
            .and_then(Self::from_reader)
            .map_err(|error| error.found_in(path.display().to_string()))
    }

    /// Reads at most 64 KiB of UTF-8, from standard input for example.
    ///
    /// # Errors
    ///
    /// As for [`from_file`](Self::from_file).
    pub fn from_reader(reader: impl Read) -> Result<Self, SecretError> {
        read_text(reader)?.parse()
    }

    /// Each entry of a list as text, with its place in that text. This is for tools that edit a
    /// secret file, and must leave its comments and its other entries alone.
    ///
    /// ```
    /// let text = "# rotated in May\rwhsec_dGhlIG5ld2VyIHNlY3JldA==, changeme";
    /// let entries = Vec::from_iter(sent_webhook::Secrets::entries(text));
    /// assert!(entries[0].1.is_ok() && entries[1].1.is_err());
    /// assert_eq!(&text[entries[1].0.clone()], "changeme");
    /// ```
    pub fn entries(
        text: &str,
    ) -> impl Iterator<Item = (Range<usize>, Result<Secret, SecretError>)> {
        text.split(['\n', '\r'])
            .filter_map(|line| line.split('#').next())
            .flat_map(|line| line.split(|c: char| c == ',' || c.is_whitespace()))
            // After `export`, what follows is refused as the assignment that it is.
            .filter(|entry| !matches!(trim(entry), "" | "export"))
            .map(|entry| {
                let start = entry.as_ptr().addr() - text.as_ptr().addr();
                (start..start + entry.len(), entry.parse())
            })
    }

    /// The secrets, in order.
    pub fn iter(&self) -> slice::Iter<'_, Secret> {
        self.0.iter()
    }
}

impl<'a> IntoIterator for &'a Secrets {
    type Item = &'a Secret;
    type IntoIter = slice::Iter<'a, Secret>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl From<Secret> for Secrets {
    fn from(secret: Secret) -> Self {
        Self(vec![secret])
    }
}

impl FromStr for Secrets {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let entries: Vec<_> = Self::entries(text).collect();
        let several = entries.len() > 1;
        let secrets = (1..).zip(entries).map(|(position, (_, secret))| {
            secret.map_err(|error| error.at(several.then_some(position)))
        });
        Self::new(secrets.collect::<Result<Vec<_>, _>>()?)
    }
}

pub(super) fn read_text(reader: impl Read) -> Result<Zeroizing<String>, SecretError> {
    // Sized up front, since a buffer that grows leaves unwiped copies behind.
    let mut text = Zeroizing::new(String::with_capacity(MAX_FILE_BYTES + 1));
    reader
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_string(&mut text)
        .map_err(SecretError::unreadable)?;
    if text.len() > MAX_FILE_BYTES {
        return Err(SecretError::new(SecretErrorKind::TooLarge));
    }
    Ok(text)
}
