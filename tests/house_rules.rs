//! The layering that docs/architecture.md describes.

use std::fs;
use std::path::{Path, PathBuf};

/// A module uses only those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["atomic_file", "calendar", "test_hooks"],
    &["cq"],
    &["sql"],
    &["wire"],
    &["snapshot"],
    &["store"],
    &["iotdb"],
    &["engine"],
    &["leader"],
    &["proxy"],
    &["admin"],
    &["deploy"],
    &["server"],
    &["lab"],
    &["cli"],
];

/// Crates and other things that only one module may name.
const CONFINED: [(&str, &str); 8] = [
    (".persist(", "atomic_file"),
    ("CQ_SHIM_TEST_", "test_hooks"),
    ("chrono::", "calendar"),
    ("chrono_tz::", "calendar"),
    ("rusqlite::", "store"),
    ("etcd_client::", "store"),
    ("axum::", "admin"),
    ("anyhow::", "cli"),
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
}

fn sources(path: PathBuf) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return entries(&path).flat_map(sources).collect();
    }
    let path = if path.exists() {
        path
    } else {
        path.with_extension("rs")
    };
    vec![(path.clone(), fs::read_to_string(path).unwrap())]
}

/// The words after each `crate::`, and in each `crate::{…}`.
fn used_modules(source: &str) -> impl Iterator<Item = &str> {
    source.split("crate::").skip(1).flat_map(|rest| {
        let words = rest
            .split(';')
            .next()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.take(if rest.starts_with('{') { usize::MAX } else { 1 })
    })
}

#[test]
fn every_module_has_a_layer() {
    for folder in entries(&src()).filter(|path| path.is_dir()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        assert!(LAYERS.concat().contains(&name), "{name}");
    }
}

#[test]
fn a_module_uses_only_those_above_it() {
    for (row, modules) in LAYERS.iter().enumerate() {
        let below = LAYERS[row..].concat();
        for module in *modules {
            for (path, source) in sources(src().join(module)) {
                for used in used_modules(&source).filter(|used| used != module) {
                    assert!(!below.contains(&used), "{path:?} uses {used}");
                }
            }
        }
    }
}

#[test]
fn confined_crates_stay_in_their_module() {
    for module in LAYERS.concat() {
        for (path, source) in sources(src().join(module)) {
            for (name, home) in CONFINED {
                assert!(
                    module == home || !source.contains(name),
                    "{path:?} names {name}"
                );
            }
        }
    }
}
