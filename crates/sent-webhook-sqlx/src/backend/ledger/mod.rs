//! The statements of the ledger and of its tables for SQL.

mod backlog;
mod changes;
mod consent;
mod due;
mod facts;
mod lookup;
mod messages;
mod rights;

pub(crate) use self::{
    backlog::{Arrears, Pass, StoredEvent},
    changes::ChangedKey,
    consent::{ConsentRow, Link},
    due::{Clock, Due},
    facts::{Fact, FactKind, FactRange, OldMessage},
    messages::{MessageRow, Stage},
    rights::{Rights, Tables},
};
