mod argument;
mod names;
mod routes;

use std::{fmt, sync::Arc, time::Duration};

use sent_webhook::{
    BoxError, Event,
    event::{Agent, Call, ChannelChange, Contact, Inbound, Link, Message, Template},
};

pub use self::argument::FromEvent;
use self::{
    argument::Sealed,
    routes::{Route, Routes},
};
use crate::{
    inbox::Inbox,
    model::SendOutcome,
    time::CENTURY,
    worker::{Job, Worker},
};

/// Chooses a handler for each event, and gives it the typed payload.
///
/// ```
/// use sent_webhook::{event::Message, testing::Sample};
/// use sent_webhook_sqlx::{Handlers, JobError};
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// let handlers = Handlers::new()
///     .on_inbound(async |reply, _job| {
///         println!("reply: {:?}", reply.text);
///         Ok(())
///     })
///     .on("message.failed", async |message: Message, _job| {
///         Err(JobError::permanent(format!("{:?}", message.reason_code)).into())
///     });
/// assert_eq!(handlers.handles(), "message.failed,message.received");
///
/// // In production: inbox.worker_with(handlers).run(stop).await
/// handlers.handle(Sample::new("message.received")?.delivery()).await
/// # }
/// ```
///
/// One handler runs for an event: the one for its name, else the one for its payload's type, else
/// one for its family by name, else [`on_incomplete`](Self::on_incomplete) if that applies, else
/// the [`fallback`](Self::fallback). An event with no handler is done, not failed. Of two handlers
/// for the same events, the later replaces the earlier.
///
/// Handlers made [`with_state`](Self::with_state) take that state as a third argument.
#[derive(Clone)]
#[must_use]
pub struct Handlers<S = ()> {
    state: S,
    routes: Arc<Routes>,
}

/// Marks [`Handlers`] that take a state. [`Handlers::with_state`] has an example.
#[derive(Clone, Debug)]
pub struct WithState<S>(S);

impl Handlers {
    /// No handlers yet, and no state.
    pub fn new() -> Self {
        Self::default()
    }

    /// No handlers yet. Each will get a clone of `state`.
    ///
    /// ```
    /// use sent_webhook::{BoxError, event::Inbound};
    /// use sent_webhook_sqlx::{Handlers, Job, Ledger};
    ///
    /// async fn answer(reply: Inbound, job: Job, ledger: Ledger) -> Result<(), BoxError> {
    ///     if !ledger.for_job(&job).consent(&reply.inbound_number).await?.is_opted_out() {
    ///         println!("answering");
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # fn handlers(ledger: Ledger) {
    /// let handlers = Handlers::with_state(ledger).on_inbound(answer);
    /// # }
    /// ```
    pub fn with_state<S: Clone + Send + Sync + 'static>(state: S) -> Handlers<WithState<S>> {
        Handlers {
            state: WithState(state),
            routes: Arc::default(),
        }
    }

    fn without_state<P, Fut, F: Fn(P, Job) -> Fut>(&self, handler: F) -> F {
        handler
    }
}

impl<S: Clone + Send + Sync + 'static> Handlers<WithState<S>> {
    fn without_state<P, Fut, F: Fn(P, Job, S) -> Fut>(
        &self,
        handler: F,
    ) -> impl Fn(P, Job) -> Fut + use<S, P, Fut, F> {
        let state = self.state.0.clone();
        move |payload, job| handler(payload, job, state.clone())
    }
}

