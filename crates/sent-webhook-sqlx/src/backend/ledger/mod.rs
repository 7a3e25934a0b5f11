//! The statements of the ledger and of its tables for SQL.

mod backlog;
mod changes;
mod consent;
mod facts;
mod lookup;
mod messages;
mod rights;

pub(crate) use self::{
    backlog::{Arrears, Pass, StoredEvent},
    changes::ChangedKey,
    consent::{ConsentRow, Link},
    facts::{Fact, FactKind, FactRange, OldMessage},
    messages::{MessageRow, Stage},
    rights::{Rights, Tables},
};
