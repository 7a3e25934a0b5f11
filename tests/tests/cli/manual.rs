//! The manual against the product.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::run::Shell;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Every command takes these, or all that they make sense for.
const SHARED: [&str; 6] = [
    "--help",
    "--json",
    "--database-url",
    "--profile-id",
    "--secret-stdin",
    "--secret-env",
];

type Commands = BTreeMap<String, BTreeSet<String>>;

fn flags<'a>(words: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
    words
        .filter(|word| word.starts_with("--") && !SHARED.contains(word))
        .map(str::to_owned)
        .collect()
}

async fn commands() -> Commands {
    let (shell, mut paths, mut found) = (Shell::new(), vec![String::new()], Commands::new());
    while let Some(path) = paths.pop() {
        let help = shell.run(&format!("{path} -h")).await.exits(0).stdout;
        if let Some((_, rest)) = help.split_once("<COMMAND>\n") {
            let listed = rest.lines().take_while(|line| *line != "Options:");
            let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
            paths.extend(
                names
                    .filter(|name| *name != "help")
                    .map(|name| format!("{path} {name}")),
            );
        } else {
            // The examples follow the options.
            let options = help
                .lines()
                .take_while(|line| !line.starts_with("Example"))
                .map(str::trim)
                .filter(|line| line.starts_with('-'));
            let names = options
                .filter_map(|line| line.split([' ', '[']).find(|word| word.starts_with("--")));
            found.insert(path.trim().to_owned(), flags(names));
        }
    }
    found
}

fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    let names = docs.chain(
        [
            "README.md",
            "SECURITY.md",
            "CONTRIBUTING.md",
            "CHANGELOG.md",
        ]
        .map(String::from),
    );
    names
        .map(|name| {
            (
                name.clone(),
                fs::read_to_string(format!("{ROOT}/{name}")).unwrap(),
            )
        })
        .collect()
}

#[tokio::test]
async fn the_reference_and_each_example_agree_with_the_help() {
    let commands = commands().await;
    let reference = include_str!("../../../docs/cli.md");
    let table = reference
        .split_once("## Commands")
        .unwrap()
        .1
        .split("\n## ")
        .next()
        .unwrap();
    let listed: BTreeSet<_> = table.split('`').skip(1).step_by(2).collect();
    assert_eq!(listed, commands.keys().map(String::as_str).collect());

    for (name, page) in pages() {
        let page = page.replace("\\\n", " ");
        let whole = page
            .lines()
            .filter_map(|line| line.trim().strip_prefix("sent-webhook "));
        // A sentence can name just a group of commands, such as `sent-webhook ledger`.
        let inline = page
            .lines()
            .flat_map(|line| line.split('`').skip(1))
            .filter_map(|span| span.strip_prefix("sent-webhook "))
            .filter(|span| span.contains(' '));
        for line in whole.chain(inline) {
            let known = commands
                .iter()
                .find(|(command, _)| format!("{line} ").starts_with(&format!("{command} ")));
            assert!(
                known.is_some_and(|(_, known)| flags(line.split(' ')).is_subset(known)),
                "{name}: {line}"
            );
        }
    }
}

#[test]
fn each_link_leads_somewhere_and_each_page_of_rust_is_compiled() {
    for (name, page) in pages() {
        assert!(
            !page.contains("```rust") || include_str!("../../src/lib.rs").contains(&name),
            "{name}"
        );
        let links = page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(ROOT).join(&name);
            let target = if file.is_empty() {
                own
            } else {
                own.with_file_name(file)
            };
            let has_heading = || {
                let is_it = |line: &str| {
                    line.trim_start_matches(['#', ' '])
                        .replace(['.', ','], "")
                        .to_lowercase()
                        .replace(' ', "-")
                        == anchor
                };
                fs::read_to_string(&target).unwrap().lines().any(is_it)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "{name}: {link}"
            );
        }
    }
}
