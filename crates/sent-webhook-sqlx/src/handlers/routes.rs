use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use futures_util::future::BoxFuture;
use sent_webhook::{
    BoxError, Event, Payload,
    ledger::{ConsentEvent, ConsentStatus, Keywords},
};

use super::{FromEvent, names};
use crate::{
    model::SendOutcome,
    worker::{Job, JobError},
};

const STATUSES: [&str; 10] = [
    "queued",
    "routed",
    "sent",
    "delivered",
    "read",
    "failed",
    "scheduled",
    "cancelled",
    "filtered",
    "blocked",
];

type Work = BoxFuture<'static, Result<(), BoxError>>;

/// Takes the job only if the event has the handler's type of payload.
type Handler = dyn Fn(&Event, &mut Option<Job>) -> Option<Work> + Send + Sync;

type OutcomeHandler = dyn Fn(SendOutcome, Job) -> Work + Send + Sync;

/// The events that a handler is for. They are tried in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    Event(String),
    /// Any event with the handler's type of payload, and what a subscription calls those.
    Typed(&'static str),
    /// As `Typed`, for the one type that a subscription has no single word for.
    Statuses,
    Family(String),
    Incomplete,
    Fallback,
}

impl Route {
    pub(super) const INBOUND: Self = Self::Typed("message.received");

    fn named(name: String) -> Self {
        if name.contains('.') {
            Self::Event(name)
        } else {
            Self::Family(name)
        }
    }

    /// Whether its handler was written for the events of this name, among those that it matches.
    fn is_for(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let family = name.split('.').next().unwrap_or_default();
        match self {
            Self::Event(_) | Self::Family(_) => true,
            Self::Typed(own) => [&name, family].contains(own),
            Self::Statuses => family == "message" && name != "message.received",
            Self::Incomplete | Self::Fallback => false,
        }
    }

    fn matches(&self, event: &Event) -> bool {
        match self {
            Self::Event(name) => event.name().eq_ignore_ascii_case(name),
            Self::Family(family) => {
                (event.name().split('.').next()).is_some_and(|own| own.eq_ignore_ascii_case(family))
            }
            Self::Incomplete => event.is_incomplete(),
            Self::Typed(_) | Self::Statuses | Self::Fallback => true,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Routes {
    events: BTreeMap<Route, Arc<Handler>>,
    /// The events that a mistaken handler was written for, and what is wrong with it.
    mistakes: Vec<(Route, String)>,
    pub(super) outcomes: Option<Arc<OutcomeHandler>>,
    /// If the handler for inbound messages takes bursts, their quiet period.
    pub(super) quiet: Option<Duration>,
}

impl Routes {
    /// The route of an event or a family, for a handler that takes `P`.
    pub(super) fn named<P: FromEvent>(&mut self, name: &str) -> Route {
        let name = name.trim().trim_end_matches(".*").to_ascii_lowercase();
        if let Some(mistake) = names::check::<P>(&name) {
            self.mistakes
                .push((Route::named(mistake.meant_for), mistake.cause));
        }
        Route::named(name)
    }

    /// Why an event that no handler has taken must not count as done. A fallback would hide that.
    fn why_lost(&self, event: &Event) -> Option<String> {
        let name = event.name();
        let is_wanted = |route: &Route| route.matches(event) && route.is_for(name);
        if event.is_incomplete() && self.events.keys().any(is_wanted) {
            return Some(format!(
                "this {name:?} event lacks a required field, so its handler cannot take it, and there is no `on_incomplete` handler"
            ));
        }
        if is_opt_out_of_nobody(event) {
            return Some("this opt-out names no number or contact that can be read, so the ledger cannot count it".to_owned());
        }
        let mistake = self.mistakes.iter().find(|(route, _)| route.matches(event));
        mistake.map(|(_, cause)| cause.clone())
    }

    pub(super) fn insert<
        P: FromEvent,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    >(
        &mut self,
        route: Route,
        handler: impl Fn(P, Job) -> Fut + Send + Sync + 'static,
    ) {
        let handler = move |event: &Event, job: &mut Option<Job>| -> Option<Work> {
            Some(Box::pin(handler(P::from_event(event)?, job.take()?)))
        };
        if route == Route::INBOUND {
            self.quiet = None;
        }
        self.events.insert(route, Arc::new(handler));
    }

    /// The quiet period, if texts go to a handler of bursts and not to one for their name.
    pub(super) fn quiet(&self) -> Option<Duration> {
        let by_name = Route::Event("message.received".to_owned());
        self.quiet.filter(|_| !self.events.contains_key(&by_name))
    }

    pub(super) fn call(&self, job: Job) -> Work {
        let fail = |error: BoxError| Box::pin(ready(Err(JobError::permanent(error).into())));
        if let Some(outcome) = job.outcome().cloned() {
            return match &self.outcomes {
                Some(handler) => handler(outcome, job),
                None if outcome.send.is_some() => Box::pin(ready(Ok(()))),
                None => fail(
                    "a tracked message has its outcome, and there is no `on_outcome` handler"
                        .into(),
                ),
            };
        }
        let event = match job.event() {
            Ok(event) => event.clone(),
            Err(error) => return fail(error.into()),
        };
        // The rest of a burst would be lost on any other handler.
        let is_burst = !job.followers.is_empty();
        let mut job = Some(job);
        for (route, handler) in self
            .events
            .iter()
            .filter(|(route, _)| route.matches(&event) && (!is_burst || **route == Route::INBOUND))
        {
            if *route == Route::Fallback
                && let Some(cause) = self.why_lost(&event)
            {
                return fail(cause.into());
            }
            match (handler(&event, &mut job), route) {
                (Some(work), _) => return work,
                // Passing over it would drop, in silence, the very events that it was written for.
                (None, Route::Event(name)) if *event.payload() != Payload::Unknown => {
                    return fail(
                        format!("the handler for {name} takes another event's payload").into(),
                    );
                }
                (None, _) => {}
            }
        }
        match self.why_lost(&event) {
            Some(cause) => fail(cause.into()),
            None => Box::pin(ready(Ok(()))),
        }
    }

    pub(super) fn names(&self, more: &[&str]) -> Vec<String> {
        let mut names: BTreeSet<_> = more.iter().map(|&name| name.to_owned()).collect();
        for route in self.events.keys() {
            match route {
                Route::Event(name) | Route::Family(name) => names.extend([name.clone()]),
                Route::Typed(name) => names.extend([(*name).to_owned()]),
                Route::Statuses => names.extend(STATUSES.map(|status| format!("message.{status}"))),
                Route::Incomplete | Route::Fallback => {}
            }
        }
        if self.events.contains_key(&Route::Statuses) && names.contains("message.received") {
            names.insert("message".to_owned());
        }
        let in_listed_family = |name: &String| {
            name.split_once('.')
                .is_some_and(|(family, _)| names.contains(family))
        };
        names
            .iter()
            .filter(|name| !in_listed_family(name))
            .cloned()
            .collect()
    }
}

fn is_opt_out_of_nobody(event: &Event) -> bool {
    matches!(event.payload(), Payload::Contact(_))
        && ConsentEvent::from_event(event, &Keywords::default()).is_some_and(|change| {
            change.status() == ConsentStatus::OptedOut
                && change.number().is_none()
                && change.contact_id().is_none()
        })
}
