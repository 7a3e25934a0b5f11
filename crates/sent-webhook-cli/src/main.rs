//! The `sent-webhook` command.

#![warn(clippy::unwrap_used, clippy::print_stdout, clippy::print_stderr)]

mod api;
mod args;
mod commands;
mod database;
mod help;
mod interrupt;
mod json;
mod net;
mod output;
mod secret_file;
mod secret_source;
mod subscription;
mod symptom;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser};

use crate::{commands::Command, output::Format};

/// Test a receiver of Sent webhooks, run its endpoints, and find out why events go missing.
///
/// This is not Sent's own tool.
#[derive(Parser)]
#[command(
    name = "sent-webhook",
    version,
    after_help = "\
Examples:
  export SENT_DM_WEBHOOK_SECRET=$(sent-webhook secret)
  sent-webhook emulate --to http://localhost:3000/webhooks/sent
  sent-webhook check http://localhost:3000/webhooks/sent
  sent-webhook doctor <ID>

Exit status: 0 for success, 1 when what was tested failed, 2 when `verify` finds a good signature
outside the time window, and 3 for a usage or set-up error."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failure = 1,
    OutsideWindow = 2,
    Error = 3,
}

impl Exit {
    fn success_if(passed: bool) -> Self {
        if passed { Self::Success } else { Self::Failure }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let matches = help::command().try_get_matches();
    let exit = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(Cli { command, json }) => {
            let format = if json { Format::Json } else { Format::Text };
            command.run(format).await.unwrap_or_else(|error| {
                output::error(format_args!("{error:#}"));
                if error.is::<net::NoAnswer>() {
                    Exit::Failure
                } else {
                    Exit::Error
                }
            })
        }
        Err(error) => output::usage(&error),
    };
    let exit = if output::was_lost() {
        Exit::Error
    } else {
        exit
    };
    ExitCode::from(exit as u8)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_example_in_the_help_parses() {
        let mut commands = vec![Cli::command()];
        let mut examples = 0;
        while let Some(command) = commands.pop() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            assert!(
                help.contains("Example") || command.has_subcommands(),
                "{}",
                command.get_name()
            );
            let help = help.replace("\\\n", " ").replace("<ID>", "an-id");
            for line in help
                .lines()
                .filter(|line| line.starts_with("  sent-webhook "))
            {
                let words = shlex::split(line.split(" > ").next().unwrap()).unwrap();
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{line}\n{error}");
                }
                examples += 1;
            }
            commands.extend(command.get_subcommands().cloned());
        }
        assert!(examples > 30);
    }
}
