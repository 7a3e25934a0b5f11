//! Voice answers, and the responder on each stack.

use std::{net::SocketAddr, time::Duration};

use sent_webhook::{
    BoxError, Secret, Signer, ledger::PhoneNumber, testing::SampleQuestion, voice::*,
};
use sent_webhook_tests::client::Request;
use serde_json::{Value, json};

fn number(text: &str) -> PhoneNumber {
    text.parse().unwrap()
}

#[test]
fn every_action_and_instruction_has_its_wire_form() {
    let ours = number("+1 555 555 0100");
    let cases: [(Action, Value); 8] = [
        (
            ConnectToUser::new("a_1").record(true).into(),
            json!({ "action": "connectToUser", "identity": "a_1", "record": true }),
        ),
        (
            ConnectToNumber::new(&ours)
                .caller_id(&ours)
                .dial_timeout_seconds(9)
                .record(false)
                .into(),
            json!({ "action": "connectToNumber", "number": "+15555550100", "callerId": "+15555550100", "dialTimeoutSeconds": 9, "record": false }),
        ),
        (
            ConnectToConference::new("c").into(),
            json!({ "action": "connectToConference", "name": "c" }),
        ),
        (
            Menu::new("m")
                .max_digits(20)
                .timeout_seconds(60)
                .repeats(0)
                .into(),
            json!({ "action": "playMenu", "prompt": { "text": "m" }, "maxDigits": 20, "timeoutSeconds": 60, "repeats": 0 }),
        ),
        (Park::default().into(), json!({ "action": "park" })),
        (
            Park::default()
                .intro_prompt("i")
                .hold_prompt("h")
                .max_duration_seconds(600)
                .into(),
            json!({ "action": "park", "introPrompt": { "text": "i" }, "holdPrompt": { "text": "h" }, "maxDurationSeconds": 600 }),
        ),
        (Action::hangup(), json!({ "action": "hangup" })),
        (
            Action::reject(RejectReason::Busy),
            json!({ "action": "reject", "reason": "busy" }),
        ),
    ];
    for (action, expected) in cases {
        assert_eq!(
            *Answer::new(action).unwrap().as_json(),
            json!({ "action": expected })
        );
    }
    let answer = Answer::builder()
        .answer()
        .start_recording()
        .say("a")
        .say_in("en-GB", "b")
        .play("https://example.com/a.mp3");
    let answer = answer
        .send_digits("1w#A")
        .set_cookie("k", "")
        .stop_recording()
        .then(Action::hangup())
        .unwrap();
    let expected = json!([
        { "instruction": "answer" }, { "instruction": "startRecording" }, { "instruction": "say", "text": "a" },
        { "instruction": "say", "text": "b", "locale": "en-GB" }, { "instruction": "play", "url": "https://example.com/a.mp3" },
        { "instruction": "sendDigits", "digits": "1w#A" }, { "instruction": "setCookie", "key": "k", "value": "" },
        { "instruction": "stopRecording" },
    ]);
    assert_eq!(answer.as_json()["instructions"], expected);
    let with_nulls = br#"{"instructions":null,"action":{"action":"park","holdPrompt":null}}"#;
    assert_eq!(
        Answer::from_slice(with_nulls, Limits::Sample),
        Answer::new(Park::default())
    );
}

#[test]
fn a_refused_value_names_its_field_and_only_the_samples_limits_can_be_lifted() {
    let (plain, end) = (Answer::builder, Action::hangup);
    let cases: [(AnswerBuilder, Action, &str, bool); 13] = [
        (
            plain(),
            ConnectToUser::new("").into(),
            "action.identity",
            false,
        ),
        (
            plain(),
            ConnectToUser::new("a b").into(),
            "action.identity",
            false,
        ),
        (
            plain(),
            ConnectToConference::new(&"c".repeat(28)).into(),
            "action.name",
            false,
        ),
        (plain(), Menu::new("a]").into(), "action.prompt.text", false),
        (
            plain(),
            Park::default().hold_prompt("]").into(),
            "action.holdPrompt.text",
            false,
        ),
        (
            plain().say("a").play("a.mp3"),
            end(),
            "instructions[1].url",
            false,
        ),
        (plain(), Menu::new(" ").into(), "action.prompt.text", true),
        (
            plain(),
            Menu::new("a").max_digits(21).into(),
            "action.maxDigits",
            true,
        ),
        (
            plain(),
            Menu::new("a").timeout_seconds(0).into(),
            "action.timeoutSeconds",
            true,
        ),
        (
            plain(),
            ConnectToNumber::new(&number("+15555550100"))
                .dial_timeout_seconds(601)
                .into(),
            "action.dialTimeoutSeconds",
            true,
        ),
        (plain().say(""), end(), "instructions[0].text", true),
        (
            plain().send_digits("1,2"),
            end(),
            "instructions[0].digits",
            true,
        ),
        (
            plain().set_cookie("", "v"),
            end(),
            "instructions[0].key",
            true,
        ),
    ];
    for (answer, action, path, can_be_lifted) in cases {
        let error = answer.clone().then(action.clone()).unwrap_err();
        assert!(
            error.path() == path && error.to_string().contains(path),
            "{error}"
        );
        assert_eq!(
            answer.limits(Limits::Documented).then(action).is_ok(),
            can_be_lifted,
            "{path}"
        );
    }
    assert!(Answer::new(Menu::new(&speakable("Zoë] [x]\0"))).is_ok());
}

