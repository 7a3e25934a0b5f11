//! Undoes each usual mistake in turn, until the signature matches.

use std::fmt::Write;

use base64::{
    Engine,
    alphabet::STANDARD,
    engine::{GeneralPurpose, general_purpose},
    prelude::BASE64_STANDARD,
};
use sent_webhook::Secrets;
use serde::Serialize;
use serde_json::{Value, ser::PrettyFormatter};

use super::Claimed;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    general_purpose::NO_PAD.with_decode_allow_trailing_bits(true),
);

#[derive(Clone, Copy)]
pub(super) struct Mistake {
    pub(super) code: &'static str,
    pub(super) explanation: &'static str,
}

pub(super) const NONE: &str = "None of the usual mistakes explains it. Either the secret is another \
    webhook's or an older one, or the id, the timestamp or the body is not the one that was signed.";

type Bodies = fn(&[u8]) -> Vec<Vec<u8>>;
type Keys = fn(&str) -> Vec<Vec<u8>>;

/// Each with what the body may have been before it.
const OF_THE_BODY: [(&str, &str, Bodies); 6] = [
    (
        "line_end_added",
        "A line end was added to the body: it matches without. Editors and `echo` add one.",
        |body| {
            ([&b"\r\n"[..], b"\n"]
                .iter()
                .filter_map(|end| Some(body.strip_suffix(*end)?.to_vec())))
            .collect::<Vec<_>>()
        },
    ),
    (
        "line_end_removed",
        "A line end was removed from the body: it matches with one. `$(...)` and `curl -d` remove it.",
        |body| vec![[body, b"\n"].concat(), [body, b"\r\n"].concat()],
    ),
    (
        "line_ends_converted",
        "The body's line ends were converted between LF and CRLF: it matches the other way.",
        |body| {
            let lf = String::from_utf8_lossy(body).replace("\r\n", "\n");
            vec![lf.replace('\n', "\r\n").into(), lf.into()]
        },
    ),
    (
        "byte_order_mark",
        "A byte order mark was added to the body: it matches without. Some editors add one.",
        |body| {
            without_bom(body)
                .map(|body| [body.to_vec(), body.trim_ascii().to_vec()])
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
        },
    ),
    (
        "body_in_base64",
        "The body is still in base64: it matches once decoded. A gateway marks that with isBase64Encoded.",
        |body| {
            let joined: Vec<_> = body
                .iter()
                .copied()
                .filter(|byte| !byte.is_ascii_whitespace())
                .collect();
            BASE64_STANDARD.decode(joined).into_iter().collect()
        },
    ),
    (
        "json_reserialised",
        "The JSON was re-serialised: it matches with other spacing or escapes. Verify the raw bytes, before any parsing.",
        other_spellings,
    ),
];

/// Each with the keys that it makes of a secret's text after `whsec_`.
const OF_THE_KEY: [(&str, &str, Keys); 2] = [
    (
        "secret_not_decoded",
        "The secret was not decoded: the signer used its base64 text as the key. Decode it first.",
        |text| vec![text.into()],
    ),
    (
        "prefix_left_on",
        "The prefix was left on: the signer made its key from the secret with `whsec_`. Remove that, then decode the rest.",
        |text| {
            // A lenient decoder reads `_` as `/` or skips it, and ignores a lone last character.
            let lenient = ["whsec/", "whsec"].map(|prefix| {
                let mut key = format!("{prefix}{}", text.trim_end_matches('='));
                key.truncate(key.len() - usize::from(key.len() % 4 == 1));
                key
            });
            let decoded = lenient.iter().filter_map(|key| LENIENT.decode(key).ok());
            decoded.chain([format!("whsec_{text}").into()]).collect()
        },
    ),
];

pub(super) fn find(claimed: &Claimed, secrets: &Secrets, body: &[u8]) -> Option<Mistake> {
    let of_the_body = OF_THE_BODY
        .into_iter()
        .filter_map(|(code, explanation, bodies)| {
            let explains = bodies(body)
                .iter()
                .any(|body| claimed.signs(secrets.clone(), body));
            explains.then_some(Mistake { code, explanation })
        });
    let of_the_key = OF_THE_KEY
        .into_iter()
        .filter_map(|(code, explanation, keys)| {
            let mut keys = secrets.iter().flat_map(|secret| {
                let text = secret.reveal().replacen("whsec_", "", 1);
                [keys(&text), keys(text.trim_end_matches('='))].concat()
            });
            let explains = keys.any(|key| claimed.is_signed_with(&key, body));
            explains.then_some(Mistake { code, explanation })
        });
    of_the_body.chain(of_the_key).next()
}

fn without_bom(body: &[u8]) -> Option<&[u8]> {
    body.strip_prefix("\u{feff}".as_bytes())
}

/// The same JSON as the common serialisers write it. A changed order of keys cannot be undone.
fn other_spellings(body: &[u8]) -> Vec<Vec<u8>> {
    let body = without_bom(body).unwrap_or(body);
    // Indenting multiplies the size of deep JSON, and no event is this large.
    let parsed = (body.len() <= 1 << 20).then(|| serde_json::from_slice::<Value>(body));
    let Some(Ok(json)) = parsed else {
        return Vec::new();
    };
    let indented = |indent: &'static str| {
        let formatter = PrettyFormatter::with_indent(indent.as_bytes());
        let mut writer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
        json.serialize(&mut writer).ok();
        String::from_utf8(writer.into_inner()).unwrap_or_default()
    };
    let spaced = indented("").replace(",\n", ", ").replace('\n', "");
    let layouts = [json.to_string(), spaced, indented("  "), indented("    ")];

    let mut spellings = vec![without_spacing(body)];
    for text in layouts {
        // As Python does, and as .NET does.
        let python = escaped(&text, "", |unit| format!("{unit:04x}"));
        let dotnet = escaped(&text, "+<>&'`", |unit| format!("{unit:04X}"));
        for text in [text, python, dotnet] {
            spellings.extend([format!("{text}\n").into(), text.into()]);
        }
    }
    spellings
}

/// Keeps numbers and escapes as they are, which parsing would not.
fn without_spacing(json: &[u8]) -> Vec<u8> {
    let mut quoted = false;
    let mut escaping = false;
    let kept = json.iter().copied().filter(|&byte| {
        quoted ^= byte == b'"' && !escaping;
        escaping = byte == b'\\' && !escaping;
        quoted || !byte.is_ascii_whitespace()
    });
    kept.collect()
}

fn escaped(json: &str, also: &str, hex: fn(u16) -> String) -> String {
    let mut text = String::new();
    for c in json.chars() {
        if c.is_ascii() && !also.contains(c) {
            text.push(c);
            continue;
        }
        for &mut unit in c.encode_utf16(&mut [0; 2]) {
            write!(text, "\\u{}", hex(unit)).ok();
        }
    }
    text
}
