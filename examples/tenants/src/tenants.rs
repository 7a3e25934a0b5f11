//! Finds what belongs to each tenant.

use std::{env, io, path::PathBuf};

use sent_webhook::{BoxError, Secrets, Tenant, TenantRequest};
use sent_webhook_sqlx::Sent;
use subtle::ConstantTimeEq;
use tokio::fs;

#[derive(Clone)]
pub struct Tenants {
    folder: PathBuf,
}

impl Tenants {
    pub fn from_env() -> Result<Self, BoxError> {
        let folder = PathBuf::from(env::var_os("SECRETS_DIR").unwrap_or("tenants".into()));
        if !folder.is_dir() {
            return Err(format!("{} is no folder: set SECRETS_DIR", folder.display()).into());
        }
        Ok(Self { folder })
    }

    async fn read(&self, name: &str, extension: &str) -> io::Result<Option<String>> {
        // Anyone can choose the name. Allowing one spelling also keeps one namespace for a tenant.
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        if name.len() > 64 || !name.chars().all(plain) {
            return Ok(None);
        }
        match fs::read_to_string(self.folder.join(format!("{name}.{extension}"))).await {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `None` is a 401. An error is a 503, which Sent tries again.
    pub async fn secrets(self, request: TenantRequest) -> Result<Option<Tenant>, BoxError> {
        let name = request.last_segment();
        let Some(text) = self.read(&name, "secret").await? else {
            return Ok(None);
        };
        Ok(Some(Tenant::new(name, text.parse::<Secrets>()?)))
    }

    /// The URL has no default, so that a trial never sends a real message by mistake.
    pub async fn sent(self, name: String) -> Result<Option<Sent>, BoxError> {
        let base_url = env::var("SENT_BASE_URL").map_err(|_| "set SENT_BASE_URL")?;
        let key = self.read(&name, "key").await?;
        Ok(key.map(|key| Sent::new(key).base_url(base_url)))
    }

    pub async fn is_authorized(&self, name: &str, authorization: &[u8]) -> bool {
        match self.read(name, "token").await {
            Ok(Some(token)) if !token.is_empty() => authorization
                .ct_eq(format!("Bearer {token}").as_bytes())
                .into(),
            _ => false,
        }
    }
}
