//! Imports run one way, between folders and between the files of a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

/// Each module under `folder`, with its source up to its tests.
fn read_modules(folder: &Path, module: &Module, into: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut child = module.clone();
        child.extend((name != "mod" && name != "lib").then(|| name.to_owned()));
        if path.is_dir() {
            read_modules(&path, &child, into);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).unwrap();
            into.insert(child, source.split("#[cfg(test)]").next().unwrap().into());
        }
    }
}

/// The paths that a module's `use` statements name within its crate, from the crate's root.
fn imports(module: &Module, source: &str) -> Vec<Module> {
    let mut paths = vec![];
    for statement in source.split("use ").skip(1).filter_map(|rest| Some(rest.split_once(';')?.0)) {
        let (stem, items) = statement.split_once("::{").unwrap_or((statement, ""));
        if !["crate", "super", "self"].iter().any(|root| stem.starts_with(root)) {
            continue;
        }
        for item in items.split(',') {
            let mut path = module.clone();
            for part in stem
                .split("::")
                .chain(item.split("::"))
                .map(|part| part.trim_matches([' ', '\n', '{', '}']))
            {
                match part {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" | "" => {}
                    _ => path.push(part.into()),
                }
            }
            paths.push(path);
        }
    }
    paths
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for root in ["../src", "../core/src"] {
        let mut modules = BTreeMap::new();
        read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root), &vec![], &mut modules);
        // An import counts between the two ancestors that share a folder.
        let mut edges = BTreeSet::new();
        for (module, source) in &modules {
            for path in imports(module, source) {
                let shared = module.iter().zip(&path).take_while(|(a, b)| a == b).count();
                if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared)) {
                    edges.insert((from.join("::"), to.join("::")));
                }
            }
        }
        assert!(edges.len() > 20, "{root} has too few imports to have been read");
        loop {
            let (before, importers): (_, BTreeSet<_>) =
                (edges.len(), edges.iter().map(|it| it.0.clone()).collect());
            edges.retain(|(_, to)| importers.contains(to));
            if edges.len() == before {
                break;
            }
        }
        assert!(edges.is_empty(), "these imports of {root} lead into a circle: {edges:#?}");
    }
}
