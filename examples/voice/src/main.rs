//! A small phone menu.
//!
//! ```sh
//! SENT_DM_VOICE_SECRET=whsec_... cargo run -p example-voice
//! SENT_DM_VOICE_SECRET=whsec_... sent-webhook voice call http://127.0.0.1:3000/voice/sent
//! ```

use std::{env, io};

use axum::Router;
use phonenumber::{Type, country::Id};
use sent_webhook_axum::{
    BoxError, Secrets, SentVoice, Shutdown,
    voice::{
        Action, Answer, CallInput, ConnectToConference, ConnectToNumber, ConnectToUser, Menu,
        Party, Question, QuestionKind, RejectReason, Responder,
    },
};
use tokio::net::TcpListener;

/// Where your users may call.
const COUNTRIES: [Id; 3] = [Id::US, Id::CA, Id::GB];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();

    // Loading the numbering plans would take a caller's time otherwise.
    may_dial("+12025550143");
    let secrets = Secrets::from_env_var("SENT_DM_VOICE_SECRET")?;
    let fallback = Answer::builder()
        .say("Sorry, please call again later.")
        .then(Action::hangup())?;
    let voice = SentVoice::new(Responder::new(secrets, fallback, on_question));
    let router = Router::new().route_service("/voice/sent", voice);

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!("listening on http://{}/voice/sent", listener.local_addr()?);
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    Ok(shutdown.serve(server).await?)
}

async fn on_question(question: Question) -> Result<Answer, BoxError> {
    Ok(match question.kind() {
        // A user of your app is calling out.
        QuestionKind::Request(call) if matches!(call.from, Party::User(_)) => match &call.to {
            Party::Number(number) if may_dial(number) => {
                Answer::new(ConnectToNumber::new(&number.parse()?))?
            }
            Party::User(identity) => Answer::new(ConnectToUser::new(identity))?,
            Party::Conference(name) => Answer::new(ConnectToConference::new(name))?,
            _ => Answer::new(Action::reject(RejectReason::Declined))?,
        },
        QuestionKind::Request(_) => Answer::builder()
            .say("Welcome to the parcel desk.")
            .then(menu())?,
        QuestionKind::Input(input) => on_input(input)?,
        _ => Answer::new(Action::hangup())?,
    })
}

/// You pay for each call, and some cost dollars a minute.
fn may_dial(number: &str) -> bool {
    // These are kept for fiction, so they serve for trying this out.
    if number.starts_with("+155555501") {
        return true;
    }
    let Ok(number) = phonenumber::parse(None, number) else {
        return false;
    };
    // A prefix would not do: +1 is also that of many Caribbean countries.
    let is_allowed = number
        .country()
        .id()
        .is_some_and(|country| COUNTRIES.contains(&country));
    let kind = number.number_type(&phonenumber::metadata::DATABASE);
    is_allowed
        && matches!(
            kind,
            Type::FixedLine | Type::Mobile | Type::FixedLineOrMobile | Type::TollFree
        )
}

fn on_input(input: &CallInput) -> Result<Answer, BoxError> {
    let answer = Answer::builder();
    Ok(match &*input.digits {
        "1" => answer
            .say("We are open from nine to five.")
            .then(Action::hangup())?,
        "2" => answer
            .say("Connecting you.")
            .then(ConnectToUser::new("desk-1"))?,
        // Cookies carry a call's state, so any replica can answer its next question.
        _ if input.cookies.contains_key("repeated") => {
            answer.say("Goodbye.").then(Action::hangup())?
        }
        _ => answer.set_cookie("repeated", "yes").then(menu())?,
    })
}

fn menu() -> Menu {
    Menu::new("For opening hours, press 1. To speak to someone, press 2.")
        .max_digits(1)
        .timeout_seconds(8)
}

#[cfg(test)]
mod tests {
    use sent_webhook_axum::testing::SampleQuestion;

    use super::*;

    #[test]
    fn only_ordinary_numbers_in_the_listed_countries_are_dialled() {
        assert!(may_dial("+12025550143") && may_dial("+442079460000"));
        for number in [
            "+881612345678",
            "+18762101234",
            "+19005550142",
            "+449098790000",
            "+4915112345678",
        ] {
            assert!(!may_dial(number), "{number}");
        }
    }

    #[tokio::test]
    async fn a_silent_caller_hears_the_menu_twice() -> Result<(), BoxError> {
        let silence = SampleQuestion::inbound().input("");
        for (question, action) in [
            (silence.clone(), "playMenu"),
            (silence.cookie("repeated", "yes"), "hangup"),
        ] {
            assert_eq!(
                on_question(question.question()).await?.as_json()["action"]["action"],
                action
            );
        }
        Ok(())
    }
}
