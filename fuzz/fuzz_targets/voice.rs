//! A question parses exactly when an event would, and an answer that passes still does once written.

#![no_main]

use sent_webhook::{
    Event,
    voice::{Answer, Limits, Menu, Question, speakable},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(
        Question::from_slice(input).is_ok(),
        Event::from_slice(input).is_ok()
    );
    if let Ok(answer) = Answer::from_slice(input, Limits::Sample) {
        let written = answer.as_json().to_string();
        assert!(Answer::from_slice(written.as_bytes(), Limits::Documented).is_ok());
    }
    let prompt = format!("Hello {}", speakable(&String::from_utf8_lossy(input)));
    assert!(Answer::new(Menu::new(&prompt)).is_ok());
});
