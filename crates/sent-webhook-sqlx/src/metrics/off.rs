use std::time::Duration;

use sent_webhook::ledger::Verdict;

pub(crate) fn register() {}

pub(crate) fn count_push(_: &'static str, _: Duration) {}

pub(crate) fn count_job(_: &'static str, _: Option<Duration>) {}

pub(crate) fn count_outcome(_: Verdict, _: Option<Duration>) {}

pub(crate) fn count_api_call(_: &'static str) {}
