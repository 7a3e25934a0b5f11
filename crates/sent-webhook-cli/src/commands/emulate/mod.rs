mod keyboard;
mod screen;

use std::{sync::Arc, thread};

use anyhow::Result;
use sent_webhook::{Shutdown, WebhookVersion};
use sent_webhook_emulator::{Emulator, internal::special_numbers};
use serde_json::{Map, json};
use url::Url;

use self::screen::Screen;
use crate::{
    Exit, args,
    output::{self, Format},
    secret_source::{SecretSource, newest},
};

/// Run a local imitation of Sent, which takes sends and delivers their webhooks
///
/// It serves the part of Sent's API that leads to webhooks, on loopback and in memory, and takes any
/// API key. It is written from Sent's documents, and its special numbers are its own.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook emulate --to http://127.0.0.1:3000/webhooks/sent
  sent-webhook emulate --port 0 --shuffle 7 --json

--to signs with SENT_DM_WEBHOOK_SECRET unless another secret is named. It runs until it is stopped.
A line that you type is a contact writing. With --json, it prints one object a line.")]
pub(crate) struct Args {
    /// The port, or 0 for any that is free
    #[arg(long, default_value_t = 8788)]
    port: u16,

    /// Start with a webhook that delivers every event to this receiver
    #[arg(long, value_name = "URL", value_parser = args::url)]
    to: Option<Url>,

    /// That webhook's version
    #[arg(long, value_name = "1|2", default_value = "2", value_parser = args::version)]
    webhook_version: WebhookVersion,

    /// Deliver each message's statuses out of order, by this seed
    #[arg(long, value_name = "SEED")]
    shuffle: Option<u64>,

    /// Also deliver to receivers that are not on loopback
    #[arg(long)]
    allow_remote: bool,

    #[command(flatten)]
    secret: SecretSource,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let shutdown = Shutdown::on_signal()?;
        let (screen, feed) = Screen::new(format);
        let mut builder = Emulator::builder()
            .made_up_account()
            .port(self.port)
            .webhook_version(self.webhook_version)
            .on_activity(move |activity| feed.show(activity));
        if self.to.is_some() {
            builder = builder.secret(newest(self.secret.or_default()?)?);
        }
        if let Some(seed) = self.shuffle {
            builder = builder.shuffle(seed);
        }
        if self.allow_remote {
            builder = builder.allow_remote_receivers();
        }
        let emulator = Arc::new(builder.start()?);
        let webhook_id = self
            .to
            .as_ref()
            .map(|url| emulator.deliver_to(url.as_str()));
        self.greet(&emulator, webhook_id.transpose()?, format)?;

        // Threads of their own, since a terminal or a pipe can block for ever.
        let typed_into = Arc::downgrade(&emulator);
        thread::Builder::new().spawn(move || keyboard::listen(&typed_into))?;
        let shown = screen.start()?;
        tokio::select! {
            () = shutdown.requested() => {}
            () = output::closed() => {}
        }
        drop(emulator);
        shown.await;
        Ok(Exit::Success)
    }

    fn greet(&self, emulator: &Emulator, webhook_id: Option<String>, format: Format) -> Result<()> {
        let url = emulator.url();
        let numbers: Map<_, _> = special_numbers()
            .map(|(number, fate)| (number.to_owned(), fate.into()))
            .collect();
        let greeting = json!({
            "type": "listening", "url": url, "webhook_id": webhook_id, "special_numbers": numbers,
        });
        if format == Format::Json {
            output::note(format_args!("listening on {url}/"));
        }
        format.print(greeting, || {
            output::line(format_args!("A local imitation of Sent is listening on {url}/"));
            output::line("");
            output::line("To use it from your service, or from this command:");
            output::line(format_args!("  export SENT_BASE_URL={url} SENT_API_KEY=local SENT_DM_API_KEY=local"));
            output::line("Sent's Rust crate reads no variable for the URL: give it to `.base_url(..)`.");
            output::line("");
            if let (Some(id), Some(to)) = (&webhook_id, &self.to) {
                let version = self.webhook_version;
                output::line(format_args!("The webhook {id} (version {version}) delivers every event to {to}"));
                output::line("Give that receiver the same signing secret as this command, as in SENT_DM_WEBHOOK_SECRET.");
            } else {
                output::line("It has no webhook yet: start it with --to, or use `sent-webhook endpoints create`.");
            }
            output::line("");
            output::line("A message is delivered, unless it goes to one of this emulator's own numbers:");
            for (number, fate) in special_numbers() {
                output::line(format_args!("  {number}  {fate}"));
            }
            output::line("");
            output::line("Type a line to reply as the last contact, or start it with a number: +15555550142 STOP");
            output::line("");
        })
    }
}
