//! A crate's modules import each other in one direction only.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The code under a path, without its comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}

/// The first name of each path that follows `crate::`, those in braces included.
fn imports(code: &str) -> BTreeSet<String> {
    let name = |text: &str| {
        let name = text
            .trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next();
        name.unwrap().to_owned()
    };
    let mut names = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        names.insert(name(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match character {
                _ if depth == 0 => break,
                '{' | ',' if depth == 1 => drop(names.insert(name(&rest[index + 1..]))),
                _ => {}
            }
        }
    }
    names.remove("");
    names
}

/// Takes away the modules that import no other, until none is left or the rest form a circle.
fn circles(name: &str) -> BTreeMap<String, BTreeSet<String>> {
    let source = format!("{}/../crates/{name}/src", env!("CARGO_MANIFEST_DIR"));
    let mut modules = BTreeMap::new();
    for entry in fs::read_dir(source).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let mut imported = imports(&code(&path));
        imported.remove(&module);
        modules.insert(module, imported);
    }
    modules.remove("lib");
    assert!(modules.values().any(|imported| !imported.is_empty()));
    // A name that is imported from the root belongs to no module, so it is never taken away.
    while let Some((leaf, _)) = modules.iter().find(|(_, imported)| imported.is_empty()) {
        let leaf = leaf.clone();
        modules.remove(&leaf);
        for imported in modules.values_mut() {
            imported.remove(&leaf);
        }
    }
    modules
}

#[test]
fn the_engine_and_the_emulator_have_no_import_circles() {
    assert_eq!(circles("sent-webhook-sqlx"), BTreeMap::new());
    assert_eq!(circles("sent-webhook-emulator"), BTreeMap::new());
}
