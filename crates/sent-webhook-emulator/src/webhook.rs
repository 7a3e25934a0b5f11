//! A webhook's settings and state.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use reqwest::{Client, redirect};
use sent_webhook::{Secret, Secrets, Signer, WebhookVersion, testing::Sample};
use serde_json::Value;
use url::{Host, Url};
use uuid::Uuid;

use crate::{
    error::Error,
    log::Log,
    retries::{DEFAULT_RETRY_COUNT, Health},
};

pub(crate) const DEFAULT_TIMEOUT_SECONDS: u32 = 30;
/// Sent has not published version 2's timeout. This is Svix's default.
const V2_TIMEOUT: Duration = Duration::from_secs(15);
/// For how long version 2 still signs with a secret that was rotated. This clock is not compressed.
const ROTATION_OVERLAP: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_OLD_SECRETS: usize = 10;

/// Where a webhook's URL may be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Loopback,
    Anywhere,
}

/// Whether a URL's text alone shows that it is on this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

pub(crate) fn endpoint_url(text: &str, reach: Reach) -> Result<Url, Error> {
    let url = Url::parse(text.trim()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::new("a webhook's URL starts with http:// or https://"))?;
    if reach == Reach::Loopback && !is_loopback(&url) {
        return Err(Error::new(
            "the emulator delivers only to loopback, such as 127.0.0.1, unless it is started with \
             --allow-remote or `allow_remote_receivers`",
        ));
    }
    Ok(url)
}

/// Every family of events, with its bare names. Sent has published none for `agent`.
pub(crate) fn catalogue() -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut families = BTreeMap::from([("agent", Vec::new())]);
    for (family, name) in Sample::names().filter_map(|name| name.split_once('.')) {
        families.entry(family).or_default().push(name);
    }
    families
}

/// What an update replaces.
pub(crate) struct Settings {
    pub(crate) display_name: String,
    pub(crate) url: Url,
    pub(crate) families: Vec<String>,
    /// A family that has no names here is delivered whole.
    pub(crate) filters: BTreeMap<String, Vec<String>>,
    pub(crate) retry_count: u32,
    pub(crate) timeout_seconds: u32,
    /// These two are only shown again, since the emulator has no sender profiles.
    pub(crate) is_inheritable: bool,
    pub(crate) sender_profile: Value,
}

impl Settings {
    pub(crate) fn for_everything(url: &str, reach: Reach) -> Result<Self, Error> {
        Ok(Self {
            display_name: "Every event".to_owned(),
            url: endpoint_url(url, reach)?,
            families: catalogue().into_keys().map(str::to_owned).collect(),
            filters: BTreeMap::new(),
            retry_count: DEFAULT_RETRY_COUNT,
            timeout_seconds: DEFAULT_TIMEOUT_SECONDS,
            is_inheritable: false,
            sender_profile: Value::Null,
        })
    }

    /// It follows no redirect and uses no proxy, so it reaches nothing but the URL's own host.
    fn client(&self) -> Result<Client, Error> {
        let is_https = self.url.scheme() == "https";
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .no_proxy()
            .user_agent(concat!("sent-webhook-emulator/", env!("CARGO_PKG_VERSION")))
            .tls_built_in_root_certs(is_https);
        client.build().map_err(Error::new)
    }
}

struct OldSecret {
    secret: Secret,
    rotated_at: Instant,
}

pub(crate) struct Webhook {
    pub(crate) id: Uuid,
    pub(crate) version: WebhookVersion,
    /// Such a webhook gets only one Sent Agent's events, and the emulator has no agents.
    pub(crate) agent_id: Option<String>,
    pub(crate) is_active: bool,
    pub(crate) health: Health,
    pub(crate) log: Log,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Option<Timestamp>,
    pub(crate) last_attempt_at: Option<Timestamp>,
    pub(crate) last_success_at: Option<Timestamp>,
    settings: Settings,
    client: Client,
    secret: Secret,
    /// Newest first.
    old_secrets: Vec<OldSecret>,
}

impl Webhook {
    pub(crate) fn new(
        settings: Settings,
        version: WebhookVersion,
        secret: Secret,
    ) -> Result<Self, Error> {
        Ok(Self {
            id: Uuid::new_v4(),
            version,
            agent_id: None,
            is_active: true,
            health: Health::default(),
            log: Log::default(),
            created_at: Timestamp::now(),
            updated_at: None,
            last_attempt_at: None,
            last_success_at: None,
            client: settings.client()?,
            settings,
            secret,
            old_secrets: Vec::new(),
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn configure(&mut self, settings: Settings) -> Result<(), Error> {
        self.client = settings.client()?;
        self.settings = settings;
        self.updated_at = Some(Timestamp::now());
        Ok(())
    }

    pub(crate) fn subscribes_to(&self, event: &str) -> bool {
        let (family, name) = event.split_once('.').unwrap_or((event, ""));
        let settings = &self.settings;
        let names = settings
            .filters
            .get(family)
            .filter(|names| !names.is_empty());
        self.agent_id.is_none()
            && settings.families.iter().any(|wanted| wanted == family)
            && names.is_none_or(|names| names.iter().any(|wanted| wanted == name))
    }

    pub(crate) fn switch_on(&mut self) {
        self.is_active = true;
        self.health = Health::default();
    }

    /// Returns how many events that loses.
    pub(crate) fn switch_off(&mut self) -> usize {
        self.is_active = false;
        self.log.fail_waiting()
    }

    pub(crate) fn rotate(&mut self, new: Secret) {
        let secret = std::mem::replace(&mut self.secret, new);
        if self.version != WebhookVersion::V1 {
            let rotated_at = Instant::now();
            self.old_secrets.insert(0, OldSecret { secret, rotated_at });
            self.old_secrets.truncate(MAX_OLD_SECRETS);
        }
    }

    pub(crate) fn signer(&self) -> Signer {
        let mut secrets = vec![self.secret.clone()];
        for old in &self.old_secrets {
            if old.rotated_at.elapsed() < ROTATION_OVERLAP {
                secrets.push(old.secret.clone());
            }
        }
        let secrets = Secrets::new(secrets).unwrap_or_else(|_| self.secret.clone().into());
        Signer::new(secrets)
            .version(self.version)
            .endpoint_id(self.id.to_string())
    }

    pub(crate) fn timeout(&self) -> Duration {
        if self.version == WebhookVersion::V1 {
            Duration::from_secs(self.settings.timeout_seconds.into())
        } else {
            V2_TIMEOUT
        }
    }
}
