use std::{
    env,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sent_webhook::{Secret, SecretErrorKind, Secrets};

use crate::output;

#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct SecretSource {
    /// Read the secret from standard input
    #[arg(long, help_heading = "Secret")]
    secret_stdin: bool,

    /// Read the secret from a file
    #[arg(long, value_name = "PATH", help_heading = "Secret")]
    pub(crate) secret_file: Option<PathBuf>,

    /// Read the secret from this environment variable
    #[arg(long, value_name = "NAME", help_heading = "Secret")]
    pub(crate) secret_env: Option<String>,
}

impl SecretSource {
    fn named(&self) -> Result<Option<Secrets>> {
        let missing_file = self
            .secret_file
            .as_ref()
            .filter(|path| path.is_relative() && !path.exists());
        let missing_variable = self
            .secret_env
            .as_deref()
            .filter(|name| env::var_os(name).is_none());
        ensure!(
            !missing_variable
                .or(missing_file.and_then(|path| path.to_str()))
                .is_some_and(looks_like_a_secret),
            "--secret-env and --secret-file take the name of a variable or a file, and not the secret"
        );
        ensure!(
            !(self.secret_stdin && io::stdin().is_terminal()),
            "a terminal would show the secret: pipe it to --secret-stdin"
        );
        let secrets = match (&self.secret_file, &self.secret_env) {
            (Some(path), _) => Secrets::from_file(path),
            (_, Some(name)) => Secrets::from_env_var(name),
            _ if self.secret_stdin => Secrets::from_reader(io::stdin()),
            _ => return Ok(None),
        };
        Ok(Some(concealed(secrets?)))
    }

    /// For the commands that read no variable unasked.
    pub(crate) fn required(&self) -> Result<Secrets> {
        self.named()?
            .context("give the secret with --secret-stdin, --secret-file or --secret-env")
    }

    pub(crate) fn or_default(&self) -> Result<Secrets> {
        self.optional()?.context(
            "set SENT_DM_WEBHOOK_SECRET, or give the secret with --secret-stdin, --secret-file or \
             --secret-env",
        )
    }

    /// A voice number's secret is never the webhook's.
    pub(crate) fn or_voice_default(&self) -> Result<Secrets> {
        match self.named()? {
            Some(secrets) => Ok(secrets),
            None => Ok(concealed(Secrets::from_env_var("SENT_DM_VOICE_SECRET")?)),
        }
    }

    pub(crate) fn optional(&self) -> Result<Option<Secrets>> {
        match self.named()?.map_or_else(Secrets::from_env, Ok) {
            Err(error) if error.kind() == SecretErrorKind::Unset => Ok(None),
            secrets => Ok(Some(concealed(secrets?))),
        }
    }

    pub(crate) fn ensure_apart_from(&self, body_file: &Path) -> Result<()> {
        let shared = self.secret_stdin && body_file == "-";
        ensure!(
            !shared,
            "the secret and the body cannot both come from standard input"
        );
        Ok(())
    }
}

/// A variable's name may happen to be base64, but it is in one case.
fn looks_like_a_secret(text: &str) -> bool {
    text.parse::<Secret>().is_ok()
        && text.contains(char::is_lowercase)
        && text.contains(char::is_uppercase)
}

fn concealed(secrets: Secrets) -> Secrets {
    for secret in &secrets {
        output::conceal(&secret.reveal());
    }
    secrets
}

/// The one to sign with, since a list has the newest first.
pub(crate) fn newest(secrets: Secrets) -> Result<Secret> {
    secrets.iter().next().cloned().context("there is no secret")
}
