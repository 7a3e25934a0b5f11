//! Groups the commands by task in `--help`, which clap can do only for flags.

use clap::{Command, CommandFactory, builder::StyledStr};

use crate::Cli;

const GROUPS: [(&str, &[&str]); 6] = [
    (
        "Develop with no account",
        &["emulate", "secret", "trigger", "listen"],
    ),
    ("Test a receiver", &["check", "rehearse", "sign", "verify"]),
    ("Look into your database", &["inbox", "ledger", "outbox"]),
    ("Set up Sent", &["endpoints", "voice"]),
    ("Diagnose and recover", &["doctor", "reconcile", "backfill"]),
    ("Other", &["completions"]),
];

pub(crate) fn command() -> Command {
    let command = Cli::command();
    let header = command.get_styles().get_header();
    let literal = command.get_styles().get_literal();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (task, names) in GROUPS {
        template += &format!("\n{header}{task}:{header:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(StyledStr::to_string).unwrap_or_default();
            template += &format!("  {literal}{name:<12}{literal:#} {about}\n");
        }
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_is_in_one_group() {
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        let command = Cli::command();
        let mut all: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
        grouped.sort_unstable();
        all.sort_unstable();
        assert_eq!(grouped, all);
    }
}
