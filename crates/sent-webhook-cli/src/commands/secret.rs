use std::path::PathBuf;

use anyhow::Result;
use sent_webhook::Secret;
use serde_json::json;

use crate::{
    Exit,
    output::{self, Format},
    secret_file::SecretFile,
};

/// Make a secret for local work
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  export SENT_DM_WEBHOOK_SECRET=$(sent-webhook secret)
  sent-webhook secret --secret-file dev.secret")]
pub(crate) struct Args {
    /// Put it first in this file, which keeps its other secrets, in place of printing it
    #[arg(long, value_name = "PATH")]
    secret_file: Option<PathBuf>,
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Exit> {
        let secret = Secret::generate()?;
        let Some(path) = self.secret_file else {
            output::reveal(format, &secret.reveal());
            return Ok(Exit::Success);
        };
        SecretFile::prepare(&path)?.add(&secret.reveal())?;
        let fingerprint = secret.fingerprint().to_string();
        let path = path.display().to_string();
        format.print(
            json!({ "fingerprint": fingerprint, "secret_file": path }),
            || {
                output::line(format_args!("Saved secret {fingerprint} in {path}."));
            },
        )?;
        Ok(Exit::Success)
    }
}
