use std::{fmt, io};

/// Why the emulator could not start, refused something, or gave up waiting.
///
/// ```
/// let sent = sent_webhook_emulator::Emulator::start()?;
/// let error = sent.deliver_to("https://example.com/webhooks").unwrap_err();
/// assert!(error.to_string().contains("loopback"));
/// # Ok::<(), sent_webhook_emulator::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn of_start(error: io::Error) -> Self {
        Self::new(format_args!("cannot start the emulator: {error}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// It is what a test that fails shows.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
