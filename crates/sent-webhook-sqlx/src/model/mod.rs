//! The values that are stored. Nothing here runs a statement.

pub(crate) mod cell;
mod consent;
mod entry;
mod event;
mod job;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod known;
mod message;
mod outcome;
mod place;
mod reason;
mod send;
mod settings;

pub(crate) use self::{
    consent::{Change, Standing},
    entry::{ERASED_BODY, EntryRow},
    event::{NewEvent, Origin},
    job::{Lease, Queue},
    known::{Account, Receivers},
    message::{Details, OfSend, Record, Report, Stage, Tracked, Update},
    outcome::SendDetails,
    place::Place,
    send::{Ending, Progress, Request, Requests, SendRecord, SendRow, Step, Withdrawn},
    settings::{Clock, Keyword, Outage, Refold, Setting, Settings},
};
pub use self::{
    entry::Entry,
    job::{JobId, JobState},
    message::TrackedMessage,
    outcome::SendOutcome,
    reason::SendReason,
    send::{SendState, StoredSend},
};
