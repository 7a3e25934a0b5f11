//! The examples and the command, as built from their own manifests.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Once,
};

use tempfile::NamedTempFile;

use crate::eventually;

/// The path of one of the workspace's programs, which is built first if its sources have changed.
///
/// Cargo builds only its own package's programs for a test. The first test to need another builds
/// them all, and later test binaries find them up to date.
fn built(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    let test = env::current_exe().unwrap();
    let folder = test.parent().unwrap();
    let folder = if folder.ends_with("deps") {
        folder.parent().unwrap()
    } else {
        folder
    };
    let path = folder.join(name);
    if is_current(&path) != Some(true) {
        BUILD.call_once(|| build_all(folder.ends_with("release")));
    }
    path
}

/// Goes by the list of sources that cargo writes beside a program.
fn is_current(program: &Path) -> Option<bool> {
    let changed_at = |path: &Path| fs::metadata(path).ok()?.modified().ok();
    let built_at = changed_at(program)?;
    let rule = fs::read_to_string(program.with_extension("d")).ok()?;
    let lock_file = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock");
    for source in rule
        .split_once(": ")?
        .1
        .split_whitespace()
        .chain([lock_file])
    {
        if changed_at(Path::new(source))? > built_at {
            return Some(false);
        }
    }
    Some(true)
}

fn build_all(is_release: bool) {
    let mut cargo = Command::new(env!("CARGO"));
    // With `--tests`, features are those of the build that is running, whose work is reused.
    cargo.args(["build", "--workspace", "--bins", "--tests"]);
    cargo.args(is_release.then_some("--release"));
    // Build scripts watch these, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// One of the workspace's programs, with an empty environment, set to listen on a free port.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(if Path::new(name).is_absolute() {
        name.into()
    } else {
        built(name)
    });
    command
        .env_clear()
        .env("ADDR", "127.0.0.1:0")
        .stdin(Stdio::null());
    command
}

/// A running program, which is killed when this is dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts it, with both its outputs going to one log.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        command.stdout(file.try_clone().unwrap()).stderr(file);
        let child = command.spawn().unwrap();
        Self { child, log }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The file that its output goes to.
    pub fn log_path(&self) -> &Path {
        self.log.path()
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Waits until it prints `text`.
    pub async fn printed(&mut self, text: &str) {
        eventually(&format!("it prints {text:?}"), async || {
            let ended = self.ended();
            let found = self.log().contains(text);
            assert!(found || ended.is_none(), "it ended: {}", self.log());
            found
        })
        .await;
    }

    /// Waits until it says where it listens.
    pub async fn address(&mut self) -> SocketAddr {
        self.address_after("listening on http://").await
    }

    /// Waits until it prints these words, and returns the address that follows them.
    pub async fn address_after(&mut self, words: &str) -> SocketAddr {
        self.printed(words).await;
        let log = self.log();
        let (_, rest) = log.split_once(words).unwrap();
        rest.split(['/', '\n']).next().unwrap().parse().unwrap()
    }

    /// Its exit status, if it has ended.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal("TERM");
    }

    /// Sends the signal with this name.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    /// Waits until it ends.
    pub async fn status(&mut self) -> ExitStatus {
        eventually("it ends", async || self.ended().is_some()).await;
        self.ended().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
