//! One server thread and one client thread. Each connection has one request in flight.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Instant,
};

use sent_webhook::Secret;
use sent_webhook_tests::race::{Contender, race};

use crate::{
    EVENTS,
    apps::{self, NO_DEDUPE, OURS, PEER, UNVERIFIED},
    deliveries,
};

const CONNECTIONS: usize = 32;
const BATCH: usize = 32 * CONNECTIONS;

type Serve = fn(&'static str, Secret, TcpListener);

fn axum(name: &'static str, secret: Secret, listener: TcpListener) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, apps::axum(name, &secret))
            .await
            .unwrap();
    });
}

fn actix(name: &'static str, secret: Secret, listener: TcpListener) {
    use actix_web::{App, HttpServer, rt::System};

    let app = move || App::new().configure(|app| apps::actix(name, &secret, app));
    let server = HttpServer::new(app).workers(1).disable_signals();
    let server = server.keep_alive(std::time::Duration::from_secs(600));
    System::new()
        .block_on(async { server.listen(listener)?.run().await })
        .unwrap();
}

fn contender<'a>(
    name: &'static str,
    serve: Serve,
    secret: &Secret,
    pool: &'a [Vec<u8>],
) -> Contender<'a> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, secret) = (listener.local_addr().unwrap(), secret.clone());
    thread::spawn(move || serve(name, secret, listener));

    let (mut connections, mut pool) = (Vec::new(), pool.iter().cycle());
    let run = move || {
        connections.resize_with(CONNECTIONS, || TcpStream::connect(address).unwrap());
        let (started, mut answer) = (Instant::now(), [0; 512]);
        for turn in 0..BATCH + CONNECTIONS {
            let connection = &mut connections[turn % CONNECTIONS];
            if turn >= CONNECTIONS {
                let length = connection.read(&mut answer).unwrap();
                assert!(
                    answer.starts_with(b"HTTP/1.1 204") && answer[..length].ends_with(b"\r\n\r\n")
                );
            }
            if turn < BATCH {
                connection.write_all(pool.next().unwrap()).unwrap();
            }
        }
        started.elapsed() / BATCH as u32
    };
    (name, Box::new(run))
}

pub(crate) fn run(secret: &Secret) {
    let pool: Vec<_> = deliveries(secret)
        .into_iter()
        .map(|(headers, body)| {
            let mut request = b"POST /webhooks/sent HTTP/1.1\r\n".to_vec();
            for (name, value) in &headers {
                request.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
            }
            [&request, &b"\r\n"[..], &body].concat()
        })
        .collect();
    for (framework, serve) in [("axum", axum as Serve), ("actix-web", actix)] {
        let mut contenders = Vec::from(apps::ALL.map(|name| contender(name, serve, secret, &pool)));
        for _ in 0..=EVENTS / BATCH {
            contenders[0].1();
        }
        let results = race(
            &format!("A request to {framework}, over loopback"),
            200,
            contenders,
        );
        results.ratio(PEER, OURS);
        results.ratio(UNVERIFIED, NO_DEDUPE);
        results.ratio(PEER, UNVERIFIED);
    }
}
