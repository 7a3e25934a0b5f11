//! HTTP/1.1 by hand, since a real client would mend the requests that these tests break.

#![expect(clippy::missing_errors_doc, reason = "each is the socket's own")]

use std::{io, net::SocketAddr};

use bytes::Bytes;
use http::HeaderMap;
use sent_webhook::{Signer, testing::Sample};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A request to send.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method.
    pub method: &'static str,
    /// The path, as it goes on the wire.
    pub path: String,
    /// The header lines, in order.
    pub headers: Vec<(String, Vec<u8>)>,
    /// The body.
    pub body: Bytes,
}

impl Request {
    /// A `POST` to `/webhooks/sent`.
    pub fn new(headers: &HeaderMap, body: impl Into<Bytes>) -> Self {
        let lines = headers.iter();
        let lines = lines.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec()));
        Self {
            method: "POST",
            path: "/webhooks/sent".to_owned(),
            headers: lines.collect(),
            body: body.into(),
        }
    }

    /// A delivery of `body`.
    pub fn signed(signer: &Signer, event_id: &str, body: impl Into<Bytes>) -> Self {
        let body = body.into();
        Self::new(&signer.sign(event_id, &body).unwrap(), body)
    }

    /// A delivery of a sample.
    pub fn of(sample: &Sample, signer: &Signer) -> Self {
        Self::signed(signer, sample.event_id(), sample.body())
    }

    /// Changes the path.
    #[must_use]
    pub fn to(mut self, path: &str) -> Self {
        path.clone_into(&mut self.path);
        self
    }

    /// Changes the body, and not its signature.
    #[must_use]
    pub fn with_body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Adds a header line.
    #[must_use]
    pub fn plus(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), value.as_ref().into()));
        self
    }

    /// Removes a header.
    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(given, _)| given != name);
        self
    }

    /// Replaces a header.
    #[must_use]
    pub fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).plus(name, value)
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> String {
        let (_, value) = self.headers.iter().find(|line| line.0 == name).unwrap();
        String::from_utf8(value.clone()).unwrap()
    }

    /// Sends the head alone, with `framing` as its last line.
    pub async fn open(&self, address: SocketAddr, framing: &str) -> io::Result<Connection> {
        let Self { method, path, .. } = self;
        let mut head = format!("{method} {path} HTTP/1.1\r\nhost: test\r\n").into_bytes();
        for (name, value) in &self.headers {
            head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        head.extend(format!("{framing}\r\n\r\n").bytes());
        let mut connection = Connection(TcpStream::connect(address).await?);
        connection.0.set_nodelay(true)?;
        connection.0.write_all(&head).await?;
        Ok(connection)
    }

    /// Sends all of it, and leaves the answer unread.
    pub async fn start(&self, address: SocketAddr) -> io::Result<Connection> {
        let length = format!("content-length: {}", self.body.len());
        let mut connection = self.open(address, &length).await?;
        // A server that refuses the head need not take the body.
        connection.0.write_all(&self.body).await.ok();
        Ok(connection)
    }

    /// Sends it, and reads the answer.
    pub async fn send(&self, address: SocketAddr) -> io::Result<Answer> {
        self.start(address).await?.answer().await
    }
}

/// A request in flight.
#[derive(Debug)]
pub struct Connection(pub TcpStream);

impl Connection {
    /// Sends one chunk. An empty one ends the body.
    pub async fn chunk(&mut self, data: &[u8]) -> io::Result<()> {
        let size = format!("{:x}\r\n", data.len());
        let chunk = [size.as_bytes(), data, b"\r\n"].concat();
        self.0.write_all(&chunk).await
    }

    /// Reads the answer.
    pub async fn answer(&mut self) -> io::Result<Answer> {
        let mut bytes = Vec::new();
        while self.0.read_buf(&mut bytes).await? > 0 {
            if let Some(answer) = Answer::parse(&bytes) {
                return Ok(answer);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// A response.
#[derive(Debug)]
pub struct Answer {
    /// The status.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: String,
}

impl Answer {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut lines = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut lines);
        let httparse::Status::Complete(start) = head.parse(bytes).unwrap() else {
            return None;
        };
        let headers: HeaderMap = head
            .headers
            .iter()
            .map(|line| (line.name.parse().unwrap(), line.value.try_into().unwrap()))
            .collect::<HeaderMap>();
        let length = headers.get("content-length");
        let length = length.map_or(0, |length| length.to_str().unwrap().parse().unwrap());
        Some(Self {
            status: head.code?,
            body: String::from_utf8(bytes[start..].get(..length)?.to_vec()).unwrap(),
            headers,
        })
    }

    /// The status, then the body's `error` or `status` if it has one: `401 missing_header`.
    pub fn verdict(&self) -> String {
        let json: Value = serde_json::from_str(&self.body).unwrap_or_default();
        match json["error"].as_str().or(json["status"].as_str()) {
            Some(code) => format!("{} {code}", self.status),
            None => self.status.to_string(),
        }
    }
}
