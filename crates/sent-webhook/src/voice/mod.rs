//! Answer Sent's voice callbacks.
//!
//! When a call starts, and when a menu ends, Sent posts a [`Question`], and the [`Answer`] in the
//! response steers the call. A [`Responder`] verifies the question, runs your handler, and gives
//! your fallback answer if the handler is late, fails or panics. The adapters serve it.
//!
//! This follows Sent's documentation. None of it has been tried on a live call.
//!
//! ```
//! use sent_webhook::{BoxError, Secret, testing::SampleQuestion};
//! use sent_webhook::voice::{Action, Answer, ConnectToUser, Menu, Question, QuestionKind, Responder};
//!
//! async fn on_call(question: Question) -> Result<Answer, BoxError> {
//!     Ok(match question.kind() {
//!         QuestionKind::Input(input) if input.digits == "1" => Answer::new(ConnectToUser::new("desk-1"))?,
//!         QuestionKind::Request(_) => Answer::new(Menu::new("For the desk, press 1.").max_digits(1))?,
//!         _ => Answer::builder().say("Goodbye.").then(Action::hangup())?,
//!     })
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let fallback = Answer::builder().say("Please call again later.").then(Action::hangup())?;
//! let responder = Responder::new(Secret::generate()?, fallback, on_call);
//!
//! let answer = on_call(SampleQuestion::inbound().input("1").question()).await?;
//! assert_eq!(answer.as_json()["action"]["identity"], "desk-1");
//! # Ok(()) }
//! ```

mod action;
mod answer;
mod question;
mod responder;
mod rules;

pub use self::{
    action::{
        Action, ConnectToConference, ConnectToNumber, ConnectToUser, Menu, Park, RejectReason,
    },
    answer::{Answer, AnswerBuilder, speakable},
    question::{CallInput, CallRequest, Direction, Party, Question, QuestionKind},
    responder::Responder,
    rules::{InvalidAnswer, Limits},
};
