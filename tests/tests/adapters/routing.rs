use http::HeaderMap;
use sent_webhook_tests::client::Request;

use crate::server::{Server, Stack};

crate::on_every_stack! {
    the_extractor_alone_says_what_to_add,
    a_second_layer_lets_the_request_through,
    other_paths_pass_unbuffered,
    no_spelling_of_a_path_skips_the_check,
}

fn unsigned(path: &str) -> Request {
    Request::new(&HeaderMap::new(), "{}").to(path)
}

async fn the_extractor_alone_says_what_to_add(stack: Stack) {
    let server = Server::start(stack);
    let answer = server
        .expect(&server.fresh().to("/bare"), "500 layer_missing")
        .await;
    assert!(answer.body.contains("add SentWebhookLayer"));
}

async fn a_second_layer_lets_the_request_through(stack: Stack) {
    let server = Server::start(stack);
    let request = server.fresh().to("/twice");
    server.expect(&request, "200").await;
    assert_eq!(server.last().1, request.body);
    server.expect(&request, "200 duplicate").await;
}

async fn other_paths_pass_unbuffered(stack: Stack) {
    let server = Server::start(stack);
    let upload = unsigned("/open");
    let mut upload = upload
        .open(server.address, "transfer-encoding: chunked")
        .await
        .unwrap();
    upload.chunk(b"x").await.unwrap();
    let answer = upload.answer().await.unwrap();
    assert_eq!(answer.status, 200);
    assert!(!answer.headers.contains_key("x-outcome"));
}

async fn no_spelling_of_a_path_skips_the_check(stack: Stack) {
    let server = Server::start(stack);
    for path in [
        "/raw",
        "/raw?x=/open",
        "/%72aw",
        "/raw/",
        "//raw",
        "/open/../raw",
        "http://a/raw",
    ] {
        server.expect(&unsigned(path), "401 missing_header").await;
    }
}

#[tokio::test]
async fn a_route_layer_leaves_axums_404_and_405_alone() {
    let server = Server::start(Stack::Axum);
    let mut get = unsigned("/json");
    get.method = "GET";
    for (request, status) in [
        (get, 405),
        (unsigned("/nowhere"), 404),
        (unsigned("/json"), 401),
    ] {
        assert_eq!(request.send(server.address).await.unwrap().status, status);
    }
}

#[test]
fn an_actix_scope_takes_only_path_with_or_without_its_prefix() {
    use actix_web::{App, HttpResponse, rt, test, web};
    use sent_webhook_actix::{Receiver, Secret, SentWebhook};

    rt::System::new().block_on(async {
        for pattern in ["/api/v1/hook", "/v1/hook", "/hook"] {
            let layer = SentWebhook::new(Receiver::new(Secret::generate().unwrap()));
            let scope = web::scope("/v1").wrap(layer.only_path(pattern));
            let app = App::new().service(
                web::scope("/api").service(scope.default_service(web::to(HttpResponse::Ok))),
            );
            let app = test::init_service(app).await;
            for (path, status) in [("/api/v1/hook", 401), ("/api/v1/other/hook", 200)] {
                let request = test::TestRequest::post().uri(path).to_request();
                assert_eq!(test::call_service(&app, request).await.status(), status);
            }
        }
    });
}
