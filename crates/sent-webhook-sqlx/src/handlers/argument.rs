use sent_webhook::{
    Event, Payload,
    event::{Agent, Call, ChannelChange, Contact, Inbound, Link, Message, Template},
};

/// What a handler can take as its first argument: a typed payload, or the whole [`Event`].
/// [`Handlers::on`](super::Handlers::on) uses it.
pub trait FromEvent: Sealed {}

pub trait Sealed: Sized + 'static {
    /// Whether an event of this name, or any of this family, can have such a payload.
    fn fits(name: &str) -> bool;

    fn from_event(event: &Event) -> Option<Self>;
}

impl FromEvent for Event {}

impl Sealed for Event {
    fn fits(_: &str) -> bool {
        true
    }

    fn from_event(event: &Event) -> Option<Self> {
        Some(event.clone())
    }
}

macro_rules! payloads {
    ($($variant:ident($payload:ty) for $fits:expr,)*) => {$(
        impl FromEvent for $payload {}

        impl Sealed for $payload {
            fn fits(name: &str) -> bool {
                $fits(name)
            }

            fn from_event(event: &Event) -> Option<Self> {
                match event.payload() {
                    Payload::$variant(payload) => Some(payload.clone()),
                    _ => None,
                }
            }
        }
    )*};
}

fn family(family: &str) -> impl Fn(&str) -> bool {
    move |name| name.split('.').next() == Some(family)
}

payloads! {
    Message(Message) for |name| family("message")(name) && name != "message.received",
    Inbound(Inbound) for |name| matches!(name, "message" | "message.received"),
    Template(Template) for family("templates"),
    Contact(Contact) for family("contact"),
    Channel(ChannelChange) for family("channel"),
    Link(Link) for family("link"),
    Call(Call) for family("call"),
    Agent(Agent) for family("agent"),
}
