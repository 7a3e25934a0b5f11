use sent_webhook::receiver::PathFilter;

#[test]
fn every_spelling_of_a_path_is_covered_and_no_other_path() {
    let filter = PathFilter::default()
        .only("/webhooks/sent")
        .only("/t/{tenant}/in")
        .only("/all/{*rest}")
        .only("/re/{tail:.+}");
    for path in [
        "/webhooks/sent",
        "/webhooks/sent/",
        "//Webhooks//%73ent",
        "/webhooks/./x/../sent",
        "/webhooks/x/%2e%2e/sent",
        "/t/acme/in",
        "/t/../in",
        "/all/a/b",
        "/re/a/b",
    ] {
        assert!(filter.covers(path), "{path}");
    }
    for path in [
        "/",
        "/webhooks",
        "/webhooks/sent/x",
        "/webhooks/sen",
        "/t/a/b/in",
        "/a.b",
    ] {
        assert!(!filter.covers(path), "{path}");
        assert!(PathFilter::default().covers(path));
    }
}

/// A router can give `{name}` an empty segment, anywhere in a path.
#[test]
fn an_empty_parameter_is_covered() {
    assert!(PathFilter::default().only("/{tenant}/in").covers("//in"));
    assert!(PathFilter::default().only("/t/{tenant}").covers("//t/"));
    assert!(PathFilter::default().only("/t/{tenant}").covers("/t/"));
    assert!(
        PathFilter::default()
            .only("/t/{tenant}/in")
            .covers("/t//in")
    );
}

#[test]
fn a_prefix_counts_only_where_it_is_allowed() {
    let exact = PathFilter::default().only("/webhooks/sent");
    let prefixed = PathFilter::default().allow_prefix().only("/webhooks/sent");
    for path in ["/live/webhooks/sent", "/a/b//Webhooks/./sent/"] {
        assert!(prefixed.covers(path) && !exact.covers(path), "{path}");
    }
    assert!(prefixed.covers("/webhooks/sent"));
    assert!(
        !prefixed.covers("/live/webhooks/sent/other") && !prefixed.covers("/livewebhooks/sent")
    );
}
