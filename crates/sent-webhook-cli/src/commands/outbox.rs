use anyhow::{Result, ensure};
use clap::ValueEnum;
use sent_webhook::ledger::{PhoneNumber, Verdict};
use sent_webhook_sqlx::{Outbox, SendFilter, SendState, StoredSend, Withdrawal};
use serde_json::{Value, json};

use crate::{
    Exit, args,
    database::{ScopeArgs, in_flags},
    output::{self, Cell, Format, Tone, excerpt, or_dash, time},
};

/// List and withdraw the messages that your service sends
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    scope: ScopeArgs,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List sends, newest first, without their text
    #[command(after_help = "\
Examples:
  sent-webhook outbox list --state queued
  sent-webhook outbox list --to +15555550142
  sent-webhook outbox list --reference appointment-42")]
    List {
        /// Only sends in this state
        #[arg(long, ignore_case = true)]
        state: Option<State>,
        /// Only sends to this number, with its country code
        #[arg(long, value_name = "PHONE", value_parser = args::phone)]
        to: Option<PhoneNumber>,
        /// Only sends with this reference
        #[arg(long)]
        reference: Option<String>,
        /// At most this many, up to 100000
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
    },

    /// Take sends back, unless Sent may have accepted them
    #[command(after_help = "\
Example:
  sent-webhook outbox withdraw appointment-42 appointment-43

With tenants, --namespace has to name exactly one.
It exits 1 if it was too late for any, or no send has its reference.")]
    Withdraw {
        #[arg(value_name = "REFERENCE", required = true)]
        references: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Queued,
    Sending,
    Sent,
    Done,
    Withdrawn,
}

impl From<State> for SendState {
    fn from(state: State) -> Self {
        match state {
            State::Queued => Self::Queued,
            State::Sending => Self::Sending,
            State::Sent => Self::Sent,
            State::Done => Self::Done,
            State::Withdrawn => Self::Withdrawn,
        }
    }
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let inbox = self.scope.database.open().await?;
        // Opening the outbox would switch the ledger on.
        ensure!(
            inbox.has_ledger().await?,
            "no service has opened an outbox in this database"
        );
        let outbox = self.scope.narrow(&inbox).await?.outbox().await?;
        self.scope.warn_if_unknown(&inbox.ledger().await?).await?;
        match self.command {
            Command::Withdraw { references } => {
                return withdraw(&outbox, &references, format).await;
            }
            Command::List {
                state,
                to,
                reference,
                limit,
            } => {
                let mut filter = SendFilter::default().limit(limit as usize);
                if let Some(state) = state {
                    filter = filter.state(state.into());
                }
                if let Some(to) = to {
                    filter = filter.to(to);
                }
                if let Some(reference) = reference {
                    filter = filter.reference(&reference);
                }
                let sends = outbox.for_all_tenants().list(&filter).await?;
                print(&sends, format)?;
                if sends.len() == limit as usize {
                    output::note("There may be more: raise --limit.");
                }
            }
        }
        Ok(Exit::Success)
    }
}

fn print(sends: &[StoredSend], format: Format) -> Result<()> {
    let row = |send: &StoredSend| {
        let verdict = match send.verdict {
            Some(Verdict::Delivered) => Tone::Good,
            Some(Verdict::Undelivered) => Tone::Bad,
            _ => Tone::Plain,
        };
        [
            or_dash(Some(&send.namespace).filter(|name| !name.is_empty())).into(),
            excerpt(&send.reference).into(),
            (&send.to).into(),
            time(Some(send.due_at)).into(),
            send.state.into(),
            or_dash(send.channel.as_ref()).into(),
            Cell::toned(verdict, or_dash(send.verdict)),
            or_dash(send.reason.as_ref()).into(),
        ]
    };
    format.print(json!(sends), || {
        let headings = [
            "NAMESPACE",
            "REFERENCE",
            "TO",
            "DUE",
            "STATE",
            "CHANNEL",
            "VERDICT",
            "REASON",
        ];
        output::table(headings, sends.iter().map(row));
    })
}

async fn withdraw(outbox: &Outbox, references: &[String], format: Format) -> Result<Exit> {
    let answers = outbox.withdraw_all(references).await.map_err(in_flags)?;
    let results = || {
        references
            .iter()
            .zip(answers.iter().map(|&answer| describe(answer)))
    };
    let listed: Value = results()
        .map(|(reference, (result, _))| json!({ "reference": reference, "result": result }))
        .collect();
    format.print(listed, || {
        for (reference, (_, words)) in results() {
            output::line(format_args!("{reference}: {words}"));
        }
    })?;
    Ok(Exit::success_if(
        answers
            .iter()
            .all(|&answer| answer == Withdrawal::Withdrawn),
    ))
}

/// For scripts, and for people.
fn describe(answer: Withdrawal) -> (&'static str, &'static str) {
    match answer {
        Withdrawal::Withdrawn => ("withdrawn", "withdrawn"),
        Withdrawal::TooLate => (
            "too_late",
            "too late, since Sent has or may have accepted it. It gets no retry and no fallback",
        ),
        Withdrawal::NotFound => ("not_found", "no send has this reference"),
    }
}
