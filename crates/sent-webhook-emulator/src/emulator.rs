use std::{
    fmt, io,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use sent_webhook::{Secret, WebhookVersion, event::Channel, ledger::PhoneNumber};
use tokio::{
    runtime,
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{
    account::{Account, Options, Sent},
    api,
    error::Error,
    fault::Fault,
    inbound::{self, Text},
    life::{self, Order},
    message::{Content, SENDER, SentMessage},
    webhook::{Settings, Webhook},
};

/// Far longer than any life with all its retries, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_secs(60);

/// A local Sent, which stops when it is dropped. The [crate](crate) has an example.
///
/// It runs on a thread of its own, so it works beside any runtime, and any number can run at once.
pub struct Emulator {
    sent: Arc<Sent>,
    url: String,
    secret: Secret,
    version: WebhookVersion,
    runtime: runtime::Handle,
    server: Option<Server>,
}

struct Server {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Emulator {
    pub(crate) fn launch(
        port: u16,
        secret: Option<Secret>,
        version: WebhookVersion,
        options: Options,
    ) -> io::Result<Self> {
        let secret = secret.map_or_else(Secret::generate, Ok)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let sent = Arc::new(Sent::new(options));

        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let _entered = handle.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;
        runtime.spawn(axum::serve(listener, api::router(Arc::clone(&sent))).into_future());

        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("sent-emulator".to_owned());
        let thread = thread.spawn(move || {
            runtime.block_on(stopped).ok();
            runtime.shutdown_background();
        })?;
        Ok(Self {
            sent,
            url,
            secret,
            version,
            runtime: handle.clone(),
            server: Some(Server { stop, thread }),
        })
    }

    /// The base URL for a client of Sent's API, such as `http://127.0.0.1:41873`. Any API key works.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The secret of the webhooks that [`deliver_to`](Self::deliver_to) adds.
    pub fn secret(&self) -> Secret {
        self.secret.clone()
    }

    /// Adds a webhook for every event, and returns its id.
    ///
    /// # Errors
    ///
    /// The text is no URL, or it is [not on loopback](crate::Builder::allow_remote_receivers).
    pub fn deliver_to(&self, url: &str) -> Result<String, Error> {
        let settings = Settings::for_everything(url, self.sent.options.reach)?;
        let webhook = Webhook::new(settings, self.version, self.secret())?;
        let id = webhook.id;
        self.sent.update(|account| account.add_webhook(webhook))?;
        Ok(id.to_string())
    }

    /// Sends a text, and returns the message's id. It stands for a template, so it needs no open conversation.
    ///
    /// # Errors
    ///
    /// `to` is no phone number, or too many messages are under way.
    pub fn send(&self, to: &str, text: &str) -> Result<String, Error> {
        let _entered = self.runtime.enter();
        let order = Order {
            to: number(to)?,
            channel: None,
            scheduled_at: None,
            parent: None,
        };
        let content = Content {
            is_free_text: false,
            ..Content::of_text(text)
        };
        let accepted = life::begin(&self.sent, Arc::new(content), vec![order])?;
        Ok(accepted.ids[0].to_string())
    }

    /// Makes a contact write, by SMS, and returns that message's id.
    ///
    /// A keyword raises its contact event too. After a STOP, sends to that number end filtered.
    ///
    /// # Errors
    ///
    /// `from` is no phone number, or the text is over 4,096 characters.
    pub fn reply(&self, from: &str, text: &str) -> Result<String, Error> {
        self.reply_on(Channel::SMS, from, text)
    }

    /// The same on another channel. On WhatsApp, it opens the 24 hours in which free text may be sent.
    ///
    /// # Errors
    ///
    /// As for [`reply`](Self::reply).
    pub fn reply_on(&self, channel: Channel, from: &str, text: &str) -> Result<String, Error> {
        let _entered = self.runtime.enter();
        let text = Text {
            from: number(from)?,
            to: number(SENDER)?,
            channel,
            text,
        };
        Ok(inbound::receive(&self.sent, text)?.to_string())
    }

    /// Makes the next `POST /v3/messages` go wrong. Call it again for the one after that.
    pub fn fail_next_send(&self, fault: Fault) {
        self.sent
            .update(|account| account.send_faults.push_back(fault));
    }

    /// The same for the next `GET /v3/messages/{id}`.
    pub fn fail_next_read(&self, fault: Fault) {
        self.sent
            .update(|account| account.read_faults.push_back(fault));
    }

    /// The messages that were sent, oldest first.
    pub fn messages(&self) -> Vec<SentMessage> {
        self.sent.read(|account| account.sent_messages(None))
    }

    /// For the command's terminal: who last wrote, or was written to.
    #[doc(hidden)]
    pub fn last_contact(&self) -> Option<PhoneNumber> {
        self.sent
            .read(|account| Some(account.messages.iter().next_back()?.1.contact.clone()))
    }

    /// Waits until at least `count` messages have been sent to a number, and returns them, oldest
    /// first. Use it for an answer that your worker sends some time after the webhook.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook_emulator::Error> {
    /// let sent = sent_webhook_emulator::Emulator::start()?;
    /// # sent.send("+15555550142", "See you at 3.")?;
    /// let answers = sent.wait_for_messages("+15555550142", 1).await?;
    /// assert_eq!(answers[0].text.as_deref(), Some("See you at 3."));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `to` is no phone number, or the messages were not sent within a minute.
    pub async fn wait_for_messages(
        &self,
        to: &str,
        count: usize,
    ) -> Result<Vec<SentMessage>, Error> {
        let to = number(to)?;
        let what = format!("{count} messages were sent to {to}");
        let found = self.wait_until(&what, move |_, account| {
            Some(account.sent_messages(Some(&to))).filter(|messages| messages.len() >= count)
        });
        found.await
    }

    /// Waits until every message has reached its last status, and every event has been delivered or
    /// lost. It does not wait for a message that you have scheduled.
    ///
    /// # Errors
    ///
    /// An event was lost since the last call, because it ran out of retries or its webhook was
    /// switched off. The error has the receiver's last answer. It also fails after a minute.
    pub async fn settled(&self) -> Result<(), Error> {
        let losses = self.wait_until("every delivery was answered", |sent, account| {
            let is_settled = sent.lives() == 0 && !account.has_open_deliveries();
            is_settled.then(|| std::mem::take(&mut account.losses))
        });
        losses.await?.into_result()
    }

    /// Waits until the emulator has [settled](Self::settled), and your service has then made no call for
    /// `quiet`. Use it before you assert that something was not sent.
    ///
    /// # Errors
    ///
    /// As for [`settled`](Self::settled), or the service is still calling after a minute.
    pub async fn idle(&self, quiet: Duration) -> Result<(), Error> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let calls = self.sent.read(|account| account.calls);
            self.settled().await?;
            self.runtime
                .spawn(async move { sleep(quiet).await })
                .await
                .ok();
            if self.sent.read(|account| account.calls) == calls {
                return self.settled().await;
            }
        }
        Err(Error::new(format_args!(
            "the service was still calling after {PATIENCE:?}"
        )))
    }

    /// It waits on the emulator's own runtime, whose clock no test can pause.
    async fn wait_until<T: Send + 'static>(
        &self,
        what: &str,
        check: impl Fn(&Sent, &mut Account) -> Option<T> + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let sent = Arc::clone(&self.sent);
        let (mut answer, answered) = oneshot::channel();
        self.runtime.spawn(async move {
            let found = sent.wait_for(|account| check(&sent, account));
            let found = tokio::select! {
                biased;
                () = answer.closed() => return,
                found = timeout(PATIENCE, found) => found,
            };
            answer.send(found).ok();
        });
        match answered.await {
            Ok(Ok(found)) => Ok(found),
            _ => Err(Error::new(format_args!(
                "gave up after {PATIENCE:?} of waiting until {what}"
            ))),
        }
    }
}

fn number(text: &str) -> Result<PhoneNumber, Error> {
    text.parse().map_err(Error::new)
}

impl Drop for Emulator {
    fn drop(&mut self) {
        if let Some(Server { stop, thread }) = self.server.take() {
            drop(stop);
            thread.join().ok();
        }
    }
}

impl fmt::Debug for Emulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emulator")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}
