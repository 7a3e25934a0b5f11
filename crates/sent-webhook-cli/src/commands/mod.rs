mod backfill;
mod check;
mod doctor;
mod emulate;
mod endpoints;
mod inbox;
mod ledger;
mod listen;
mod outbox;
mod reconcile;
mod rehearse;
mod secret;
mod sign;
mod trigger;
mod verify;
mod voice;

use anyhow::Result;
use clap::CommandFactory;

use crate::{
    Cli, Exit,
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Secret(secret::Args),
    Sign(sign::Args),
    Verify(verify::Args),
    Trigger(trigger::Args),
    Check(check::Args),
    Rehearse(rehearse::Args),
    Listen(listen::Args),
    Emulate(emulate::Args),
    Inbox(inbox::Args),
    Ledger(ledger::Args),
    Outbox(outbox::Args),
    Endpoints(endpoints::Args),
    Doctor(doctor::Args),
    Reconcile(reconcile::Args),
    Backfill(backfill::Args),
    Voice(voice::Args),
    /// Print a completion script for a shell
    #[command(after_help = "\
Example:
  sent-webhook completions bash > ~/.local/share/bash-completion/completions/sent-webhook")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub(crate) async fn run(self, format: Format) -> Result<Exit> {
        match self {
            Self::Secret(args) => args.run(format),
            Self::Sign(args) => args.run(format),
            Self::Verify(args) => args.run(format),
            Self::Trigger(args) => args.run(format).await,
            Self::Check(args) => args.run(format).await,
            Self::Rehearse(args) => args.run(format).await,
            Self::Reconcile(args) => args.run(format).await,
            Self::Listen(args) => args.run(format).await,
            Self::Emulate(args) => args.run(format).await,
            Self::Inbox(args) => args.run(format).await,
            Self::Ledger(args) => args.run(format).await,
            Self::Outbox(args) => args.run(format).await,
            Self::Endpoints(args) => args.run(format).await,
            Self::Doctor(args) => args.run(format).await,
            Self::Backfill(args) => args.run(format).await,
            Self::Voice(args) => args.run(format).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "sent-webhook", &mut script);
                output::verbatim(&String::from_utf8(script)?);
                Ok(Exit::Success)
            }
        }
    }
}
