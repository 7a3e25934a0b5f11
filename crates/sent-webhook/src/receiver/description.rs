use serde::{Deserialize, Serialize};

use super::Receiver;
use crate::Delivery;

/// Which namespaces a receiver's deliveries have. Its serde form is stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(clippy::exhaustive_structs, reason = "it is no part of the public API")]
pub struct Description {
    /// The receiver's own, which may be empty.
    pub namespace: String,
    /// Whether each delivery is a tenant's, under that namespace.
    pub has_tenants: bool,
}

impl Description {
    /// That of a receiver.
    pub fn of(receiver: &Receiver) -> Self {
        receiver.description()
    }

    /// That of the receiver that admitted a delivery, if one did.
    pub fn of_delivery(delivery: &Delivery) -> Option<Self> {
        delivery.receiver()?;
        let mut namespace = delivery.namespace();
        if let Some(tenant) = delivery.tenant() {
            namespace = namespace.strip_suffix(tenant)?;
            namespace = namespace.strip_suffix('/').unwrap_or(namespace);
        }
        Some(Self {
            namespace: namespace.to_owned(),
            has_tenants: delivery.tenant().is_some(),
        })
    }
}
