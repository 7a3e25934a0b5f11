use std::fmt;

use redis::RedisError;

/// Why the store could not connect, or a command failed. It never holds the URL's password.
pub struct Error(Cause);

enum Cause {
    Redis(RedisError),
    Other(&'static str),
}

impl Error {
    pub(crate) fn redis(error: RedisError) -> Self {
        Self(Cause::Redis(error))
    }

    pub(crate) fn other(message: &'static str) -> Self {
        Self(Cause::Other(message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Redis(error) => write!(f, "Redis failed: {error}"),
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
