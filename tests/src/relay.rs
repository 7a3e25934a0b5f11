//! A loopback relay in front of PostgreSQL, which can stall or cut one connection.

use std::{collections::HashMap, io, net::SocketAddr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use crate::signal::until;

/// What happens to a connection when it runs the chosen statement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The statement never reaches the server, and the socket stays open.
    StallRequest,
    /// The server runs it, but its answer never comes back.
    StallAnswer,
    /// The connection is closed, and the statement never reaches the server.
    CutRequest,
    /// The server runs it, and the connection is closed in place of its answer.
    CutAnswer,
}

#[derive(Debug)]
struct State {
    server: SocketAddr,
    planned: Vec<(&'static str, Fault)>,
    /// A fault for the statement after this many more, whatever it is.
    countdown: Option<(usize, Fault)>,
    stalled: usize,
}

impl State {
    /// The fault that strikes a statement, if any does.
    fn strike(&mut self, sql: &str) -> Option<Fault> {
        if let Some((left, fault)) = self.countdown.take() {
            let Some(left) = left.checked_sub(1) else {
                return Some(fault);
            };
            self.countdown = Some((left, fault));
        }
        let index = self
            .planned
            .iter()
            .position(|(text, _)| sql.contains(text))?;
        Some(self.planned.remove(index).1)
    }
}

/// It stops, and cuts its connections, when it is dropped.
#[derive(Debug)]
pub struct Relay {
    /// The database's URL, by way of the relay.
    pub url: String,
    state: watch::Sender<State>,
    task: JoinHandle<()>,
}

impl Relay {
    /// Starts one in front of the database at `url`.
    pub async fn to(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = watch::Sender::new(State {
            server: server.parse().unwrap(),
            planned: Vec::new(),
            countdown: None,
            stalled: 0,
        });
        let url = url.replace(server, &listener.local_addr().unwrap().to_string());
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, shared.clone()));
            }
        });
        Self { url, state, task }
    }

    /// Has `fault` strike the next connection that runs a statement with this text in it.
    pub fn plan(&self, statement: &'static str, fault: Fault) {
        self.state
            .send_modify(|state| state.planned.push((statement, fault)));
    }

    /// Has `fault` strike the statement that comes after `statements` others.
    pub fn plan_after(&self, statements: usize, fault: Fault) {
        self.state
            .send_modify(|state| state.countdown = Some((statements, fault)));
    }

    /// Calls that fault off, and returns whether it had yet to strike.
    pub fn call_off(&self) -> bool {
        self.state
            .send_if_modified(|state| state.countdown.take().is_some())
    }

    /// Whether every planned fault has struck.
    pub fn has_struck(&self) -> bool {
        self.state.borrow().planned.is_empty()
    }

    /// Waits until it has.
    pub async fn struck(&self) {
        until("every fault strikes", &self.state, |state| {
            state.planned.is_empty()
        })
        .await;
    }

    /// Waits until there are this many stalled connections that the client has not closed.
    pub async fn stalled(&self, connections: usize) {
        let what = format!("{connections} connections are stalled");
        until(&what, &self.state, |state| state.stalled == connections).await;
    }

    /// Sends new connections to another port.
    pub fn switch_to(&self, port: u16) {
        self.state.send_modify(|state| state.server.set_port(port));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, state: watch::Sender<State>) -> io::Result<()> {
    let address = state.borrow().server;
    let mut server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let (mut statements, mut fault) = (HashMap::new(), None);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let bytes = &request[..read?];
                if bytes.is_empty() {
                    return Ok(());
                }
                if let Some(sql) = statement(bytes, &mut statements) && fault.is_none() {
                    state.send_modify(|state| fault = state.strike(&sql));
                }
                match fault {
                    Some(Fault::StallRequest) => break,
                    Some(Fault::CutRequest) => return Ok(()),
                    _ => {}
                }
                server.write_all(bytes).await?;
            }
            read = server.read(&mut answer) => match (read?, fault) {
                (0, _) | (_, Some(Fault::CutAnswer)) => return Ok(()),
                (_, Some(_)) => break,
                (length, None) => client.write_all(&answer[..length]).await?,
            }
        }
    }
    state.send_modify(|state| state.stalled += 1);
    while client
        .read(&mut request)
        .await
        .is_ok_and(|length| length > 0)
    {}
    state.send_modify(|state| state.stalled -= 1);
    Ok(())
}

/// The text of the statement that these bytes run, if they start with a Bind or a Query message.
fn statement(bytes: &[u8], prepared: &mut HashMap<String, String>) -> Option<String> {
    let mut fields = bytes.get(5..)?.split(|&byte| byte == 0);
    let mut next = || Some(String::from_utf8_lossy(fields.next()?).into_owned());
    match bytes[0] {
        b'P' => prepared.insert(next()?, next()?).and(None),
        b'B' => prepared.get(&next().and(next())?).cloned(),
        b'Q' => next(),
        _ => None,
    }
}
