//! Holds the event parser to what release cd0c486 gave, on generated and damaged bodies.
//!
//! `released_events.txt` has a digest of that release's answer for each body. To make it, copy
//! this file into a checkout of the release, and run it there with `RECORD=<path>`.

use std::{env, fmt::Write, fs};

use jiff::Timestamp;
use sent_webhook::{Event, Payload, Secret, Signer, Verifier};
use sha2::{Digest, Sha256};

const BODIES: usize = 6000;

/// A family, its actions, and its fields.
const FAMILIES: [(&str, &str, &str); 9] = [
    (
        "message",
        "queued delivered FAILED expired",
        "message_id message_status channel updated_at account_id outbound_number template_id template_name agent_id body reason reason_code schedule_reason scheduled_at",
    ),
    (
        "message",
        "received Received",
        "message_id inbound_number outbound_number from to text channel received_at updated_at account_id media referral provider",
    ),
    (
        "templates",
        "approved category_updated Paused",
        "template_id status template_name whatsapp_template_id language category channel reason auto_reply_action account_id",
    ),
    (
        "contact",
        "opt_in OPT_OUT help",
        "contact_id opt_out source from to text channel message_id template_id agent_id account_id",
    ),
    (
        "channel",
        "submitted activated",
        "channel status country number_type sender_value reason reason_code compliance updated_at account_id",
    ),
    (
        "link",
        "clicked",
        "record_id link_kind message_id channel occurred_at traffic_class device browser access_country access_outcome referrer_host request_method status_code bytes_served reference_key customer_id sender_profile_id",
    ),
    (
        "call",
        "completed request",
        "call_id number channel mode agent_id duration_seconds price reason recording_id updated_at account_id",
    ),
    (
        "agent",
        "paused",
        "event_id sequence occurred_at contact_phone_number data",
    ),
    ("fax", "sent", "message_id status text"),
];

const ODD_VALUES: &str =
    r#"null true 7 -1.5 1e999 "" [] {} [{"url":3},4] "\ud83d" "a\"\u0000é" "2026-13-01T00:00:00Z""#;