/// Declares the methods that add a handler, for handlers with and without a state.
macro_rules! methods {
    ($($state:ty)?) => {
        /// Handles the events with this name, such as `message.failed`, or a whole family, such
        /// as `link`. The handler takes their typed payload, or the [`Event`].
        ///
        /// It logs a warning if it knows no such name. If the name is one letter off a known one, or the payload is
        /// another family's, the events that it was meant for are dead unless a handler other than the fallback takes them.
        pub fn on<P: FromEvent, F, Fut>(mut self, name: &str, handler: F) -> Self
        where
            F: Fn(P, Job $(, $state)?) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
        {
            let handler = self.without_state(handler);
            let route = Arc::make_mut(&mut self.routes).named::<P>(name);
            self.insert(route, handler)
        }

        /// Handles the outcome of each send, and of each message that you [track](crate::Ledger::track).
        ///
        /// No other handler gets an outcome. With none for it, a send's job is done, and a tracked message's is dead.
        pub fn on_outcome<F, Fut>(self, handler: F) -> Self
        where
            F: Fn(SendOutcome, Job $(, $state)?) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
        {
            let handler = self.without_state(handler);
            self.insert_for_outcomes(handler)
        }

        /// Handles a contact's texts together, oldest first, once nothing has been received from them
        /// for `quiet`. It takes the place of [`on_inbound`](Self::on_inbound), and makes the worker
        /// [ordered](Worker::ordered_by_contact).
        ///
        /// Every text is in exactly one burst, which has at most 50 texts and 256 KiB, all to one of your
        /// numbers, and waits for at most ten times `quiet`. Every attempt gets the same texts and [idempotency key](Job::idempotency_key). The
        /// job is that of the first text, and the others' jobs end with it.
        ///
        /// ```
        /// use std::time::Duration;
        /// use sent_webhook_sqlx::Handlers;
        ///
        /// let handlers = Handlers::new().on_burst(Duration::from_secs(2), async |texts, _job| {
        ///     println!("one answer to {} texts", texts.len());
        ///     Ok(())
        /// });
        /// ```
        pub fn on_burst<F, Fut>(self, quiet: Duration, handler: F) -> Self
        where
            F: Fn(Vec<Inbound>, Job $(, $state)?) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
        {
            let handler = self.without_state(handler);
            self.insert_for_bursts(quiet, handler)
        }

        methods! { @each ($($state)?)
            /// Handles the statuses of messages that you sent.
            on_message(Message, Route::Statuses)
            /// Handles messages that you receive.
            on_inbound(Inbound, Route::INBOUND)
            /// Handles opt-outs, opt-ins and keywords.
            on_contact(Contact, Route::Typed("contact"))
            /// Handles the reviews of templates.
            on_template(Template, Route::Typed("templates"))
            /// Handles the registration of senders.
            on_channel(ChannelChange, Route::Typed("channel"))
            /// Handles tracked links.
            on_link(Link, Route::Typed("link"))
            /// Handles call events.
            on_call(Call, Route::Typed("call"))
            /// Handles the events of Sent Agents.
            on_agent(Agent, Route::Typed("agent"))
            /// Handles events that are [incomplete](Event::is_incomplete), such as a reply with no
            /// number. Without this, such a job is dead if another handler was meant for it.
            on_incomplete(Event, Route::Incomplete)
            /// Handles every event that has no other handler.
            fallback(Event, Route::Fallback)
        }
    };
    (@each $state:tt $($(#[$doc:meta])* $name:ident($payload:ty, $route:expr))*) => {
        $(methods! { @one $state $(#[$doc])* $name($payload, $route) })*
    };
    (@one ($($state:ty)?) $(#[$doc:meta])* $name:ident($payload:ty, $route:expr)) => {
        $(#[$doc])*
        pub fn $name<F, Fut>(self, handler: F) -> Self
        where
            F: Fn($payload, Job $(, $state)?) -> Fut + Send + Sync + 'static,
            Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
        {
            let handler = self.without_state(handler);
            self.insert($route, handler)
        }
    };
}

impl Handlers {
    methods!();
}

impl<S: Clone + Send + Sync + 'static> Handlers<WithState<S>> {
    methods!(S);
}

impl<S> Handlers<S> {
    fn insert<P: FromEvent, Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        mut self,
        route: Route,
        handler: impl Fn(P, Job) -> Fut + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.routes).insert(route, handler);
        self
    }

    fn insert_for_outcomes<Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        mut self,
        handler: impl Fn(SendOutcome, Job) -> Fut + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.routes).outcomes = Some(Arc::new(move |outcome, job| {
            Box::pin(handler(outcome, job))
        }));
        self
    }

    fn insert_for_bursts<Fut: Future<Output = Result<(), BoxError>> + Send + 'static>(
        self,
        quiet: Duration,
        handler: impl Fn(Vec<Inbound>, Job) -> Fut + Send + Sync + 'static,
    ) -> Self {
        let mut handlers = self.insert(Route::INBOUND, move |first: Inbound, job: Job| {
            let mut texts = vec![first];
            for follower in &job.followers {
                texts.extend(follower.event().ok().and_then(Inbound::from_event));
            }
            handler(texts, job)
        });
        Arc::make_mut(&mut handlers.routes).quiet = Some(quiet.min(CENTURY));
        handlers
    }

    /// The events and families that have a handler, separated by commas. The fallback adds none.
    ///
    /// If you use the ledger, your webhook needs more: see [`handles_with_ledger`](Self::handles_with_ledger).
    pub fn handles(&self) -> String {
        self.routes.names(&[]).join(",")
    }

    /// The same, with all that the ledger, consent and outcomes need. This is the list for
    /// `sent-webhook endpoints create --events` and `doctor --handles`.
    pub fn handles_with_ledger(&self) -> String {
        self.routes.names(&["contact", "message"]).join(",")
    }

    /// Runs the handler for a [`Job`], or for a [`Delivery`](sent_webhook::Delivery) that is
    /// handled inline, with no inbox.
    ///
    /// # Errors
    ///
    /// The handler's own. A body that is no JSON object is a [permanent](crate::JobError) error.
    pub fn handle<J: Into<Job>>(
        &self,
        job: J,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + use<S, J> {
        self.routes.call(job.into())
    }
}

impl Default for Handlers {
    fn default() -> Self {
        Self {
            state: (),
            routes: Arc::default(),
        }
    }
}

impl<S> fmt::Debug for Handlers<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handlers").field(&self.handles()).finish()
    }
}

impl Inbox {
    /// A worker that gives each job to one of `handlers`.
    pub fn worker_with<S>(&self, handlers: Handlers<S>) -> Worker {
        let routes = handlers.routes;
        let handler = Arc::clone(&routes);
        let mut worker = Worker::new(self.clone(), move |job| handler.call(job));
        worker.raises_outcomes = routes.outcomes.is_some();
        match routes.quiet() {
            Some(quiet) => worker.with_bursts(quiet),
            None => worker,
        }
    }
}
