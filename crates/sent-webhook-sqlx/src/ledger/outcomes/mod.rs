//! Gives each tracked message one outcome.
//!
//! Tracking stores a fact, which says what the 202 did: that the message is queued. So whatever
//! erases or prunes a message, in any release, takes its tracking too. The upkeep notes when each
//! such message is due. Then it stores the job, and writes the verdict into that fact, in one commit.
//!
//! | Module | Job |
//! |---|---|
//! | `track`, `tracked` | what the user asks for, and how that is stored and listed |
//! | `evidence` | reads what the core's rule needs to know of a message and its resends |
//! | `raise`, `outage` | stores the jobs that are due, unless an outage puts them off |
//! | `outcome` | what a handler gets, and how it is stored as a job |
//! | `wait` | the same rule, for a request that waits |

mod evidence;
mod outage;
mod outcome;
mod raise;
mod track;
mod tracked;
mod wait;

pub use self::{outcome::SendOutcome, track::Tracking, tracked::TrackedMessage};
pub(super) use self::{raise::reschedule, tracked::Tracked, wait::Waiters};