/// Its own generator, so that no update of a dependency changes the bodies.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn word<'a>(&mut self, words: &'a str) -> &'a str {
        let words: Vec<_> = words.split(' ').collect();
        words[self.below(words.len())]
    }

    /// Usually the member once, and at times absent, of another type, escaped or repeated.
    fn member(&mut self, members: &mut Vec<String>, key: &str, value: &str, odd_values: &str) {
        let odd = self.word(odd_values);
        match self.below(24) {
            0..=2 => {}
            3..=4 => members.push(format!(r#""{key}":{odd}"#)),
            5 => members.extend([format!(r#""{key}":{odd}"#), format!(r#""{key}":{value}"#)]),
            6 => members.push(format!(
                "\"\\u00{:x}{}\" :\n{value}",
                key.as_bytes()[0],
                &key[1..]
            )),
            _ => members.push(format!(r#""{key}":{value}"#)),
        }
    }

    fn object(&mut self, mut members: Vec<String>) -> String {
        for index in 1..members.len() {
            let other = self.below(index + 1);
            members.swap(index, other);
        }
        format!("{{{}}}", members.join(","))
    }

    fn payload(&mut self, fields: &str) -> String {
        let mut members = Vec::new();
        for field in fields.split(' ') {
            let value = self.word(match field {
                "message_status" => r#""DELIVERED" "sent" "RECEIVED" "Lost""#,
                "status" => r#""APPROVED" "category_updated" "Active" "PENDING_REVIEW" "inactive""#,
                "channel" => r#""sms" "WhatsApp" "pigeon""#,
                "opt_out" => "true false",
                "media" => r#"[{"url":"u","size_bytes":3,"mime_type":7},null,{}]"#,
                "referral" | "compliance" | "data" => r#"{"a":[1,{"b":null}]}"#,
                "status_code" | "bytes_served" | "duration_seconds" | "sequence" => "302 70000",
                "price" => "0.0125 3",
                _ if field.ends_with("_at") => {
                    r#""2026-05-04T08:30:00Z" "2026-05-04T10:30:01.25+02:00""#
                }
                _ => r#""one" "+15555550142" "T\u00e9\n""#,
            });
            // The release dropped a contact's number that came as a JSON number, which was a fault.
            let odd_values = if field == "from" && fields.contains("opt_out") {
                r#"null true "" []"#
            } else {
                ODD_VALUES
            };
            self.member(&mut members, field, value, odd_values);
        }
        self.object(members)
    }

    fn body(&mut self) -> Vec<u8> {
        let (family, actions, fields) = FAMILIES[self.below(FAMILIES.len())];
        let spellings = format!(
            "{family} {family} {family} {family}s {}",
            family.to_uppercase()
        );
        let (family, action) = (self.word(&spellings), self.word(actions));
        let names = format!(r#""{family}.{action}" "{family}.{action}" "{action}""#);
        let mut members = Vec::new();
        self.member(&mut members, "field", &format!("{family:?}"), ODD_VALUES);
        let (key, name) = (
            self.word("event event event sub_type type other"),
            self.word(&names),
        );
        self.member(&mut members, key, name, ODD_VALUES);
        self.member(
            &mut members,
            "timestamp",
            r#""2026-05-04T08:31:00Z""#,
            ODD_VALUES,
        );
        self.member(&mut members, "request_id", r#""req_1""#, ODD_VALUES);
        for _ in 0..1 + self.below(8) / 7 {
            let (key, payload) = (self.word("payload payload value"), self.payload(fields));
            self.member(&mut members, key, &payload, ODD_VALUES);
        }
        let mut body = self.object(members).into_bytes();
        let at = self.below(body.len());
        match self.below(30) {
            0 => body.truncate(at),
            1 => drop(body.remove(at)),
            2 => body[at] = b"\x00\t\xff\"\\{}[,"[self.below(9)],
            3 => drop(body.splice(..0, *b"\xef\xbb\xbf \r\n")),
            4 => body.extend(self.word("\n {} ,").bytes()),
            _ => {}
        }
        body
    }
}

fn describe(body: &[u8]) -> String {
    let secret: Secret = "c2FtcGxlcyBvbmx5".parse().unwrap();
    let time = Timestamp::from_second(1_777_883_400).unwrap();
    let signer = Signer::new(secret.clone()).version(sent_webhook::WebhookVersion::V1);
    // With no event id, the event's key is made from the body.
    let mut headers = signer.at(time).sign("unused", body).unwrap();
    assert!(headers.remove("x-webhook-event-id").is_some());
    let delivery = Verifier::new(secret)
        .clock(move || time)
        .verify(&headers, body.to_vec());
    let keys = delivery.unwrap().keys();
    let event = match Event::from_slice(body) {
        Ok(event) => event,
        Err(error) => return format!("{keys:?} {error}"),
    };
    let order_key = match event.payload() {
        Payload::Message(message) => Some(message.order_key()),
        Payload::Inbound(inbound) => Some(inbound.order_key()),
        Payload::Contact(contact) => Some(contact.order_key()),
        _ => None,
    };
    // What was added since: a family, three fields, and constants that change a value's case.
    let mut payload = format!("{:?}", event.payload())
        .replace(", sent_agent_id: None, sent_instance_id: None", "")
        .replace(", parent_message_id: None", "");
    if payload.starts_with("Agent") {
        payload = "Unknown".to_owned();
    }
    for constant in ["category_updated", "inactive"] {
        payload = payload.replace(constant, &constant.to_uppercase());
    }
    let envelope = (event.name(), event.timestamp(), event.request_id());
    format!(
        "{keys:?} {envelope:?} {} {order_key:?} {payload}",
        event.key()
    )
}

#[test]
fn names_payloads_and_keys_are_what_the_release_gave() {
    let mut dice = Dice(1);
    let bodies: Vec<_> = (0..BODIES).map(|_| dice.body()).collect();
    let digest = |body| {
        Sha256::digest(describe(body))[..4]
            .iter()
            .fold(String::new(), |mut hex, byte| {
                write!(hex, "{byte:02x}").unwrap();
                hex
            })
    };
    let digests: Vec<_> = bodies.iter().map(|body| digest(body)).collect();
    if let Some(path) = env::var_os("RECORD") {
        let lines = digests.chunks(12).map(|line| line.join(" ") + "\n");
        fs::write(path, lines.collect::<String>()).unwrap();
    }
    let recorded: Vec<_> = include_str!("released_events.txt")
        .split_whitespace()
        .collect();
    assert_eq!(recorded.len(), BODIES);
    for ((body, digest), recorded) in bodies.iter().zip(digests).zip(recorded) {
        assert_eq!(
            digest,
            recorded,
            "{}\nnow gives {}",
            body.escape_ascii(),
            describe(body)
        );
    }
}
