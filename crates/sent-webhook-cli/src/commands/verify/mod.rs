mod mistakes;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sent_webhook::{Rejection, RejectionKind, Secret, Secrets, Signer, Verifier};
use serde_json::json;
use sha2::Sha256;

use crate::{
    Exit, args,
    output::{self, Format, Tone},
    secret_source::SecretSource,
};

/// Check a signature, and name the mistake if it does not match
///
/// It reads no environment variable unasked, and uses no network.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook verify --body-file body.json --webhook-id msg_1 --timestamp 1790000000 \\
      --signature 'v1,...' --secret-env SENT_DM_WEBHOOK_SECRET --skip-replay-check
  sent-webhook verify --self-test

Exit status: 0 valid, 1 bad signature, 2 outside the window of 300 seconds, 3 usage or set-up error.")]
pub(crate) struct Args {
    /// The exact body, or - for standard input
    #[arg(long, value_name = "PATH", required_unless_present = "self_test")]
    body_file: Option<PathBuf>,

    /// The value of webhook-id or x-webhook-id
    #[arg(long, value_name = "ID", required_unless_present = "self_test", value_parser = args::word)]
    webhook_id: Option<String>,

    /// The value of the timestamp header
    #[arg(long, value_name = "SECONDS", required_unless_present = "self_test")]
    #[arg(allow_negative_numbers = true, value_parser = args::word)]
    timestamp: Option<String>,

    /// The value of the signature header
    #[arg(long, value_name = "v1,BASE64", required_unless_present = "self_test")]
    signature: Option<String>,

    /// Ignore the time, for a request that was captured earlier
    #[arg(long)]
    skip_replay_check: bool,

    /// Check this tool against the Standard Webhooks project's published vector
    #[arg(long, conflicts_with_all = ["body_file", "webhook_id", "timestamp", "signature"])]
    self_test: bool,

    #[command(flatten)]
    secret: SecretSource,
}

/// The three signature headers.
struct Claimed<'a>([(&'static str, &'a str); 3]);

impl<'a> Claimed<'a> {
    fn new(id: &'a str, timestamp: &'a str, signature: &'a str) -> Self {
        Self([
            ("webhook-id", id),
            ("webhook-timestamp", timestamp),
            ("webhook-signature", signature),
        ])
    }

    fn verify(&self, verifier: &Verifier, body: &[u8]) -> Result<(), Rejection> {
        verifier.verify(&self.0, body.to_vec()).map(drop)
    }

    /// For a key that a signer made by mistake, which the library may refuse to take as a secret.
    fn is_signed_with(&self, key: &[u8], body: &[u8]) -> bool {
        let [id, timestamp, signatures] = self.0.map(|(_, value)| value.trim());
        Hmac::<Sha256>::new_from_slice(key).is_ok_and(|mac| {
            let mac = mac
                .chain_update(format!("{id}.{timestamp}."))
                .chain_update(body);
            signatures.contains(&BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        })
    }

    /// Whether the signature is good, whatever its time.
    fn signs(&self, secrets: impl Into<Secrets>, body: &[u8]) -> bool {
        self.verify(&Verifier::new(secrets), body)
            .as_ref()
            .err()
            .is_none_or(only_the_time)
    }
}

fn only_the_time(rejection: &Rejection) -> bool {
    matches!(
        rejection.kind(),
        RejectionKind::TimestampTooOld | RejectionKind::TimestampInFuture
    )
}

impl Args {
    pub(super) fn run(self, format: Format) -> Result<Exit> {
        let (Some(path), Some(id), Some(timestamp), Some(signature)) = (
            &self.body_file,
            &self.webhook_id,
            &self.timestamp,
            &self.signature,
        ) else {
            return self_test(format);
        };
        self.secret.ensure_apart_from(path)?;
        let secrets = self.secret.required()?;
        let body = args::read_body(path)?;
        Signer::new(secrets.clone())
            .sign(id, b"")
            .context("--webhook-id")?;
        if timestamp.parse::<i64>().is_err() {
            bail!("--timestamp is not a whole number of Unix seconds");
        }

        let claimed = Claimed::new(id, timestamp, signature.trim());
        let mut mistake = None;
        let (exit, result, detail) = match claimed.verify(&Verifier::new(secrets.clone()), &body) {
            Ok(()) => (Exit::Success, "valid", None),
            Err(late) if only_the_time(&late) && self.skip_replay_check => {
                (Exit::Success, "valid", None)
            }
            Err(late) if only_the_time(&late) => {
                let detail = format!("{late} --skip-replay-check ignores the time.");
                (Exit::OutsideWindow, "replay window exceeded", Some(detail))
            }
            Err(rejection) if rejection.kind() == RejectionKind::SignatureMismatch => {
                mistake = mistakes::find(&claimed, &secrets, &body);
                let detail = mistake.map_or(mistakes::NONE, |mistake| mistake.explanation);
                (Exit::Failure, "invalid signature", Some(detail.to_owned()))
            }
            Err(rejection) => (
                Exit::Failure,
                "invalid signature",
                Some(rejection.to_string()),
            ),
        };

        let mistake = mistake.map(|mistake| mistake.code);
        format.print(
            json!({ "result": result, "mistake": mistake, "detail": detail }),
            || {
                output::line(result);
                if let Some(line) = &detail {
                    output::line(line);
                }
            },
        )?;
        Ok(exit)
    }
}

fn self_test(format: Format) -> Result<Exit> {
    const SIGNED_AT: Timestamp = Timestamp::constant(1_614_265_330, 0);
    let secret: Secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".parse()?;
    let id = "msg_p5jXN8AQM9LWM0D4loKWxJek";
    let body = br#"{"test": 2432232314}"#;
    let signature = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let claimed = Claimed::new(id, "1614265330", signature);

    let now = Verifier::new(secret.clone());
    let then = now.clone().clock(|| SIGNED_AT);
    let checks = [
        (
            "signing gives the published signature",
            Signer::new(secret).signature(id, SIGNED_AT.as_second(), body) == signature,
        ),
        (
            "the published signature verifies",
            claimed.verify(&then, body).is_ok(),
        ),
        (
            "a changed body is refused",
            claimed.verify(&then, br#"{"test": 2432232315}"#).is_err(),
        ),
        (
            "another secret is refused",
            !claimed.signs(Secret::generate()?, body),
        ),
        (
            "an old signature is refused",
            claimed
                .verify(&now, body)
                .is_err_and(|late| only_the_time(&late)),
        ),
    ];
    let passed = checks.iter().all(|&(_, passed)| passed);
    let list = checks.map(|(name, passed)| json!({ "name": name, "passed": passed }));
    format.print(json!({ "passed": passed, "checks": list }), || {
        for (name, passed) in checks {
            let (tone, label) = if passed {
                (Tone::Good, "pass")
            } else {
                (Tone::Bad, "FAIL")
            };
            output::labelled(tone, label, name);
        }
    })?;
    Ok(Exit::success_if(passed))
}
