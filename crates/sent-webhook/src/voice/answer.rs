use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Action, InvalidAnswer, Limits, rules};

/// Instructions that run in order, and then one [`Action`]. Every value in it has been checked.
///
/// ```
/// use sent_webhook::voice::{Answer, Menu, speakable};
///
/// let name = "Zoë [VIP]"; // from your database
/// let prompt = format!("Hello {}. For opening hours, press 1.", speakable(name));
/// let answer = Answer::builder().set_cookie("menu", "main").then(Menu::new(&prompt).max_digits(1))?;
///
/// let error = Answer::new(Menu::new("Press 1.").max_digits(30)).unwrap_err();
/// assert_eq!(error.path(), "action.maxDigits");
/// # Ok::<(), sent_webhook::voice::InvalidAnswer>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer(Value);

impl Answer {
    /// An answer with no instructions.
    ///
    /// # Errors
    ///
    /// A value is one that Sent, or its sample application, would refuse.
    pub fn new(action: impl Into<Action>) -> Result<Self, InvalidAnswer> {
        Self::builder().then(action)
    }

    /// Starts an answer with instructions.
    pub fn builder() -> AnswerBuilder {
        AnswerBuilder {
            instructions: Vec::new(),
            limits: Limits::Sample,
        }
    }

    /// Checks an answer that is already JSON. Fields that this release does not know are kept.
    ///
    /// # Errors
    ///
    /// It is not JSON, or breaks a rule or one of `limits`.
    pub fn from_slice(body: &[u8], limits: Limits) -> Result<Self, InvalidAnswer> {
        let mut answer = serde_json::from_slice(body).map_err(|_| InvalidAnswer::malformed())?;
        drop_nulls(&mut answer);
        rules::check(&answer, limits).map(|()| Self(answer))
    }

    /// The JSON that Sent gets.
    pub fn as_json(&self) -> &Value {
        &self.0
    }
}

/// Its depth is bounded by `serde_json`'s own limit.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => members.retain(|_, member| {
            drop_nulls(member);
            !member.is_null()
        }),
        _ => {}
    }
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

/// The instructions of an [`Answer`], which has an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct AnswerBuilder {
    instructions: Vec<Value>,
    limits: Limits,
}

impl AnswerBuilder {
    /// Speaks text.
    pub fn say(self, text: &str) -> Self {
        self.add(json!({ "instruction": "say", "text": text }))
    }

    /// Speaks text in a locale, such as `en-US`.
    pub fn say_in(self, locale: &str, text: &str) -> Self {
        self.add(json!({ "instruction": "say", "text": text, "locale": locale }))
    }

    /// Plays the audio file at this URL.
    pub fn play(self, url: &str) -> Self {
        self.add(json!({ "instruction": "play", "url": url }))
    }

    /// Presses keys. Sent's sample allows `0` to `9`, `#`, `*`, `A` to `D` and `w`.
    pub fn send_digits(self, digits: &str) -> Self {
        self.add(json!({ "instruction": "sendDigits", "digits": digits }))
    }

    /// Stores a value on the call. It comes back with each later [`CallInput`](super::CallInput).
    pub fn set_cookie(self, key: &str, value: &str) -> Self {
        self.add(json!({ "instruction": "setCookie", "key": key, "value": value }))
    }

    /// Picks the call up.
    pub fn answer(self) -> Self {
        self.add(json!({ "instruction": "answer" }))
    }

    /// Starts recording.
    pub fn start_recording(self) -> Self {
        self.add(json!({ "instruction": "startRecording" }))
    }

    /// Stops recording.
    pub fn stop_recording(self) -> Self {
        self.add(json!({ "instruction": "stopRecording" }))
    }

    /// Chooses the limits that [`then`](Self::then) checks (default: [`Limits::Sample`]).
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Ends the answer with its action.
    ///
    /// # Errors
    ///
    /// A value breaks one of the limits. The error names the field.
    pub fn then(self, action: impl Into<Action>) -> Result<Answer, InvalidAnswer> {
        let mut answer = json!({ "action": action.into().0 });
        if !self.instructions.is_empty() {
            answer["instructions"] = self.instructions.into();
        }
        rules::check(&answer, self.limits).map(|()| Answer(answer))
    }

    fn add(mut self, instruction: Value) -> Self {
        self.instructions.push(instruction);
        self
    }
}

/// Makes text from a caller or a database safe inside a prompt: square brackets and control
/// characters become spaces. [`Answer`] has an example.
pub fn speakable(text: &str) -> String {
    text.replace(|c: char| matches!(c, '[' | ']') || c.is_control(), " ")
}
