//! A running receiver, whose handler can be watched and steered.

use std::{
    collections::VecDeque,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use sent_webhook::{
    Delivery, Receiver, Secret, Signer, WebhookVersion, receiver::Builder, testing::Sample,
};
use sent_webhook_tests::{
    client::{Answer, Request},
    signal::until,
};
use tokio::sync::{oneshot, watch};

use crate::stacks;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stack {
    Axum,
    Actix,
    Hyper,
}

/// What the handler does on one run. With nothing planned, it answers 200.
pub(crate) enum Plan {
    Answer(u16),
    Panic,
    Wait(oneshot::Receiver<u16>),
}

#[derive(Default)]
pub(crate) struct Handler {
    plans: Mutex<VecDeque<Plan>>,
    runs: watch::Sender<Vec<(Option<Delivery>, Bytes)>>,
}

impl Handler {
    pub(crate) async fn run(&self, delivery: Option<Delivery>, body: Bytes) -> u16 {
        let plan = self.plans.lock().unwrap().pop_front();
        self.runs.send_modify(|runs| runs.push((delivery, body)));
        match plan.unwrap_or(Plan::Answer(200)) {
            Plan::Answer(status) => status,
            Plan::Panic => panic!("as planned"),
            Plan::Wait(status) => status.await.unwrap_or(500),
        }
    }
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) v1: Signer,
    pub(crate) v2: Signer,
    handler: Arc<Handler>,
    _running: oneshot::Sender<()>,
}

impl Server {
    pub(crate) fn start(stack: Stack) -> Self {
        Self::with(stack, Receiver::builder)
    }

    pub(crate) fn with(stack: Stack, receiver: impl FnOnce(Secret) -> Builder) -> Self {
        let secret = Secret::generate().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (running, stopped) = oneshot::channel();
        let server = Self {
            address: listener.local_addr().unwrap(),
            v1: Signer::new(secret.clone()).version(WebhookVersion::V1),
            v2: Signer::new(secret.clone()),
            handler: Arc::default(),
            _running: running,
        };
        let (receiver, handler) = (receiver(secret).build(), Arc::clone(&server.handler));
        match stack {
            Stack::Axum => stacks::axum(listener, receiver, handler),
            Stack::Actix => stacks::actix(listener, receiver, handler, stopped),
            Stack::Hyper => stacks::hyper(listener, receiver, handler),
        }
        server
    }

    /// Each version's signer, with the prefix of its headers.
    pub(crate) fn versions(&self) -> [(&Signer, &'static str); 2] {
        [(&self.v1, "x-webhook"), (&self.v2, "webhook")]
    }

    /// A version 2 delivery of a new event.
    pub(crate) fn fresh(&self) -> Request {
        Request::of(&sample(), &self.v2)
    }

    pub(crate) fn plan(&self, plan: Plan) {
        self.handler.plans.lock().unwrap().push_back(plan);
    }

    /// Makes the next run wait for its status.
    pub(crate) fn hold(&self) -> oneshot::Sender<u16> {
        let (sender, status) = oneshot::channel();
        self.plan(Plan::Wait(status));
        sender
    }

    pub(crate) fn runs(&self) -> usize {
        self.handler.runs.borrow().len()
    }

    pub(crate) async fn reaches(&self, runs: usize) {
        until("the handler runs", &self.handler.runs, |all| {
            all.len() == runs
        })
        .await;
    }

    /// The delivery and the body that the handler got last.
    pub(crate) fn last(&self) -> (Option<Delivery>, Bytes) {
        self.handler.runs.borrow().last().unwrap().clone()
    }

    /// Checks the answer, and that the handler ran if and only if the answer is its own.
    pub(crate) async fn expect(&self, request: &Request, verdict: &str) -> Answer {
        let before = self.runs();
        let answer = request.send(self.address).await.unwrap();
        assert_eq!(answer.verdict(), verdict, "{:?}", request.path);
        let code = verdict.split_once(' ').map(|(_, code)| code);
        assert_eq!(self.runs() - before, usize::from(code.is_none()));
        if let Some(code) = code {
            assert_eq!(answer.headers["content-type"], "application/json");
            assert_eq!(answer.headers["x-outcome"], code);
        }
        answer
    }
}

pub(crate) fn sample() -> Sample {
    Sample::new("message.delivered").unwrap()
}
