//! The names that a database knows, and what they say about tenants.

use sent_webhook::{dedupe::Key, internal::ReceiverDescription};
use serde::{Deserialize, Serialize};

use crate::scope::{Scope, Share, consumer};

/// That a namespace is known, and one of its Sent accounts if an event has named one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) namespace: String,
    pub(crate) id: Option<String>,
}

impl Account {
    pub(crate) fn key(&self) -> Key {
        Key::of_event_key(&self.namespace, self.id.as_deref().unwrap_or_default())
    }
}

/// Receivers that have started on the database, or have pushed to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receivers(pub(crate) Vec<ReceiverDescription>);

/// What the receivers say of a tenant's whole name.
#[derive(Debug, PartialEq)]
pub(crate) enum Resolution {
    Name(String),
    /// These receivers all have tenants.
    Several(Vec<String>),
    NoRecord,
}

pub(crate) fn join(namespace: &str, tenant: &str) -> String {
    if namespace.is_empty() {
        tenant.to_owned()
    } else {
        format!("{namespace}/{tenant}")
    }
}

impl Receivers {
    pub(crate) fn add(&mut self, receiver: &ReceiverDescription) {
        if !self.0.contains(receiver) {
            self.0.push(receiver.clone());
        }
    }

    /// The namespaces of those that have nothing to do with any of `own`.
    pub(crate) fn other_than(&self, own: &Self) -> Vec<&str> {
        let is_own = |name: &str| own.namespaces().any(|own| Scope::of(own).covers(name));
        self.namespaces().filter(|name| !is_own(name)).collect()
    }

    /// Their jobs, in a database that also has receivers with those other namespaces.
    pub(crate) fn share_beside(&self, others: &[&str]) -> Share {
        match &self.0[..] {
            _ if others.is_empty() => Scope::EVERYTHING.into(),
            // With no namespace, its tenants could have any name.
            [only] if !(only.namespace.is_empty() && only.has_tenants) => {
                Scope::of(&only.namespace).into()
            }
            _ => {
                let is_own = |name: &str| self.namespaces().any(|own| consumer(own) == name);
                let consumers = others.iter().map(|other| consumer(other));
                Share {
                    scope: Scope::EVERYTHING,
                    except: consumers
                        .filter(|name| !is_own(name))
                        .map(str::to_owned)
                        .collect(),
                }
            }
        }
    }

    fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|receiver| receiver.namespace.as_str())
    }

    pub(crate) fn with_tenants(&self) -> impl Iterator<Item = &str> {
        let receivers = self.0.iter().filter(|receiver| receiver.has_tenants);
        receivers.map(|receiver| receiver.namespace.as_str())
    }

    pub(crate) fn without_tenants(&self) -> impl Iterator<Item = &str> {
        let receivers = self.0.iter().filter(|receiver| !receiver.has_tenants);
        receivers.map(|receiver| receiver.namespace.as_str())
    }

    /// A tenant's namespace, as its receiver's and its own name.
    fn split<'a>(&self, namespace: &'a str) -> Option<(&'a str, &'a str)> {
        if namespace.is_empty() || self.0.iter().any(|own| own.namespace == namespace) {
            return None;
        }
        let above = self
            .with_tenants()
            .filter(|own| own.is_empty() || Scope::of(own).covers(namespace));
        match above.map(str::len).max()? {
            0 => Some(("", namespace)),
            length => Some((&namespace[..length], &namespace[length + 1..])),
        }
    }

    /// Whether any of them could deliver in this namespace.
    fn explain(&self, namespace: &str) -> bool {
        self.without_tenants().any(|own| own == namespace) || self.split(namespace).is_some()
    }

    /// The same, but with no receiver on record, any name could be one's.
    pub(crate) fn could_have(&self, namespace: &str) -> bool {
        self.0.is_empty() || self.explain(namespace)
    }

    /// A namespace that no receiver has, such as a sample's, is taken for a tenant's.
    pub(crate) fn tenant_of<'a>(&self, namespace: &'a str) -> Option<&'a str> {
        if self.explain(namespace) {
            return self.split(namespace).map(|(_, tenant)| tenant);
        }
        namespace.rsplit('/').next().filter(|name| !name.is_empty())
    }

    /// `within` is the namespace that the handle had before.
    pub(crate) fn resolve(&self, within: Option<&str>, tenant: &str) -> Resolution {
        let Some(within) = within else {
            return match self.with_tenants().collect::<Vec<_>>()[..] {
                [] => Resolution::NoRecord,
                [only] => Resolution::Name(join(only, tenant)),
                ref all => Resolution::Several(all.iter().map(|&own| own.to_owned()).collect()),
            };
        };
        // A handle for one tenant moves to another, and not beneath itself.
        Resolution::Name(match self.split(within) {
            Some((receiver, _)) => join(receiver, tenant),
            None if self.0.is_empty() && self.tenant_of(within) == Some(tenant) => {
                within.to_owned()
            }
            None => join(within, tenant),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receivers(all: &[(&str, bool)]) -> Receivers {
        let receiver = |&(namespace, has_tenants): &(&str, bool)| ReceiverDescription {
            namespace: namespace.to_owned(),
            has_tenants,
        };
        Receivers(all.iter().map(receiver).collect())
    }

    #[test]
    fn a_tenant_has_one_name_from_any_handle() {
        let billing = receivers(&[("billing", true), ("support", false)]);
        for within in [
            None,
            Some("billing"),
            Some("billing/north"),
            Some("billing/south"),
        ] {
            assert_eq!(
                billing.resolve(within, "north"),
                Resolution::Name("billing/north".to_owned())
            );
        }
        let two = receivers(&[("", true), ("billing", true)]);
        assert!(matches!(two.resolve(None, "north"), Resolution::Several(_)));
        for within in ["", "north", "south"] {
            assert_eq!(
                two.resolve(Some(within), "north"),
                Resolution::Name("north".to_owned())
            );
        }
    }

    #[test]
    fn only_a_tenants_namespace_gives_a_tenant() {
        let all = receivers(&[("", true), ("billing", true), ("eu/support", false)]);
        for (namespace, tenant) in [
            ("", None),
            ("eu/support", None),
            ("billing/acme/eu", Some("acme/eu")),
            ("billing2", Some("billing2")),
        ] {
            assert_eq!(all.tenant_of(namespace), tenant);
        }
    }
}
