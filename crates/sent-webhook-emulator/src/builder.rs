use std::fmt;

use sent_webhook::{Secret, WebhookVersion};

use crate::{
    Emulator, Error,
    account::{Options, Reach},
    activity::Activity,
};

/// The settings of an [`Emulator`].
///
/// ```
/// use sent_webhook::WebhookVersion;
/// use sent_webhook_emulator::Emulator;
///
/// let sent = Emulator::builder().webhook_version(WebhookVersion::V1).shuffle(7).start()?;
/// # Ok::<(), sent_webhook_emulator::Error>(())
/// ```
#[must_use]
pub struct Builder {
    pub(crate) port: u16,
    pub(crate) secret: Option<Secret>,
    pub(crate) version: WebhookVersion,
    pub(crate) options: Options,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            port: 0,
            secret: None,
            version: WebhookVersion::V2,
            options: Options {
                seed: None,
                reach: Reach::Loopback,
                observer: None,
            },
        }
    }

    /// The port on `127.0.0.1` (default: any that is free).
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The secret of the webhooks that [`Emulator::deliver_to`] adds (default: a new one).
    pub fn secret(self, secret: Secret) -> Self {
        let secret = Some(secret);
        Self { secret, ..self }
    }

    /// The version of those webhooks (default: 2).
    pub fn webhook_version(self, version: WebhookVersion) -> Self {
        Self { version, ..self }
    }

    /// Delivers each message's statuses out of order, as Sent may. The same seed and the same sends
    /// give the same order.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.options.seed = Some(seed);
        self
    }

    /// Lets a webhook's URL be on another machine. Otherwise it has to be on loopback.
    pub fn allow_remote_receivers(mut self) -> Self {
        self.options.reach = Reach::Anywhere;
        self
    }

    /// For the command's terminal. The hook must not block.
    #[doc(hidden)]
    pub fn on_activity(mut self, hook: impl Fn(Activity) + Send + Sync + 'static) -> Self {
        self.options.observer = Some(Box::new(hook));
        self
    }

    /// Starts it.
    ///
    /// # Errors
    ///
    /// The port is in use, or the system has no thread or socket to spare.
    pub fn start(self) -> Result<Emulator, Error> {
        Emulator::launch(self).map_err(Error::of_start)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("port", &self.port)
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}
