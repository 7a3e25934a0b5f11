//! Reads a message's status.

use anyhow::{Context, Result};
use http::Method;
use sent_webhook_sqlx::internal::{Reading, message_path, reading};

use super::{
    Api,
    transport::{Effect, NoSuchThing},
};

impl Api {
    pub(crate) async fn message(&self, id: &str) -> Result<Reading> {
        let Some(path) = message_path(id) else {
            return Ok(Reading::NotFound);
        };
        match self.call(Effect::ReadsOne, Method::GET, &path, None).await {
            Err(error) if error.is::<NoSuchThing>() => Ok(Reading::NotFound),
            answer => reading(id, &answer?.to_value()).context("Sent's answer holds no status"),
        }
    }
}
