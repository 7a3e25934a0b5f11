//! Sent's management API.
//!
//! The request and response types are the `sent` crate's, and the transport is not. Its client
//! follows redirects with the API key attached, waits ten seconds at most on a `Retry-After`, and
//! offers no way to read a log row whole.

mod log;
mod message;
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
pub(crate) use sent_webhook_sqlx::internal::Reading;
use serde_json::{Value, json};

use self::transport::{Effect, Object};
pub(crate) use self::{
    log::{LogPage, Row, Status, are_retries_over},
    transport::{Api, ApiArgs, InternalError, KeyRefused, LongWait},
    webhook::{Webhook, WebhookId},
};
use crate::output;

pub(crate) const PAGE_SIZE: usize = 100;
/// A page can be empty, or all repeats, when rows move under the reader. So many cannot.
pub(crate) const MAX_EMPTY_PAGES: u32 = 10;

struct Page {
    items: Vec<Object>,
    has_more: Option<bool>,
    total: Option<usize>,
}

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

    /// One page of the delivery log, from 1.
    pub(crate) async fn log_page(
        &self,
        id: &WebhookId,
        number: usize,
        size: usize,
    ) -> Result<LogPage> {
        let page = self
            .page(&id.path("/events"), "events", number, size)
            .await?;
        let has_more = page.has_more.or(page.items.is_empty().then_some(false));
        Ok(LogPage {
            has_more: has_more.context("Sent's answer does not say whether the log goes on")?,
            total: page.total,
            rows: page.items.into_iter().map(Row::read).collect(),
        })
    }

    async fn read(&self, path: &str) -> Result<Object> {
        self.call(Effect::Reads, Method::GET, path, None).await
    }

    async fn page(&self, path: &str, list: &str, number: usize, size: usize) -> Result<Page> {
        let path = format!("{path}?page={number}&page_size={size}");
        let data = self.read(&path).await?;
        let items: Option<Vec<Object>> = data
            .get(list)
            .with_context(|| format!("Sent's answer holds no list of {list}"))?;
        let pagination: Value = data.get("pagination").unwrap_or_default();
        Ok(Page {
            items: items.unwrap_or_default(),
            has_more: pagination["has_more"].as_bool(),
            total: pagination["total_count"]
                .as_u64()
                .and_then(|total| total.try_into().ok()),
        })
    }

    async fn pages(
        &self,
        path: &str,
        list: &str,
        mut visit: impl FnMut(Object) -> ControlFlow<()>,
    ) -> Result<()> {
        let progress = output::progress("reading rows", None);
        let mut seen = HashSet::new();
        let mut empty_pages = 0;
        for page in 1.. {
            let Page {
                items, has_more, ..
            } = self.page(path, list, page, PAGE_SIZE).await?;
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
