//! The requests of the release gate, and what each must get.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use sent_webhook::{
    Secret, Secrets, Signer, WebhookVersion,
    internal::{CHECK_ACCOUNT, CHECK_FAMILY},
    testing::Sample,
};
use serde_json::Value;

/// A minute past the window, which allows for clocks that differ a little.
const OUTSIDE_THE_WINDOW: Duration = Duration::from_secs(360);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expect {
    Accepted,
    /// A refusal is only a warning.
    PreferablyAccepted,
    Unauthorized,
    NotAccepted,
}

impl Expect {
    pub(super) fn is_met_by(self, status: StatusCode) -> bool {
        match self {
            Self::Accepted | Self::PreferablyAccepted => status.is_success(),
            Self::Unauthorized => status == StatusCode::UNAUTHORIZED,
            Self::NotAccepted => status.is_client_error() || status.is_server_error(),
        }
    }

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Accepted | Self::PreferablyAccepted => "2xx",
            Self::Unauthorized => "401",
            Self::NotAccepted => "a refusal",
        }
    }
}

pub(super) struct Probe {
    pub(super) name: &'static str,
    pub(super) expect: Expect,
    /// What to do if the receiver decides this one wrongly.
    pub(super) mend: &'static str,
    /// Made when it is sent, so that a slow receiver does not age the later ones.
    pub(super) request: fn(&Sender) -> Result<(HeaderMap, Bytes)>,
}

pub(super) struct Sender {
    secret: Secret,
    version: WebhookVersion,
    repeated: Sample,
}

impl Sender {
    pub(super) fn new(secret: Secret, version: WebhookVersion) -> Result<Self> {
        Ok(Self {
            secret,
            version,
            repeated: fresh()?,
        })
    }

    fn under(&self, secrets: impl Into<Secrets>) -> Signer {
        Signer::new(secrets).version(self.version)
    }

    fn signer(&self) -> Signer {
        self.under(self.secret.clone())
    }
}

/// Each probe has an event of its own, so that deduplication cannot hide a missing check.
fn fresh() -> Result<Sample> {
    Ok(Sample::new("message.delivered")?.account_id(CHECK_ACCOUNT))
}

fn signed(signer: &Signer, sample: &Sample) -> Result<(HeaderMap, Bytes)> {
    Ok((
        signer.sign(sample.event_id(), &sample.body())?,
        sample.body(),
    ))
}

fn rewritten(sender: &Sender, rewrite: fn(Value) -> String) -> Result<(HeaderMap, Bytes)> {
    let sample = fresh()?;
    let body = rewrite(serde_json::from_slice(&sample.body())?);
    Ok((
        sender.signer().sign(sample.event_id(), body.as_bytes())?,
        body.into(),
    ))
}

/// `valid` is first: the others are read in its light.
pub(super) const PROBES: [Probe; 10] = [
    Probe {
        name: "valid",
        expect: Expect::Accepted,
        mend: "Check that the receiver has this secret and reads this version's headers. The key is \
               the base64-decoded secret without its prefix, and the signed text is \
               {id}.{timestamp}.{raw body}.",
        request: |sender| signed(&sender.signer(), &sender.repeated),
    },
    Probe {
        name: "duplicate",
        expect: Expect::Accepted,
        mend: "Answer an event that you have already handled with a 2xx, or Sent will keep trying. \
               On version 1, x-webhook-id is the same for every event, so it cannot tell them apart.",
        request: |sender| signed(&sender.signer(), &sender.repeated),
    },
    Probe {
        name: "exact bytes",
        expect: Expect::Accepted,
        mend: "Verify the raw bytes of the body, and not JSON that was parsed and written again. Do \
               not use x-webhook-id to find duplicates.",
        request: |sender| {
            rewritten(sender, |mut event| {
                event["payload"]["body"] = "Café 🎉".into();
                format!("{event:#}\n").replace('+', "\\u002B")
            })
        },
    },
    Probe {
        name: "tampered",
        expect: Expect::Unauthorized,
        mend: "Anyone can forge events. Compare the signature with your own HMAC of the body, before \
               any handling.",
        request: |sender| {
            let sample = fresh()?;
            let (headers, _) = signed(&sender.signer(), &sample)?;
            Ok((headers, sample.with("channel", "rcs").body()))
        },
    },
    Probe {
        name: "wrong secret",
        expect: Expect::Unauthorized,
        mend: "Anyone can forge events. Refuse a request unless one of its signatures equals yours.",
        request: |sender| signed(&sender.under(Secret::generate()?), &fresh()?),
    },
    Probe {
        name: "unsigned",
        expect: Expect::NotAccepted,
        mend: "Anyone can forge events. Refuse a request that has no signature header.",
        request: |sender| {
            let (mut headers, body) = signed(&sender.signer(), &fresh()?)?;
            headers.remove("webhook-signature");
            headers.remove("x-webhook-signature");
            Ok((headers, body))
        },
    },
    Probe {
        name: "stale",
        expect: Expect::Unauthorized,
        mend: "A captured request can be replayed. Refuse a timestamp that is over 300 seconds old.",
        request: |sender| {
            signed(
                &sender.signer().at(Timestamp::now() - OUTSIDE_THE_WINDOW),
                &fresh()?,
            )
        },
    },
    Probe {
        name: "future",
        expect: Expect::Unauthorized,
        mend: "Refuse a timestamp that is over 300 seconds ahead too: compare abs(now - timestamp).",
        request: |sender| {
            signed(
                &sender.signer().at(Timestamp::now() + OUTSIDE_THE_WINDOW),
                &fresh()?,
            )
        },
    },
    Probe {
        name: "unknown event",
        expect: Expect::PreferablyAccepted,
        mend: "Sent adds events without notice, and refusals get a webhook switched off. Answer the \
               ones that you do not know with a 2xx.",
        request: |sender| {
            rewritten(sender, |mut event| {
                event["field"] = CHECK_FAMILY.into();
                event["event"] = format!("{CHECK_FAMILY}.unknown").into();
                event.to_string()
            })
        },
    },
    Probe {
        name: "two signatures",
        expect: Expect::PreferablyAccepted,
        mend: "After a rotation, version 2 sends two signatures for a day. Split the header at \
               spaces, and accept any that matches.",
        request: |sender| {
            let secrets = Secrets::new([Secret::generate()?, sender.secret.clone()])?;
            signed(&sender.under(secrets), &fresh()?)
        },
    },
];
