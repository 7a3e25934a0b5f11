use serde_json::{Value, json};

use crate::ledger::PhoneNumber;

/// What happens to the call once an answer's instructions have run.
///
/// Each of the other actions in this [module](super) converts into it. Their values are checked
/// when the [`Answer`](super::Answer) is built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action(pub(super) Value);

/// Why a call is refused, for [`Action::reject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RejectReason {
    /// The line is busy.
    Busy,
    /// You will not take the call.
    Declined,
}

impl Action {
    /// Ends the call.
    pub fn hangup() -> Self {
        Self(json!({ "action": "hangup" }))
    }

    /// Refuses the call, which then fails as `rejected`.
    pub fn reject(reason: RejectReason) -> Self {
        let reason = match reason {
            RejectReason::Busy => "busy",
            RejectReason::Declined => "declined",
        };
        Self(json!({ "action": "reject", "reason": reason }))
    }
}

/// Declares an action's builder, with a method for each optional field.
macro_rules! action {
    (
        $(#[$doc:meta])* $name:ident
        $($(#[$method_doc:meta])* fn $method:ident($argument:ident: $type:ty) => $key:literal: $value:expr;)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[must_use]
        pub struct $name(Value);

        impl $name {$(
            $(#[$method_doc])*
            pub fn $method(mut self, $argument: $type) -> Self {
                self.0[$key] = Value::from($value);
                self
            }
        )*}

        impl From<$name> for Action {
            fn from(action: $name) -> Self {
                Self(action.0)
            }
        }
    };
}

action! {
    /// An [`Action`] that rings a user of your app.
    ConnectToUser
    /// Whether to record. A call between two users of your app is never recorded.
    fn record(record: bool) => "record": record;
}

impl ConnectToUser {
    /// The identity is 1 to 200 ASCII letters, digits, `_` and `-`.
    pub fn new(identity: &str) -> Self {
        Self(json!({ "action": "connectToUser", "identity": identity }))
    }
}

action! {
    /// An [`Action`] that dials a phone.
    ConnectToNumber
    /// The number that is shown, which must be one of yours (default: the call's number).
    fn caller_id(number: &PhoneNumber) => "callerId": number.as_str();
    /// How long it rings. Sent's sample allows 1 to 600.
    fn dial_timeout_seconds(seconds: u32) => "dialTimeoutSeconds": seconds;
    /// Whether to record.
    fn record(record: bool) => "record": record;
}

impl ConnectToNumber {
    /// Dials this number.
    pub fn new(number: &PhoneNumber) -> Self {
        Self(json!({ "action": "connectToNumber", "number": number }))
    }
}

action! {
    /// An [`Action`] that joins a conference.
    ConnectToConference
    /// Whether to record.
    fn record(record: bool) => "record": record;
}

impl ConnectToConference {
    /// The name is 1 to 27 ASCII letters, digits, `_` and `-`.
    pub fn new(name: &str) -> Self {
        Self(json!({ "action": "connectToConference", "name": name }))
    }
}

action! {
    /// An [`Action`] that speaks a prompt and collects digits, which come in the next question.
    Menu
    /// How many digits end the menu. Sent's sample allows 1 to 20.
    fn max_digits(digits: u32) => "maxDigits": digits;
    /// How long it waits for them. Sent's sample allows 1 to 60.
    fn timeout_seconds(seconds: u32) => "timeoutSeconds": seconds;
    /// How often the prompt is repeated. Sent's sample allows 0 to 10.
    fn repeats(repeats: u32) => "repeats": repeats;
}

impl Menu {
    /// The prompt must not hold `]`. Put text that you did not write through
    /// [`speakable`](super::speakable).
    pub fn new(prompt: &str) -> Self {
        Self(json!({ "action": "playMenu", "prompt": { "text": prompt } }))
    }
}

action! {
    /// An [`Action`] that puts the call on hold. Its prompts follow the rule of [`Menu::new`].
    Park
    /// What is spoken first.
    fn intro_prompt(text: &str) => "introPrompt": json!({ "text": text });
    /// What is spoken while the caller waits.
    fn hold_prompt(text: &str) => "holdPrompt": json!({ "text": text });
    /// When the call ends. Sent's sample allows 1 to 600.
    fn max_duration_seconds(seconds: u32) => "maxDurationSeconds": seconds;
}

impl Default for Park {
    fn default() -> Self {
        Self(json!({ "action": "park" }))
    }
}
