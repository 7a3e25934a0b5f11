//! Stores deliveries. `writer` gathers them into batches, `commit` gets a batch stored whatever goes
//! wrong, and `batch` decides what is stored for each.

mod batch;
mod commit;
mod writer;

pub use self::commit::Pushed;
pub(crate) use self::{commit::Committer, writer::Writer};
