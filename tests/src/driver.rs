//! Talks to `tests/driver`, which uses the library of a release or of this tree.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use sent_webhook::testing::Sample;
use serde_json::{Value, json};

use crate::program::program;

/// A running driver, which is killed when this is dropped.
#[derive(Debug)]
pub struct Driver {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Driver {
    /// Starts the driver of a release, such as `443decd`.
    pub fn start(release: &str, database_url: &str) -> Self {
        let mut command = program(&format!("{release}/driver"));
        command.env("DATABASE_URL", database_url);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self { child, answers }
    }

    /// Waits for the answer, which needs a runtime with several threads if it is called in one.
    pub fn ask(&mut self, request: Value) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        tokio::task::block_in_place(|| self.answers.read_line(&mut line)).unwrap();
        line.parse()
            .unwrap_or_else(|_| panic!("the driver failed at {request}"))
    }

    /// Asks something that needs the ledger, and so opens that.
    pub fn ask_ledger(&mut self, request: Value) -> Value {
        self.ask(json!({ "ledger": request }))
    }

    /// Stores a new event.
    pub fn push(&mut self, namespace: &str, sample: &Sample) {
        let body = String::from_utf8(sample.body().to_vec()).unwrap();
        let push = json!({ "namespace": namespace, "event_id": sample.event_id(), "body": body });
        assert_eq!(self.ask(json!({ "push": push })), "Stored");
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
