//! A secret survives being written out and read again, and an error quotes none of its input.

#![no_main]

use sent_webhook::{Secret, Secrets};

const MARK: &str = "Zq9";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match Secrets::from_reader(input) {
        Ok(secrets) => {
            for secret in &secrets {
                let again: Secret = secret.reveal().parse().unwrap();
                assert_eq!(again.reveal(), secret.reveal());
                assert_eq!(again.fingerprint(), secret.fingerprint());
            }
        }
        Err(error) => assert!(!format!("{error} {error:?}").contains(MARK)),
    }
});
