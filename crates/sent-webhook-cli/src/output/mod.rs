//! All that the command prints. Text passes through [`clean`] here, so no caller can forget to.

mod clean;
mod csv;
mod table;
mod tasks;

use std::{
    fmt::Display,
    io::{self, Write},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

use self::clean::clean;
pub(crate) use self::{
    clean::{conceal, excerpt, has_password, signing_secret_in},
    csv::csv_row,
    table::{Cell, fields, table},
    tasks::Tasks,
};
use crate::Exit;

static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static CLOSED: tokio::sync::Notify = tokio::sync::Notify::const_new();
static LOST: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a command's result: `value` for scripts, or whatever `text` prints for people.
    pub(crate) fn print(self, value: impl Serialize, text: impl FnOnce()) -> Result<()> {
        match self {
            Self::Text => text(),
            Self::Json => stdout(clean::json(serde_json::to_value(value)?)),
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tone {
    Good,
    Warning,
    Bad,
    Plain,
}

impl Tone {
    fn paint(self, text: impl Display) -> String {
        let style = match self {
            Self::Good => AnsiColor::Green.on_default().bold(),
            Self::Warning => AnsiColor::Yellow.on_default().bold(),
            Self::Bad => AnsiColor::Red.on_default().bold(),
            Self::Plain => Style::new(),
        };
        format!("{style}{}{style:#}", clean(text))
    }
}

fn stdout(text: impl Display) {
    let written = PROGRESS.suspend(|| writeln!(anstream::stdout(), "{text}"));
    // A reader such as `head` may leave early. The work goes on, and its exit status stands.
    if let Err(error) = written {
        LOST.fetch_or(error.kind() != io::ErrorKind::BrokenPipe, Ordering::Relaxed);
        CLOSED.notify_one();
    }
}

/// Ends when nobody reads standard output any more: for commands that would otherwise run for ever.
pub(crate) async fn closed() {
    // A pipe tells at once when its reader leaves. Anything else tells at the next write.
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use tokio::{io::Interest, net::unix::pipe::Sender};
        // Unchecked, so that it does not make our output non-blocking. Nothing is written to it.
        let copy = io::stdout().as_fd().try_clone_to_owned();
        if let Ok(pipe) = copy.and_then(Sender::from_owned_fd_unchecked) {
            tokio::select! {
                _ = pipe.ready(Interest::ERROR) => return,
                () = CLOSED.notified() => return,
            }
        }
    }
    CLOSED.notified().await;
}

fn stderr(text: impl Display) {
    PROGRESS
        .suspend(|| writeln!(anstream::stderr(), "{text}"))
        .ok();
}

/// Whether a result could not be written, which it then reports.
pub(crate) fn was_lost() -> bool {
    let lost = LOST.load(Ordering::Relaxed);
    if lost {
        error("cannot write to standard output");
    }
    lost
}

pub(crate) fn line(text: impl Display) {
    stdout(clean(text));
}

pub(crate) fn labelled(tone: Tone, label: impl Display, text: impl Display) {
    stdout(format_args!("{} {}", tone.paint(label), clean(text)));
}

/// JSON, indented for people.
pub(crate) fn pretty(value: &Value) {
    format!("{value:#}").lines().for_each(line);
}

/// The command's own text, which holds no input and must not be changed.
pub(crate) fn verbatim(text: &str) {
    stdout(text.trim_end());
}

/// The one way for a secret to be printed. If standard output fails, standard error gets it.
pub(crate) fn reveal(format: Format, secret: &str) {
    let text = match format {
        Format::Text => clean::escape(secret),
        Format::Json => serde_json::json!({ "secret": secret }).to_string(),
    };
    if writeln!(io::stdout(), "{text}").is_err() {
        stderr(text);
    }
}

pub(crate) fn note(text: impl Display) {
    stderr(clean(text));
}

pub(crate) fn warning(text: impl Display) {
    stderr(format_args!(
        "{} {}",
        Tone::Warning.paint("warning:"),
        clean(text)
    ));
}

pub(crate) fn error(text: impl Display) {
    stderr(format_args!(
        "{} {}",
        Tone::Bad.paint("error:"),
        clean(text)
    ));
}

/// Prints help or a usage error. clap's own exit status, 2, has a meaning here.
pub(crate) fn usage(error: &clap::Error) -> Exit {
    if !error.use_stderr() {
        stdout(error.render().ansi().to_string().trim_end());
        return Exit::Success;
    }
    // It quotes the argument, which may be a secret given by mistake.
    for line in error.render().to_string().lines() {
        note(line);
    }
    Exit::Error
}

/// Asks before a step that cannot be undone.
pub(crate) fn confirm(question: impl Display) -> Result<()> {
    note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let yes = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    ensure!(
        yes,
        "not confirmed, so nothing was changed (--yes skips the question)"
    );
    Ok(())
}

/// A count of work done, shown only on a terminal, and cleared when it is dropped.
pub(crate) fn progress(doing: &'static str, total: Option<usize>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total as u64),
            "{msg} {wide_bar} {pos}/{len}",
        ),
        None => (ProgressBar::no_length(), "{spinner} {msg} {pos}"),
    };
    let bar = PROGRESS.add(bar.with_finish(ProgressFinish::AndClear));
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.set_message(doing);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// `1 event`, `2 events`.
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A value for a table, or a dash.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A time to the second, or a dash.
pub(crate) fn time(time: Option<jiff::Timestamp>) -> String {
    or_dash(time.map(|time| format!("{time:.0}")))
}

/// A value as one word of a command that the user may paste.
pub(crate) fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
