use std::{fmt, num::ParseIntError, str::FromStr};

use crate::{
    database::{FromSql, Row, ToSql, Type, Value},
    error::Result,
};

/// A row's number in its inbox. It is never used again. [`Entry`](crate::Entry) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub(crate) i64);

impl From<i64> for JobId {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

impl From<JobId> for i64 {
    fn from(id: JobId) -> Self {
        id.0
    }
}

impl FromStr for JobId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where the work on a row stands. [`Entry`](crate::Entry) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its first attempt, or for its next.
    Pending,
    /// A worker has claimed it.
    Running,
    /// An attempt succeeded.
    Done,
    /// Its last attempt failed. It stays until it is run again or pruned.
    Dead,
}

impl JobState {
    /// `pending`, `running`, `done` or `dead`, as the `state` column has it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Dead => "dead",
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Which queue a job waits in. A worker takes a job of a later one only if none of an earlier one is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Live = 0,
    Replays = 1,
    Sends = 2,
    Campaigns = 3,
}

impl Queue {
    const ALL: [Self; 4] = [Self::Live, Self::Replays, Self::Sends, Self::Campaigns];
    pub(crate) const FOR_HANDLERS: [Self; 2] = [Self::Live, Self::Replays];
    pub(crate) const FOR_SENDING: [Self; 2] = [Self::Sends, Self::Campaigns];
}

/// The right to change a running job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    pub(crate) id: JobId,
    /// The sum of the job's id and a random number of its claim's. So no two leases have the same
    /// token, and a statement need not pair many ids with their tokens.
    pub(crate) token: i64,
}

impl<'a> ToSql<'a> for JobId {
    const TYPE: Type = Type::Integer;

    fn to_sql(self) -> Value<'a> {
        Value::Integer(self.0)
    }
}

impl<'a> ToSql<'a> for Queue {
    const TYPE: Type = Type::Integer;

    fn to_sql(self) -> Value<'a> {
        Value::Integer(self as i64)
    }
}

impl FromSql for JobId {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        Ok(row.integer(column)?.map(Self))
    }
}

impl FromSql for Queue {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        let stored = row.integer(column)?;
        Ok(Self::ALL
            .into_iter()
            .find(|&queue| stored == Some(queue as i64)))
    }
}

impl FromSql for JobState {
    fn from_sql(row: &dyn Row, column: &str) -> Result<Option<Self>> {
        let stored = row.text(column)?;
        let all = [Self::Pending, Self::Running, Self::Done, Self::Dead];
        Ok(all.into_iter().find(|state| stored == Some(state.as_str())))
    }
}
