use sent_webhook::{Receiver, Secret, Signer, Tenant, TenantRequest};
use sent_webhook_tests::{client::Request, log::Log};

use crate::server::{Server, Stack, sample};

crate::on_every_stack!(tenants_share_neither_secrets_nor_events);

async fn tenants_share_neither_secrets_nor_events(stack: Stack) {
    let other = Secret::generate().unwrap();
    let others = Signer::new(other.clone());
    let server = Server::with(stack, |secret| {
        Receiver::for_tenants(move |request: TenantRequest| {
            std::future::ready(match &*request.last_segment() {
                "one" => Ok(Some(Tenant::new("one", secret.clone()))),
                "two" => Ok(Some(Tenant::new("two", other.clone()))),
                "down" => Err("the database is down"),
                _ => Ok(None),
            })
        })
    });

    let sample = sample();
    let ones = Request::of(&sample, &server.v2).to("/tenants/one");
    let twos = Request::of(&sample, &others).to("/tenants/two");
    server
        .expect(&ones.clone().to("/tenants/two"), "401 signature_mismatch")
        .await;
    server
        .expect(&ones.clone().to("/tenants/three"), "401 unknown_tenant")
        .await;
    server
        .expect(&ones.clone().to("/tenants/down"), "503 tenant_unavailable")
        .await;

    for (request, namespace) in [(&ones, "one"), (&twos, "two")] {
        server.expect(request, "200").await;
        assert_eq!(server.last().0.unwrap().namespace(), namespace);
        server.expect(request, "200 duplicate").await;
    }
    server
        .expect(&ones.to("/tenants/%6fne"), "200 duplicate")
        .await;
}

#[tokio::test]
async fn a_refusal_is_logged_with_its_tenant() {
    let log = Log::start();
    let find = async |_| Ok::<_, &str>(Some(Tenant::new("north", Secret::generate().unwrap())));
    let receiver = Receiver::for_tenants(find).build();
    let signer = Signer::new(Secret::generate().unwrap());
    let headers = signer.sign("e-1", b"{}").unwrap();
    assert!(receiver.admit("/", &headers, "{}").await.is_err());
    assert_eq!(log.count(r#"status=401 namespace="north""#), 1);
}
