use std::time::Duration;

/// What goes wrong with one call, for [`Emulator::fail_next_send`](crate::Emulator::fail_next_send)
/// and [`fail_next_read`](crate::Emulator::fail_next_read).
///
/// ```
/// use sent_webhook_emulator::{Emulator, Fault};
///
/// let sent = Emulator::start()?;
/// sent.fail_next_send(Fault::server_error(500));
/// sent.fail_next_send(Fault::lost_answer());
/// # Ok::<(), sent_webhook_emulator::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fault(pub(crate) Kind);

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Refusal { status: u16, code: String },
    RateLimit(Duration),
    LostAnswer,
}

impl Fault {
    /// The call does nothing, and gets this status and error code, such as 404 and `RESOURCE_002`.
    pub fn refusal(status: u16, code: &str) -> Self {
        let code = code.to_owned();
        Self(Kind::Refusal { status, code })
    }

    /// The call does nothing, and gets this status, with the code that Sent gives it.
    pub fn server_error(status: u16) -> Self {
        let code = match status {
            502 => "INTERNAL_003",
            503 => "SERVICE_001",
            504 => "INTERNAL_004",
            _ => "INTERNAL_001",
        };
        Self::refusal(status, code)
    }

    /// The call does nothing, and gets a 429 with this `Retry-After`.
    pub fn rate_limit(retry_after: Duration) -> Self {
        Self(Kind::RateLimit(retry_after))
    }

    /// The call takes effect, and the connection breaks before its answer.
    pub fn lost_answer() -> Self {
        Self(Kind::LostAnswer)
    }
}
