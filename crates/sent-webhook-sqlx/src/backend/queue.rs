//! How a row says that it is a replay. This is a stored format, and only this type knows it.
//!
//! Format 1 has no column for it, so two others carry it:
//!
//! - `last_error` starts with the byte `0xff`, which no UTF-8 text has, in every state.
//! - While the job is pending, `state_at` is lowered so far that it is negative. Replays then have
//!   a range of their own in each index, and a claim reaches the live jobs without passing them.
//!   The same goes for a contact's `due_at` in the order tables.

use jiff::Timestamp;

use super::{Result, statement::Row};
use crate::time::timestamp;

/// Which of the two queues a job waits in. A worker takes a replay only if no live job is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Queue {
    Live,
    Replays,
}

impl Queue {
    /// What a replay's `last_error` starts with.
    pub(super) const MARK: &[u8] = &[0xff];

    /// What to add to the time at which a job is due, to store it.
    pub(super) fn time_shift(self) -> i64 {
        match self {
            Self::Live => 0,
            Self::Replays => -10_000_000_000_000,
        }
    }

    pub(super) fn of_stored_time(stored: i64) -> Self {
        if stored < 0 {
            Self::Replays
        } else {
            Self::Live
        }
    }

    pub(super) fn read_time(stored: i64) -> Timestamp {
        timestamp(stored - Self::of_stored_time(stored).time_shift())
    }

    /// Reads the column `last_error`, which may be cut to its first byte.
    pub(super) fn read_error(row: &dyn Row) -> Result<(Self, Option<String>)> {
        let Some(stored) = row.optional::<Vec<u8>>("last_error")? else {
            return Ok((Self::Live, None));
        };
        let text = |bytes| Some(String::from_utf8_lossy(bytes).into_owned());
        Ok(match stored.strip_prefix(Self::MARK) {
            None => (Self::Live, text(&stored)),
            Some([]) => (Self::Replays, None),
            Some(error) => (Self::Replays, text(error)),
        })
    }

    pub(super) fn read(row: &dyn Row) -> Result<Self> {
        Self::read_error(row).map(|(queue, _)| queue)
    }

    pub(super) fn stored_error(self, error: &str) -> Vec<u8> {
        match self {
            Self::Live => error.into(),
            Self::Replays => [Self::MARK, error.as_bytes()].concat(),
        }
    }

    /// The first byte of a job's position among its contact's jobs.
    pub(crate) fn rank(self) -> u8 {
        match self {
            Self::Live => 0,
            Self::Replays => 1,
        }
    }
}
