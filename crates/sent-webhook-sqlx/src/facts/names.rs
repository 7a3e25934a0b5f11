//! Which namespace a handle means. A tenant's name is resolved at each call, by the receivers on record.

use std::sync::{Arc, Mutex};

use sent_webhook::internal::ReceiverDescription;

use crate::{
    database::Db,
    error::{Error, ErrorKind, Result},
    model::{
        Receivers,
        known::{Resolution, join},
    },
    mutex::lock,
    scope::{Scope, Share},
    tables::accounts,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    within: Scope,
    choice: Choice,
    own: Arc<Mutex<Own>>,
}

/// This process's receivers.
#[derive(Debug, Default)]
struct Own {
    /// Those that it has made an endpoint for, or has pushed for.
    receivers: Receivers,
    has_endpoint: bool,
    /// Those of its endpoints, until they are on record.
    unrecorded: Vec<ReceiverDescription>,
    has_warned: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Choice {
    #[default]
    None,
    Tenant(String),
    AllTenants,
}

fn ambiguous(message: String) -> Error {
    Error::new(ErrorKind::AmbiguousNamespace, message)
}

impl Names {
    pub(crate) fn of(&self, scope: Scope) -> Self {
        Self {
            within: scope,
            choice: Choice::None,
            ..self.clone()
        }
    }

    pub(crate) fn for_tenant(&self, tenant: &str) -> Self {
        Self {
            choice: Choice::Tenant(tenant.to_owned()),
            ..self.clone()
        }
    }

    pub(crate) fn for_all_tenants(&self) -> Self {
        Self {
            choice: Choice::AllTenants,
            ..self.clone()
        }
    }

    pub(crate) fn is_for_all_tenants(&self) -> bool {
        self.choice == Choice::AllTenants
    }

    pub(crate) fn is_for_a_tenant(&self) -> bool {
        matches!(self.choice, Choice::Tenant(_))
    }

    /// The scope, if it takes no database to tell.
    pub(crate) fn fixed(&self) -> Option<&Scope> {
        Some(&self.within).filter(|_| !self.is_for_a_tenant())
    }

    /// The names that were given, joined as they stand.
    pub(crate) fn as_written(&self) -> String {
        let within = self.within.namespace().unwrap_or_default();
        match &self.choice {
            Choice::Tenant(tenant) if last_part(within) != tenant => join(within, tenant),
            _ => within.to_owned(),
        }
    }

    pub(crate) fn note_endpoint(&self, receiver: ReceiverDescription) {
        let mut own = lock(&self.own);
        own.receivers.add(&receiver);
        own.has_endpoint = true;
        own.unrecorded.push(receiver);
    }

    pub(crate) fn note_push(&self, receiver: &ReceiverDescription) {
        lock(&self.own).receivers.add(receiver);
    }

    pub(crate) fn unrecorded(&self) -> Vec<ReceiverDescription> {
        lock(&self.own).unrecorded.clone()
    }

    pub(crate) fn note_recorded(&self, recorded: &[ReceiverDescription]) {
        lock(&self.own)
            .unrecorded
            .retain(|receiver| !recorded.contains(receiver));
    }

    pub(crate) async fn receivers(&self, db: &mut Db<'_>) -> Result<Receivers> {
        let mut all = self.unrecorded();
        all.extend(accounts::receivers(db).await?.0);
        all.sort();
        all.dedup();
        Ok(Receivers(all))
    }

    pub(crate) async fn scope(&self, db: &mut Db<'_>) -> Result<Scope> {
        let Choice::Tenant(tenant) = &self.choice else {
            return Ok(self.within.clone());
        };
        let candidates = match self
            .receivers(db)
            .await?
            .resolve(self.within.namespace(), tenant)
        {
            Resolution::Name(name) => return Ok(Scope::of(&name)),
            Resolution::Several(receivers) => receivers,
            Resolution::NoRecord => {
                let mut names = accounts::alike(db, tenant).await?;
                names.retain(|name| name.ends_with(tenant));
                if names.len() < 2 || names.contains(tenant) {
                    let name = names.get(tenant).or(names.first());
                    return Ok(Scope::of(name.unwrap_or(tenant)));
                }
                names.into_iter().collect()
            }
        };
        Err(ambiguous(format!(
            "the tenant {tenant:?} could belong to any of {candidates:?}: choose its receiver with \
             `in_namespace` before `for_tenant`"
        )))
    }

    /// The one namespace that the handle stands for. It fails if the handle's events are those of
    /// tenants or of other namespaces beneath it.
    pub(crate) async fn one(&self, db: &mut Db<'_>) -> Result<String> {
        let scope = self.scope(db).await?;
        let own = scope.namespace().unwrap_or_default();
        let receivers = self.receivers(db).await?;
        // A namespace sorts before those beneath it.
        let first = accounts::in_scope(db, &scope, 1)
            .await?
            .pop()
            .map(|account| account.namespace);
        let has_events =
            first.as_deref() == Some(own) || receivers.without_tenants().any(|name| name == own);
        let has_tenants = receivers.with_tenants().any(|name| name == own);
        if has_tenants && (scope == Scope::EVERYTHING || !has_events) {
            return Err(ambiguous(
                "this handle covers all of a receiver's tenants: choose one with `for_tenant` or `for_job`".to_owned(),
            ));
        }
        let names = receivers.0.into_iter().map(|receiver| receiver.namespace);
        match names.chain(first).find(|name| scope.covers(name)) {
            Some(other) if !has_events => Err(ambiguous(format!(
                "this handle has no events of its own, and covers other namespaces, such as {other:?}: \
                 choose one with `in_namespace`, `for_tenant` or `for_job`"
            ))),
            _ => Ok(own.to_owned()),
        }
    }

