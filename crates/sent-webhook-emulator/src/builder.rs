use std::fmt;

use sent_webhook::{Secret, WebhookVersion, internal::MADE_UP_ACCOUNT};

use crate::{
    account::Options, activity::Activity, emulator::Emulator, error::Error,
    message::sample_account_id, webhook::Reach,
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
    port: u16,
    secret: Option<Secret>,
    version: WebhookVersion,
    options: Options,
}

impl Emulator {
    /// Starts one on a free port, with no webhook.
    ///
    /// # Errors
    ///
    /// The system has no thread or socket to spare.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// Sets one up.
    pub fn builder() -> Builder {
        Builder {
            port: 0,
            secret: None,
            version: WebhookVersion::V2,
            options: Options {
                account_id: sample_account_id(),
                seed: None,
                reach: Reach::Loopback,
                observer: None,
            },
        }
    }
}

impl Builder {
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

    /// For the command, whose events may reach a database that later holds real ones.
    #[doc(hidden)]
    pub fn made_up_account(mut self) -> Self {
        self.options.account_id = MADE_UP_ACCOUNT.to_owned();
        self
    }

    /// Starts it.
    ///
    /// # Errors
    ///
    /// The port is in use, or the system has no thread or socket to spare.
    pub fn start(self) -> Result<Emulator, Error> {
        Emulator::launch(self.port, self.secret, self.version, self.options)
            .map_err(Error::of_start)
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
