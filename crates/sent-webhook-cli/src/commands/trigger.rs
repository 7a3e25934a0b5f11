use std::{path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use sent_webhook::{Event, Signer, WebhookVersion, internal, testing::Sample};
use serde_json::{Map, Value, json};
use url::Url;
use uuid::Uuid;

use crate::{
    Exit, args,
    net::Target,
    output::{self, Format, Tone},
    secret_source::{SecretSource, newest},
};

/// Send a signed sample event, or a file, to a receiver
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sent-webhook trigger message.delivered --to http://localhost:3000/webhooks/sent
  sent-webhook trigger message.received --set text=STOP --to http://localhost:3000/webhooks/sent
  sent-webhook trigger --file event.json --webhook-version 1 --to http://localhost:3000/webhooks/sent
  sent-webhook trigger --list

The secret is SENT_DM_WEBHOOK_SECRET unless another is named. It exits 1 unless the answer is a 2xx.")]
pub(crate) struct Args {
    /// The sample's name, such as message.delivered
    #[arg(required_unless_present_any = ["file", "list"], conflicts_with = "file", value_parser = args::word)]
    event: Option<String>,

    /// Send this file's exact bytes, or - for standard input
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,

    /// The receiver
    #[arg(long, value_name = "URL", required_unless_present = "list", value_parser = args::url)]
    to: Option<Url>,

    /// Set a field of the payload: text=STOP, or media:=[] for JSON. Start with `envelope.` for a
    /// field outside the payload
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<Override>,

    /// Whose headers to send
    #[arg(long, value_name = "1|2", default_value = "2", value_parser = args::version)]
    webhook_version: WebhookVersion,

    /// The event's id. Repeat one to send a duplicate [default: a new one]
    #[arg(long, value_name = "ID", value_parser = args::word)]
    event_id: Option<String>,

    /// How long to wait for the answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = args::duration)]
    timeout: Duration,

    /// List the samples
    #[arg(long, conflicts_with_all = ["event", "file", "to"])]
    list: bool,

    #[command(flatten)]
    secret: SecretSource,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let Some(url) = self.to.clone() else {
            let names: Vec<_> = Sample::names().collect();
            format.print(&names, || names.iter().for_each(output::line))?;
            return Ok(Exit::Success);
        };
        let body = self.body()?;
        let signer = Signer::new(newest(self.secret.or_default()?)?).version(self.webhook_version);
        let event_id = self.event_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        let answer = Target::new(url, self.timeout)?
            .deliver(&signer, &event_id, body.clone())
            .await?;

        let name = Event::from_slice(&body)
            .map(|event| event.name().to_owned())
            .ok();
        let advice = answer.symptom().map(|symptom| symptom.advice());
        let result = json!({ "event": name, "event_id": event_id, "answer": answer.json(), "advice": advice });
        format.print(result, || {
            let name = name.as_deref().unwrap_or("the file");
            let version = self.webhook_version;
            output::line(format_args!(
                "Sent {name} as {event_id}, version {version}."
            ));
            match &advice {
                None => output::labelled(Tone::Good, "accepted", &answer),
                Some(_) => output::labelled(Tone::Bad, "refused", &answer),
            }
            if let Some(advice) = &advice {
                output::line(advice);
            }
        })?;
        Ok(Exit::success_if(answer.status.is_success()))
    }

    fn body(&self) -> Result<Bytes> {
        let body = match &self.file {
            Some(path) => {
                self.secret.ensure_apart_from(path)?;
                args::read_body(path)?.into()
            }
            None => {
                let name = self.event.as_deref().unwrap_or_default();
                ensure!(
                    !name.contains('/') && !name.ends_with(".json"),
                    "to send a file, use --file {name}"
                );
                let sample = Sample::new(&name.to_lowercase())?;
                match internal::account_id(&sample.event()) {
                    Some(_) => sample.account_id(internal::MADE_UP_ACCOUNT).body(),
                    None => sample.body(),
                }
            }
        };
        if self.set.is_empty() {
            return Ok(body);
        }
        let event = Event::from_slice(&body).context("--set needs a JSON object")?;
        let mut envelope = serde_json::from_value(
            internal::json_value(event.json().as_bytes()).unwrap_or_default(),
        )?;
        for change in &self.set {
            change.apply(&mut envelope)?;
        }
        Ok(serde_json::to_vec(&envelope)?.into())
    }
}

#[derive(Clone)]
struct Override {
    field: String,
    value: Given,
}

#[derive(Clone)]
enum Given {
    Text(String),
    Json(Value),
}

impl FromStr for Override {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (field, value) = text
            .split_once('=')
            .context("write FIELD=TEXT or FIELD:=JSON")?;
        let (field, value) = match field.strip_suffix(':') {
            Some(field) => (
                field,
                Given::Json(value.parse().context("what follows := is not JSON")?),
            ),
            None => (field, Given::Text(value.to_owned())),
        };
        Ok(Self {
            field: args::word(field).context("the field's name")?,
            value,
        })
    }
}

impl Override {
    fn apply(&self, envelope: &mut Map<String, Value>) -> Result<()> {
        let older_form = !envelope.contains_key("payload") && envelope.contains_key("value");
        let payload = if older_form { "value" } else { "payload" };
        let path = match self.field.split_once('.') {
            Some(("envelope", rest)) => rest.to_owned(),
            Some(("payload", rest)) => format!("{payload}.{rest}"),
            _ => format!("{payload}.{}", self.field),
        };

        let mut names = path.split('.');
        let last = names.next_back().unwrap_or_default();
        let mut object = envelope;
        for name in names {
            let inner = object
                .entry(name)
                .or_insert_with(|| json!({}))
                .as_object_mut();
            object = inner.with_context(|| format!("--set {}: {name} is no object", self.field))?;
        }
        let value = match (&self.value, object.get(last)) {
            (Given::Json(value), _) => value.clone(),
            // `opt_out=false` means the boolean.
            (Given::Text(text), Some(Value::Bool(_) | Value::Number(_))) => {
                text.parse().unwrap_or_else(|_| text.as_str().into())
            }
            (Given::Text(text), _) => text.as_str().into(),
        };
        if object.insert(last.to_owned(), value).is_none() {
            output::note(format_args!("The event had no {path}, so it was added."));
        }
        Ok(())
    }
}