    /// The same, but a handle that covers just one receiver, which has no tenants, stands for that.
    pub(crate) async fn one_or_only(&self, db: &mut Db<'_>) -> Result<String> {
        match self.one(db).await {
            Err(error) if error.kind() == ErrorKind::AmbiguousNamespace => {
                match &self.receivers(db).await?.0[..] {
                    [only] if !only.has_tenants => Ok(only.namespace.clone()),
                    _ => Err(error),
                }
            }
            namespace => namespace,
        }
    }

    /// Whether it is a receiver's, or has had a delivery, or was added.
    pub(crate) async fn is_known(&self, db: &mut Db<'_>, scope: &Scope) -> Result<bool> {
        if *scope == Scope::EVERYTHING || !accounts::in_scope(db, scope, 1).await?.is_empty() {
            return Ok(true);
        }
        let receivers = self.receivers(db).await?;
        // The empty name covers no tenant, and is what an unset variable gives.
        let is_named = |receiver: &&ReceiverDescription| {
            !(receiver.has_tenants && receiver.namespace.is_empty())
        };
        let mut named = receivers.0.iter().filter(is_named);
        Ok(named.any(|receiver| scope.covers(&receiver.namespace)))
    }

    /// Fails for an unknown name, unless the database has nothing to compare it with.
    pub(crate) async fn require_known(&self, db: &mut Db<'_>, scope: &Scope) -> Result<()> {
        let Some(name) = scope.namespace() else {
            return Ok(());
        };
        if self.is_known(db, scope).await? {
            return Ok(());
        }
        let could_be_the_first = self.receivers(db).await?.could_have(name);
        if could_be_the_first
            && accounts::in_scope(db, &Scope::EVERYTHING, 1)
                .await?
                .is_empty()
        {
            return Ok(());
        }
        Err(unknown(
            name,
            accounts::alike(db, last_part(name)).await?.first(),
        ))
    }

    /// Fails for an unknown name that is a known one written differently.
    pub(crate) async fn refuse_misspelt(&self, db: &mut Db<'_>, name: &str) -> Result<()> {
        if name.is_empty() || self.is_known(db, &Scope::of(name)).await? {
            return Ok(());
        }
        match accounts::alike(db, name.trim()).await?.first() {
            Some(alike) => Err(unknown(name, Some(alike))),
            None => Ok(()),
        }
    }

    /// Fails for that, and for an unknown name that no receiver could have.
    pub(crate) async fn require_plausible(&self, db: &mut Db<'_>, name: &str) -> Result<()> {
        if name.is_empty() || self.is_known(db, &Scope::of(name)).await? {
            return Ok(());
        }
        let alike = accounts::alike(db, name.trim()).await?;
        if alike.is_empty() && self.receivers(db).await?.could_have(name) {
            return Ok(());
        }
        Err(unknown(name, alike.first()))
    }

    /// Whether `written` was meant for `name`: it differs only in case or lacks the receiver's prefix, and
    /// is nobody else's. A new database takes records under any name, since it has none to compare.
    pub(crate) async fn was_meant_for(
        &self,
        db: &mut Db<'_>,
        written: &str,
        name: &str,
    ) -> Result<bool> {
        let ending = format!("/{}", written.trim().to_lowercase());
        if written == name
            || written.is_empty()
            || !format!("/{}", name.to_lowercase()).ends_with(&ending)
        {
            return Ok(false);
        }
        Ok(!self.is_known(db, &Scope::of(written)).await?
            || !self.receivers(db).await?.could_have(written))
    }

    /// The jobs of a worker. One that is given no namespace leaves another service's alone.
    pub(crate) async fn to_work(&self, db: &mut Db<'_>) -> Result<Share> {
        let is_narrowed = self.within != Scope::EVERYTHING || self.choice != Choice::None;
        if is_narrowed || !lock(&self.own).has_endpoint {
            return self.scope(db).await.map(Share::from);
        }
        let own = lock(&self.own).receivers.clone();
        let all = self.receivers(db).await?;
        let others = all.other_than(&own);
        if !others.is_empty() && !std::mem::replace(&mut lock(&self.own).has_warned, true) {
            tracing::warn!(
                ?others,
                "the worker leaves the jobs of the receivers that this process does not serve. If no other worker \
                 takes them, make this one from `for_all_tenants`"
            );
        }
        Ok(own.share_beside(&others))
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name).trim()
}

pub(crate) fn unknown(name: &str, alike: Option<&String>) -> Error {
    let hint = alike
        .map(|alike| format!(", but {alike:?} is"))
        .unwrap_or_default();
    Error::new(
        ErrorKind::UnknownNamespace,
        format!(
            "the namespace {name:?} is not known{hint}. If it is a new tenant's, call `add_tenant` first"
        ),
    )
}
