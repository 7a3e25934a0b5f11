use std::time::Instant;

use axum::{Router, body::Body};
use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::{HeaderMap, Request};
use metrics_exporter_prometheus::PrometheusBuilder;
use sent_webhook::Secret;
use sent_webhook_tests::race::{Contender, race};
use tower::Service;

use crate::{
    EVENTS,
    apps::{self, NO_DEDUPE, OURS, PEER, UNVERIFIED},
    deliveries,
};

const METERED: &str = "layer, with a Prometheus recorder";
const BATCH: usize = 200;

fn contender<'a>(
    name: &'static str,
    mut app: Router,
    pool: &'a [(HeaderMap, Bytes)],
    status: u16,
) -> Contender<'a> {
    let mut pool = pool.iter().cycle();
    let run = move || {
        let requests: Vec<_> = pool
            .by_ref()
            .take(BATCH)
            .map(|(headers, body)| {
                // Split off a buffer, as hyper's is.
                let body = Body::from(BytesMut::from(&body[..]).split().freeze());
                let mut request = Request::post("/webhooks/sent").body(body).unwrap();
                request.headers_mut().clone_from(headers);
                request
            })
            .collect();
        let started = Instant::now();
        for request in requests {
            assert_eq!(
                app.call(request).now_or_never().unwrap().unwrap().status(),
                status
            );
        }
        started.elapsed() / BATCH as u32
    };
    (name, Box::new(run))
}

pub(crate) fn run(secret: &Secret) {
    let pool = deliveries(secret);
    let mut contenders =
        Vec::from(apps::ALL.map(|name| contender(name, apps::axum(name, secret), &pool, 204)));
    for _ in 0..EVENTS / BATCH {
        contenders[0].1();
    }

    let (seen, app) = (&pool[..BATCH], apps::axum(OURS, secret));
    contender("", app.clone(), seen, 204).1();
    contenders.push(contender("layer, a duplicate", app, seen, 200));
    let other = apps::axum(OURS, &Secret::generate().unwrap());
    contenders.push(contender("layer, a wrong signature", other, &pool, 401));

    if cfg!(feature = "metrics") {
        // A receiver finds its metrics on its first request.
        let recorder = PrometheusBuilder::new()
            .set_buckets(&[0.005, 0.1, 1.0])
            .unwrap()
            .build_recorder();
        let (name, mut run) = contender(METERED, apps::axum(OURS, secret), &pool, 204);
        metrics::with_local_recorder(&recorder, || (0..EVENTS / BATCH).for_each(|_| _ = run()));
        contenders.push((
            name,
            Box::new(move || {
                recorder.handle().run_upkeep();
                run()
            }),
        ));
    }

    let results = race("A request through axum, in process", 1000, contenders);
    if cfg!(feature = "metrics") {
        results.ratio(METERED, OURS);
        results.ratio(PEER, METERED);
    }
    results.ratio(PEER, OURS);
    results.ratio(UNVERIFIED, NO_DEDUPE);
    results.ratio(PEER, "layer, a duplicate");
    results.ratio(PEER, "layer, a wrong signature");
}
