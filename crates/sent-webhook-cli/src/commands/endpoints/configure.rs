//! `create` and `update`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use sent::models::{CreateWebhookV3Request, UpdateWebhookV3Request, WebhookSenderProfileV3Config};
use sent_webhook::WebhookVersion;
use url::Url;

use super::view;
use crate::{
    api::{self, Api, Webhook, WebhookId},
    args,
    interrupt::Hold,
    net,
    output::{self, Format},
    secret_file::SecretFile,
    subscription::Subscription,
};

/// Create a webhook, and save its secret
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sent-webhook endpoints create --name staging --url https://staging.example.com/webhooks/sent \\
      --events message,contact --secret-file staging.secret")]
#[command(mut_arg("name", |arg| arg.required(true)), mut_arg("url", |arg| arg.required(true)))]
#[command(mut_arg("events", |arg| arg.required(true)))]
pub(super) struct Create {
    #[command(flatten)]
    settings: Settings,

    /// The secret goes first in this file, which keeps its other secrets
    #[arg(long, value_name = "PATH")]
    secret_file: PathBuf,

    /// The version, which can never be changed. Version 1 will be retired
    #[arg(long, value_name = "1|2", default_value = "2", value_parser = args::version)]
    webhook_version: WebhookVersion,

    /// Version 2: get only this Sent Agent's events and messages. It can never be changed
    #[arg(long, value_name = "ID", value_parser = args::word, conflicts_with = "inheritable")]
    agent_id: Option<String>,
}

/// Change a webhook. What is not named stays as it is
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  sent-webhook endpoints update <ID> --url https://new-tunnel.example.com/webhooks/sent")]
#[command(mut_group("Settings", |group| group.required(true)))]
pub(super) struct Update {
    id: WebhookId,

    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
struct Settings {
    /// The name that Sent's dashboard shows
    #[arg(long, value_parser = args::word)]
    name: Option<String>,

    /// The receiver: a public HTTPS address
    #[arg(long, value_parser = args::url)]
    url: Option<Url>,

    /// All the families and events to get, such as message.failed,contact
    #[arg(long, value_name = "LIST")]
    events: Option<Subscription>,

    /// Version 1: how many retries, from 1 to 5
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=5))]
    retry_count: Option<i32>,

    /// Version 1: how long Sent waits for an answer, from 5 to 120
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(5..=120))]
    timeout_seconds: Option<i32>,

    /// Version 1: clone the webhook onto every sender profile, for these events
    #[arg(long, value_name = "LIST")]
    profile_events: Option<Subscription>,

    /// Version 2: also get every sender profile's events
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    inheritable: Option<bool>,
}

impl Settings {
    fn check(&self, version: WebhookVersion) -> Result<()> {
        if let Some(url) = &self.url {
            args::require_tls(url)?;
        }
        for (given, flag, needs) in [
            (
                self.retry_count.is_some(),
                "--retry-count",
                WebhookVersion::V1,
            ),
            (
                self.timeout_seconds.is_some(),
                "--timeout-seconds",
                WebhookVersion::V1,
            ),
            (
                self.profile_events.is_some(),
                "--profile-events",
                WebhookVersion::V1,
            ),
            (
                self.inheritable.is_some(),
                "--inheritable",
                WebhookVersion::V2,
            ),
        ] {
            ensure!(
                !given || version == needs,
                "{flag} is for version {needs}, and this webhook is version {version}"
            );
        }

        for events in self.events.iter().chain(&self.profile_events) {
            for name in events.unknown() {
                output::warning(format_args!(
                    "{name} is not known here: `sent-webhook endpoints event-types` lists Sent's"
                ));
            }
        }
        Ok(())
    }

    fn sender_profile(&self) -> Option<WebhookSenderProfileV3Config> {
        self.profile_events
            .as_ref()
            .map(|events| WebhookSenderProfileV3Config {
                event_types: Some(events.families()),
                event_filters: Some(events.filters()),
            })
    }
}

fn warn_of_address(url: Option<&Url>, webhook: &Webhook) {
    let Some(url) = url.filter(|_| !webhook.is_emulated()) else {
        return;
    };
    if net::is_private(url) {
        output::warning(
            "Sent cannot reach a private address: for local work, use a public HTTPS tunnel or `sent-webhook emulate`",
        );
    }
}

impl Create {
    pub(super) async fn run(self, api: &Api, format: Format) -> Result<()> {
        let settings = self.settings;
        settings.check(self.webhook_version)?;
        ensure!(
            self.agent_id.is_none() || self.webhook_version == WebhookVersion::V2,
            "--agent-id is for version 2, and this webhook is version 1"
        );
        let file = SecretFile::prepare(&self.secret_file)?;
        let request = CreateWebhookV3Request {
            sandbox: None,
            sender_profile: settings.sender_profile(),
            display_name: settings.name.unwrap_or_default(),
            endpoint_url: settings.url.clone().map(String::from),
            event_types: settings.events.as_ref().map(Subscription::families),
            event_filters: settings.events.as_ref().map(Subscription::filters),
            retry_count: settings.retry_count,
            timeout_seconds: settings.timeout_seconds,
            webhook_version: Some(args::version_number(self.webhook_version).into()),
            is_inheritable: settings.inheritable,
        };

        let _hold = Hold::new()?;
        let created = api.create(&request, self.agent_id.as_deref()).await?;
        let id = created["id"].as_str().unwrap_or("<ID>");
        let secret = api::signing_secret(&created).with_context(|| {
            format!(
                "Sent's answer holds no secret: get one with `sent-webhook endpoints rotate {id}`"
            )
        })?;
        file.save_or_reveal(&secret, format)
            .with_context(|| format!("created {id}"))?;
        output::note(format_args!("Saved the secret in {}.", file.path()));
        let webhook = Webhook::read(created)?;
        warn_of_address(settings.url.as_ref(), &webhook);
        view::webhook(&webhook, format)
    }
}

impl Update {
    pub(super) async fn run(self, api: &Api, format: Format) -> Result<()> {
        let settings = self.settings;
        let old = api.webhook(&self.id).await?;
        settings.check(old.version())?;
        warn_of_address(settings.url.as_ref(), &old);
        // Sent takes the whole configuration, so each setting that was not named is sent back.
        let old_profile = || serde_json::from_value(old.json["sender_profile"].clone()).ok();
        let events = settings.events.as_ref();
        let request = UpdateWebhookV3Request {
            sandbox: None,
            sender_profile: settings.sender_profile().or_else(old_profile),
            display_name: settings
                .name
                .or(old.display_name.clone())
                .unwrap_or_default(),
            endpoint_url: settings
                .url
                .clone()
                .map(String::from)
                .or(old.endpoint_url.clone()),
            event_types: events
                .map(Subscription::families)
                .or(old.event_types.clone()),
            event_filters: events
                .map(Subscription::filters)
                .or(old.event_filters.clone()),
            retry_count: settings.retry_count.or(old.retry_count),
            timeout_seconds: settings.timeout_seconds.or(old.timeout_seconds),
            is_inheritable: settings.inheritable.or(old.is_inheritable),
        };
        view::webhook(&api.update(&self.id, &request).await?, format)
    }
}
