//! Erases a person, or exports what is held about them.
//!
//! `search` reads what could be theirs, `person` decides what is, and `erase` and `export` act on that.

mod erase;
mod export;
mod opt_outs;
mod person;
mod search;

pub use self::{erase::Erased, export::Export};
