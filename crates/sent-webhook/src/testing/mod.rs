//! Sample events for testing handlers, and the contract suite for dedupe stores.
//!
//! Needs the `testing` feature. A [`Sample`] makes a verified delivery out of nothing, so turn it
//! on under `[dev-dependencies]`.

mod catalogue;
mod contract;
mod question;
mod rehearsal;
mod sample;

pub use self::{
    contract::check_store,
    question::SampleQuestion,
    rehearsal::Rehearsal,
    sample::{Sample, UnknownSample},
};
