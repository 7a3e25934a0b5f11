//! A voice number's callback, through Sent's API.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sent_webhook::{Secret, ledger::PhoneNumber};
use serde_json::{Value, json};
use url::Url;

use crate::{
    Exit,
    api::ApiArgs,
    args,
    interrupt::Hold,
    net,
    output::{self, Cell, Format, excerpt},
    secret_file::SecretFile,
};

#[derive(clap::Args)]
struct Number {
    /// Your voice number, with its country code
    number: PhoneNumber,
    #[command(flatten)]
    api: ApiArgs,
}

fn cell(value: &Value) -> Cell {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => excerpt(text).into(),
        other => excerpt(&other.to_string()).into(),
    }
}

fn fingerprint(secret: &str) -> Option<String> {
    Some(secret.parse::<Secret>().ok()?.fingerprint().to_string())
}

/// Show a number's callback
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sent-webhook voice show +15555550100")]
pub(super) struct Show {
    #[command(flatten)]
    target: Number,
}

impl Show {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let Number { number, api } = self.target;
        let mut found = api.connect()?.voice_number(&number).await?;
        found
            .as_object_mut()
            .map(|fields| fields.remove("callback_secret"));
        format.print(&found, || {
            output::fields([
                ("number", number.into()),
                ("status", cell(&found["status"])),
                ("callback", cell(&found["callback_url"])),
                (
                    "default for app calls",
                    cell(&found["default_for_app_calls"]),
                ),
            ]);
        })?;
        Ok(Exit::Success)
    }
}

/// Set the callback URL of a number that you have. This never buys a number
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook voice set +15555550100 https://example.com/voice/sent --secret-file voice.secret
  sent-webhook voice set +15555550100 https://example.com/moved")]
pub(super) struct Set {
    #[command(flatten)]
    target: Number,
    /// The callback, which must be public
    #[arg(value_parser = args::url)]
    url: Url,
    /// Turn voice on for the number, and save its secret here. Leave it out to change only the URL
    #[arg(long, value_name = "PATH")]
    secret_file: Option<PathBuf>,
}

impl Set {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let Number { number, api } = self.target;
        let url = self.url;
        ensure!(
            !net::is_private(&url),
            "Sent cannot reach that URL: to try a local one, use `sent-webhook voice call`"
        );
        args::require_tls(&url)?;
        let api = api.connect()?;
        let mut saved = None;
        match self.secret_file {
            None => api
                .move_voice_callback(&number, &url)
                .await
                .context("cannot change the URL (a first callback needs --secret-file)")?,
            Some(path) => {
                let file = SecretFile::prepare(&path)?;
                let _hold = Hold::new()?;
                match api.enable_voice(&number, &url).await? {
                    Some(secret) => {
                        file.save_or_reveal(&secret, format)
                            .context("the callback was set")?;
                        output::note(format_args!("Saved the secret first in {}.", file.path()));
                        saved = fingerprint(&secret);
                    }
                    None => output::warning(
                        "Sent showed no secret: if you lack this number's, run `sent-webhook voice rotate`",
                    ),
                }
            }
        }
        let result =
            json!({ "number": number, "callback_url": url.as_str(), "fingerprint": saved });
        format.print(result, || {
            output::line(format_args!("Calls on {number} now ask {url}."));
        })?;
        Ok(Exit::Success)
    }
}

/// Have Sent send a test question to a number's callback. No call is made
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sent-webhook voice test +15555550100\n\nIt exits 1 unless the outcome is ok."
)]
pub(super) struct Test {
    #[command(flatten)]
    target: Number,
}

impl Test {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let mut result = self
            .target
            .api
            .connect()?
            .test_voice(&self.target.number)
            .await?;
        // With its signature, the question could be replayed for five minutes.
        result
            .get_mut("request")
            .and_then(Value::as_object_mut)
            .map(|request| request.remove("headers"));
        format.print(&result, || {
            output::fields([
                ("outcome", cell(&result["outcome"])),
                ("url", cell(&result["request"]["url"])),
                ("status", cell(&result["response"]["status_code"])),
                ("body", cell(&result["response"]["body"])),
                ("reason", cell(&result["error"]["reason"])),
                ("field", cell(&result["error"]["path"])),
                ("message", cell(&result["error"]["message"])),
            ]);
        })?;
        Ok(Exit::success_if(result["outcome"] == "ok"))
    }
}

/// Replace a number's secret, and save the new one. The old one stops at once
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sent-webhook voice rotate +15555550100 --secret-file voice.secret"
)]
pub(super) struct Rotate {
    #[command(flatten)]
    target: Number,
    /// The new secret takes the old one's place in this file
    #[arg(long, value_name = "PATH")]
    secret_file: PathBuf,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Rotate {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let Number { number, api } = self.target;
        let api = api.connect()?;
        let file = SecretFile::prepare(&self.secret_file)?;
        let old = file.find_old(None)?;
        output::warning(
            "the old secret stops at once, and every call is rejected until the receiver has the new one",
        );
        if !self.yes {
            output::confirm("Rotate now?")?;
        }
        let hold = Hold::new()?;
        let secret = api.rotate_voice(&number).await?;
        file.save_or_reveal(&secret, format)
            .context("the secret was rotated")?;
        if let Some(old) = old {
            file.retire(&old, &secret)?;
        }
        drop(hold);
        format.print(json!({ "number": number, "fingerprint": fingerprint(&secret) }), || {
            output::line(format_args!(
                "Saved the new secret in {}, in place of the old one. To try it: sent-webhook voice test {number}",
                file.path()
            ));
        })?;
        Ok(Exit::Success)
    }
}
