//! Narrows a handle to a namespace or a tenant, and keeps the record of which there are.

use sent_webhook::{Receiver, internal::ReceiverDescription};

use super::Inbox;
use crate::{
    database::Operation,
    error::Error,
    model::{Account, Entry},
    scope::Scope,
    tables::accounts,
};

impl Inbox {
    /// A handle for one tenant, by the name that its [`Tenant`](sent_webhook::Tenant) has.
    ///
    /// The database knows the receiver's own namespace, so every process finds the same tenant. If
    /// several receivers have tenants, choose one with [`in_namespace`](Self::in_namespace) first.
    ///
    /// ```no_run
    /// # async fn count(inbox: sent_webhook_sqlx::Inbox) -> Result<(), sent_webhook::BoxError> {
    /// println!("{} jobs are dead", inbox.for_tenant("north").counts().await?.dead);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn for_tenant(&self, tenant: &str) -> Self {
        Self {
            names: self.names.for_tenant(tenant),
            ..self.clone()
        }
    }

    /// A handle for a job's own tenant or namespace.
    #[must_use]
    pub fn for_job(&self, job: &Entry) -> Self {
        self.in_namespace(job.namespace())
    }

    /// A handle that may [export](Self::export) and list tracked messages across tenants, for an operator's tools.
    /// Its workers take every job, whichever service received it.
    #[must_use]
    pub fn for_all_tenants(&self) -> Self {
        Self {
            names: self.names.for_all_tenants(),
            ..self.clone()
        }
    }

    /// A handle that sees only this namespace, and the tenants under it.
    ///
    /// That applies to its counts, listings, retries, pruning and workers. A push still goes to
    /// its delivery's own namespace.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
    /// let inbox = sent_webhook_sqlx::Inbox::open("sqlite:inbox.db").await?;
    /// let billing = inbox.in_namespace("billing");
    /// println!("{} of {} run again", billing.retry_dead().await?, inbox.counts().await?.dead);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        self.in_scope(Scope::of(namespace))
    }

    pub(crate) fn in_scope(&self, scope: Scope) -> Self {
        Self {
            names: self.names.of(scope),
            ..self.clone()
        }
    }

    /// Makes a tenant known before its first delivery. Adding one again changes nothing.
    ///
    /// A name that is not known may be mistyped. So nothing can be recorded under it, and there a contact
    /// who has opted out of any tenant has opted out.
    ///
    /// # Errors
    ///
    /// Several receivers have tenants and this handle has not chosen one, or the database failed.
    pub async fn add_tenant(&self, tenant: &str) -> Result<(), Error> {
        let scope = self.for_tenant(tenant).scope().await?;
        let known = [Account {
            namespace: scope.namespace().unwrap_or_default().to_owned(),
            id: None,
        }];
        self.database
            .run(Operation::WRITE, |db| {
                Box::pin(accounts::insert(db, &known))
            })
            .await
    }

    /// Fails if this handle's name is not known, while others are. The command asks.
    #[doc(hidden)]
    pub async fn require_known_name(&self) -> Result<(), Error> {
        let scope = &self.scope().await?;
        let check = self.database.run(Operation::LOOKUP, |db| {
            Box::pin(self.names.require_known(db, scope))
        });
        check.await
    }

    /// Fails if it is not known, and a known name differs only in case or by a prefix. The command asks.
    #[doc(hidden)]
    pub async fn refuse_misspelt_name(&self) -> Result<(), Error> {
        let scope = self.scope().await?;
        let name = scope.namespace().unwrap_or_default();
        let check = self.database.run(Operation::LOOKUP, |db| {
            Box::pin(self.names.refuse_misspelt(db, name))
        });
        check.await
    }

    /// Whether this handle has had events from Sent accounts, and from none of these. The command asks.
    #[doc(hidden)]
    pub async fn has_only_other_accounts(&self, ids: &[&str]) -> Result<bool, Error> {
        let scope = &self.scope().await?;
        let look = self.database.run(Operation::READ, |db| {
            Box::pin(async move {
                for id in ids {
                    if accounts::find(db, scope, id).await?.is_some() {
                        return Ok(false);
                    }
                }
                Ok(!ids.is_empty() && accounts::has_any_id(db, scope).await?)
            })
        });
        look.await
    }

    pub(crate) async fn scope(&self) -> Result<Scope, Error> {
        match self.names.fixed() {
            Some(scope) => Ok(scope.clone()),
            None => {
                self.database
                    .run(Operation::LOOKUP, |db| Box::pin(self.names.scope(db)))
                    .await
            }
        }
    }

    /// This process goes by it at once, and others within a moment.
    pub(super) fn announce(&self, receiver: &Receiver) {
        self.names.note_endpoint(ReceiverDescription::of(receiver));
        let inbox = self.clone();
        self.runtime.spawn(async move {
            if let Err(error) = inbox.record_receivers(Operation::WRITE).await {
                tracing::warn!(%error, "could not record the receiver's namespace, which its first push will do");
            }
        });
    }

    pub(super) async fn record_receivers(&self, operation: Operation) -> Result<(), Error> {
        let receivers = self.names.unrecorded();
        if !receivers.is_empty() {
            self.database
                .run(operation, |db| {
                    Box::pin(accounts::insert_receivers(db, &receivers))
                })
                .await?;
            self.names.note_recorded(&receivers);
        }
        Ok(())
    }
}
