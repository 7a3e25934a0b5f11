use std::{convert::Infallible, time::Duration};

use crate::{Inbox, JobOutcome, Verdict};

pub(crate) fn register() {}

pub(crate) fn measure_push<F>(push: F) -> F {
    push
}

pub(crate) fn count_job(_: JobOutcome, _: Option<Duration>) {}

pub(crate) fn count_outcome(_: Verdict, _: Option<Duration>) {}

pub(crate) async fn keep_gauges(_: &Inbox) -> Infallible {
    std::future::pending().await
}
