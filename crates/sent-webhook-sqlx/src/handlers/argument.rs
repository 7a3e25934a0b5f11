use sent_webhook::{
    Event, Payload,
    event::{Agent, Call, ChannelChange, Contact, Inbound, Link, Message, Template},
};

/// What a handler can take as its first argument: a typed payload, or the whole [`Event`].
/// [`Handlers::on`](super::Handlers::on) uses it.
pub trait FromEvent: Sealed {}

pub trait Sealed: Sized + 'static {
    fn from_event(event: &Event) -> Option<Self>;
}

impl FromEvent for Event {}

impl Sealed for Event {
    fn from_event(event: &Event) -> Option<Self> {
        Some(event.clone())
    }
}

macro_rules! payloads {
    ($($variant:ident($payload:ty),)*) => {$(
        impl FromEvent for $payload {}

        impl Sealed for $payload {
            fn from_event(event: &Event) -> Option<Self> {
                match event.payload() {
                    Payload::$variant(payload) => Some(payload.clone()),
                    _ => None,
                }
            }
        }
    )*};
}

payloads! {
    Message(Message),
    Inbound(Inbound),
    Template(Template),
    Contact(Contact),
    Channel(ChannelChange),
    Link(Link),
    Call(Call),
    Agent(Agent),
}
