use std::{borrow::Cow, fmt};

use redis::RedisError;

/// Why the store could not connect, or a command failed. It never holds the URL's password.
pub struct Error(Cause);

enum Cause {
    Redis(RedisError),
    /// The start-up check failed, and this says what that means.
    Unusable(&'static str, RedisError),
    Other(Cow<'static, str>),
}

/// An error from a server that can be reached.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refusal {
    /// It is a replica.
    ReadOnly,
    /// An ACL keeps the user from our keys.
    Keys,
    /// An ACL keeps the user from a command.
    Command,
    /// It takes no writes just now: it is full, busy or cannot save, or our slot is being moved.
    ForNow,
}

impl Refusal {
    /// Before Redis 7, an error inside a script has the code `ERR`, and its own in its text.
    pub(crate) fn of(error: &RedisError) -> Option<Self> {
        let text = format!("{} {}", error.code()?, error.detail().unwrap_or_default());
        let has = |word| text.contains(word);
        if has("READONLY") {
            Some(Self::ReadOnly)
        } else if ["OOM", "TRYAGAIN", "BUSY", "MISCONF", "NOREPLICAS"]
            .into_iter()
            .any(has)
        {
            Some(Self::ForNow)
        } else if has("NOPERM") && has("key") {
            Some(Self::Keys)
        } else if has("NOPERM") || has("ACL") || has("can't run this command") {
            Some(Self::Command)
        } else {
            None
        }
    }
}

impl Error {
    pub(crate) fn redis(error: RedisError) -> Self {
        Self(Cause::Redis(error))
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        match &self.0 {
            Cause::Redis(error) | Cause::Unusable(_, error) => Refusal::of(error),
            Cause::Other(_) => None,
        }
    }

    pub(crate) fn meaning(self, meaning: &'static str) -> Self {
        match self.0 {
            Cause::Redis(error) => Self(Cause::Unusable(meaning, error)),
            _ => self,
        }
    }

    pub(crate) fn other(message: impl Into<Cow<'static, str>>) -> Self {
        Self(Cause::Other(message.into()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Redis(error) => write!(f, "Redis failed: {error}"),
            Cause::Unusable(meaning, error) => write!(f, "{meaning}: {error}"),
            Cause::Other(message) => f.write_str(message),
        }
    }
}

// `main` prints the error that it returns with `Debug`, and start-up is where this one arises.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
