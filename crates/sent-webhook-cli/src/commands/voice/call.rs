//! Plays Sent's side of a call.

use std::{
    collections::VecDeque,
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use http::{HeaderValue, Uri};
use sent_webhook::{
    Signer,
    ledger::PhoneNumber,
    testing::SampleQuestion,
    voice::{Answer, Limits, Party},
};
use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use crate::{
    Exit, args,
    net::{self, Target},
    output::{self, Format, Tone, excerpt},
    secret_source::{SecretSource, newest},
};

/// How long Sent gives each of its two attempts.
const DEADLINE: Duration = Duration::from_millis(2500);

/// Simulate a call: ask a callback as Sent does, and check and show each answer
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook voice call http://localhost:3000/voice/sent
  sent-webhook voice call http://localhost:3000/voice/sent --digits 2,1 --from anonymous

The secret is SENT_DM_VOICE_SECRET unless another is named. It exits 1 if Sent would fail the call.")]
pub(super) struct Args {
    /// The callback
    #[arg(value_parser = args::url)]
    url: Url,
    /// The keys to press at each menu, where an empty entry is a timeout [default: read lines from standard input]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = keys)]
    digits: Option<Vec<String>>,
    /// Who calls: a number, anonymous, or user:IDENTITY for a call from your app
    #[arg(long, value_name = "PARTY", value_parser = party)]
    from: Option<Party>,
    /// Who is called: a number, user:IDENTITY or conference:NAME [default: your number]
    #[arg(long, value_name = "PARTY", value_parser = party)]
    to: Option<Party>,
    /// Your voice number [default: a fictional one]
    #[arg(long)]
    number: Option<PhoneNumber>,
    /// Mark the call as a test, so that the handler can skip its side effects
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    secret: SecretSource,
}

fn keys(text: &str) -> Result<String> {
    let keys: String = text.split_whitespace().collect();
    ensure!(
        keys.chars().all(|c| "0123456789*#".contains(c)),
        "a phone's keys are 0 to 9, * and #"
    );
    Ok(keys)
}

fn party(text: &str) -> Result<Party> {
    Ok(match text.trim().split_once(':') {
        Some(("user", identity)) => Party::User(identity.to_owned()),
        Some(("conference", name)) => Party::Conference(name.to_owned()),
        _ if text.trim().eq_ignore_ascii_case("anonymous") => Party::Anonymous,
        _ => Party::Number(text.parse::<PhoneNumber>()?.to_string()),
    })
}

/// Why Sent would fail the call.
#[derive(Serialize)]
struct Failure {
    #[serde(skip)]
    outcome: &'static str,
    message: String,
    reason: Option<String>,
    path: Option<String>,
}

impl Failure {
    fn new(outcome: &'static str, message: String) -> Self {
        Self {
            outcome,
            message,
            reason: None,
            path: None,
        }
    }
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let signer = Signer::new(newest(self.secret.or_voice_default()?)?);
        let target = Target::new(self.url.clone(), DEADLINE)?;
        let mut question = self.first_question();
        let call_id = question.question().call_id().to_owned();
        let mut steps = Vec::new();
        let mut digits = self.digits.map(VecDeque::from);

        let failure = loop {
            let response = ask(&target, &signer, &question).await?;
            let (answer, took) =
                match response.and_then(|response| Ok((check(&response)?, response.took))) {
                    Ok(answered) => answered,
                    Err(failure) => break Some(failure),
                };
            let asked: Value = serde_json::from_slice(&question.body())?;
            steps.push(
                json!({ "question": asked, "answer": answer, "milliseconds": took.as_millis() }),
            );
            let answer = answer.as_json();
            let action = &answer["action"];
            let instructions = answer["instructions"].as_array().into_iter().flatten();
            if format == Format::Text {
                for instruction in instructions.clone() {
                    show(instruction, "instruction");
                }
                show(action, "action");
            }
            if action["action"] != "playMenu" {
                break None;
            }
            let Some(mut pressed) = next_digits(&mut digits)? else {
                break None;
            };
            pressed.truncate(
                action["maxDigits"]
                    .as_u64()
                    .map_or(usize::MAX, |most| most as usize),
            );
            if format == Format::Text {
                output::labelled(
                    Tone::Plain,
                    "caller",
                    if pressed.is_empty() {
                        "presses nothing"
                    } else {
                        &pressed
                    },
                );
            }
            question = question.input(&pressed);
            for cookie in
                instructions.filter(|instruction| instruction["instruction"] == "setCookie")
            {
                let key = cookie["key"].as_str().unwrap_or_default();
                question = question.cookie(key, cookie["value"].as_str().unwrap_or_default());
            }
        };

        if failure.is_none() && digits.is_some_and(|unused| !unused.is_empty()) {
            output::warning("the call ended before all of --digits were used");
        }
        let outcome = failure.as_ref().map_or("ok", |failure| failure.outcome);
        let result =
            json!({ "call_id": call_id, "outcome": outcome, "steps": steps, "error": failure });
        format.print(result, || match &failure {
            Some(failure) => output::labelled(Tone::Bad, outcome, &failure.message),
            None => output::labelled(Tone::Good, "ok", "Sent would have followed every answer."),
        })?;
        Ok(Exit::success_if(failure.is_none()))
    }

    fn first_question(&self) -> SampleQuestion {
        let mut question = SampleQuestion::inbound();
        if let Some(number) = &self.number {
            question = question.number(number.as_str());
        }
        if let Some(from) = &self.from {
            question = question.from(from);
        }
        if let Some(to) = &self.to {
            question = question.to(to);
        }
        if self.test { question.test() } else { question }
    }
}

