use std::{fs, path::PathBuf, process::Stdio};

use sent_webhook::{Secret, WebhookVersion};
use sent_webhook_emulator::Emulator;
use sent_webhook_tests::program::program;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{receivers::dead_url, stand_in::API_KEY};

/// A folder and an environment to run the command in.
pub(crate) struct Shell {
    pub(crate) secret: Secret,
    pub(crate) variables: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Shell {
    pub(crate) fn new() -> Self {
        let secret = Secret::generate().unwrap();
        Self {
            variables: vec![
                ("SENT_DM_WEBHOOK_SECRET", secret.reveal()),
                ("SENT_API_KEY", API_KEY.to_owned()),
                // Always set, so that no test can reach Sent.
                ("SENT_BASE_URL", dead_url()),
            ],
            secret,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// A local Sent that signs with the shell's secret, and a shell that is pointed at it.
    pub(crate) fn with_emulator(version: WebhookVersion) -> (Emulator, Self) {
        let shell = Self::new();
        let sent = Emulator::builder().secret(shell.secret.clone());
        let sent = sent.webhook_version(version).start().unwrap();
        let shell = shell.with("SENT_BASE_URL", sent.url());
        (sent, shell)
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name))
            .unwrap()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Arguments are separated by spaces.
    pub(crate) fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = program("sent-webhook");
        command
            .args(arguments.split_whitespace())
            .envs(self.variables.clone());
        command.current_dir(&self.folder);
        command
    }

    pub(crate) async fn run(&self, arguments: &str) -> Ran {
        self.run_with(arguments, "").await
    }

    pub(crate) async fn run_with(&self, arguments: &str, input: &str) -> Ran {
        let mut command = Command::from(self.command(arguments));
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .await
            .ok();
        let output = child.wait_with_output().await.unwrap();
        let ran = Ran {
            arguments: arguments.to_owned(),
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        };

        // These hold for every run.
        let all = ran.all();
        assert!(
            !all.contains(|c: char| c.is_control() && c != '\n'),
            "{all:?}"
        );
        assert!(
            !all.contains(API_KEY) && !all.contains(&self.secret.reveal()[6..26]),
            "{all}"
        );
        ran
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    arguments: String,
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.arguments, self.all());
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.all().contains(text),
            "{}: no {text:?} in\n{}",
            self.arguments,
            self.all()
        );
        self
    }

    /// It ended with one line on standard error, and nothing else.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, text: &str) {
        let ran = self.exits(status).says(text);
        assert_eq!(
            (&*ran.stdout, ran.stderr.lines().count()),
            ("", 1),
            "{}",
            ran.all()
        );
    }

    pub(crate) fn json(&self) -> Value {
        self.stdout.parse().unwrap()
    }
}

/// One field of each item of a JSON array, joined by spaces.
pub(crate) fn column(items: &Value, field: &str) -> String {
    let items = items.as_array().unwrap().iter();
    items
        .map(|item| item[field].to_string().replace('"', ""))
        .collect::<Vec<_>>()
        .join(" ")
}
