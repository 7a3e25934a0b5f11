mod effects;
mod play;
mod report;
mod webhook;

use std::time::Duration;

use anyhow::Result;
use sent_webhook::{WebhookVersion, testing::Rehearsal};
use url::Url;

use self::{play::Player, report::Report};
use crate::{
    Exit, args,
    net::{self, Target},
    output::{self, Format},
    secret_source::{SecretSource, newest},
    subscription::Subscription,
};

/// Play a bad day against a receiver in any language, and report what was lost or doubled
///
/// It sends whole lives of messages, conversations and an unknown family, shuffled, in both webhook
/// versions, with retries, copies at once, hang-ups and stale requests. Its events reach the
/// receiver's handlers. Their ids start with rehearsal_, and their numbers are fictional.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook rehearse http://localhost:3000/webhooks/sent --effects 'grep ^handled app.log'
  sent-webhook rehearse http://localhost:3000/webhooks/sent --seed 7 --handles message.received --effects 'cat replies.txt'

The secret is SENT_DM_WEBHOOK_SECRET unless another is named. It exits 1 if the receiver fails.")]
pub(crate) struct Args {
    /// The receiver
    #[arg(value_parser = args::url)]
    url: Url,

    /// Repeat the play of an earlier run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// A shell command that prints one line for each effect, with the event's id in it
    #[arg(long, value_name = "COMMAND")]
    effects: Option<String>,

    /// The events and families that the receiver acts on [default: all]
    #[arg(long, value_name = "LIST")]
    handles: Option<Subscription>,

    /// How long the effects may make no progress before the rest count as lost
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = args::duration)]
    wait: Duration,

    /// How long to wait for each answer. The default is the shortest that Sent allows
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = args::duration)]
    timeout: Duration,

    /// Send only this version [default: both]
    #[arg(long, value_name = "1|2", value_parser = args::version)]
    webhook_version: Option<WebhookVersion>,

    /// Do not ask before sending to anything but loopback
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    secret: SecretSource,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let secret = newest(self.secret.or_default()?)?;
        // Small enough to type, and to stay exact in a JSON number.
        let seed = self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let rehearsal = Rehearsal::new(seed);
        if !self.yes && !net::is_loopback(&self.url) {
            output::confirm(format_args!(
                "{} made-up events, with opt-outs and replies, will reach the handlers at {}. Send them?",
                rehearsal.events().len(),
                self.url
            ))?;
        }

        let player = Player::new(Target::new(self.url, self.timeout)?, secret);
        let mut events = play::plan(&rehearsal, seed, self.webhook_version);
        player.play(&mut events).await?;

        if let Some(command) = &self.effects {
            for event in &mut events {
                event.needs_effect =
                    (self.handles.as_ref()).is_none_or(|handles| handles.includes(&event.name));
            }
            effects::count(command, &mut events, self.wait).await?;
        }
        let report = Report::new(seed, &events, player.disabled(), self.effects.is_some());
        format.print(&report, || report.print())?;
        Ok(Exit::success_if(report.passed))
    }
}