/// `None` once there are no more, when the caller hangs up.
fn next_digits(given: &mut Option<VecDeque<String>>) -> Result<Option<String>> {
    if let Some(given) = given {
        return Ok(given.pop_front());
    }
    let is_terminal = io::stdin().is_terminal();
    loop {
        if is_terminal {
            output::note("Type the keys and Enter. Enter alone is a timeout, and Ctrl-D hangs up.");
        }
        match io::stdin()
            .lines()
            .next()
            .transpose()?
            .as_deref()
            .map(keys)
            .transpose()
        {
            Err(error) if is_terminal => output::error(error),
            pressed => return pressed,
        }
    }
}

async fn ask(
    target: &Target,
    signer: &Signer,
    question: &SampleQuestion,
) -> Result<Result<net::Answer, Failure>> {
    let attempt = async |retry: Option<HeaderValue>| {
        let (mut request, body) = question.request(Uri::default(), signer)?.into_parts();
        request
            .headers
            .extend(retry.map(|retry| (http::HeaderName::from_static("x-sent-retry"), retry)));
        anyhow::Ok(target.post(request.headers, body).await)
    };
    let first_error = match attempt(None).await? {
        Ok(response) => return Ok(Ok(response)),
        Err(error) => error,
    };
    output::warning(format_args!(
        "{first_error}; Sent waits {DEADLINE:?}, and then asks once more"
    ));
    let second = attempt(Some(1.into())).await?;
    Ok(second.map_err(|error| {
        Failure::new(
            "callback_timeout",
            format!("late or unreachable twice: {error}"),
        )
    }))
}

fn check(response: &net::Answer) -> Result<Answer, Failure> {
    if let Some(symptom) = response.symptom() {
        let cause = symptom.explanation()[0];
        return Err(if response.status.is_client_error() {
            Failure::new(
                "rejected",
                format!("the callback answered {response}. {cause}"),
            )
        } else {
            Failure::new(
                "http_error",
                format!(
                    "the callback answered {response}, and Sent does not say what the call does then. {cause}"
                ),
            )
        });
    }
    let answer =
        Answer::from_slice(&response.body, Limits::Documented).map_err(|error| Failure {
            reason: Some(error.reason().to_owned()),
            path: Some(error.path().to_owned()).filter(|path| !path.is_empty()),
            ..Failure::new("invalid_answer", format!("{error} ({})", error.reason()))
        })?;
    if let Err(error) = Answer::from_slice(&response.body, Limits::Sample) {
        output::warning(format_args!(
            "{error}, and what Sent does past it is unknown"
        ));
    }
    Ok(answer)
}

fn show(step: &Value, tag: &str) {
    let fields = step
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != tag);
    let fields = fields.map(|(name, value)| {
        format!(
            "{name}={}",
            excerpt(&value.get("text").unwrap_or(value).to_string())
        )
    });
    output::labelled(
        Tone::Plain,
        step[tag].as_str().unwrap_or_default(),
        fields.collect::<Vec<_>>().join(" "),
    );
}
