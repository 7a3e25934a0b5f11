use std::{fs, io};

use sent_webhook::{Secret, SecretErrorKind::*, Secrets};

/// Sixteen bytes, so that its base64 is padded.
const BARE: &str = "c2l4dGVlbiBieXRlcyEhIQ==";

fn fingerprints(secrets: &Secrets) -> Vec<String> {
    secrets
        .iter()
        .map(|s| s.fingerprint().to_string())
        .collect::<Vec<_>>()
}

#[test]
fn a_pasted_secret_is_the_same_secret() {
    let clean = format!("whsec_{BARE}");
    for pasted in [
        BARE.to_owned(),
        format!("{clean}\n"),
        format!("{clean}\r\n"),
        format!("\u{feff}{clean}"),
        format!(" \"{clean}\" "),
        format!("'{clean}'"),
        format!("“{clean}”\u{a0}"),
        clean.trim_end_matches('=').to_owned(),
    ] {
        assert_eq!(pasted.parse::<Secret>().unwrap().reveal(), clean);
        let list: Secrets = pasted.parse().unwrap();
        assert_eq!(
            list.iter().map(Secret::reveal).collect::<Vec<_>>(),
            [&*clean]
        );
    }
}

#[test]
fn a_bad_secret_names_the_cause_and_not_itself() {
    for (text, kind, says) in [
        ("", Empty, "is empty"),
        ("   ", Empty, "is empty"),
        (" , ,", Empty, "is empty"),
        ("\"\"", Empty, "is empty"),
        ("whsec_", Empty, "is empty"),
        ("whsec_!!!!", NotBase64, "not standard base64"),
        ("changeme", TooShort, "placeholder"),
        ("MTIzNDU2Nzg5MDE=", TooShort, "fewer than 12 bytes"),
        (&format!("v1,whsec_{BARE}"), SignaturePrefix, "signatures"),
        (&format!("SECRET=whsec_{BARE}"), Assignment, "NAME=value"),
        (&format!("export SECRET={BARE}"), Assignment, "NAME=value"),
        ("# none yet", Empty, "is empty"),
        (&format!("{BARE} changeme"), TooShort, "secret 2 "),
    ] {
        let error = text.parse::<Secrets>().unwrap_err();
        let shown = format!("{error} {error:?}");
        assert_eq!(error.kind(), kind, "{text:?}");
        assert!(shown.contains(says), "{shown}");
        assert!(!shown.contains("c2l4") && !shown.contains("changeme"));
    }
    assert_eq!(Secrets::new([]).unwrap_err().kind(), Empty);
    let signature = format!("v1,{BARE}").parse::<Secret>();
    assert_eq!(signature.unwrap_err().kind(), SignaturePrefix);
    assert!("MTIzNDU2Nzg5MDEy".parse::<Secret>().is_ok());
}

#[test]
fn a_list_keeps_its_order_under_any_separator() {
    let secrets = [(); 3].map(|()| Secret::generate().unwrap());
    let expected = fingerprints(&Secrets::new(secrets.clone()).unwrap());
    assert_ne!(expected[0], expected[1]);
    for separator in [
        ",",
        " ",
        ", ",
        "\n",
        "\r\n\r\n",
        " # the newer, one\r\n",
        "\t",
        "\",\"",
    ] {
        let text = secrets.each_ref().map(Secret::reveal).join(separator);
        assert_eq!(fingerprints(&text.parse().unwrap()), expected);
    }
}

#[test]
fn debug_shows_only_a_fingerprint_that_never_changes() {
    let secret: Secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".parse().unwrap();
    assert_eq!(format!("{secret:?}"), "Secret(Fingerprint(c524049f))");
}

#[test]
fn files_are_read_up_to_their_limit() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("webhook.secret");
    let error = Secrets::from_file(&path).unwrap_err();
    assert_eq!(error.kind(), Unreadable);
    assert!(error.to_string().contains("webhook.secret"));

    fs::write(&path, format!("{BARE}{}", " ".repeat(65_536 - BARE.len()))).unwrap();
    assert!(Secrets::from_file(&path).is_ok());
    let endless = Secrets::from_reader(io::repeat(b' '));
    assert_eq!(endless.unwrap_err().kind(), TooLarge);

    fs::write(&path, b"\xff\xfew\0h\0").unwrap();
    let error = Secrets::from_file(&path).unwrap_err();
    assert!(error.to_string().contains("UTF-8"), "{error}");
}

#[test]
fn a_secret_given_as_a_name_is_not_echoed() {
    let name = format!("whsec_{}", BARE.trim_end_matches('='));
    for result in [Secrets::from_file(&name), Secrets::from_env_var(&name)] {
        assert!(!result.unwrap_err().to_string().contains("c2l4"));
    }
}
