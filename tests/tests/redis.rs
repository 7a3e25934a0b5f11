//! The Redis store, on real servers.

#![cfg(unix)]

use std::{fs, process::Command, time::Duration};

use futures_util::future::join_all;
use sent_webhook::{
    dedupe::{Claim, ClaimStatus, DedupeStore, Settlement},
    testing::{Sample, check_store},
};
use sent_webhook_redis::{RedisStore, redis};
use sent_webhook_tests::{
    eventually,
    redis::{Server, free_port},
    unless_hung,
};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    time::sleep,
};

const HOUR: Duration = Duration::from_secs(3600);

fn claim() -> Claim {
    Claim::new(
        Sample::new("message.sent").unwrap().delivery().keys(),
        HOUR,
        HOUR,
    )
}

async fn works_again(store: &RedisStore) {
    eventually("it takes a claim", async || {
        store.claim(&claim()).await.is_ok()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_server_keeps_the_contract_with_one_command_for_each_step() {
    let server = Server::start(free_port(), "").await;
    let store = RedisStore::connect(&format!(" \"{}\"\n", server.url()))
        .await
        .unwrap();
    check_store(&store).await;

    let (first, store) = (claim(), store.prefix("counted"));
    server.run::<()>("FLUSHALL").await;
    server.run::<()>("CONFIG RESETSTAT").await;
    store.claim(&first).await.unwrap();
    store.settle(&first, Settlement::Complete).await.unwrap();
    assert!(
        server
            .run::<String>("INFO commandstats")
            .await
            .contains("cmdstat_eval:calls=2,")
    );

    // The stored format.
    let [event, signed] = [first.keys().event(), first.keys().signed()];
    assert_eq!(
        server
            .run::<String>(&format!("GET {{counted}}:{event}"))
            .await,
        format!("done:{signed}")
    );
    assert!(
        (1..=3600).contains(
            &server
                .run::<i64>(&format!("TTL {{counted}}:{signed}"))
                .await
        )
    );
    assert_eq!(
        store.prefix("other").claim(&first).await.unwrap(),
        ClaimStatus::Claimed
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_keeps_the_contract_through_any_node() {
    let buses = [(); 3].map(|()| free_port());
    let start = async |bus| {
        Server::start(
            free_port(),
            &format!("--cluster-enabled yes --cluster-port {bus}"),
        )
        .await
    };
    let nodes = join_all(buses.map(start)).await;
    for (node, slots) in nodes.iter().zip(["0 5000", "5001 10000", "10001 16383"]) {
        node.run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"))
            .await;
        node.run::<()>(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            nodes[0].port, buses[0]
        ))
        .await;
    }
    for node in &nodes {
        eventually("the cluster forms", async || {
            node.run::<String>("CLUSTER INFO")
                .await
                .contains("cluster_state:ok")
        })
        .await;
    }
    for node in &nodes {
        node.run::<()>("ACL SETUSER default -cluster|info").await;
    }
    for node in &nodes {
        check_store(&RedisStore::connect(&node.url()).await.unwrap()).await;
    }
    let sizes = join_all(nodes.iter().map(|node| node.run::<u64>("DBSIZE"))).await;
    assert_eq!(sizes.iter().filter(|&&keys| keys > 0).count(), 1);
    let store = RedisStore::connect_cluster(nodes.iter().map(Server::url))
        .await
        .unwrap();
    for prefix in ["", "}a"] {
        assert_eq!(
            store.clone().prefix(prefix).claim(&claim()).await.unwrap(),
            ClaimStatus::Claimed
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_recovers_from_a_restart_a_freeze_and_a_demotion() {
    let (port, server) = (free_port(), Server::start);
    let first = server(port, "").await;
    let store = RedisStore::connect(&first.url()).await.unwrap();
    drop(first);
    assert!(store.claim(&claim()).await.is_err());
    let server = server(port, "").await;
    assert_eq!(store.claim(&claim()).await.unwrap(), ClaimStatus::Claimed);

    // The frozen server runs this claim late, and it must not outlive its release.
    let dropped = claim();
    server.process.signal("STOP");
    assert!(
        tokio::time::timeout(Duration::from_millis(100), store.claim(&dropped))
            .await
            .is_err()
    );
    store.settle_detached(dropped.clone(), Settlement::Release);
    server.process.signal("CONT");
    let copy = || Claim::new(dropped.keys(), HOUR, HOUR);
    eventually("it is released", async || {
        store.claim(&copy()).await.unwrap() == ClaimStatus::Claimed
    })
    .await;

    server
        .run::<()>(&format!("REPLICAOF 127.0.0.1 {port}"))
        .await;
    assert!(store.claim(&claim()).await.is_err());
    server.run::<()>("REPLICAOF NO ONE").await;
    works_again(&store).await;
}

/// Commands queue up during an outage, so the one that reconnects has little of its time left.
#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_reconnects_under_load_over_a_slow_link() {
    let server = Server::start(free_port(), "").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (port, (delay, delays)) = (server.port, watch::channel(Duration::ZERO));
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let delay = *delays.borrow();
            tokio::spawn(async move {
                sleep(delay).await;
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    let store = RedisStore::connect(&url).await.unwrap();

    delay.send_replace(HOUR);
    server.run::<()>("CLIENT KILL TYPE normal").await;
    let (answered, mut answers) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        loop {
            let (store, answered) = (store.clone(), answered.clone());
            tokio::spawn(async move { answered.send(store.claim(&claim()).await.is_ok()) });
            sleep(Duration::from_millis(10)).await;
        }
    });
    for _ in 0..200 {
        assert_eq!(answers.recv().await, Some(false));
    }
    delay.send_replace(Duration::from_millis(500));
    unless_hung("it takes a claim", async {
        while !answers.recv().await.unwrap() {}
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn tls_checks_the_certificate_and_no_error_shows_the_password() {
    let folder = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    assert!(
        Command::new("openssl")
            .args(request.split_whitespace())
            .current_dir(&folder)
            .output()
            .unwrap()
            .status
            .success()
    );
    let (port, path) = (free_port(), folder.path().display());
    let options = format!(
        "--tls-port {port} --tls-cert-file {path}/cert --tls-key-file {path}/key --tls-auth-clients no --requirepass sesame"
    );
    let server = Server::start(free_port(), &options).await;

    let url = format!("rediss://:sesame@127.0.0.1:{port}");
    for url in [
        &*url,
        &server.url().replace("//", "//:sesame2@"),
        "redis://:sesame@[",
        "http://:sesame@127.0.0.1",
    ] {
        let error = RedisStore::connect(url).await.unwrap_err().to_string();
        assert!(!error.contains("sesame"), "{error}");
    }
    let root_cert = Some(fs::read(folder.path().join("cert")).unwrap());
    let client = redis::Client::build_with_tls(
        url,
        redis::TlsCertificates {
            client_tls: None,
            root_cert,
        },
    );
    check_store(&RedisStore::from_client(client.unwrap()).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_or_an_acl_fails_the_start_with_its_cause() {
    let server = Server::start(free_port(), "").await;
    let connect_as = async |rules: &str| {
        server
            .run::<()>(&format!("ACL SETUSER app reset on >sesame {rules}"))
            .await;
        RedisStore::connect(&server.url().replace("//", "//app:sesame@")).await
    };
    for (rules, cause) in [
        ("+@all ~other:*", "~{sent-webhook}:*"),
        ("+@all -set ~*", "SET and DEL"),
    ] {
        let error = connect_as(rules).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    let least = "+ping +eval +get +mget +exists +set +del";
    check_store(
        &connect_as(&format!("{least} ~{{sent-webhook}}:*"))
            .await
            .unwrap(),
    )
    .await;

    // The prefix is set only after connecting.
    for commands in [least, "+@all"] {
        let store = connect_as(&format!("{commands} ~{{billing}}:*"))
            .await
            .unwrap();
        store.check().await.unwrap_err();
        store.prefix("billing").check().await.unwrap();
    }

    server
        .run::<()>(&format!("REPLICAOF 127.0.0.1 {}", server.port))
        .await;
    for rules in ["+@all ~*", "+@all ~{billing}:*"] {
        let error = connect_as(rules).await.unwrap_err().to_string();
        assert!(error.contains("is a replica"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_and_a_moving_slot_cost_no_connection() {
    let connections = async |server: &Server| {
        let stats = server.run::<String>("INFO stats").await;
        let count = stats
            .lines()
            .find_map(|line| line.strip_prefix("total_connections_received:"));
        count.unwrap().parse::<u64>().unwrap()
    };
    let refuses_on_one_connection =
        async |server: &Server, store: &RedisStore, claim: &Claim, cause| {
            let before = connections(server).await;
            for _ in 0..5 {
                let error = store.claim(claim).await.unwrap_err().to_string();
                assert!(error.contains(cause), "{error}");
            }
            // Counting them takes one.
            assert_eq!(connections(server).await, before + 1);
        };

    let server = Server::start(free_port(), "--maxmemory 1 --maxmemory-policy noeviction").await;
    let store = RedisStore::connect(&server.url()).await.unwrap();
    store.check().await.unwrap_err();
    refuses_on_one_connection(&server, &store, &claim(), "maxmemory").await;
    server.run::<()>("CONFIG SET maxmemory 0").await;
    check_store(&store).await;

    let buses = [free_port(), free_port()];
    let start = async |bus| {
        Server::start(
            free_port(),
            &format!("--cluster-enabled yes --cluster-port {bus}"),
        )
        .await
    };
    let (source, target) = (start(buses[0]).await, start(buses[1]).await);
    source.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383").await;
    source
        .run::<()>(&format!(
            "CLUSTER MEET 127.0.0.1 {} {}",
            target.port, buses[1]
        ))
        .await;
    let target_id = target.run::<String>("CLUSTER MYID").await;
    eventually("the cluster forms", async || {
        source
            .run::<String>("CLUSTER NODES")
            .await
            .contains(&target_id)
            && source
                .run::<String>("CLUSTER INFO")
                .await
                .contains("cluster_state:ok")
    })
    .await;
    let store = RedisStore::from_client(redis::Client::open(source.url()).unwrap())
        .await
        .unwrap();
    // Two of its three keys exist, which a slot that is being moved cannot serve.
    let held = claim();
    store.claim(&held).await.unwrap();
    let slot = source.run::<u16>("CLUSTER KEYSLOT {sent-webhook}").await;
    source
        .run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"))
        .await;
    refuses_on_one_connection(&source, &store, &held, "rehashing").await;
}
