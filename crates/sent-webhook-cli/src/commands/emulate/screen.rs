//! Prints the conversation. A slow reader loses lines, and never holds up the emulator.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::event::MessageStatus;
use sent_webhook_emulator::internal::{Activity, Next};
use serde_json::json;
use tokio::{sync::oneshot, time::timeout};

use crate::output::{self, Format, Tone, count, excerpt};

const MAX_WAITING_LINES: usize = 50_000;
/// While lines keep coming, those that were left out are reported this often.
const LINES_BETWEEN_WARNINGS: usize = 50_000;
/// How long a stop waits for the last lines to be printed.
const LAST_LINES: Duration = Duration::from_secs(1);

struct Line {
    time: Timestamp,
    activity: Activity,
}

pub(super) struct Feed {
    lines: mpsc::SyncSender<Line>,
    skipped: Arc<AtomicUsize>,
}

impl Feed {
    pub(super) fn show(&self, activity: Activity) {
        let time = Timestamp::now();
        if self.lines.try_send(Line { time, activity }).is_err() {
            self.skipped.fetch_add(1, Relaxed);
        }
    }
}

pub(super) struct Screen {
    format: Format,
    lines: mpsc::Receiver<Line>,
    skipped: Arc<AtomicUsize>,
}

impl Screen {
    pub(super) fn new(format: Format) -> (Self, Feed) {
        let (sender, lines) = mpsc::sync_channel(MAX_WAITING_LINES);
        let skipped = Arc::default();
        let feed = Feed {
            lines: sender,

            skipped: Arc::clone(&skipped),
        };
        let screen = Self {
            format,
            lines,
            skipped,
        };
        (screen, feed)
    }

    /// Returns what waits, for a moment, until the feed has gone and every line is printed.
    pub(super) fn start(self) -> io::Result<impl Future<Output = ()>> {
        let (until_ended, ended) = oneshot::channel::<()>();
        thread::Builder::new().spawn(move || {
            self.run();
            drop(until_ended);
        })?;
        Ok(async {
            timeout(LAST_LINES, ended).await.ok();
        })
    }

    fn run(self) {
        while let Ok(first) = self.lines.recv() {
            self.print(&first);
            for line in self.lines.try_iter().take(LINES_BETWEEN_WARNINGS) {
                self.print(&line);
            }
            let skipped = self.skipped.swap(0, Relaxed);
            if skipped > 0 {
                output::warning(format_args!(
                    "left out {}, since the output could not keep up",
                    count(skipped, "line")
                ));
            }
        }
    }

    fn print(&self, Line { time, activity }: &Line) {
        let mut object = json!(activity);
        object["time"] = json!(time);
        let text = || {
            let (tone, label, text) = describe(activity);
            let label = format_args!("{} {label:<9}", time.strftime("%H:%M:%S"));
            output::labelled(tone, label, text);
        };
        self.format.print(object, text).ok();
    }
}

/// A line's colour, its label and the rest.
fn describe(activity: &Activity) -> (Tone, String, String) {
    match activity {
        Activity::Send {
            message_id,
            to,
            text,
            template,
            parameters,
        } => {
            let content = match template {
                Some(name) => excerpt(&format!("template {name} {}", json!(parameters))),
                None => format!("\"{}\"", excerpt(text.as_deref().unwrap_or_default())),
            };
            let text = format!("{to}  {message_id}  {content}");
            (Tone::Plain, "send".to_owned(), text)
        }
        Activity::Status {
            message_id,
            to,
            status,
            channel,
            reason_code,
        } => {
            let reason = reason_code.map(|code| format!(", {code}"));
            let text = format!(
                "{to}  {message_id}  {channel}{}",
                reason.unwrap_or_default()
            );
            (tone(status), status.as_str().to_lowercase(), text)
        }
        Activity::Inbound { from, text, .. } => {
            let text = format!("{from}  \"{}\"", excerpt(text));
            (Tone::Good, "reply".to_owned(), text)
        }
        Activity::Delivery {
            event,
            attempt,
            http_status,
            answer,
            next,
            ..
        } => {
            let status = http_status.map_or("no answer".to_owned(), |status| status.to_string());
            let failure = |then| {
                format!(
                    "{event}  {status}: {} (attempt {attempt}, {then})",
                    excerpt(answer)
                )
            };
            let (tone, text) = match next {
                Next::Done => (Tone::Plain, format!("{event}  {status}")),
                Next::Retry => (Tone::Warning, failure("will retry")),
                Next::GiveUp => (Tone::Bad, failure("gave up")),
            };
            (tone, "webhook".to_owned(), text)
        }
        Activity::Disabled { webhook_id } => {
            let text = format!("it kept failing. Next: sent-webhook doctor {webhook_id}");
            (Tone::Bad, "disabled".to_owned(), text)
        }
        Activity::Lost { webhook_id, event } => {
            let text = format!("{event}, since the webhook {webhook_id} is switched off");
            (Tone::Bad, "lost".to_owned(), text)
        }
        Activity::Forgotten { events } => {
            let text = format!(
                "{}, since a receiver is too far behind",
                count(*events, "event")
            );
            (Tone::Bad, "lost".to_owned(), text)
        }
        Activity::Refused {
            request,
            http_status,
            message,
        } => {
            let text = format!("{}  {http_status}: {}", excerpt(request), excerpt(message));
            (Tone::Warning, "refused".to_owned(), text)
        }
    }
}

fn tone(status: &MessageStatus) -> Tone {
    if status.is_delivered() {
        Tone::Good
    } else if status.is_final() || status.is_delivery_failure() {
        Tone::Bad
    } else {
        Tone::Plain
    }
}
