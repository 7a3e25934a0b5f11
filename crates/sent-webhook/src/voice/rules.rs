//! What Sent accepts in an answer.

use std::{error::Error, fmt};

use serde_json::Value;

use self::{Presence::*, Rule::*};
use crate::ledger::PhoneNumber;

/// Which limits an [`Answer`](super::Answer) is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limits {
    /// Sent's documented rules, and the limits that its sample application keeps to.
    Sample,
    /// Only the documented rules. Past the sample's limits, what Sent does is unknown.
    Documented,
}

/// Why Sent would refuse an [`Answer`](super::Answer), which has an example. It holds none of the
/// answer's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidAnswer {
    reason: &'static str,
    path: String,
    problem: String,
}

impl InvalidAnswer {
    fn new(reason: &'static str, path: &str, problem: impl Into<String>) -> Self {
        Self {
            reason,
            path: path.to_owned(),
            problem: problem.into(),
        }
    }

    pub(super) fn malformed() -> Self {
        Self::new("malformed_json", "", "must be a JSON object")
    }

    /// The field, as in `action.maxDigits` or `instructions[0].text`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// `malformed_json`, `missing_action` or `unknown_action`, as Sent's test reports them, or our
    /// own `invalid_field`.
    pub fn reason(&self) -> &str {
        self.reason
    }
}

impl fmt::Display for InvalidAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => write!(f, "the answer {}", self.problem),
            path => write!(f, "the answer's `{path}` {}", self.problem),
        }
    }
}

impl Error for InvalidAnswer {}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Required,
    Optional,
}

#[derive(Clone, Copy)]
enum Rule {
    Flag,
    Text,
    /// Text that the sample never leaves empty.
    Words,
    Prompt,
    /// An identifier of at most this many characters.
    Name(usize),
    Number,
    Url,
    Keys,
    Reason,
    /// An integer, with the sample's range.
    Count(u64, u64),
}

type Fields = &'static [(&'static str, Presence, Rule)];

fn action_fields(action: &str) -> Option<Fields> {
    Some(match action {
        "connectToUser" => &[
            ("identity", Required, Name(200)),
            ("record", Optional, Flag),
        ],
        "connectToNumber" => &[
            ("number", Required, Number),
            ("callerId", Optional, Number),
            ("dialTimeoutSeconds", Optional, Count(1, 600)),
            ("record", Optional, Flag),
        ],
        "connectToConference" => &[("name", Required, Name(27)), ("record", Optional, Flag)],
        "playMenu" => &[
            ("prompt", Required, Prompt),
            ("maxDigits", Optional, Count(1, 20)),
            ("timeoutSeconds", Optional, Count(1, 60)),
            ("repeats", Optional, Count(0, 10)),
        ],
        "park" => &[
            ("introPrompt", Optional, Prompt),
            ("holdPrompt", Optional, Prompt),
            ("maxDurationSeconds", Optional, Count(1, 600)),
        ],
        "hangup" => &[],
        "reject" => &[("reason", Required, Reason)],
        _ => return None,
    })
}

fn instruction_fields(instruction: &str) -> Option<Fields> {
    Some(match instruction {
        "say" => &[("text", Required, Words), ("locale", Optional, Words)],
        "play" => &[("url", Required, Url)],
        "sendDigits" => &[("digits", Required, Keys)],
        "setCookie" => &[("key", Required, Words), ("value", Required, Text)],
        "answer" | "startRecording" | "stopRecording" => &[],
        _ => return None,
    })
}

pub(super) fn check(answer: &Value, limits: Limits) -> Result<(), InvalidAnswer> {
    if !answer.is_object() {
        return Err(InvalidAnswer::malformed());
    }
    let instructions = match &answer["instructions"] {
        Value::Null => &[][..],
        Value::Array(instructions) => instructions,
        _ => {
            return Err(InvalidAnswer::new(
                "invalid_field",
                "instructions",
                "must be an array",
            ));
        }
    };
    for (index, instruction) in instructions.iter().enumerate() {
        let path = format!("instructions[{index}]");
        let fields = instruction["instruction"]
            .as_str()
            .and_then(instruction_fields)
            .ok_or_else(|| {
                InvalidAnswer::new(
                    "invalid_field",
                    &format!("{path}.instruction"),
                    "is no instruction that Sent has",
                )
            })?;
        check_fields(instruction, fields, &path, limits)?;
    }
    let action = &answer["action"];
    if action["action"].is_null() {
        return Err(InvalidAnswer::new(
            "missing_action",
            "action",
            "must be an object with an `action`",
        ));
    }
    let fields = action["action"].as_str().and_then(action_fields);
    let fields = fields.ok_or_else(|| {
        InvalidAnswer::new(
            "unknown_action",
            "action.action",
            "is no action that Sent has",
        )
    })?;
    check_fields(action, fields, "action", limits)
}

fn check_fields(
    object: &Value,
    fields: Fields,
    path: &str,
    limits: Limits,
) -> Result<(), InvalidAnswer> {
    for &(name, presence, rule) in fields {
        let (value, suffix) = match (&object[name], rule) {
            (Value::Null, _) if presence == Optional => continue,
            (prompt, Prompt) => (&prompt["text"], ".text"),
            (value, _) => (value, ""),
        };
        let sample = || {
            rule.sample_problem(value)
                .filter(|_| limits == Limits::Sample)
        };
        if let Some(problem) = rule.problem(value).or_else(sample) {
            return Err(InvalidAnswer::new(
                "invalid_field",
                &format!("{path}.{name}{suffix}"),
                problem,
            ));
        }
    }
    Ok(())
}

impl Rule {
    fn problem(self, value: &Value) -> Option<String> {
        let text = |is_valid: &dyn Fn(&str) -> bool| value.as_str().is_some_and(is_valid);
        let (is_valid, expected) = match self {
            Flag => (value.is_boolean(), "true or false".into()),
            Count(..) => (value.is_u64(), "a whole number".into()),
            Text | Words | Keys => (value.is_string(), "a string".into()),
            Prompt => (
                text(&|text| !text.contains(']')),
                "a string with no `]`".into(),
            ),
            Reason => (
                text(&|text| matches!(text, "busy" | "declined")),
                "`busy` or `declined`".into(),
            ),
            Number => (
                text(&|text| {
                    text.parse::<PhoneNumber>()
                        .is_ok_and(|number| number.as_str() == text)
                }),
                "a number in E.164 form, such as +15555550142".into(),
            ),
            Url => (
                text(&|text| {
                    text.parse::<http::Uri>()
                        .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
                }),
                "an http or https URL".into(),
            ),
            Name(longest) => (
                text(&|text| {
                    (1..=longest).contains(&text.len())
                        && text
                            .chars()
                            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
                }),
                format!("1 to {longest} ASCII letters, digits, `_` and `-`"),
            ),
        };
        (!is_valid).then(|| format!("must be {expected}"))
    }

    fn sample_problem(self, value: &Value) -> Option<String> {
        let text = value.as_str().unwrap_or_default();
        let problem = match self {
            Count(least, most) if !(least..=most).contains(&value.as_u64()?) => {
                format!("must be from {least} to {most}")
            }
            Words | Prompt | Keys if text.trim().is_empty() => "must not be empty".to_owned(),
            Keys if !text.chars().all(|c| "0123456789#*ABCDw".contains(c)) => {
                "may hold only 0-9, #, *, A-D and w".to_owned()
            }
            _ => return None,
        };
        Some(format!(
            "{problem}, which is the limit in Sent's sample application"
        ))
    }
}