#[test]
fn a_question_survives_what_sent_may_add() {
    let kind = |json: &str| {
        Question::from_slice(json.as_bytes())
            .unwrap()
            .kind()
            .clone()
    };
    assert_eq!(kind(r#"{"type":"call.transfer"}"#), QuestionKind::Unknown);
    let QuestionKind::Request(call) = kind(
        r#"{"type":"call.request","direction":"up","from":{"kind":"sip"},"to":{"kind":"conference","name":"c"},"test":7}"#,
    ) else {
        panic!()
    };
    assert_eq!(
        (call.direction, call.from, call.to, call.test),
        (None, Party::Unknown, Party::Conference("c".into()), false)
    );
    let QuestionKind::Input(input) = kind(
        "\u{feff}{\"type\":\"CALL.INPUT\",\"digits\":12,\"cookies\":{\"a\":\"b\",\"c\":null}}",
    ) else {
        panic!()
    };
    assert_eq!(
        (&*input.digits, input.cookies.len(), &*input.cookies["a"]),
        ("12", 1, "b")
    );
    assert!(Question::from_slice(b"[]").is_err());
}

async fn handler(question: Question) -> Result<Answer, BoxError> {
    if let QuestionKind::Input(input) = question.kind() {
        match &*input.digits {
            "1" => std::future::pending().await,
            "2" => panic!("as planned"),
            _ => return Ok(Answer::new(Menu::new("]"))?),
        }
    }
    Ok(Answer::new(Action::hangup())?)
}

async fn serve_on_both(responder: Responder) -> [SocketAddr; 2] {
    let on_axum = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let on_actix = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = [
        on_axum.local_addr().unwrap(),
        on_actix.local_addr().unwrap(),
    ];
    let router = axum::Router::new().route_service(
        "/voice",
        sent_webhook_axum::SentVoice::new(responder.clone()),
    );
    tokio::spawn(axum::serve(on_axum, router).into_future());
    let app = move || {
        actix_web::App::new().route(
            "/voice",
            sent_webhook_actix::voice_endpoint(responder.clone()),
        )
    };
    tokio::spawn(
        actix_web::HttpServer::new(app)
            .workers(1)
            .disable_signals()
            .listen(on_actix)
            .unwrap()
            .run(),
    );
    addresses
}

#[tokio::test]
async fn each_verified_question_gets_an_answer_and_no_other_does() {
    let (ours, other) = (Secret::generate().unwrap(), Secret::generate().unwrap());
    let numbers = [
        (number("+15555550100"), ours.clone()),
        (number("+15555550100"), Secret::generate().unwrap()),
        (number("+15555550101"), other.clone()),
    ];
    let fallback = Answer::new(Action::reject(RejectReason::Busy)).unwrap();
    let responder =
        Responder::for_numbers(numbers, fallback, handler).deadline(Duration::from_millis(200));
    let call = SampleQuestion::inbound().number("+15555550100");
    let signed = |question: &SampleQuestion, signer: Signer| {
        let request = question.request("/".parse().unwrap(), &signer).unwrap();
        Request::new(request.headers(), request.body().clone()).to("/voice")
    };
    let (signer, hour_ago) = (
        || Signer::new(ours.clone()),
        jiff::Timestamp::now() - Duration::from_secs(3600),
    );
    for address in serve_on_both(responder).await {
        for (request, expected) in [
            (signed(&call, signer()), "200 hangup"),
            (
                signed(&call, signer()).plus("x-sent-retry", "1"),
                "200 hangup",
            ),
            (signed(&call.input("1"), signer()), "200 reject"),
            (signed(&call.input("2"), signer()), "200 reject"),
            (signed(&call.input("3"), signer()), "200 reject"),
            (
                signed(&call, Signer::new(other.clone())),
                "401 signature_mismatch",
            ),
            (
                signed(&call.clone().number("+15555550102"), signer()),
                "401 signature_mismatch",
            ),
            (
                signed(&call, signer()).with_body(call.clone().test().body()),
                "401 signature_mismatch",
            ),
            (
                signed(&call, signer().at(hour_ago)),
                "401 timestamp_too_old",
            ),
            (
                signed(&call, signer()).without("x-webhook-signature"),
                "401 missing_header",
            ),
        ] {
            let answer = request.send(address).await.unwrap();
            let body: Value = answer.body.parse().unwrap();
            let said = body["error"]
                .as_str()
                .or(body["action"]["action"].as_str())
                .unwrap();
            assert_eq!(format!("{} {said}", answer.status), expected);
            assert_eq!(answer.headers["content-type"], "application/json");
        }
    }
}
