mod configure;
mod log;
mod rotate;
mod view;

use anyhow::Result;
use sent_webhook::WebhookVersion;
use serde_json::json;

use crate::{
    Exit,
    api::{Api, ApiArgs, WebhookId},
    args,
    output::{self, Format, Tone, or_dash},
};

/// Manage the account's webhooks
///
/// It needs SENT_API_KEY. SENT_BASE_URL overrides the API's address.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    api: ApiArgs,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Create(configure::Create),

    /// List the webhooks
    #[command(after_help = "Example:\n  sent-webhook endpoints list")]
    List,

    /// Show a webhook
    #[command(after_help = "Example:\n  sent-webhook endpoints show <ID> --json")]
    Show {
        id: WebhookId,
    },

    Update(configure::Update),

    /// Delete a webhook, after asking
    #[command(after_help = "Example:\n  sent-webhook endpoints delete <ID>")]
    Delete {
        id: WebhookId,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },

    /// Switch a webhook on. Events that failed are not sent again: see reconcile
    #[command(after_help = "Example:\n  sent-webhook endpoints enable <ID>")]
    Enable {
        id: WebhookId,
    },

    /// Switch a webhook off
    #[command(after_help = "Example:\n  sent-webhook endpoints disable <ID>")]
    Disable {
        id: WebhookId,
    },

    /// Have Sent deliver a test event. It exits 1 if Sent reports a failure
    #[command(after_help = "Example:\n  sent-webhook endpoints test <ID> --event message.failed")]
    Test {
        id: WebhookId,
        /// The event [default: one that the webhook subscribes to]
        #[arg(long, value_name = "NAME", value_parser = args::word)]
        event: Option<String>,
    },

    Rotate(rotate::Args),

    Log(log::Args),

    /// List the events that Sent offers
    #[command(after_help = "Example:\n  sent-webhook endpoints event-types")]
    EventTypes,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Result<Exit> {
        let api = self.api.connect()?;
        match self.command {
            Command::Create(args) => args.run(&api, format).await,
            Command::List => view::webhooks(&api.webhooks().await?, format),
            Command::Show { id } => view::webhook(&api.webhook(&id).await?, format),
            Command::Update(args) => args.run(&api, format).await,
            Command::Delete { id, yes } => delete(&api, &id, yes, format).await,
            Command::Enable { id } => switch(&api, &id, true, format).await,
            Command::Disable { id } => switch(&api, &id, false, format).await,
            Command::Test { id, event } => return test(&api, &id, event, format).await,
            Command::Rotate(args) => return args.run(&api, format).await,
            Command::Log(args) => args.run(&api, format).await,
            Command::EventTypes => view::event_types(&api.event_types().await?, format),
        }?;
        Ok(Exit::Success)
    }
}

async fn delete(api: &Api, id: &WebhookId, yes: bool, format: Format) -> Result<()> {
    if !yes {
        let webhook = api.webhook(id).await?;
        let name = or_dash(webhook.display_name.as_ref());
        let url = or_dash(webhook.endpoint_url.as_ref());
        output::confirm(format_args!(
            "Delete the webhook \"{name}\", which delivers to {url}?"
        ))?;
    }
    api.delete(id).await?;
    let result = json!({ "id": id.to_string(), "deleted": true });
    format.print(result, || output::line(format_args!("Deleted {id}.")))
}

async fn switch(api: &Api, id: &WebhookId, is_active: bool, format: Format) -> Result<()> {
    api.set_active(id, is_active).await?;
    let text = if is_active {
        format!(
            "Enabled {id}. Sent does not send failed events again. Next: `sent-webhook reconcile {id}` \
             or, with no inbox, `sent-webhook backfill {id} --dry-run`."
        )
    } else {
        format!("Disabled {id}.")
    };
    let result = json!({ "id": id.to_string(), "is_active": is_active });
    format.print(result, || output::line(text))
}

async fn test(api: &Api, id: &WebhookId, event: Option<String>, format: Format) -> Result<Exit> {
    let webhook = api.webhook(id).await?;
    if webhook.is_active == Some(false) {
        output::warning(format_args!(
            "the webhook is disabled: sent-webhook endpoints enable {id}"
        ));
    }
    let event = event.unwrap_or_else(|| {
        let subscription = webhook.subscription();
        let usual = "message.sent";
        let mut names = [usual]
            .into_iter()
            .chain(sent_webhook::testing::Sample::names());
        names
            .find(|name| subscription.includes(name))
            .unwrap_or(usual)
            .to_owned()
    });
    let answer = api.test(id, event.clone()).await?;
    let (tone, result) = match (answer.success, webhook.version()) {
        (Some(true), WebhookVersion::V1) => (Tone::Good, "delivered"),
        (Some(true), _) => (Tone::Plain, "queued"),
        _ => (Tone::Bad, "failed"),
    };
    format.print(json!({ "event": event, "result": result, "message": answer.message }), || {
        output::labelled(tone, result, format_args!("{event}: {}", or_dash(answer.message.as_ref())));
        match tone {
            Tone::Plain => output::line(format_args!(
                "On version 2, that does not say that it arrived. Next: sent-webhook endpoints log {id}"
            )),
            Tone::Bad => output::line(format_args!("Next: sent-webhook doctor {id}")),
            _ => {}
        }
    })?;
    Ok(Exit::success_if(tone != Tone::Bad))
}
