//! A claim's token is random, and says whether its jobs were claimed ahead. That is a stored format.
//!
//! When such a lease expires, nobody knows whether its job had started. So the job keeps the attempt.

/// The top 16 bits of the token of a claim that may hold jobs before they start.
const AHEAD: i64 = 0x5e47;

pub(super) fn for_starting() -> i64 {
    loop {
        let token = rand::random();
        if !is_ahead(token) {
            return token;
        }
    }
}

pub(super) fn for_claiming_ahead() -> i64 {
    (AHEAD << 48) | rand::random_range(0..1 << 48)
}

pub(super) fn is_ahead(token: i64) -> bool {
    token >> 48 == AHEAD
}
