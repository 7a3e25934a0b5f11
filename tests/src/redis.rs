//! A Redis or Valkey server of a test's own. `TEST_REDIS_SERVER` names its program.

use std::{env, net::TcpListener, path::Path, process::Command};

use sent_webhook_redis::redis::{self, FromRedisValue};
use tempfile::TempDir;

use crate::program::Process;

/// It is killed when this is dropped.
#[derive(Debug)]
pub struct Server {
    /// Its port on loopback.
    pub port: u16,
    /// Its process.
    pub process: Process,
    _folder: TempDir,
}

/// A loopback port that is free now.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

impl Server {
    /// Starts one with no persistence, and with these options, which are separated by spaces.
    pub async fn start(port: u16, options: &str) -> Self {
        let (program, folder) = (
            env::var("TEST_REDIS_SERVER").unwrap_or("redis-server".into()),
            TempDir::new().unwrap(),
        );
        let mut command = Command::new(Path::new(&program));
        command.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ]);
        let mut process = Process::start(
            command
                .args(options.split_whitespace())
                .current_dir(&folder),
        );
        process.printed("Ready to accept connections").await;
        Self {
            port,
            process,
            _folder: folder,
        }
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command, whose words are separated by spaces.
    pub async fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let client = redis::Client::open(self.url()).unwrap();
        let mut connection = client.get_multiplexed_async_connection().await.unwrap();
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0])
            .arg(&words[1..])
            .query_async(&mut connection)
            .await
            .unwrap()
    }
}
