//! Erases a person, or exports what is held about them.
//!
//! `person` decides what is theirs, `search` finds it, `erase` and `export` act on that, and
//! `recovery` keeps it from coming back out of Sent's log.

mod erase;
mod export;
mod opt_outs;
mod person;
mod recovery;
mod search;

pub use self::{erase::Erased, export::Export};
