//! Tells the whole story on loopback, with no account.
//!
//! ```sh
//! cargo run -p demo
//! ```

mod conversation;
mod verifying;

use sent_webhook_axum::BoxError;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut score = Score::default();
    verifying::run(&mut score).await?;
    conversation::run(&mut score).await?;
    if score.wrong > 0 {
        return Err(format!("{} answers were wrong", score.wrong).into());
    }
    println!("\nEvery answer was right.");
    Ok(())
}

#[derive(Default)]
struct Score {
    wrong: usize,
}

impl Score {
    fn show(&mut self, is_right: bool, label: &str, text: &str) {
        self.wrong += usize::from(!is_right);
        let mark = if is_right { "ok" } else { "WRONG" };
        println!("  {mark:<5} {label:<9} {text}");
    }
}
