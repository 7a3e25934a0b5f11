mod call;
mod number;

use anyhow::Result;

use crate::{Exit, output::Format};

/// Simulate a call to your voice callback, or manage a number's callback at Sent
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Call(call::Args),
    Show(number::Show),
    Set(number::Set),
    Test(number::Test),
    Rotate(number::Rotate),
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        match self.command {
            Command::Call(args) => args.run(format).await,
            Command::Show(args) => args.run(format).await,
            Command::Set(args) => args.run(format).await,
            Command::Test(args) => args.run(format).await,
            Command::Rotate(args) => args.run(format).await,
        }
    }
}
