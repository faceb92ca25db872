//! `docs/options.md` lists exactly the options that the code has, each with the formats that take it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use walgate_tests::{Cluster, Session};

use super::SLOT;

const FORMATS: [&str; 4] = ["text", "json", "wal2json", "pgoutput"];
/// Every option takes at least one of these values.
const SAMPLES: &[&str] = &["1", "*.*", "insert", "2020-01-01", "json", "any", "1/2", "*.*: true"];

fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Each option's formats, from the tables whose first two columns are "Option" and "Formats".
fn documented() -> BTreeMap<String, Vec<&'static str>> {
    let page = fs::read_to_string(project_file("docs/options.md")).unwrap();
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Option | Formats |"));
    let mut options = BTreeMap::new();
    for row in tables.flat_map(|table| table.lines().skip(2)) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let is_listed =
            |format: &&str| cells[2].split(", ").any(|word| [format, "all"].contains(&word));
        for name in cells[1].split('`').skip(1).step_by(2) {
            let earlier =
                options.insert(name.into(), FORMATS.into_iter().filter(is_listed).collect());
            assert_eq!(earlier, None, "{name} is listed twice");
        }
    }
    options
}

/// The names in the option tables of the source.
fn declared() -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for file in fs::read_dir(project_file("core/src/options")).unwrap() {
        let source = fs::read_to_string(file.unwrap().path()).unwrap();
        let entries = ["spec(", "switch!("].into_iter().flat_map(|call| source.split(call).skip(1));
        let quoted =
            entries.filter_map(|entry| entry.trim_start().strip_prefix('"')?.split_once('"'));
        names.extend(quoted.map(|(name, _)| name.to_string()));
    }
    names
}

/// The formats in which the plugin takes some value of this option.
fn accepted(db: &Session, name: &str) -> Vec<&'static str> {
    let refusal = |value: &str, format: &str| {
        let options = [&format!("{name}={value}"), &*format!("format={format}")];
        db.try_peek_binary(SLOT, &options).err().unwrap_or_default().message
    };
    let is_valid = |value: &&&str| !refusal(value, "text").starts_with("invalid value");
    let Some(value) = SAMPLES.iter().find(is_valid) else { return vec![] };
    let takes_it = |format: &&str| !refusal(value, format).contains("cannot be used with format");
    FORMATS.into_iter().filter(takes_it).collect()
}

#[test]
fn the_reference_names_every_option_and_no_other() {
    let (documented, declared) = (documented().into_keys().collect(), declared());
    let strays: Vec<_> = declared.symmetric_difference(&documented).collect();
    assert!(strays.is_empty(), "in only one of docs/options.md and core/src/options/: {strays:?}");
    assert!(declared.contains("delay"));
}

#[test]
fn the_reference_gives_the_formats_that_take_each_option() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.create_slot(SLOT);
    // No reader can give `keep`.
    for (name, formats) in documented().into_iter().filter(|(name, _)| name != "keep") {
        assert_eq!(accepted(&db, &name), formats, "{name}");
    }
}
