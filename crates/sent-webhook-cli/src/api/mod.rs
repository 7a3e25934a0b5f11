//! Sent's management API.
//!
//! The request and response types are the `sent` crate's, and the transport is not. Its client
//! follows redirects with the API key attached, waits ten seconds at most on a `Retry-After`, and
//! offers no way to read a log row whole.

mod log;
mod transport;
mod voice;
mod webhook;

use std::{collections::HashSet, ops::ControlFlow};

use anyhow::{Context, Result, bail};
use http::Method;
use sent::models::{
    CreateWebhookV3Request, TestWebhookV3Request, TestWebhookV3Response,
    ToggleWebhookStatusV3Request, UpdateWebhookV3Request, WebhookEventType,
};
use serde_json::{Value, json};

use self::transport::{Effect, Object};
pub(crate) use self::{
    log::{Row, Status},
    transport::{Api, ApiArgs, LongWait},
    webhook::{Webhook, WebhookId},
};
use crate::output;

const PAGE_SIZE: u32 = 100;
/// A page can be empty, or all repeats, when rows move under the reader. So many cannot.
pub(crate) const MAX_EMPTY_PAGES: u32 = 10;

impl Api {
    /// Returns the answer unparsed, so that nothing else in it can cost the caller the secret.
    pub(crate) async fn create(
        &self,
        request: &CreateWebhookV3Request,
        agent_id: Option<&str>,
    ) -> Result<Value> {
        // The `sent` crate's request has no such field.
        let mut request = json!(request);
        if let Some(agent_id) = agent_id {
            request["agent_id"] = agent_id.into();
        }
        let created = self
            .call(
                Effect::MakesSecret,
                Method::POST,
                "/webhooks",
                Some(request),
            )
            .await?;
        Ok(created.to_value())
    }

    pub(crate) async fn webhook(&self, id: &WebhookId) -> Result<Webhook> {
        Webhook::read(self.read(&id.path("")).await?.to_value())
    }

    pub(crate) async fn webhooks(&self) -> Result<Vec<Webhook>> {
        let mut found = Vec::new();
        let read = self.pages("/webhooks", "webhooks", |webhook| {
            found.push(Webhook::read(webhook.to_value()));
            ControlFlow::Continue(())
        });
        read.await?;
        found.into_iter().collect()
    }

    pub(crate) async fn update(
        &self,
        id: &WebhookId,
        request: &UpdateWebhookV3Request,
    ) -> Result<Webhook> {
        Webhook::read(
            self.call(
                Effect::Changes,
                Method::PUT,
                &id.path(""),
                Some(json!(request)),
            )
            .await?
            .to_value(),
        )
    }

    pub(crate) async fn delete(&self, id: &WebhookId) -> Result<()> {
        self.call(Effect::Changes, Method::DELETE, &id.path(""), None)
            .await
            .map(drop)
    }

    pub(crate) async fn set_active(&self, id: &WebhookId, is_active: bool) -> Result<()> {
        let request = json!(ToggleWebhookStatusV3Request {
            sandbox: None,
            is_active
        });
        self.call(
            Effect::Changes,
            Method::PATCH,
            &id.path("/toggle-status"),
            Some(request),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn test(
        &self,
        id: &WebhookId,
        event_type: String,
    ) -> Result<TestWebhookV3Response> {
        let request = json!(TestWebhookV3Request {
            sandbox: None,
            event_type
        });
        let answer = self
            .call(
                Effect::Changes,
                Method::POST,
                &id.path("/test"),
                Some(request),
            )
            .await?;
        serde_json::from_value(answer.to_value()).context("Sent's answer has an unexpected form")
    }

    pub(crate) async fn rotate(&self, id: &WebhookId) -> Result<String> {
        let answer = self
            .call(
                Effect::MakesSecret,
                Method::POST,
                &id.path("/rotate-secret"),
                Some(json!({})),
            )
            .await?;
        signing_secret(&answer.to_value()).context("Sent's answer holds no signing_secret")
    }

    pub(crate) async fn event_types(&self) -> Result<Vec<WebhookEventType>> {
        let answer = self.read("/webhooks/event-types").await?;
        answer
            .get("event_types")
            .context("Sent's answer holds no event_types")
    }

    /// Visits the delivery log, newest first, until `visit` breaks.
    async fn log(
        &self,
        id: &WebhookId,
        mut visit: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Result<()> {
        self.pages(&id.path("/events"), "events", |row| visit(Row::read(row)))
            .await
    }

    /// The newest rows that `wanted` accepts, no older than `since`.
    pub(crate) async fn rows(
        &self,
        id: &WebhookId,
        since: Option<jiff::Timestamp>,
        limit: usize,
        wanted: impl Fn(&Row) -> bool,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let read = self.log(id, |row| {
            if row
                .created_at
                .zip(since)
                .is_some_and(|(created, since)| created < since)
            {
                return ControlFlow::Break(());
            }
            rows.extend(Some(row).filter(&wanted));
            if rows.len() < limit {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        read.await?;
        Ok(rows)
    }

    /// One page of the delivery log, from 1, and whether there is another.
    pub(crate) async fn log_page(&self, id: &WebhookId, page: u64) -> Result<(Vec<Row>, bool)> {
        let (rows, has_more) = self.page(&id.path("/events"), "events", page).await?;
        let has_more = has_more.or(rows.is_empty().then_some(false));
        let has_more = has_more.context("Sent's answer does not say whether the log goes on")?;
        Ok((rows.into_iter().map(Row::read).collect(), has_more))
    }

    async fn read(&self, path: &str) -> Result<Object> {
        self.call(Effect::Reads, Method::GET, path, None).await
    }

    async fn page(&self, path: &str, list: &str, page: u64) -> Result<(Vec<Object>, Option<bool>)> {
        let path = format!("{path}?page={page}&page_size={PAGE_SIZE}");
        let data = self.read(&path).await?;
        let items: Option<Vec<Object>> = data
            .get(list)
            .with_context(|| format!("Sent's answer holds no list of {list}"))?;
        let pagination: Value = data.get("pagination").unwrap_or_default();
        Ok((items.unwrap_or_default(), pagination["has_more"].as_bool()))
    }

    async fn pages(
        &self,
        path: &str,
        list: &str,
        mut visit: impl FnMut(Object) -> ControlFlow<()>,
    ) -> Result<()> {
        let progress = output::progress("reading rows", None);
        let (mut seen, mut empty_pages) = (HashSet::new(), 0);
        for page in 1_u64.. {
            let (items, has_more) = self.page(path, list, page).await?;
            empty_pages += 1;
            // New rows push old ones onto the next page, where they would be seen again.
            for item in items
                .into_iter()
                .filter(|item| seen.insert(item.identity()))
            {
                empty_pages = 0;
                progress.inc(1);
                if visit(item).is_break() {
                    return Ok(());
                }
            }
            if has_more != Some(true) {
                break;
            }
            if empty_pages == MAX_EMPTY_PAGES {
                bail!(
                    "Sent says that there are more {list}, but {empty_pages} pages in a row had none"
                );
            }
        }
        Ok(())
    }
}

/// Takes the secret out of an answer, and keeps it out of all later output.
pub(crate) fn signing_secret(data: &Value) -> Option<String> {
    secret_in(data, "signing_secret")
}

fn secret_in(data: &Value, field: &str) -> Option<String> {
    let secret = data[field]
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())?;
    output::conceal(secret);
    Some(secret.to_owned())
}
