//! Secrets that follow their file.

#![cfg(unix)]

use std::{fs, os::unix::fs::symlink, thread::sleep, time::Duration};

use sent_webhook::{Secret, Signer, Verifier};

fn accepts(verifier: &Verifier, secret: &Secret) -> bool {
    verifier
        .verify(&Signer::new(secret.clone()).sign("e", b"{}").unwrap(), "{}")
        .is_ok()
}

#[track_caller]
fn until(done: impl Fn() -> bool) {
    assert!((0..3000).any(|_| {
        sleep(Duration::from_millis(20));
        done()
    }));
}

#[test]
fn each_way_of_replacing_the_file_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let secrets = [(); 4].map(|()| Secret::generate().unwrap());
    // As Kubernetes lays a volume out.
    let publish = |version: &str, secret: &Secret| {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("secret"), secret.reveal()).unwrap();
        symlink(version, at("next")).unwrap();
        fs::rename(at("next"), at("data")).unwrap();
    };
    assert!(Verifier::follow_file(at("secret")).is_err());
    publish("one", &secrets[0]);
    symlink("data/secret", at("secret")).unwrap();
    let verifier = Verifier::follow_file(at("secret")).unwrap();
    let has_only = |n: usize| {
        until(|| (0..4).all(|other| accepts(&verifier, &secrets[other]) == (other == n)));
    };
    has_only(0);

    publish("two", &secrets[1]);
    has_only(1);
    fs::write(at("secret"), format!("\u{feff}{}\r\n", secrets[2].reveal())).unwrap();
    has_only(2);
    fs::write(at("new"), secrets[3].reveal()).unwrap();
    fs::rename(at("new"), at("secret")).unwrap();
    has_only(3);
}

#[test]
fn a_broken_file_keeps_the_last_good_secrets() {
    let (old, new) = (Secret::generate().unwrap(), Secret::generate().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, old.reveal()).unwrap();
    let verifier = Verifier::follow_file(file.path()).unwrap();
    for broken in [Some(""), Some(&new.reveal()[..11]), None] {
        broken
            .map_or_else(|| fs::remove_file(&file), |text| fs::write(&file, text))
            .unwrap();
        sleep(Duration::from_millis(800));
        assert!(accepts(&verifier, &old));
    }
    // Cut here, it is a valid secret of its own.
    let half = &new.reveal()[..30];
    fs::write(&file, half).unwrap();
    until(|| accepts(&verifier, &half.parse().unwrap()));
    assert!(accepts(&verifier, &old));

    fs::write(&file, new.reveal()).unwrap();
    until(|| accepts(&verifier, &new) && !accepts(&verifier, &old));
}
